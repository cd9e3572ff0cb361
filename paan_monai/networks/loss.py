"""The paper's loss (equation 2)."""

from torch import Tensor, nn
from torch.nn import functional as F

from paan_monai.errors import at_least

REACH = 15  # pixels from a window's centre to its edge


class BceIouLoss(nn.Module):
    """Binary cross-entropy plus 1 - IoU, each over the whole image.

    Takes (B, 1, H, W) logits and a target of that shape in 0..1. One pixel is added to the intersection and the
    union, so that an empty prediction of an empty mask costs nothing.

    Args:
        boundary_weight: a pixel counts 1 + this times its difference from the target's mean around it, as in F3Net
            (Wei et al., 2020). That stresses outlines and small polyps. The paper has 0.
    """

    def __init__(self, boundary_weight: float = 0.0) -> None:
        super().__init__()
        at_least(0, boundary_weight=boundary_weight)
        self.boundary_weight = boundary_weight

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        logits, weights = logits.float(), self._weights(target) if self.boundary_weight else None
        entropy = F.binary_cross_entropy_with_logits(logits, target, weights)
        marked, polyp = (part if weights is None else part * weights for part in (logits.sigmoid(), target))
        intersection = (marked * target).sum((2, 3))
        union = marked.sum((2, 3)) + polyp.sum((2, 3)) - intersection
        return entropy + (1 - (intersection + 1) / (union + 1)).mean()

    def _weights(self, target: Tensor) -> Tensor:
        """With a mean of 1 in each image."""
        # Products with band matrices give the window's mean far sooner than pooling does.
        rows, columns = (target.new_ones(side, side).triu(-REACH).tril(REACH) for side in target.shape[2:])
        nearby = rows @ target @ columns / (2 * REACH + 1) ** 2
        weights = 1 + self.boundary_weight * (nearby - target).abs()
        return weights / weights.mean((2, 3), keepdim=True)
