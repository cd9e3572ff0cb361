"""Saving and resuming a run. MONAI's ``CheckpointSaver`` keeps no best model with it, and no record of the config."""

import json
import logging
import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

from ignite.engine import Engine, Events
from monai.engines import Evaluator
from monai.handlers import EarlyStopHandler
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from paan_monai.errors import InputError, PaanError, at_least
from paan_monai.networks.weights import compact
from paan_monai.segmentation.settings import ModelSettings
from paan_monai.workflow.handlers.updates import EMA
from paan_monai.workflow.run_folder import RunFolder

logger = logging.getLogger(__name__)
SAVE_EVERY = 120  # seconds, between validations
HARDWARE = ("fused", "foreach", "capturable")  # options of an optimiser that a resumed run chooses anew


class Checkpoint:
    """A trainer's handler that goes after ``ValidationHandler``. One atomic file holds all that resuming needs.

    Args:
        evaluator: its key metric picks the model, whose weights are its network's. With no frames, the last are kept.
        config: what ``record_config`` gives.
        early_stop: a handler of ``evaluator``, which is told of the trainer and of the validations before a resume.
    """

    def __init__(
        self,
        folder: RunFolder,
        config: dict[str, Any],
        settings: ModelSettings,
        network: nn.Module,
        evaluator: Evaluator,
        lr_scheduler: LRScheduler,
        early_stop: EarlyStopHandler,
    ) -> None:
        at_least(1, whole=True, val_interval=config["val_interval"])
        at_least(0, whole=True, patience=config["patience"])
        self.folder, self.config, self.settings, self.network = folder, config, settings, network
        self.evaluator: Any = evaluator
        self.lr_scheduler, self.early_stop = lr_scheduler, early_stop
        self.best: dict[str, Any] = {"weights": None, "summary": {}, "waited": 0}
        self._saved_at, self._held = time.monotonic(), ExitStack()

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self)
        self.evaluator.add_event_handler(Events.STARTED, self._require_finite, engine)
        engine.add_event_handler(Events.COMPLETED, self._finish)
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._fail)
        self.early_stop.set_trainer(engine)

    def _start(self, engine: Any) -> None:
        self._held.enter_context(self.folder.open(self.config, self.settings))
        if not (saved := self.folder.saved):
            return
        self.network.load_state_dict(saved["network"])
        self.evaluator.network.load_state_dict(saved["averaged"])
        groups = engine.optimizer.state_dict()["param_groups"]
        groups = [group | stored for group, stored in zip(groups, saved.get("groups", groups), strict=True)]
        engine.optimizer.load_state_dict({"state": saved["optimizer"], "param_groups": groups})
        engine.state.epoch, engine.state.iteration = saved["epoch"], saved["epoch"] * engine.state.epoch_length
        self.lr_scheduler.load_state_dict(saved.get("lr_scheduler", {"last_epoch": engine.state.iteration}))
        logger.info("Resuming after epoch %d", saved["epoch"])
        self.best, state = saved["best"], self.evaluator.state
        if self.best["weights"]:
            self._save_model()  # the run may have been killed between its checkpoint and its model
        if state.key_metric_name in self.best["summary"]:
            state.best_metric_epoch, state.best_metric = map(self.best["summary"].get, ("epoch", state.key_metric_name))
            for _ in range(self.best["waited"] + 1):
                self.early_stop(self.evaluator)

    def __call__(self, engine: Any) -> None:
        epoch, state = engine.state.epoch, self.evaluator.state
        self._require_finite(engine)
        if state.epoch_length and epoch == engine.state.max_epochs != state.epoch:
            self.evaluator.run(epoch)
        due = epoch % self.config["val_interval"] == 0 or epoch == engine.state.max_epochs
        improved = state.best_metric_epoch == epoch if state.epoch_length else due
        if improved:
            summary = {"epoch": epoch, **{name: _plain(value) for name, value in state.metrics.items()}}
            self.best = {"weights": compact(self.evaluator.network.state_dict()), "summary": summary, "waited": 0}
        elif state.epoch == epoch:
            self.best["waited"] += 1
        if due or improved or time.monotonic() - self._saved_at > SAVE_EVERY:
            self._save_checkpoint(engine)
        if improved:
            self._save_model()

    def _require_finite(self, trainer: Engine) -> None:
        if not nn.utils.get_total_norm(self.network.parameters()).isfinite():
            raise PaanError(
                f"the loss stopped being a finite number in epoch {trainer.state.epoch}. Whatever {self.folder.path} "
                "holds from earlier epochs is intact. Train again with a lower --learning_rate."
            )

    def _save_checkpoint(self, engine: Any) -> None:
        optimizer = engine.optimizer.state_dict()
        groups = [
            {name: value for name, value in group.items() if name not in HARDWARE} | {"lr": float(group["lr"])}
            for group in optimizer["param_groups"]
        ]
        state = {"epoch": engine.state.epoch, "best": self.best, "lr_scheduler": self.lr_scheduler.state_dict()}
        state |= {"optimizer": optimizer["state"], "groups": groups, "network": self.network.state_dict()}
        state |= {"averaged": self.evaluator.network.state_dict(), "settings": asdict(self.settings)}
        self.folder.save_checkpoint(state)
        self._saved_at = time.monotonic()

    def _save_model(self) -> None:
        summary = self.best["summary"]
        self.folder.save_model(self.best["weights"], with_figures(self.settings, summary), summary)

    def _finish(self, engine: Engine) -> None:
        self._held.close()
        if engine.state.epoch < (engine.state.max_epochs or 0):
            logger.info("Stopped early, after epoch %d", engine.state.epoch)
        if self.best["weights"]:
            logger.info("The model of epoch %d is in %s", self.best["summary"]["epoch"], self.folder.path)

    def _fail(self, _: Engine, error: BaseException) -> None:
        self._held.close()
        raise error


def with_figures(settings: ModelSettings, figures: dict[str, Any]) -> ModelSettings:
    """The settings with the floor and the calibration that a validation fitted."""
    if "calibration_slope" in figures:
        settings = replace(settings, calibration=[figures["calibration_slope"], figures["calibration_offset"]])
    return settings.with_floor(figures.get("confidence_floor"))


def _plain(metric: Any) -> Any:
    """As strict JSON holds it, with null for what is not a finite number."""
    return json.loads(json.dumps(metric, default=lambda array: array.tolist()), parse_constant=lambda _: None)


def check_run(trainer: Any, handlers: list[Any]) -> None:
    """Refuse a run that MONAI's trainer would end without a word, and with no model."""
    at_least(1, whole=True, epochs=trainer.state.max_epochs)
    if not trainer.state.epoch_length:
        raise InputError("--dataset_dir is missing")
    if not {EMA, Checkpoint} <= set(map(type, handlers)):
        raise InputError(
            "train#handlers must hold EMA and Checkpoint. Add to the list with +train#handlers in a config file."
        )
