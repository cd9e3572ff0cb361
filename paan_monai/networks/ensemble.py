"""An ensemble as one PyTorch network, for inference."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from paan_monai.networks.weights import load_network
from paan_monai.segmentation.ensemble import Ensemble
from paan_monai.segmentation.settings import Model


class EnsembleNetwork(nn.Module):
    """(B, 3, S, S) RGB in 0..1 to the ensemble's logits, without gradients."""

    def __init__(self, ensemble: Ensemble) -> None:
        super().__init__()
        self.ensemble, self.weights_sha256 = ensemble, ensemble.settings.weights_sha256
        self.members = nn.ModuleList(map(load_network, ensemble.members))

    @torch.no_grad()
    def forward(self, image: Tensor) -> Tensor:
        def run(member: nn.Module, square: np.ndarray) -> np.ndarray:
            return member(image.new_tensor(square).permute(2, 0, 1)[None])[0].float().cpu().numpy()

        image, runs = image.as_subclass(Tensor), [partial(run, member) for member in self.members]
        squares = image.permute(0, 2, 3, 1).cpu().numpy()
        return image.new_tensor(np.stack([self.ensemble.logits(runs, square) for square in squares]))


def load_networks(model: Model) -> nn.Module:
    """``load_network``, also for an ensemble."""
    return EnsembleNetwork(model).eval() if isinstance(model, Ensemble) else load_network(model)
