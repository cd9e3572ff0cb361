"""The MONAI Label app and its tasks. The server holds one, and each background task makes another in its process."""

import json
import logging
import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import monailabel.interfaces.app
from ignite.engine import Engine, Events
from monailabel.interfaces.tasks.batch_infer import BatchInferTask
from monailabel.interfaces.tasks.infer_v2 import InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask
from monailabel.tasks.activelearning.first import First
from monailabel.tasks.activelearning.random import Random
from monailabel.utils.async_tasks.utils import processes, tasks

from paan_monai import __version__
from paan_monai.apps.label.fine_tuning import FOLDER, MIN_LABELS, History, ServedModel, fine_tune
from paan_monai.apps.label.inference import LABEL_NAMES, PolypInference
from paan_monai.apps.label.studies import Studies, named
from paan_monai.apps.label.survey import PATIENCE, Survey
from paan_monai.apps.label.videos import Videos, group_of
from paan_monai.data.samples import Sample
from paan_monai.errors import InputError, PaanError, at_least
from paan_monai.files import write_json
from paan_monai.workflow.configs import read_configs

MODEL, CLICK_MODEL = "paan", "paan_clicks"
STRATEGY = "uncertainty"
OFFER_SECONDS = 600  # for which a frame that was handed out yields to the others
TRAINING_OPTIONS = {"max_epochs": "epochs", "batch_size": "batch_size", "learning_rate": "learning_rate"}
logger = logging.getLogger(__name__)


