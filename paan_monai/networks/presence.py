"""The presence head, which says whether there is a polyp where the outline says what its shape would be."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paan_monai.networks.layers import convolution, resize_like

WIDTH = 64
CELL = 4  # pixels on a side of the cells that the loss compares
MARGIN = 6  # cells around a polyp that count neither as inside it nor as away from it
SILENT = -20.0  # a logit that marks nothing


class CoarseHead(nn.Module):
    """The backbone's last two maps to (B, outputs, h, w) logits, at the size of the first."""

    def __init__(self, middle_channels: int, coarse_channels: int, outputs: int) -> None:
        super().__init__()
        self.middle = convolution(middle_channels, WIDTH, 1)
        self.coarse = convolution(coarse_channels, WIDTH, 1)
        self.mix = convolution(WIDTH, WIDTH)
        self.head = nn.Conv2d(WIDTH, outputs, 1)

    def forward(self, middle: Tensor, coarse: Tensor) -> Tensor:
        return self.head(self.mix(self.middle(middle) + resize_like(self.coarse(coarse), middle)))


class PresenceLoss(nn.Module):
    """``outline_loss`` on the frames that have a polyp, plus the presence map's loss on all frames.

    It takes what a network with a presence head returns: (B, 2, H, W) logits, or a list that starts with them. The
    presence loss is the cross-entropy of all cells, of the highest inside the polyp and of the highest away from it.
    """

    def __init__(self, outline_loss: nn.Module) -> None:
        super().__init__()
        self.outline_loss = outline_loss

    def forward(self, logits: Tensor | list[Tensor], target: Tensor) -> Tensor:
        maps = logits if isinstance(logits, list) else [logits]
        inside = F.avg_pool2d(target, CELL) > 0.25
        has_polyp = inside.any(dim=(1, 2, 3), keepdim=True)
        # Selecting the frames would give a shape that depends on the data, which no CUDA graph can hold.
        outlines = [torch.where(has_polyp, level[:, :1], SILENT) for level in maps]
        cells = F.avg_pool2d(maps[0][:, 1:2].float(), CELL)
        near = F.max_pool2d(inside.float(), 2 * MARGIN + 1, stride=1, padding=MARGIN) > 0
        highest_inside = cells.masked_fill(~inside, -torch.inf).masked_fill(~has_polyp, -SILENT).amax(dim=(1, 2, 3))
        highest_away = cells.masked_fill(near, SILENT).amax(dim=(1, 2, 3))
        peaks = (F.softplus(-highest_inside) + F.softplus(highest_away)).mean()
        return self.outline_loss(outlines, target) + peaks + F.binary_cross_entropy_with_logits(cells, inside.float())
