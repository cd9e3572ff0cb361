"""How the bundle runs its network: in PyTorch with mixed precision, or on the Segmenter's back end."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.settings import Model
from paan_monai.threads import in_threads
from paan_monai.workflow.configs import choose

PIECE = 2**21  # values converted at once; a whole batch in float32 would outgrow the cache


class MixedPrecisionInferer(Inferer):
    """One forward pass, channels last. MONAI's own ``amp`` is for GPUs alone.

    Args:
        precision: ``auto`` is bfloat16 where the hardware has it, and else float32.
    """

    def __init__(self, precision: str = "auto") -> None:
        self.mixed = choose("precision", precision, auto=None, bfloat16=True, float32=False)

    def __call__(self, inputs: Tensor, network: nn.Module) -> Any:  # type: ignore[override]
        mixed = _has_bfloat16(inputs.device) if self.mixed is None else self.mixed
        kernels = DepthwiseInFloat32 if mixed and inputs.is_cpu else nullcontext
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=mixed, cache_enabled=False), kernels():
            return network(inputs.as_subclass(Tensor).contiguous(memory_format=torch.channels_last))


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class DepthwiseInFloat32(TorchFunctionMode):
    """Within this context, depthwise convolutions that are strided or wider than 3 leave the CPU's autocast.

    Their gradients take up to 25 times as long in bfloat16, which would be a third of a step of ``fast``.
    """

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        match args:
            case (features, kernel, _, (stride, _), _, _, groups) if func is torch.conv2d:
                slow = groups == len(kernel) > 1 and (stride > 1 or kernel.shape[-1] > 3)
                if slow and torch.is_autocast_enabled("cpu"):
                    pieces = features.split(max(1, PIECE // features.shape[1:].numel()))
                    with torch.autocast("cpu", enabled=False):
                        return torch.cat([func(piece.float(), *args[1:]).to(piece.dtype) for piece in pieces])
        return func(*args, **(kwargs or {}))


class SegmenterInferer(Inferer):
    """(B, 3, S, S) RGB in 0..1 to the logits that ``Segmenter`` and ``paan predict`` get, a frame on each worker.

    The back end holds ``model`` as it was saved, and takes 8-bit colours. Another network, other weights or inputs
    outside 0..1 run in PyTorch.
    """

    def __init__(self, model: Model, device: str | torch.device = "auto", precision: str = "auto") -> None:
        self.model, self.device, self.precision = model, str(device), precision

    @cached_property
    def segmenter(self) -> Segmenter:
        return Segmenter(self.model, device=self.device, precision=self.precision)

    def __call__(self, inputs: Tensor, network: nn.Module) -> Tensor:  # type: ignore[override]
        images, size = inputs.as_subclass(Tensor).cpu().numpy(), self.model.settings.input_size
        is_model = getattr(network, "weights_sha256", None) == self.model.settings.weights_sha256
        if not (is_model and images.shape[1:] == (3, size, size) and 0 <= images.min() <= images.max() <= 1):
            return network(inputs)
        backend, whole = self.segmenter.backend, Box(0, 0, size, size)

        def run(image: np.ndarray) -> np.ndarray:
            return backend.logits(np.rint(image * 255).astype(np.uint8).transpose(1, 2, 0), whole, many=True)

        return torch.from_numpy(np.stack(in_threads(run, list(images))))
