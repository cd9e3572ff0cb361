"""The end of each epoch: validate, keep the best weights, save a checkpoint, and stop when nothing improves."""

import logging
import math
import time
from typing import Any, cast

import ignite.distributed as idist
import torch
from ignite.engine import Engine, Events
from monai.engines import Evaluator
from torch import nn

from paan_monai.errors import InputError, PaanError, at_least
from paan_monai.networks.weights import compact
from paan_monai.segmentation.settings import ModelSettings
from paan_monai.workflow.run_folder import RunFolder

logger = logging.getLogger(__name__)
SAVE_EVERY = 120  # seconds, between validations


class Supervisor:
    """A trainer's handler that owns all of a run's state, so that one file holds what resuming needs.

    Args:
        averaged: the network that is validated and becomes the run's model.
        evaluator: with no frames to validate on, the last weights are kept.
        select_by: ``score`` (Dice less the cost of false alarms) or ``loss``.
        patience: validations in a row without a new best, after which training stops; 0 for never.
    """

    def __init__(
        self,
        folder: RunFolder,
        config: dict[str, Any],
        settings: ModelSettings,
        network: nn.Module,
        averaged: nn.Module,
        optimizer: torch.optim.Optimizer,
        evaluator: Evaluator,
        val_interval: int,
        select_by: str,
        patience: int,
    ) -> None:
        at_least(1, whole=True, val_interval=val_interval)
        at_least(0, whole=True, patience=patience)
        if select_by not in ("score", "loss"):
            raise InputError(f"select_by must be score or loss, got {select_by!r}")
        self.folder, self.config, self.settings = folder, config, settings
        self.network, self.averaged, self.optimizer, self.evaluator = network, averaged, optimizer, evaluator
        self.val_interval, self.select_by, self.patience = val_interval, select_by, patience
        self.best: dict[str, Any] = {"merit": -math.inf, "weights": None, "summary": {}, "waited": 0}
        self._saved_at = time.monotonic()

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)

    def run(self, trainer: Engine) -> None:
        """Run ``trainer`` from where the folder's checkpoint left off, or else from the start."""
        at_least(1, whole=True, epochs=trainer.state.max_epochs)
        try:
            if saved := self.folder.open(self.config, self.settings):
                self._restore(trainer, saved)
            if trainer.state.epoch < (trainer.state.max_epochs or 0) and not self._exhausted():
                trainer.run()
        finally:
            self.folder.close()
        logger.info("The model of epoch %d is in %s", self.best["summary"]["epoch"], self.folder.path)

    def _exhausted(self) -> bool:
        return 0 < self.patience <= self.best["waited"]

    def _end_epoch(self, engine: Engine) -> None:
        epoch = engine.state.epoch
        if not torch.nn.utils.get_total_norm(self.network.parameters()).isfinite():
            raise PaanError(
                f"the loss stopped being a finite number in epoch {epoch}. Whatever {self.folder.path} holds from "
                "earlier epochs is intact. Train again with a lower --learning_rate."
            )
        due = epoch % self.val_interval == 0 or epoch == engine.state.max_epochs
        improved = due and self._validate(engine)
        if due or time.monotonic() - self._saved_at > SAVE_EVERY:
            state = {"epoch": epoch, "best": self.best, "optimizer": self.optimizer.state_dict()["state"]}
            weights = {"network": self.network.state_dict(), "averaged": self.averaged.state_dict()}
            self.folder.save_checkpoint(state | weights)
            self._saved_at = time.monotonic()
        if improved:
            self.folder.save_model(self.best["weights"], self.settings, self.best["summary"])
        if self._exhausted():
            logger.info("Stopping early: %d validations brought no better model", self.patience)
            engine.terminate()

    def _validate(self, engine: Engine) -> bool:
        epoch, figures = engine.state.epoch, {}
        merit = float(epoch)
        if self.evaluator.state.epoch_length:
            self.evaluator.run(epoch)
            figures = dict(self.evaluator.state.metrics)
            merit = figures["val_score"] if self.select_by == "score" else -figures["val_loss"]
            merit = cast(float, idist.broadcast(merit, src=0))  # all processes must stop together
            logger.info("Epoch %d: %s", epoch, ", ".join(f"{name} {value:.4f}" for name, value in figures.items()))
        if math.isnan(merit + figures.get("val_loss", 0)):
            raise PaanError(f"the validation loss of epoch {epoch} is not a number. Use a lower --learning_rate.")
        if merit <= self.best["merit"]:
            self.best["waited"] += 1
            return False
        summary = {"epoch": epoch, **figures}
        self.best = {"merit": merit, "weights": compact(self.averaged.state_dict()), "summary": summary, "waited": 0}
        return True

    def _restore(self, engine: Engine, saved: dict[str, Any]) -> None:
        self.network.load_state_dict(saved["network"])
        self.averaged.load_state_dict(saved["averaged"])
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": saved["optimizer"]})
        self.best = saved["best"]
        engine.state.epoch = saved["epoch"]
        engine.state.iteration = saved["epoch"] * (engine.state.epoch_length or 0)
        logger.info("Resuming after epoch %d", saved["epoch"])
        if self.best["weights"]:  # the run may have been killed between its checkpoint and its model
            self.folder.save_model(self.best["weights"], self.settings, self.best["summary"])
