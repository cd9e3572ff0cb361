"""What happens around each update of the weights."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.engines import IterationEvents
from torch import nn

from paan_monai.errors import at_least


class SeedEachEpoch:
    """Fix an epoch's random numbers by the seed, the epoch and the rank, so that a resumed run draws the same."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self)

    def __call__(self, engine: Any) -> None:
        seed = int(np.random.SeedSequence([self.seed, engine.state.epoch, engine.state.rank]).generate_state(1)[0])
        torch.manual_seed(seed)
        engine.data_loader.dataset.transform.set_random_state(seed)
        if engine.data_loader.generator:  # which seeds the loader's workers
            engine.data_loader.generator.manual_seed(seed)


class UseLoss:
    """Give a trainer another ``loss_function`` at its start: its own loss of one map, made to take all the maps."""

    def __init__(self, loss: Callable[..., Any]) -> None:
        self.loss = loss

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, lambda: setattr(engine, "loss_function", self.loss))


class ClipGradients:
    def __init__(self, network: nn.Module, max_norm: float) -> None:
        self.parameters, self.max_norm = list(network.parameters()), max_norm

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self)

    def __call__(self, engine: Engine) -> None:
        nn.utils.clip_grad_norm_(self.parameters, self.max_norm, foreach=True)


class EMA:
    """Keep ``average``, a copy of ``network``, at the mean of about the last ``share`` of the steps so far.

    torch's ``AveragedModel`` would make a GPU wait at each step, and timm's has no decay that grows in this way.
    """

    def __init__(self, network: nn.Module, average: nn.Module, share: float) -> None:
        at_least(0, averaging=share)
        self.share = share
        self._averaged, self._current = (
            [tensor for tensor in each.state_dict().values() if tensor.is_floating_point()]
            for each in (average, network)
        )

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self)

    def __call__(self, engine: Engine) -> None:
        torch._foreach_lerp_(self._averaged, self._current, 1 / (1 + self.share * (engine.state.iteration - 1)))
