"""Things laid over a frame: other polyps, and what processors draw. Each transform takes the image and the label."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from paan_monai.workflow.transforms.batch import BatchTransform, coin, draw, factor, uniform
from paan_monai.workflow.transforms.geometry import coordinates, polyp_centre, smooth_noise, view

DECOY_SHARE = 0.3


class RandPastePolypsd(BatchTransform):
    """Blend in another frame's polyp, so that a clinic's look says nothing about whether there is one.

    It is mostly made smaller, takes on the frame's colours, and goes into polyp-free frames more often. A margin of
    its tissue comes along, so its edge is its real one. Decoys paste the tissue beside the polyp through the same
    stencil, so that a seam is no sign of a polyp.
    """

    def weigh(self, data: Any) -> Tensor:
        return 1.0 + 3.0 * (data[self.keys[1]].as_subclass(Tensor).mean((1, 2, 3)) == 0)

    def change(self, frames: Tensor, data: Any) -> Tensor:
        size, donors = frames.shape[-1], data["whole"] if "whole" in data else self.join(data)
        donors = donors.index_select(0, draw(donors, len(frames), (_polyp_share(donors).flatten() > 0) + 1e-6))
        zoom = (factor(frames, 0.003, 0.1) / (_polyp_share(donors) + 1e-4)).sqrt().clamp(0.3, 1.2)
        patch = view(donors, size, zoom, polyp_centre(donors) + uniform(frames, -0.5, 0.5, 2) / zoom)

        stencil = F.max_pool2d(F.adaptive_avg_pool2d(patch[:, 3:4], 48), 5, stride=1, padding=2)
        stencil = F.avg_pool2d(F.avg_pool2d(stencil, 3, stride=1, padding=1), 3, stride=1, padding=1)
        stencil = F.interpolate(stencil, size=size, mode="bilinear")
        beside = patch.roll((size // 6, size // 6), (2, 3))
        patch = torch.where(coin(frames, DECOY_SHARE), beside, patch)
        opacity = stencil * _lit(frames) * _lit(patch) * (1 - frames[:, 3:4])

        margin = opacity * (1 - patch[:, 3:4])
        here, there = ((part[:, :3] * margin).sum((2, 3), keepdim=True) + 1 for part in (frames, patch))
        colours = (patch[:, :3] * (here / there).clamp(0.4, 2.5)).clamp(0, 1)
        mask = torch.maximum(frames[:, 3:], patch[:, 3:] * (opacity > 0.5))
        return torch.cat([torch.lerp(frames[:, :3], colours, opacity), mask], dim=1)


class RandGlareAndStoold(BatchTransform):
    """What raises false alarms, drawn beside the polyps: an overexposed patch of wall, or lumps of stool."""

    def change(self, frames: Tensor, data: Any) -> Tensor:
        size, rgb = frames.shape[-1], frames[:, :3]
        x, y = coordinates(size, frames.device)
        across, down = ((axis - uniform(frames, -0.8, 0.8)) / factor(frames, 0.1, 0.6) for axis in (x, y))
        ragged = 0.25 * smooth_noise(frames, 1, 12, size) + 0.08 * smooth_noise(frames, 1, 40, size)
        depth = (1 - (across**2 + down**2).sqrt() + ragged) * (1 - frames[:, 3:4]) * _lit(frames)
        glare = rgb * (1 + (depth * 2).clamp(0, 1) * uniform(frames, 0.8, 3))
        red = uniform(frames, 0.7, 1.1) * rgb[:, :1] * (1 + 0.1 * smooth_noise(frames, 1, 48, size))
        tint = torch.cat([red, red * uniform(frames, 0.6, 0.95), red * uniform(frames, 0.05, 0.4)], dim=1)
        stool = torch.lerp(rgb, tint, ((depth - 0.4) * factor(frames, 3, 30)).clamp(0, 0.95))
        return torch.cat([torch.where(coin(frames, 0.5), glare, stool).clamp(0, 1), frames[:, 3:]], dim=1)


class RandInsetd(BatchTransform):
    """A box or banner, black or coloured, half of the time with specks like writing. It hides what lies under it."""

    def change(self, frames: Tensor, data: Any) -> Tensor:
        size = frames.shape[-1]
        x, y = coordinates(size, frames.device)
        inside = ((x - uniform(frames, -1, 1)).abs() < factor(frames, 0.1, 0.6)) & (
            (y - uniform(frames, -1, 1)).abs() < factor(frames, 0.04, 0.3)
        )
        specks = F.interpolate(torch.rand(len(frames), 1, 128, 128, device=frames.device), size=size) < 0.35
        writing = specks & (torch.sin(y * 50) > 0) & coin(frames, 0.5)
        colour = F.pad(uniform(frames, 0, 0.9, 3) * coin(frames, 0.6), (0, 0, 0, 0, 0, frames.shape[1] - 3))
        frames = torch.where(inside & coin(frames, 0.7), colour, frames)
        return torch.cat([frames[:, :3].masked_fill(inside & writing, 0.9), frames[:, 3:]], dim=1)


class RandBorderd(BatchTransform):
    """Black corners, from a circle to a nearly full square."""

    def change(self, frames: Tensor, data: Any) -> Tensor:
        x, y = coordinates(frames.shape[-1], frames.device)
        power = factor(frames, 2, 6)
        return frames * (x.abs() ** power + y.abs() ** power < uniform(frames, 1, 1.3))


def _polyp_share(batch: Tensor) -> Tensor:
    """(B, 1, 1, 1): how much of each frame is polyp."""
    return batch[:, 3:4].mean((2, 3), keepdim=True)


def _lit(batch: Tensor) -> Tensor:
    """0 on black borders and in the dark of the lumen, 1 on lit tissue."""
    return ((batch[:, :1] - 0.1) * 12).clamp(0, 1)
