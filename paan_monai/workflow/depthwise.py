"""A way round the slowest kernels of training in bfloat16 on a CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

PIECE = 2**21  # values converted at once; a whole batch in float32 would outgrow the cache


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
