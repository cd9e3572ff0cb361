"""Several models, and mirrored views of a frame (test-time augmentation), averaged into one model."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from paan_monai.errors import InputError
from paan_monai.segmentation.prepare import resize_square
from paan_monai.segmentation.settings import Model, ModelSettings, find_model, sigmoid

MIRRORS = ((), (0,), (1,), (0, 1))  # the axes of a frame that each view reverses
FLOOR_RANGE = (1e-3, 1 - 1e-6)  # in which a floor has a logit that can be averaged

ModelName = str | Path | Model


@dataclass(frozen=True)
class Ensemble(Model):
    """The mean of its members' logits. ``weights`` only names it.

    Its presence is the mean of the members' calibrated logits, and its floor lies at the mean of theirs. So a region
    is kept if, on average, it clears the members' floors.
    """

    members: tuple[Model, ...]
    tta: bool

    def logits(self, runs: Sequence[Callable[[np.ndarray], np.ndarray]], pixels: np.ndarray) -> np.ndarray:
        """(S, S, 3) RGB to (channels, S, S) float32, given a function that does so for each member at its own size."""
        maps = []
        for member, run in zip(self.members, runs, strict=True):
            square, (slope, offset) = resize_square(pixels, member.settings.input_size), member.settings.calibration
            for axes in MIRRORS if self.tta else MIRRORS[:1]:
                mirrored = run(np.ascontiguousarray(np.flip(square, axes)))
                own = {
                    name: cv2.resize(np.flip(each, axes), pixels.shape[:2], interpolation=cv2.INTER_LINEAR)
                    for name, each in zip(member.settings.channels, mirrored, strict=True)
                }
                own["presence"] = slope * own.get("presence", own["outline"]) + offset
                maps.append([own[name] for name in self.settings.channels])
        return np.array(maps, np.float32).mean(axis=0)


def find_models(models: ModelName | Sequence[ModelName], root: str | Path | None = None, tta: bool = False) -> Model:
    """One model as ``find_model`` gives it, or the ensemble of several. ``tta`` adds three mirrored views."""
    names: Sequence[Any] = models if isinstance(models, list | tuple) else [models]
    members = [name if isinstance(name, Model) else find_model(name, root) for name in names]
    if not members:
        raise InputError("the list of models is empty. Give at least one.")
    if len(members) == 1 and not tta:
        return members[0]
    members.sort(key=lambda member: member.settings.weights_sha256)  # so that their order changes no result
    own = [member.settings for member in members]
    if len({each.classes for each in own}) > 1:
        raise InputError("these models do not tell the same classes, so they cannot be averaged. Use them one by one.")
    floors = np.clip([each.confidence_floor for each in own], *FLOOR_RANGE)
    settings = ModelSettings(
        network={"architecture": "ensemble", "presence": True, "classes": own[0].network.get("classes", [])},
        input_size=max(each.input_size for each in own),
        threshold=float(np.mean([each.threshold for each in own])),
        confidence_floor=round(float(sigmoid(np.log(floors / (1 - floors)).mean())), 6),
        weights_sha256=hashlib.sha256(json.dumps([tta, *(each.stored() for each in own)]).encode()).hexdigest(),
    )
    return Ensemble(Path(" + ".join(str(member.weights) for member in members)), settings, tuple(members), tta)
