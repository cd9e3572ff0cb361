"""What a run with ``classes`` adds: their labels for training, and their score in validation."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Transform

from paan_monai.errors import InputError, refuse
from paan_monai.imaging.class_maps import read_class_map
from paan_monai.metrics.classes import ClassScores, balanced_accuracy, score_classes
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.prepare import prepare_mask
from paan_monai.segmentation.settings import class_names
from paan_monai.workflow.hardware import gather


class LoadClassesd(Transform):
    """Add a channel for each of ``classes`` to a prepared (1, S, S) ``label``."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        indices = read_class_map(data["label_path"], self.classes, tuple(data["frame_shape"]))
        box, size = Box(*map(int, data["field_of_view"])), data["label"].shape[-1]
        shares = np.stack([prepare_mask(indices == index + 1, box, size) for index in range(len(self.classes))])
        return {**data, "label": torch.cat([data["label"], MetaTensor(shares / np.float32(255))])}


def require_examples(items: Sequence[Mapping[str, Any]], classes: Sequence[str]) -> None:
    """Refuse a class that no training frame has, as a misspelled name or another shade would give."""
    lacking = dict(enumerate(class_names(classes), 1))
    for item in items:
        if lacking and item.get("label"):
            for index in np.flatnonzero(np.bincount(read_class_map(item["label"], classes).ravel())):
                lacking.pop(int(index), None)
    refuse(
        [f"no training frame has a polyp of the class '{name}'." for name in lacking.values() if items],
        "Give each class as an export's category, or as NAME=COLOUR or NAME=NUMBER, as the masks have it.",
    )


def score_item(item: Mapping[str, Any], classes: Sequence[str] = ()) -> ClassScores:
    """The scores of an evaluator's output, which has ``segmentation``, ``truth`` and ``truth_path``.

    ``classes`` says how the labels mark the model's classes. By default they do so as in its training.
    """
    settings = item["segmentation"].settings
    classes = classes or settings.network["classes"]
    if class_names(classes) != settings.classes:
        raise InputError(f"classes must name the model's, in its order: {', '.join(settings.classes) or 'none'}.")
    true = read_class_map(item["truth_path"], classes, item["truth"].shape)
    return score_classes(item["segmentation"].class_map, true, item["truth"], len(classes))


class ClassMetric:
    """The balanced accuracy of the found polyps' classes, or 0 if none was found. Call it with an engine's outputs."""

    def reset(self) -> None:
        self._frames: list[ClassScores] = []

    def __call__(self, items: Sequence[Mapping[str, Any]], _: Any) -> None:
        self._frames += map(score_item, items)

    def aggregate(self) -> float:
        return balanced_accuracy(gather(self._frames)) or 0.0
