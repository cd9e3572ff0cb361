"""Learning from a larger model, on the same augmented views that the labels are given for."""

from typing import Any

import torch
from ignite.engine import Engine, Events
from monai.inferers import Inferer
from torch import Tensor, nn
from torch.nn import functional as F

from paan_monai.errors import InputError
from paan_monai.networks import PAAN
from paan_monai.networks.layers import resize_like
from paan_monai.networks.weights import load_network
from paan_monai.segmentation.settings import Model
from paan_monai.workflow.hardware import place

TEMPERATURE = 2.0


class Teach:
    """A trainer's handler that goes after ``UseLoss``, and puts that loss inside a ``TeacherLoss``."""

    def __init__(self, network: nn.Module, teacher: Model) -> None:
        self.network, self.teacher, self.size = network, load_network(teacher), teacher.settings.input_size
        if not (isinstance(network, PAAN) and isinstance(self.teacher, PAAN)):
            raise InputError("teacher needs the architecture paan in both models")

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self)

    def __call__(self, engine: Any) -> None:
        teacher: Any = place(self.teacher, engine.state.device)
        engine.loss_function = TeacherLoss(engine.loss_function, self.network, teacher, self.size, engine.inferer)


class TeacherLoss(nn.Module):
    """``loss``, plus how far ``network`` is from ``teacher`` on the batch that it has just seen.

    That is the cross-entropy of the outline and of the presence map with the teacher's softened ones, and how unlike
    the last two feature maps of the backbones are. The teacher sees the batch at its own ``size``.
    """

    def __init__(self, loss: nn.Module, network: Any, teacher: PAAN, size: int, inferer: Inferer) -> None:
        super().__init__()
        self.loss = loss
        self._shared = 1 + (network.presence is not None and teacher.presence is not None)
        self._ask = lambda image: inferer(F.interpolate(image, size, mode="bilinear"), teacher)
        self._own, self._taught = _watch(network.backbone), _watch(teacher.backbone)

    def forward(self, logits: list[Tensor], target: Tensor) -> Tensor:
        with torch.no_grad():
            wanted = (resize_like(self._ask(self._own.pop("image")), target)[:, : self._shared] / TEMPERATURE).sigmoid()
        entropy = F.binary_cross_entropy_with_logits(logits[0][:, : self._shared] / TEMPERATURE, wanted)
        features = sum(map(unlikeness, self._own.pop("maps")[1:], self._taught["maps"][1:]))
        return self.loss(logits, target) + self._shared * TEMPERATURE**2 * entropy + features


def _watch(backbone: nn.Module) -> dict[str, Any]:
    """Gets the backbone's input and output at each call."""
    seen: dict[str, Any] = {}
    backbone.register_forward_hook(lambda _, inputs, maps: seen.update(image=inputs[0], maps=maps))
    return seen


def unlikeness(own: Tensor, taught: Tensor) -> Tensor:
    """1 less the linear centred kernel alignment (Kornblith et al., 2019) of two batches of feature maps.

    It needs no layer to match their channels, so a run saves nothing beside its network.
    """
    maps = own, F.adaptive_avg_pool2d(taught, own.shape[2:])  # type: ignore[arg-type]
    x, y = (F.batch_norm(each.permute(0, 2, 3, 1).flatten(0, 2), None, None, training=True) for each in maps)
    x, y = x.to(own.dtype), y.to(own.dtype)
    across, within_x, within_y = ((a.T @ b).float().div(len(x)).norm() for a, b in ((x, y), (x, x), (y, y)))
    return 1 - across**2 / (within_x * within_y)
