"""The two networks behind ``Segmenter.refine``: one runs once for a window of the frame, the other for each prompt."""

from pathlib import Path
from typing import Any

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F

from paan_monai.errors import InputError
from paan_monai.files import atomic_write
from paan_monai.networks.backbone import PlainViTFeatures
from paan_monai.networks.layers import convolution, resize_like
from paan_monai.networks.weights import compact, write_tensors
from paan_monai.segmentation.prompts import CHANNELS, GRID

TOKENS = GRID // 4  # on a side
WIDTH = 96
FEATURE_LIMIT = 127 / 16  # so that training can keep the features in 8 bits
FORMAT_VERSION = 1


class WindowEncoder(nn.Module):
    """A trained network's ViT, which it takes over, for the small windows that the head works in.

    (B, 3, size, size) RGB in 0..1 to (B, channels, TOKENS, TOKENS): the backbone's three maps, each standardised so
    that fine-tuning cannot move their scale.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        backbone: Any = getattr(network, "backbone", None)
        if not isinstance(getattr(backbone, "features", None), PlainViTFeatures):
            raise InputError("a click head needs a model whose backbone is a plain ViT, such as accurate")
        self.normalise, self.features, self.channels = backbone.normalise, backbone.features, sum(backbone.channels)
        self.size = TOKENS * self.features.model.patch_embed.patch_size[0]
        self.features.model.set_input_size(img_size=(self.size, self.size))

    def forward(self, image: Tensor) -> Tensor:
        maps = [level.permute(0, 2, 3, 1) for level in self.features.tap(self.normalise(image))]
        features = torch.cat([F.layer_norm(level, [level.shape[3]]) for level in maps], dim=3)
        return features.clamp(-FEATURE_LIMIT, FEATURE_LIMIT).permute(0, 3, 1, 2)


class ClickHead(nn.Module):
    """A window's features, its (B, 3, 2 GRID, 2 GRID) RGB in 0..1 and its prompts to (B, 1, GRID, GRID) logits.

    The features say what belongs together, and the pixels where exactly it ends.
    """

    def __init__(self, feature_channels: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(feature_channels, WIDTH, 1)
        self.edges = convolution(3, 16, stride=2)
        self.down_fine = convolution(16 + CHANNELS, 16)
        self.down_middle = convolution(16, 32, stride=2)
        self.down_coarse = convolution(32, WIDTH, stride=2)
        self.compare = convolution(WIDTH, WIDTH, 1)
        self.local = nn.ModuleList(convolution(WIDTH, WIDTH, dilation=dilation) for dilation in (1, 2, 1))
        self.attention = nn.ModuleList(Block(WIDTH, num_heads=2, mlp_ratio=2) for _ in range(2))  # MONAI's needs einops
        for block in self.attention:
            block.attn.fused_attn = False  # type: ignore[union-attr]  # on a CPU, the fused kernel's gradient is slow
        self.spread = nn.ConvTranspose2d(WIDTH, 32, 2, stride=2)
        self.up_middle = nn.Sequential(convolution(64, 32), convolution(32, 16))
        self.up_fine = nn.Sequential(convolution(32, 16), nn.Conv2d(16, 1, 1))

    def forward(self, features: Tensor, pixels: Tensor, prompts: Tensor) -> Tensor:
        edges = self.edges((pixels - pixels.mean((2, 3), keepdim=True)) * 4)
        fine = self.down_fine(torch.cat([edges, prompts.to(edges.dtype)], dim=1))
        middle = self.down_middle(fine)
        tokens = self.project(features)
        # How like each token is to those under the click, or in the middle of the box.
        aim = F.avg_pool2d(prompts[:, 1:2] ** 2 + prompts[:, 7:8] ** 4, GRID // TOKENS) + 1e-6
        aimed = (tokens * (aim / aim.sum((2, 3), keepdim=True)).to(tokens.dtype)).sum((2, 3), keepdim=True)
        tokens = tokens + self.compare((tokens - aimed).abs()) + self.down_coarse(middle)
        for index, local in enumerate(self.local):
            tokens = tokens + local(tokens)
            if index < len(self.attention):
                rows = self.attention[index](tokens.flatten(2).transpose(1, 2))
                tokens = rows.unflatten(1, (TOKENS, TOKENS)).permute(0, 3, 1, 2)
        middle = self.up_middle(torch.cat([self.spread(tokens), middle], dim=1))
        return self.up_fine(torch.cat([resize_like(middle, fine), fine], dim=1))


def save_click_head(head: nn.Module, path: Path) -> None:
    with atomic_write(path, durable=True) as partial:
        write_tensors({"format_version": FORMAT_VERSION, "weights": compact(head.state_dict())}, partial)


def load_click_head(path: Path, encoder: WindowEncoder) -> ClickHead:
    """The head in that file, for this encoder, in evaluation mode. No pickled code runs."""
    head = ClickHead(encoder.channels)
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        if (found := content["format_version"]) != FORMAT_VERSION:
            raise ValueError(f"it has format version {found}, and this release reads {FORMAT_VERSION}")
        head.load_state_dict(content["weights"])
    except Exception as error:  # torch has no single type for an unreadable or unfitting file
        raise InputError(
            f"{path}: not a click head for the model beside it ({' '.join(str(error).split())[:200]}). Train it again, "
            "or remove it to use the shipped one."
        ) from error
    return head.eval()
