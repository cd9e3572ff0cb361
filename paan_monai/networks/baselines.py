"""The networks that the study sets beside PAAN. Each takes (B, 3, S, S) RGB in 0..1 and gives (B, 1, S, S) logits."""

import torch
from monai.networks.nets import BasicUNet, BasicUNetPlusPlus
from torch import Tensor, nn

from paan_monai.networks.backbone import Backbone
from paan_monai.networks.layers import Normalise, convolution, resize_like


class UNet2D(nn.Module):
    """MONAI's U-Net (Ronneberger et al., 2015), with batch normalisation. It has no pretrained part."""

    def __init__(self) -> None:
        super().__init__()
        self.normalise = Normalise()
        self.network = BasicUNet(spatial_dims=2, in_channels=3, out_channels=1, norm="batch")

    def forward(self, image: Tensor) -> Tensor:
        return self.network(self.normalise(image)).float()


class UNetPlusPlus(nn.Module):
    """MONAI's U-Net++ (Zhou et al., 2018), with batch normalisation. Training lists its heads, the last first."""

    def __init__(self) -> None:
        super().__init__()
        self.normalise = Normalise()
        self.network = BasicUNetPlusPlus(
            spatial_dims=2, in_channels=3, out_channels=1, norm="batch", deep_supervision=True
        )

    def forward(self, image: Tensor) -> Tensor | list[Tensor]:
        heads = self.network(self.normalise(image))
        return heads[::-1] if self.training else heads[-1].float()


class BackboneUNet(nn.Module):
    """A plain U-Net decoder on the three maps that PAAN takes from its backbone."""

    def __init__(self, *, backbone: str, width: int, input_size: int, drop_path: float, backbone_version: int) -> None:
        super().__init__()
        self.backbone = Backbone(backbone, input_size, drop_path, backbone_version)
        fine, middle, coarse = self.backbone.channels
        self.project = convolution(coarse, 4 * width, 1)
        self.up_middle = nn.Sequential(convolution(4 * width + middle, 2 * width), convolution(2 * width, 2 * width))
        self.up_fine = nn.Sequential(convolution(2 * width + fine, width), convolution(width, width))
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, image: Tensor) -> Tensor:
        fine, middle, coarse = self.backbone(image)
        features = self.up_middle(torch.cat([middle, resize_like(self.project(coarse), middle)], dim=1))
        features = self.up_fine(torch.cat([fine, resize_like(features, fine)], dim=1))
        return resize_like(self.head(features).float(), image)
