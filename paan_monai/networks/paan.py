"""The Pyramid Attention Augmented Network (Yi et al., MIDL 2024)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from paan_monai.errors import InputError
from paan_monai.networks.backbone import Backbone
from paan_monai.networks.esa import ESADecoder
from paan_monai.networks.layers import convolution, resize_like
from paan_monai.networks.pfd import PFDEncoder
from paan_monai.networks.presence import CoarseHead
from paan_monai.networks.uaca import UACA


class PAAN(nn.Module):
    """(B, 3, S, S) float RGB in 0..1 to logits at the same size. The defaults give the paper's network.

    Evaluation returns (B, channels, S, S): the outline, then the presence map and the classes' maps, if any. Training
    returns a list for MONAI's ``DeepSupervisionLoss``: that tensor, and the three earlier outlines, each (B, 1, S, S).
    The weights are random; nothing is downloaded.

    Args:
        backbone: a timm model, convolutional or ViT.
        width: the decoder's channels, a multiple of 16.
        input_size: S, to which a transformer backbone is bound.
        drop_path: the backbone's stochastic depth rate in training.
        pfd_e: off, 1x1 projections replace the PFD-e encoders.
        pfd: off, PFD-e keeps its four pathways without their pyramids.
        esa: off, ESA-d keeps its convolutions without the attention.
        presence: add the presence head, which is not in the paper.
        classes: add a head with a map for each of these, which is not in the paper either.
        backbone_version: see ``Backbone``.
    """

    def __init__(
        self,
        *,
        backbone: str = "res2net50d.in1k",
        width: int = 128,
        input_size: int = 352,
        drop_path: float = 0.0,
        pfd_e: bool = True,
        pfd: bool = True,
        esa: bool = True,
        presence: bool = False,
        classes: Sequence[str] = (),
        backbone_version: int = 2,
    ) -> None:
        super().__init__()
        if width < 16 or width % 16:
            raise InputError(f"width must be a positive multiple of 16, got {width}")
        self.backbone = Backbone(backbone, input_size, drop_path, backbone_version)
        self.encoders = nn.ModuleList(
            PFDEncoder(channels, width, pfd=pfd) if pfd_e else convolution(channels, width, 1)
            for channels in self.backbone.channels
        )
        self.decoder = ESADecoder(width, esa=esa)
        self.stages = nn.ModuleList(UACA(width) for _ in range(3))
        _, middle, coarse = self.backbone.channels
        self.presence = CoarseHead(middle, coarse, 1) if presence else None
        self.classes = CoarseHead(middle, coarse, len(classes)) if classes else None

    def forward(self, image: Tensor) -> Tensor:
        maps = self.backbone(image)
        levels = [encoder(maps[index]) for index, encoder in enumerate(self.encoders)]
        features, logits = self.decoder(levels[0], levels[1], levels[2])
        earlier = []
        for index, stage in enumerate(self.stages):
            earlier.append(logits)
            features, logits = stage(levels[2 - index], features, logits)
        if self.presence is not None:
            logits = torch.cat([logits, resize_like(self.presence(maps[1], maps[2]), logits)], dim=1)
        if self.classes is not None:
            logits = torch.cat([logits, resize_like(self.classes(maps[1], maps[2]), logits)], dim=1)
        if not torch.jit.is_scripting() and self.training:  # a script has one return type
            return [resize_like(level.float(), image) for level in [logits, *earlier[::-1]]]  # type: ignore[return-value]
        return resize_like(logits.float(), image)
