"""Other processors, lamps and lenses. Each transform changes the image alone."""

import math
from typing import Any

import torch
from monai.config import KeysCollection
from torch import Tensor
from torch.nn import functional as F

from paan_monai.workflow.transforms.batch import BatchTransform, draw, factor, uniform
from paan_monai.workflow.transforms.geometry import coordinates, smooth_noise


class RandExchangeColoursd(BatchTransform):
    """Give a frame the mean colour of another in the batch. Black stays black."""

    def change(self, frames: Tensor, data: Any) -> Tensor:
        others = data[self.keys[0]]
        wanted = _tissue_colour(others).index_select(0, draw(others, len(frames)))
        return (frames * (wanted / _tissue_colour(frames)).clamp(0.5, 2)).clamp(0, 1)


class RandLightd(BatchTransform):
    """Saturation, white balance, gamma, uneven lighting, contrast and brightness."""

    def change(self, frames: Tensor, data: Any) -> Tensor:
        rgb = torch.lerp(frames.mean(1, keepdim=True), frames, factor(frames, 0.6, 1.4))
        lighting = (smooth_noise(rgb, 1, 4, rgb.shape[-1]) * uniform(rgb, 0, 0.25)).exp()
        return _levels((rgb * factor(rgb, 0.87, 1.15, 3) * lighting).clamp(1e-4, 1) ** factor(rgb, 0.7, 1.45), 1.3)


class RandSharpnessd(BatchTransform):
    """A sharpness of 0.5 to ``most``, 0 being a 3x3 blur, after contrast and brightness change by up to ``levels``."""

    def __init__(self, keys: KeysCollection, prob: float, most: float, levels: float = 1.0) -> None:
        super().__init__(keys, prob)
        self.most, self.levels = most, levels

    def change(self, frames: Tensor, data: Any) -> Tensor:
        rgb = frames if self.levels == 1 else _levels(frames, self.levels)
        rows = F.pad(rgb, (1, 1, 1, 1), mode="replicate")
        rows = rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]
        blurred = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
        return torch.lerp(blurred, rgb, uniform(rgb, 0.5, self.most)).clamp(0, 1)


class RandBlurd(BatchTransform):
    """A Gaussian of random width along and across a random direction: bad focus and motion."""

    def change(self, frames: Tensor, data: Any) -> Tensor:
        x, y = coordinates(9, frames.device)
        angle = uniform(frames, 0, math.pi)
        along = (x * angle.cos() + y * angle.sin()) / uniform(frames, 0.1, 0.8)
        across = (y * angle.cos() - x * angle.sin()) / uniform(frames, 0.1, 0.4)
        kernels = torch.exp(-(along**2 + across**2) / 2)
        kernels = kernels / kernels.sum((2, 3), keepdim=True)
        return F.conv2d(frames.transpose(0, 1), kernels, padding=4, groups=len(frames)).transpose(0, 1)


class RandNoised(BatchTransform):
    def change(self, frames: Tensor, data: Any) -> Tensor:
        return (frames + torch.randn_like(frames[:, :1]) * uniform(frames, 0, 0.03)).clamp(0, 1)


def _tissue_colour(rgb: Tensor) -> Tensor:
    """(B, 3, 1, 1): the mean colour, without the black borders."""
    sample = rgb[:, :, ::4, ::4]
    lit = sample[:, :1] > 0.1
    return ((sample * lit).sum((2, 3), keepdim=True) + 0.5) / (lit.sum((2, 3), keepdim=True) + 1)


def _levels(rgb: Tensor, most: float) -> Tensor:
    grey = rgb.mean((1, 2, 3), keepdim=True)
    return (torch.lerp(grey, rgb, factor(rgb, 1 / most, most)) * factor(rgb, 1 / most, most)).clamp(0, 1)
