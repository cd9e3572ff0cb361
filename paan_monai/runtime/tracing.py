"""Recording a network's graph for one input size, as an OpenVINO model or as TorchScript. Imports torch."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from paan_monai.networks.clicks import TOKENS, WindowEncoder, load_click_head
from paan_monai.runtime.offline import import_offline
from paan_monai.segmentation.prompts import CHANNELS, GRID

INPUT_NAME, OUTPUT_NAME = "image", "logits"

_exporting = threading.Lock()  # torch.export keeps its state in globals, and OpenVINO's converter may call it too


@contextmanager
def without_notices() -> Iterator[None]:
    """Hide that tracing makes the input size a constant, as it should, and that TorchScript is deprecated."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        warnings.filterwarnings("ignore", "`torch.jit.*(deprecated|not supported in Python)")
        yield


def trace(network: torch.nn.Module, size: int) -> torch.jit.ScriptModule:
    """(1, 3, size, size) float32 RGB in 0..1 to (1, channels, size, size) logits, without the network's Python code."""
    with without_notices(), torch.no_grad():
        return torch.jit.trace(network, torch.zeros(1, 3, size, size), check_trace=False)


def to_openvino(network: torch.nn.Module, size: int) -> Any:
    """An ``openvino.Model`` from (1, 3, size, size) float32 RGB in 0..1 to (1, channels, size, size) logits."""
    graph = _convert(network, [[1, 3, size, size]])
    graph.input().get_tensor().set_names({INPUT_NAME})
    graph.output().get_tensor().set_names({OUTPUT_NAME})
    return graph


def click_graphs(network: torch.nn.Module, head_file: Path) -> tuple[Any, Any]:
    """The ``openvino.Model`` of the click head in that file, and that of the network's backbone as its encoder."""
    encoder = WindowEncoder(network).eval()
    shapes = [[1, encoder.channels, TOKENS, TOKENS], [1, 3, 2 * GRID, 2 * GRID], [1, CHANNELS, GRID, GRID]]
    return _convert(load_click_head(head_file, encoder), shapes), to_openvino(encoder, encoder.size)


@torch.autocast("cpu", enabled=False)  # the caller's would be recorded
def _convert(module: torch.nn.Module, shapes: list[list[int]]) -> Any:
    with _exporting, torch.no_grad():
        program = torch.export.export(module, tuple(map(torch.zeros, shapes)))
        # OpenVINO makes a copying slice of each chunk, but runs a split in place.
        for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.chunk.default):
            dim = node.args[2] if len(node.args) > 2 else 0
            node.target = torch.ops.aten.split_with_sizes.default
            node.args = node.args[0], [chunk.shape[dim] for chunk in node.meta["val"]], dim
        return import_offline("openvino").convert_model(program, input=shapes)
