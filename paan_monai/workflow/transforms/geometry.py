"""Views of a frame and its mask: turned, mirrored, zoomed and bent."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from monai.config import KeysCollection
from torch import Tensor
from torch.nn import functional as F

from paan_monai.workflow.transforms.batch import BatchTransform, coin, factor, uniform


def coordinates(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The x, (1, 1, 1, S), and y, (1, 1, S, 1), of the pixels' centres in -1..1."""
    steps = (torch.arange(size, device=device) * 2 + 1) / size - 1
    return steps.view(1, 1, 1, size), steps.view(1, 1, size, 1)


def smooth_noise(batch: Tensor, channels: int, knots: int, size: int) -> Tensor:
    """(B, channels, size, size): normal noise at ``knots`` squared points, interpolated."""
    noise = torch.randn(len(batch), channels, knots, knots, device=batch.device)
    return F.interpolate(noise, size=size, mode="bilinear", align_corners=True)


def view(batch: Tensor, size: int, zoom: Tensor, centre: Tensor, *, upright: float = 0.0, bend: float = 0.0) -> Tensor:
    """Look at each frame from a random angle, mirrored half of the time. What lies outside it is black.

    Args:
        zoom: (B, 1 or 2, 1, 1), the magnification, or that along x and y.
        centre: (B, 2, 1, 1), the x and y in -1..1 that come to the middle.
        upright: the chance that the angle is a multiple of 90 degrees, which keeps the frame's corners.
        bend: the deviation of a smooth displacement, in half sides.
    """
    quarters = uniform(batch, 0, 4)
    angle = torch.where(coin(batch, upright), quarters.floor(), quarters) * (math.pi / 2)
    x, y = coordinates(size, batch.device)
    x = x * (coin(batch, 0.5) * 2 - 1)
    cos, sin = angle.cos(), angle.sin()
    grid = (torch.cat([cos, sin], 1) / zoom * x + centre) + torch.cat([-sin, cos], 1) / zoom * y
    if bend:
        grid = grid + smooth_noise(batch, 2, 5, size) * (uniform(batch, 0, bend) / zoom)
    return F.grid_sample(batch, grid.permute(0, 2, 3, 1), align_corners=False)


def polyp_centre(batch: Tensor) -> Tensor:
    """(B, 2, 1, 1): the x and y of each mask's centroid, and the middle for an empty one."""
    mask = batch[:, 3:4, ::4, ::4]
    x, y = coordinates(mask.shape[-1], batch.device)
    moments = torch.cat([(mask * axis).sum((2, 3), keepdim=True) for axis in (x, y)], dim=1)
    return moments / (mask.sum((2, 3), keepdim=True) + 1e-3)


def emptiest_corner(batch: Tensor) -> Tensor:
    """(B, 2, 1, 1): the centre of the half-size window with the least polyp in it, out of nine."""
    windows = F.avg_pool2d(F.adaptive_avg_pool2d(batch[:, 3:4], 4), 2, stride=1).flatten(1)
    best = (windows + torch.rand_like(windows) * 1e-4).argmin(dim=1)
    return (torch.stack([best % 3, best // 3], dim=1).view(-1, 2, 1, 1) - 1) * 0.45


class RandViewd(BatchTransform):
    """UACANet's view of every frame, at ``size``: any rotation, a mirror and a zoom of 0.75 to 1.25.

    The frames as they were stay in the batch as ``whole``.
    """

    def __init__(self, keys: KeysCollection, size: int) -> None:
        super().__init__(keys)
        self.size = size

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        batch = self.join(data)
        return self.part(self.change(batch, data), data) | {"whole": batch}

    def change(self, frames: Tensor, data: Mapping[Any, Any]) -> Tensor:
        return view(frames, self.size, uniform(frames, 0.75, 1.25), torch.zeros_like(frames[:, :2, :1, :1]))


class RandVariedViewd(RandViewd):
    """Also bend, zoom by 0.6 to 1.8, and for the share ``beside_polyp`` look closely at tissue away from the polyp.

    Those views are polyp-free frames from the clinics that the polyps come from. As many look just as closely at
    the polyp, so that closeness tells nothing.
    """

    def __init__(self, keys: KeysCollection, size: int, beside_polyp: float) -> None:
        super().__init__(keys, size)
        self.beside_polyp = beside_polyp

    def change(self, frames: Tensor, data: Mapping[Any, Any]) -> Tensor:
        zoom = torch.where(coin(frames, 0.5), factor(frames, 0.85, 1.2), factor(frames, 0.6, 1.8))
        centre = uniform(frames, -1, 1, 2) * (0.1 + (1 - 1 / zoom).abs() * 0.6)
        close, away = coin(frames, 2 * self.beside_polyp), coin(frames, 0.5)
        target = torch.where(away, emptiest_corner(frames), polyp_centre(frames) + uniform(frames, -0.3, 0.3, 2))
        zoom = torch.where(close, factor(frames, 1.6, 2.4), zoom) * factor(frames, 0.87, 1.15, 2)
        return view(
            frames, self.size, zoom, torch.where(close, target.clamp(-0.5, 0.5), centre), upright=0.6, bend=0.05
        )
