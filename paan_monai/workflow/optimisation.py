"""The optimiser, its learning rates over time, and the running average of the weights."""

import copy
import math
import re

import torch
from ignite.engine import Engine, Events
from torch import nn

from paan_monai.errors import InputError, at_least

WARM_UP = 0.05  # of all steps


def build_optimizer(
    network: nn.Module, learning_rate: float, backbone_rate: float, layer_decay: float, weight_decay: float
) -> torch.optim.Optimizer:
    """Fused AdamW, which is Adam at ``weight_decay`` 0.

    The decoder learns at ``learning_rate``, the backbone's last block at ``backbone_rate`` times that, and each block
    before it ``layer_decay`` times as fast as the next. Biases, norms and embeddings do not decay.
    """
    at_least(
        0, learning_rate=learning_rate, backbone_rate=backbone_rate, layer_decay=layer_decay, weight_decay=weight_decay
    )
    named = dict(network.named_parameters())
    depths = _backbone_depths(list(named))
    deepest = max(depths.values(), default=0)
    grouped: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in named.items():
        rate = learning_rate * (backbone_rate * layer_decay ** (deepest - depths[name]) if name in depths else 1)
        decay = weight_decay if parameter.ndim > 1 and name.endswith("weight") else 0.0
        grouped.setdefault((rate, decay), []).append(parameter)
    device = next(network.parameters()).device
    # Rates are tensors so that a recorded CUDA graph follows the schedule.
    groups = [
        {"params": members, "lr": torch.tensor(float(rate), device=device), "peak_lr": rate, "weight_decay": decay}
        for (rate, decay), members in grouped.items()
    ]
    return torch.optim.AdamW(groups, fused=True, capturable=device.type == "cuda")


def _backbone_depths(names: list[str]) -> dict[str, int]:
    """Number the backbone's blocks in order. What has no number (a stem, a last norm) goes with what precedes it."""
    depths, blocks = {}, set()
    for name in names:
        if name.startswith("backbone."):
            if block := re.search(r"(blocks|stages|layers?)[._]?\d+", name):
                blocks.add(block[0])
            depths[name] = len(blocks)
    return depths


class Schedule:
    """Set the rates before each step: ``constant``, or ``cosine`` after a warm-up. It has no state to be saved."""

    def __init__(self, optimizer: torch.optim.Optimizer, shape: str) -> None:
        if shape not in ("cosine", "constant"):
            raise InputError(f"schedule must be cosine or constant, got {shape!r}")
        self.optimizer, self.shape = optimizer, shape

    def attach(self, engine: Engine) -> None:
        if self.shape == "cosine":
            engine.add_event_handler(Events.ITERATION_STARTED, self)

    def __call__(self, engine: Engine) -> None:
        done = (engine.state.iteration - 0.5) / ((engine.state.max_epochs or 1) * (engine.state.epoch_length or 1))
        scale = min(1.0, done / WARM_UP) * (1 + math.cos(math.pi * done)) / 2
        for group in self.optimizer.param_groups:
            group["lr"].fill_(group["peak_lr"] * scale)


class WeightAverage:
    """A moving average of ``source`` over about the last ``share`` of the steps so far. It is what gets validated."""

    def __init__(self, source: nn.Module, share: float) -> None:
        at_least(0, averaging=share)
        self.share = share
        self.network = copy.deepcopy(source).eval().requires_grad_(False)
        self._averaged, self._current = (
            [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
            for network in (self.network, source)
        )

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)

    def __call__(self, engine: Engine) -> None:
        torch._foreach_lerp_(self._averaged, self._current, 1 / (1 + self.share * (engine.state.iteration - 1)))
