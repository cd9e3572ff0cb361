"""Augmenting whole batches on the training device: the base class, and random numbers for each frame.

No transform reads a value back from the device or makes a shape that depends on one, so all fit in a CUDA graph.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from monai.config import KeysCollection
from monai.engines import PrepareBatch
from monai.transforms import MapTransform, RandomizableTrait
from torch import Tensor
from torch.nn import functional as F


class BatchTransform(MapTransform, RandomizableTrait):
    """Change on average ``prob`` of a batch's frames, in place, and spend no work on the others.

    ``keys`` name the (B, 3, H, W) image in 0..1 and, for a change that moves or hides polyps, the (B, 1, H, W) label,
    which has a further channel for each class.
    """

    def __init__(self, keys: KeysCollection, prob: float = 1.0) -> None:
        super().__init__(keys)
        self.prob = prob

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        parts = [data[key].as_subclass(Tensor) for key in self.keys]
        if count := math.ceil(self.prob * len(parts[0])):
            index = draw(parts[0], count, self.weigh(data))
            chosen = torch.cat([part.index_select(0, index) for part in parts], dim=1)
            changing = coin(chosen, self.prob * len(parts[0]) / count)
            changed = self.part(torch.where(changing, self.change(chosen, data), chosen), data)
            for key, part in zip(self.keys, parts, strict=True):
                part.index_copy_(0, index, changed[key])
        return dict(data)

    def change(self, frames: Tensor, data: Mapping[Any, Any]) -> Tensor:
        """The chosen frames, with the channels of all ``keys``, changed."""
        raise NotImplementedError

    def weigh(self, data: Mapping[Any, Any]) -> Tensor | None:
        """(B,): how likely each frame is to be chosen, if not all alike."""
        return None

    def join(self, data: Mapping[Any, Any]) -> Tensor:
        return torch.cat([data[key].as_subclass(Tensor) for key in self.keys], dim=1)

    def part(self, batch: Tensor, data: Mapping[Any, Any]) -> dict[Any, Any]:
        return {**data, **dict(zip(self.keys, batch.split([data[key].shape[1] for key in self.keys], 1), strict=True))}


class AugmentBatch(PrepareBatch):
    """A trainer's ``prepare_batch``: apply ``transforms`` on the device, and give image and label at ``size``."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]], size: int) -> None:
        self.transforms, self.size = transforms, (size, size)

    def __call__(self, batchdata: Any, device: Any = None, non_blocking: bool = False, **_: Any) -> tuple[Tensor, ...]:
        data = {
            key: batchdata[key].as_subclass(Tensor).to(device, non_blocking=non_blocking) for key in ("image", "label")
        }
        for transform in self.transforms:
            data = transform(data)
        parts = (data[key].as_subclass(Tensor) for key in ("image", "label"))
        return tuple(
            part if part.shape[2:] == self.size else F.interpolate(part, self.size, mode="area") for part in parts
        )


def uniform(batch: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """(B, channels, 1, 1), even in low..high."""
    return torch.empty(len(batch), channels, 1, 1, device=batch.device).uniform_(low, high)


def factor(batch: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """(B, channels, 1, 1), even in the logarithm."""
    return uniform(batch, math.log(low), math.log(high), channels).exp()


def coin(batch: Tensor, chance: float) -> Tensor:
    """(B, 1, 1, 1) bool."""
    return uniform(batch, 0, 1) < chance


def draw(batch: Tensor, count: int, weights: Tensor | None = None) -> Tensor:
    """``count`` different frame numbers, drawn in proportion to (B,) ``weights``."""
    keys = torch.rand(len(batch), device=batch.device).clamp_min(1e-9).log()
    return (keys if weights is None else keys / weights).topk(count).indices
