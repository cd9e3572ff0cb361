"""What is optimised: the loss over all maps, and the learning rates by depth and over time."""

import math
import re
from typing import Any

from monai.optimizers import WarmupCosineSchedule
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from paan_monai.errors import at_least
from paan_monai.workflow.configs import choose

WARM_UP = 0.05  # of all steps


def wrap_loss(loss: Any, wrappers: list[Any]) -> Any:
    """Put ``loss`` inside each of the ``wrappers`` in turn, but for one that the user has already put it in."""
    wrapped = loss
    for wrapper in wrappers:
        if not isinstance(loss, getattr(wrapper, "func", wrapper)):
            wrapped = wrapper(wrapped)
    return wrapped


def parameter_groups(
    network: nn.Module, learning_rate: float, backbone_rate: float, layer_decay: float, weight_decay: float
) -> list[dict[str, Any]]:
    """An optimiser's ``params``.

    The decoder learns at ``learning_rate``, the backbone's last block at ``backbone_rate`` times that, and each block
    before it ``layer_decay`` times as fast as the next. Biases, norms and embeddings do not decay.
    """
    at_least(
        0, learning_rate=learning_rate, backbone_rate=backbone_rate, layer_decay=layer_decay, weight_decay=weight_decay
    )
    depths = _backbone_depths(network)
    deepest = max(depths.values(), default=0)
    grouped: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        rate = learning_rate * (backbone_rate * layer_decay ** (deepest - depths[name]) if name in depths else 1)
        decay = weight_decay if parameter.ndim > 1 and name.endswith("weight") else 0.0
        grouped.setdefault((rate, decay), []).append(parameter)
    return [{"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in grouped.items()]


def freeze(network: nn.Module, blocks: int) -> nn.Module:
    """Keep the backbone's stem and first ``blocks`` blocks as they are, which shortens the backward pass."""
    at_least(0, whole=True, frozen_blocks=blocks)
    for name, depth in _backbone_depths(network).items():
        if blocks and depth <= blocks:
            network.get_parameter(name).requires_grad_(False)
    return network


def _backbone_depths(network: nn.Module) -> dict[str, int]:
    """Number the backbone's blocks in order. What has no number (a stem, a last norm) goes with what precedes it."""
    depths, blocks = {}, set()
    for name, _ in network.named_parameters():
        if name.startswith("backbone."):
            if block := re.search(r"(blocks|stages|layers?)[._]?\d+", name):
                blocks.add(block[0])
            depths[name] = len(blocks)
    return depths


class Schedule(LRScheduler):
    """``constant``, or ``cosine`` after a warm-up. It follows from the step alone, so a resumed run may be longer."""

    def __init__(self, optimizer: Optimizer, shape: str, steps: int) -> None:
        self.cosine, self.steps = choose("schedule", shape, cosine=True, constant=False), max(steps, 1)
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        done = (self.last_epoch + 0.5) / self.steps
        scale = min(1.0, done / WARM_UP) * (1 + math.cos(math.pi * done)) / 2 if self.cosine else 1
        return [rate * scale for rate in self.base_lrs]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.last_epoch = state_dict["last_epoch"]
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate


def counts_epochs(scheduler: LRScheduler) -> bool:
    """Whether a scheduler is meant to be stepped once an epoch, as most are, and not after each batch."""
    return not isinstance(scheduler, Schedule | OneCycleLR | CyclicLR | WarmupCosineSchedule)


def plateau_metric(scheduler: LRScheduler, evaluator: Any) -> tuple[float, ...]:
    """The arguments of a scheduler's step: for ``ReduceLROnPlateau``, the validation loss or the key metric."""
    if not isinstance(scheduler, ReduceLROnPlateau):
        return ()
    name = "val_loss" if scheduler.mode == "min" else evaluator.state.key_metric_name
    return (evaluator.state.metrics.get(name, scheduler.mode_worse),)
