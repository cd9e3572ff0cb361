"""Recording a network's graph for one input size, as TorchScript and as an OpenVINO model. Imports torch."""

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


@contextmanager
def without_notices() -> Iterator[None]:
    """Hide that tracing makes the input size a constant, as it should, and that TorchScript is deprecated."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        warnings.filterwarnings("ignore", "`torch.jit.*deprecated")
        yield


def trace(network: torch.nn.Module, size: int) -> torch.jit.ScriptModule:
    """(1, 3, size, size) float32 RGB in 0..1 to (1, channels, size, size) logits, without the network's Python code."""
    with without_notices(), torch.no_grad():
        return torch.jit.trace(network, torch.zeros(1, 3, size, size), check_trace=False)


@torch.autocast("cpu", enabled=False)  # the caller's would be recorded
def to_openvino(network: torch.nn.Module, size: int) -> Any:
    """An ``openvino.Model`` from (1, 3, size, size) float32 RGB in 0..1 to (1, channels, size, size) logits."""
    openvino = import_offline("openvino")
    graph = openvino.convert_model(trace(network, size), input=([1, 3, size, size], openvino.Type.f32))
    graph.input().get_tensor().set_names({INPUT_NAME})
    graph.output().get_tensor().set_names({OUTPUT_NAME})
    return graph


@torch.autocast("cpu", enabled=False)
def click_graphs(network: torch.nn.Module, head_file: Path) -> tuple[Any, Any]:
    """The ``openvino.Model`` of the click head in that file, and that of the network's backbone as its encoder."""
    encoder = WindowEncoder(network).eval()
    shapes = [[1, encoder.channels, TOKENS, TOKENS], [1, 3, 2 * GRID, 2 * GRID], [1, CHANNELS, GRID, GRID]]
    with without_notices(), torch.no_grad():
        head = torch.jit.trace(load_click_head(head_file, encoder), tuple(map(torch.zeros, shapes)), check_trace=False)
    return import_offline("openvino").convert_model(head, input=shapes), to_openvino(encoder, encoder.size)