class PolypApp(monailabel.interfaces.app.MONAILabelApp):
    """``conf`` holds ``model``, the model to start from, ``device``, and ``min_confidence`` as JSON."""

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.frames = Studies(Path(studies))
        self.served = ServedModel(Path(studies), conf["model"], conf["device"], json.loads(conf["min_confidence"]))
        self.videos = Videos(Path(studies))
        self.uncertainty = LeastCertain(self.served)
        description = "Polyp segmentation for colonoscopy. For research, not for clinical use."
        super().__init__(app_dir, studies, conf, "PAAN", description, __version__, LABEL_NAMES)

    def init_datastore(self) -> Studies:
        return self.frames

    def init_infers(self) -> dict[str, PolypInference]:
        return {
            MODEL: PolypInference(self.served, InferType.SEGMENTATION, "Polyps in a colonoscopy frame."),
            CLICK_MODEL: PolypInference(self.served, InferType.DEEPGROW, "Corrects the polyps by clicks and a box."),
        }

    def init_trainers(self) -> dict[str, TrainTask]:
        return {MODEL: FineTuning(self.served, Path(self.app_dir))}

    def init_strategies(self) -> dict[str, Strategy]:
        return {STRATEGY: self.uncertainty, "random": Random(), "first": First()}

    def on_init_complete(self) -> None:
        super().on_init_complete()
        self.videos.start(self.frames.files)
        self.uncertainty.start(self.frames)

    def info(self) -> dict[str, Any]:
        videos = {"busy": self.videos.busy, "notes": self.videos.notes.copy()}
        return {**super().info(), "folder": str(self.frames.folder), "videos": videos}

    def next_sample(self, request: dict[str, Any]) -> dict[str, Any]:
        """``patience`` is the most seconds to wait for the ranking, or for a video's frames if no others are left."""
        at_least(0, patience=request.setdefault("patience", PATIENCE))
        self.frames.refresh()
        self.videos.start(self.frames.files)
        if not self.frames.get_unlabeled_images():
            self.videos.wait(request["patience"])
            self.frames.refresh()
        return super().next_sample(request)

    def infer(self, request: dict[str, Any], datastore: Studies | None = None) -> dict[str, Any]:
        self.uncertainty.survey.give_way()
        image = str(request["image"])
        if Path(image).is_absolute():
            with named(Path(image), "the uploaded frame"):
                return super().infer(request, datastore)
        self.frames.frame(image)
        return super().infer(request, datastore)

    def train(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            return super().train(request)
        except PaanError as error:
            if self._server_mode:
                raise
            raise SystemExit(str(error)) from None  # a background process, whose last lines the client shows

    def batch_infer(self, request: dict[str, Any], datastore: Studies | None = None) -> dict[str, Any]:
        """Label's own loop, which without this fails on a machine with no GPU, and at the first unreadable frame."""
        if request.get("label_tag") == "final":
            raise InputError("Predictions cannot be saved under the tag 'final': that is for labels a person checked.")

        def infer(one: dict[str, Any], datastore: Studies) -> dict[str, Any]:
            try:
                return self.infer(one, datastore)
            except InputError as error:
                logger.warning("No prediction: %s", error)
                return {"error": str(error)}

        self.frames.refresh()
        with self.frames.in_bulk():
            return BatchInferTask()(request | {"multi_gpu": False, "max_workers": 1}, self.frames, infer)


class LeastCertain(Strategy):
    def __init__(self, served: ServedModel) -> None:
        super().__init__("The frame whose polyp is most in doubt; near-duplicates of labelled frames come last")
        self._served = served
        self._offered: dict[str, float] = {}
        self.survey = Survey(served.studies / FOLDER)

    def start(self, frames: Studies) -> None:
        paths = {image_id: frames.frame(image_id) for image_id in frames.list_images()}
        self.survey.start(paths, set(frames.get_labeled_images()), self._served.segmenter())

    def __call__(self, request: dict[str, Any], datastore: Studies) -> dict[str, Any]:
        self.start(datastore)
        self._offered = {key: when for key, when in self._offered.items() if when > time.time() - OFFER_SECONDS}
        offered = {key: self._offered.get(key, 0) for key in datastore.get_unlabeled_images()}
        choice = self.survey.choose(offered, datastore.get_labeled_images(), request["patience"])
        if choice:
            self._offered[choice["id"]] = time.time()
        return choice


class FineTuning(TrainTask):
    def __init__(self, served: ServedModel, scratch: Path) -> None:
        super().__init__(f"Fine-tune on {MIN_LABELS} or more labels; the result is served unless worse on the hold-out")
        self._served, self._scratch = served, scratch
        recipe = read_configs("finetune")
        self._defaults = {theirs: recipe[ours] for theirs, ours in TRAINING_OPTIONS.items() if ours in recipe}

    def config(self) -> dict[str, Any]:
        return self._defaults

    def stats(self) -> dict[str, Any]:
        """The record, and what Slicer's bars read: the running round's progress, or else the served model's Dice."""
        record, base = History.read(self._served.studies), self._served.base
        bars = {"epoch": 0, "total_epochs": self._defaults["max_epochs"], "best_metric": record.dice(base)}
        for process in list(processes("train").values()):
            if (progress := self._progress(process.pid)).exists():
                bars |= json.loads(progress.read_bytes())
        state = {"status": tasks("train")[-1]["status"] if tasks("train") else None, "labels_needed": MIN_LABELS}
        return {"serving": record.served(base), **record.content(), **state, **bars}

    def __call__(self, request: dict[str, Any], datastore: Studies) -> dict[str, Any]:
        request = self.config() | request
        options = {ours: request[theirs] for theirs, ours in TRAINING_OPTIONS.items() if theirs in request}
        datastore.refresh()
        samples = [
            Sample(datastore.frame(key), datastore.label(key, "final"), group_of(key), key)
            for key in datastore.get_labeled_images()
        ]
        counter = {"_target_": f"{__name__}.EpochCounter", "evaluator": "@validate#evaluator"}
        counter["path"] = str(self._progress(os.getpid()))
        parts: dict[str, Any] = {"train#handlers": [*read_configs("train")["train"]["handlers"], counter]}
        parts |= {"train#class_transforms": [], "validate#class_score": False}  # a label here marks no class
        return asdict(fine_tune(datastore.folder, samples, self._served.base, self._served.device, options, **parts))

    def _progress(self, process: int) -> Path:
        return self._scratch / f"progress-{process}.json"


class EpochCounter:
    """A trainer's handler that tells the server, through a file, how far the run is and its best Dice so far."""

    def __init__(self, path: str, evaluator: Engine) -> None:
        self._path, self._evaluator, self._best = Path(path), evaluator, 0.0

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED | Events.EPOCH_COMPLETED, self)

    def __call__(self, engine: Engine) -> None:
        self._best = max(self._best, self._evaluator.state.metrics.get("val_dice", 0.0))
        state = engine.state
        write_json(self._path, {"epoch": state.epoch, "total_epochs": state.max_epochs, "best_metric": self._best})
