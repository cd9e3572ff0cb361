"""The MONAI Label app and its tasks. The server holds one, and each background task makes another in its process."""

import json
import logging
import tempfile
import time
import uuid
from dataclasses import asdict
from pathlib import Path
from typing import Any

import monailabel.interfaces.app
import numpy as np
import SimpleITK
from monailabel.interfaces.tasks.batch_infer import BatchInferTask
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask
from monailabel.tasks.activelearning.first import First
from monailabel.tasks.activelearning.random import Random

from paan_monai import __version__
from paan_monai.apps.label.fine_tuning import FOLDER, MIN_LABELS, History, ServedModel, fine_tune
from paan_monai.apps.label.studies import Studies, named
from paan_monai.apps.label.survey import Survey
from paan_monai.data.samples import Sample
from paan_monai.errors import InputError, PaanError
from paan_monai.imaging.discovery import suffix
from paan_monai.imaging.formats import VOLUME_SUFFIXES
from paan_monai.imaging.masks import write_mask
from paan_monai.imaging.volumes import mask_suffix, write_mask_like
from paan_monai.segmentation.polyps import Polyp
from paan_monai.workflow.configs import read_configs

MODEL = "paan"
STRATEGY = "uncertainty"
OFFER_SECONDS = 600  # for which a frame that was handed out yields to the others
TRAINING_OPTIONS = {"max_epochs": "epochs", "batch_size": "batch_size", "learning_rate": "learning_rate"}
logger = logging.getLogger(__name__)
LABEL_NAMES = {"polyp": 1}
MASK_SUFFIXES = (".png", *VOLUME_SUFFIXES, ".seg.nrrd")


class PolypInference(InferTask):
    """A frame's mask as a file, and its polyps as CVAT's polygons.

    It names no weights file, so Label's routes that overwrite or delete a model have nothing to reach.
    """

    def __init__(self, served: ServedModel) -> None:
        super().__init__(InferType.SEGMENTATION, LABEL_NAMES, 2, "Polyps in a colonoscopy frame. For research only.")
        self._served = served

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
        source = Path(request["image"])
        extension = request.get("result_extension") or (suffix(source) if suffix(source) in VOLUME_SUFFIXES else ".png")
        if extension not in MASK_SUFFIXES:
            raise InputError(f"result_extension must be one of {' '.join(MASK_SUFFIXES)}, got {extension!r}.")
        segmenter = self._served.segmenter()
        result = segmenter(source)
        contours = [_polygon(polyp) for polyp in result.polyps]
        elements = [{"label": "polyp", "contours": contours}] if contours else []
        findings = {
            "label_names": LABEL_NAMES,
            "weights_sha256": segmenter.settings.weights_sha256,
            "confidences": [polyp.confidence for polyp in result.polyps],
            "annotations": [{"annotation": {"location": [0, 0], "size": result.shape[::-1], "elements": elements}}],
        }
        if request.get("output") == "json":
            return None, findings
        path = Path(tempfile.gettempdir(), uuid.uuid4().hex + extension)  # Label deletes it once it is sent
        _write_result(result.mask, source, path)
        return str(path), findings


class PolypApp(monailabel.interfaces.app.MONAILabelApp):
    """``conf`` holds ``model``, the model to start from, ``device``, and ``min_confidence`` as JSON."""

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.frames = Studies(Path(studies))
        self.served = ServedModel(Path(studies), conf["model"], conf["device"], json.loads(conf["min_confidence"]))
        self.uncertainty = LeastCertain(self.served)
        description = "Polyp segmentation for colonoscopy. For research, not for clinical use."
        super().__init__(app_dir, studies, conf, "PAAN", description, __version__, LABEL_NAMES)

    def init_datastore(self) -> Studies:
        return self.frames

    def init_infers(self) -> dict[str, PolypInference]:
        return {MODEL: PolypInference(self.served)}

    def init_trainers(self) -> dict[str, TrainTask]:
        return {MODEL: FineTuning(self.served)}

    def init_strategies(self) -> dict[str, Strategy]:
        return {STRATEGY: self.uncertainty, "random": Random(), "first": First()}

    def on_init_complete(self) -> None:
        super().on_init_complete()
        self.uncertainty.start(self.frames)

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
        super().__init__("The frame with the largest uncertain area; near-duplicates of labelled frames come last")
        self._served = served
        self._offered: dict[str, float] = {}
        self.survey = Survey(served.studies / FOLDER)

    def start(self, frames: Studies) -> None:
        paths = {image_id: frames.frame(image_id) for image_id in frames.list_images()}
        self.survey.start(paths, set(frames.get_labeled_images()), self._served.segmenter())

    def __call__(self, request: dict[str, Any], datastore: Studies) -> dict[str, Any]:
        datastore.refresh()
        self.start(datastore)
        self._offered = {key: when for key, when in self._offered.items() if when > time.time() - OFFER_SECONDS}
        offered = {key: self._offered.get(key, 0) for key in datastore.get_unlabeled_images()}
        choice = self.survey.choose(offered, datastore.get_labeled_images())
        if choice:
            self._offered[choice["id"]] = time.time()
        return choice


class FineTuning(TrainTask):
    def __init__(self, served: ServedModel) -> None:
        super().__init__(f"Fine-tune on {MIN_LABELS} or more labels; the result is served unless worse on the hold-out")
        self._served = served
        recipe = read_configs("finetune")
        self._defaults = {theirs: recipe[ours] for theirs, ours in TRAINING_OPTIONS.items() if ours in recipe}

    def config(self) -> dict[str, Any]:
        return self._defaults

    def stats(self) -> dict[str, Any]:
        record = History.read(self._served.studies)
        return {"serving": record.served(self._served.base), **record.content()}

    def __call__(self, request: dict[str, Any], datastore: Studies) -> dict[str, Any]:
        request = self.config() | request
        options = {ours: request[theirs] for theirs, ours in TRAINING_OPTIONS.items() if theirs in request}
        datastore.refresh()
        samples = [
            Sample(datastore.frame(key), datastore.label(key, "final"), key.rpartition("/")[0] or None, key)
            for key in datastore.get_labeled_images()
        ]
        return asdict(fine_tune(datastore.folder, samples, self._served.base, self._served.device, options))


def _polygon(polyp: Polyp) -> list[list[int]]:
    """CVAT refuses fewer than three corners, which is what a region one pixel wide has."""
    return polyp.outline.tolist() if len(polyp.outline) >= 3 else polyp.box.corners


def _write_result(mask: np.ndarray, source: Path, path: Path) -> None:
    """PNG is 0/255. The others hold the label 1, with the source's geometry if it has one."""
    if suffix(path) == ".png":
        write_mask(path, mask)
    elif suffix(source) not in VOLUME_SUFFIXES:
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(mask.view(np.uint8)), str(path), useCompression=True)
    elif (mask_suffix(source) == ".nrrd") == (suffix(path) == ".nrrd"):
        write_mask_like(source, [mask], path)
    else:
        with tempfile.TemporaryDirectory() as folder:
            native = Path(folder, f"mask{mask_suffix(source)}")
            write_mask_like(source, [mask], native)
            SimpleITK.WriteImage(SimpleITK.ReadImage(str(native)), str(path), useCompression=True)
