"""The GPU back end: the resize on the device, and the network in half precision as one CUDA graph.

At batch 1 a GPU spends its time waiting for Python to launch kernels, and a graph launches them all at once.
"""

import threading

import numpy as np
import torch
from torch.nn import functional

from paan_monai.devices import choose_precision
from paan_monai.networks.weights import load_network
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.prepare import oversampling
from paan_monai.segmentation.settings import Model

WARM_UP_RUNS = 3


def resize_on_device(pixels: torch.Tensor, size: int) -> torch.Tensor:
    """The twin of ``prepare_frame``'s resize: (H, W, 3) uint8 to (1, 3, size, size) float32 in 0..255."""
    factor = oversampling(max(pixels.shape[:2]), size)
    image = functional.interpolate(pixels.permute(2, 0, 1)[None].float(), (size * factor,) * 2, mode="bilinear")
    return functional.avg_pool2d(image, factor) if factor > 1 else image


def _cast(network: torch.nn.Module, dtype: torch.dtype) -> torch.nn.Module:
    """Channels-last and in ``dtype``, but for batch normalisation, whose variances can pass float16's range."""
    for module in network.modules():
        if not isinstance(module, torch.nn.BatchNorm2d):
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                if tensor.is_floating_point():
                    layout = torch.channels_last if tensor.ndim == 4 else torch.preserve_format
                    tensor.data = tensor.data.to(dtype, memory_format=layout)
    return network


class GpuBackend:
    """Runs a model with PyTorch. On ``cpu``, which serves to test it, it takes the same steps without a graph."""

    workers = 4  # while one frame is on the device, the others are being copied and restored

    def __init__(self, model: Model, device: str, precision: str) -> None:
        self.precision = choose_precision(precision, ("float16", "float32"), "GPU")
        self._dtype = getattr(torch, self.precision)
        self._device = torch.device(device)
        self._size, self._channels = model.settings.input_size, len(model.settings.channels)
        self._network = _cast(load_network(model).to(self._device), self._dtype)
        self._queueing = threading.Lock()
        self._stream = torch.cuda.Stream(self._device) if self._device.type == "cuda" else None
        with torch.inference_mode():
            self._input = torch.zeros(1, 3, self._size, self._size, device=self._device)
            if self._stream is not None:
                self._capture(self._stream)

    def logits(self, rgb: np.ndarray, box: Box, *, many: bool) -> np.ndarray:
        """(channels, S, S) float32 logits for that box of an (H, W, 3) uint8 frame."""
        stream = self._stream
        with torch.inference_mode():
            pixels = torch.empty(box.height, box.width, 3, dtype=torch.uint8, pin_memory=stream is not None)
            logits = torch.empty(
                self._channels, self._size, self._size, dtype=torch.float32, pin_memory=stream is not None
            )
            np.copyto(pixels.numpy(), box.crop(rgb))
            # The graph has one input and one output. A stream runs in order, so it is enough that each frame's
            # steps are queued together; the wait for them needs no lock.
            with self._queueing, torch.cuda.stream(stream):
                self._input.copy_(resize_on_device(pixels.to(self._device, non_blocking=True), self._size))
                if stream is None:
                    return self._forward().numpy()
                self._graph.replay()
                logits.copy_(self._output, non_blocking=True)
                done = stream.record_event()
            done.synchronize()
            return logits.numpy().copy()

    def _forward(self) -> torch.Tensor:
        image = (self._input / 255).to(self._dtype, memory_format=torch.channels_last)
        with torch.autocast(self._device.type, enabled=False):  # the caller's would change the precision
            return self._network(image)[0].float().contiguous()

    def _capture(self, stream: torch.cuda.Stream) -> None:
        with torch.cuda.device(self._device):
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_RUNS):  # libraries choose kernels and allocate, which no capture may do
                    self._forward()
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._output = self._forward()
