"""The small layers that every block is made of."""

from collections.abc import Sequence

import torch
from monai.networks.blocks import Convolution
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional as F


def convolution(
    in_channels: int,
    out_channels: int,
    kernel_size: int | tuple[int, int] = 3,
    *,
    dilation: int = 1,
    stride: int = 1,
    relu: bool = True,
) -> nn.Module:
    """A convolution with "same" padding, batch normalisation and, unless ``relu`` is off, a ReLU."""
    return Convolution(
        2,
        in_channels,
        out_channels,
        strides=stride,
        kernel_size=kernel_size,
        dilation=dilation,
        norm="batch",
        act=("relu", {"inplace": True}) if relu else None,
        bias=False,
    )


def resize_like(features: Tensor, reference: Tensor) -> Tensor:
    """Resize (B, C, h, w) bilinearly to the height and width of ``reference``."""
    if features.shape[-2:] == reference.shape[-2:]:
        return features
    return F.interpolate(features, size=reference.shape[-2:], mode="bilinear", align_corners=False)


class Normalise(nn.Module):
    """(B, 3, H, W) RGB in 0..1 to zero mean and unit deviation, by default on ImageNet."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, mean: Sequence[float] = IMAGENET_DEFAULT_MEAN, deviation: Sequence[float] = IMAGENET_DEFAULT_STD
    ) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor(deviation).view(1, 3, 1, 1), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        return (image - self.mean) / self.deviation
