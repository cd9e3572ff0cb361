"""Compiling a model for this CPU with OpenVINO.

That takes torch, MONAI and a gigabyte that is never given back, so a process that has not loaded them already leaves
it to a child process.
"""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from paan_monai.errors import InputError, PaanError
from paan_monai.files import hash_file
from paan_monai.runtime.graph_edits import leave_out_last_resize, split_off_front, take_pixels
from paan_monai.runtime.offline import import_offline
from paan_monai.segmentation.settings import Model, ModelSettings

FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}
BAD_INPUT = 65  # the child's exit status for an InputError


def compile_model(model: Model, options: dict[str, Any], clicks: bool = False) -> bytes:
    """What ``load_parts`` takes: the network, or with ``clicks`` the click head and its encoder."""
    if "monai" in sys.modules:
        return _compile(model, options, clicks)
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=json.dumps([str(model.weights), asdict(model.settings), options, clicks]).encode(),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "PYTHONIOENCODING": "utf-8"},
        capture_output=True,
        check=False,
    )
    report = child.stderr.decode(errors="replace").strip().splitlines()
    if child.returncode == BAD_INPUT:
        raise InputError(report[-1])
    if child.returncode:
        raise PaanError(
            f"{model.weights}: compiling it for this CPU ended with status {child.returncode}. It needs about 1.5 GB "
            f"of memory, and a working torch, MONAI and timm. Its last output: {' '.join(report[-3:]) or 'none'}"
        )
    return child.stdout


def load_parts(core: Any, compiled: bytes, options: dict[str, Any]) -> list[Any]:
    """The part that runs in float32, if there is one, and the rest.

    A network's parts, one after another, take (1, S, S, 3) uint8 RGB to (1, channels, h, w) logits.
    """
    end = 8 + int.from_bytes(compiled[:8])
    front = [core.import_model(compiled[8:end], "CPU", options | FLOAT32)] if end > 8 else []
    return [*front, core.import_model(compiled[end:], "CPU", options)]


def _compile(model: Model, options: dict[str, Any], clicks: bool) -> bytes:
    from paan_monai.networks.weights import load_network
    from paan_monai.runtime.tracing import click_graphs, to_openvino

    network = load_network(model)
    if hash_file(model.weights) != model.settings.weights_sha256:  # or they would be cached under another's hash
        raise InputError(f"{model.weights}: the weights changed while they were loaded. Try again.")
    if clicks:
        front, encoder = click_graphs(network, model.click_head)
        rest = take_pixels(encoder)
    else:
        graph = take_pixels(leave_out_last_resize(to_openvino(network, model.settings.input_size)))
        front, rest = (None, graph) if FLOAT32.items() <= options.items() else split_off_front(graph)
    core = import_offline("openvino").Core()
    first = core.compile_model(front, "CPU", options | FLOAT32).export_model().getvalue() if front else b""
    return len(first).to_bytes(8) + first + core.compile_model(rest, "CPU", options).export_model().getvalue()


def _serve_parent() -> int:
    weights, settings, options, clicks = json.load(sys.stdin)
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # what a library prints must not get into the answer
        try:
            answer.write(_compile(Model(Path(weights), ModelSettings(**settings)), options, clicks))
        except InputError as error:
            print(error, file=sys.stderr)
            return BAD_INPUT
    return 0


if __name__ == "__main__":
    status = _serve_parent()
    os._exit(status)  # unloading torch takes a second, which the parent would wait for
