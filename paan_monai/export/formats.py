"""Writing a model for other runtimes. A file gets its name only after it has given the source model's logits."""

import glob
import io
import json
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np
import torch

from paan_monai.data.synthetic import draw_frame
from paan_monai.errors import InputError, PaanError
from paan_monai.ledger import Results
from paan_monai.networks.weights import load_network
from paan_monai.runtime.offline import import_offline
from paan_monai.runtime.tracing import INPUT_NAME, OUTPUT_NAME, to_openvino, trace, without_notices
from paan_monai.segmentation.prepare import prepare_frame
from paan_monai.segmentation.settings import Model

SETTINGS_KEY = "paan_settings"
TOLERANCE = 0.01  # in logits, where rounding in float32 comes to about a hundredth of this

Runner = Callable[[np.ndarray], np.ndarray]


class Export(NamedTuple):
    """The file that was written, and the largest difference between its logits and the source model's."""

    path: Path
    difference: float


def export_model(model: Model, file_format: str, path: Path, *, overwrite: bool = False) -> Export:
    """Write ``onnx``, ``torchscript`` or ``openvino``: float32 RGB in 0..1 to logits, with the settings inside."""
    if file_format not in FORMATS:
        raise InputError(f"Unknown format {file_format!r}. Give {', '.join(FORMATS)}.")
    suffix, writer = FORMATS[file_format]
    if path.is_dir() or (file_format == "openvino" and not path.suffix):
        path = path / f"model{suffix}"
    files = [path]
    if file_format == "openvino":
        if path.suffix != suffix:
            raise InputError(f"{path}: not written, since OpenVINO would not read it. Give a name that ends in .xml.")
        files.insert(0, path.with_suffix(".bin"))
    results = Results(path.parent, [glob.escape(file.name) for file in files], overwrite=overwrite)

    network, size = load_network(model), model.settings.input_size
    expected = probe_logits(network, size)
    settings = json.dumps(model.settings.stored())
    with results.writing() as drafts:
        run = writer(network, size, settings, drafts / path.name)
        return Export(path, check_logits(run(probe_image(size)), expected, path))


def probe_image(size: int) -> np.ndarray:
    """A synthetic frame with a polyp, as (1, 3, size, size) float32 in 0..1."""
    pixels = prepare_frame(draw_frame(0)[0], size).pixels
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32) / 255


def probe_logits(network: torch.nn.Module, size: int) -> np.ndarray:
    with torch.no_grad():
        return network(torch.from_numpy(probe_image(size))).numpy()


def check_logits(found: np.ndarray, expected: np.ndarray, path: Path) -> float:
    """The largest difference between two sets of logits, if that is no more than rounding."""
    difference = float(np.abs(found - expected).max()) if found.shape == expected.shape else np.inf
    if not difference <= TOLERANCE:
        raise PaanError(
            f"{path}: not written, since its logits differ from the source model's by {difference:.3g}, and "
            f"{TOLERANCE} is allowed. Try another format."
        )
    return difference


# Each writer writes a draft, and returns a function that runs what it reads back from there.


def _write_onnx(network: torch.nn.Module, size: int, settings: str, path: Path) -> Runner:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # of torch about its own internals
        program: Any = torch.onnx.export(
            network,
            (torch.zeros(1, 3, size, size),),
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME],
            opset_version=18,
            dynamo=True,
            verbose=False,
        )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of the machine that exported it
    program.model.metadata_props[SETTINGS_KEY] = settings
    path.write_bytes(program.model_proto.SerializeToString())
    return _openvino_runner(path.read_bytes())


def _write_torchscript(network: torch.nn.Module, size: int, settings: str, path: Path) -> Runner:
    saved = ZipFile(io.BytesIO(trace(network, size).save_to_buffer(_extra_files={SETTINGS_KEY: settings})))
    with ZipFile(path, "w") as archive:
        for name in saved.namelist():
            if not name.endswith(".debug_pkl"):  # stack traces again
                archive.writestr(name, saved.read(name))
    with without_notices():
        loaded = torch.jit.load(path)
    return lambda image: loaded(torch.from_numpy(image)).detach().numpy()


def _write_openvino(network: torch.nn.Module, size: int, settings: str, path: Path) -> Runner:
    graph = to_openvino(network, size)
    graph.set_rt_info(settings, SETTINGS_KEY)
    weights = path.with_suffix(".bin")
    try:
        import_offline("openvino").serialize(graph, path, weights)
    except RuntimeError as error:
        raise PaanError(f"{path}: OpenVINO cannot write it ({error}). Check the folder and its space.") from error
    return _openvino_runner(path.read_bytes(), weights.read_bytes())


def _openvino_runner(*content: bytes) -> Runner:
    core = import_offline("openvino").Core()
    compiled = core.compile_model(core.read_model(*content), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda image: compiled(image)[OUTPUT_NAME]


FORMATS: dict[str, tuple[str, Callable[[torch.nn.Module, int, str, Path], Runner]]] = {
    "onnx": (".onnx", _write_onnx),
    "torchscript": (".ts", _write_torchscript),
    "openvino": (".xml", _write_openvino),
}
