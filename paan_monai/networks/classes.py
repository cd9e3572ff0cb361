"""The loss of the head that tells each polyp's class."""

import torch
from torch import Tensor, nn


class ClassLoss(nn.Module):
    """``inner`` on the outline, plus the cross-entropy of each class's mean logits over its pixels in a frame.

    The last ``count`` channels of the first map are the classes' logits. The target is (B, 1 + count, H, W): the mask,
    and the pixels of each class. Every class in a batch counts alike, however rare. A polyp in none of them, and a
    target of the mask alone, train the outline only.
    """

    def __init__(self, inner: nn.Module, count: int) -> None:
        super().__init__()
        self.inner, self.count = inner, count

    def forward(self, logits: Tensor | list[Tensor], target: Tensor) -> Tensor:
        final, *earlier = logits if isinstance(logits, list) else [logits]
        loss = self.inner([final[:, : -self.count], *earlier], target[:, :1])
        if target.shape[1] == 1:
            return loss
        areas = target[:, 1:].sum((2, 3))
        sums = torch.einsum("bthw,bchw->btc", target[:, 1:], final[:, -self.count :].float())
        entropies = -(sums / areas.clamp(min=1)[..., None]).log_softmax(2).diagonal(dim1=1, dim2=2)
        present = (areas >= 1).float()
        of_classes = (entropies * present).sum(0) / present.sum(0).clamp(min=1)
        return loss + of_classes.sum() / present.amax(0).sum().clamp(min=1)
