"""From the network's logits back to the frame. Every interface shares this step."""

from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np

from paan_monai.errors import InputError, PaanError
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.polyps import Polyp, find_polyps
from paan_monai.segmentation.settings import ModelSettings, sigmoid


class Result:
    """What the model found in one frame. Each full-size array is computed when it is first read.

    Attributes:
        field_of_view: the part of the frame that the model saw. All maps are 0 outside it.
        shape: the frame's (H, W).
        settings: the model's.
    """

    def __init__(self, logits: np.ndarray, field_of_view: Box, shape: tuple[int, int], settings: ModelSettings) -> None:
        heads = len(logits) - len(settings.classes)
        self._square, self._evidence, self._class_logits = sigmoid(logits[0]), logits[heads - 1], logits[heads:]
        self.settings = settings
        self.field_of_view = field_of_view
        self.shape = shape

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(H, W) float32 in 0..1, with the regions that are too unsure for the mask left in."""
        probabilities = np.zeros(self.shape, np.float32)
        self.field_of_view.crop(probabilities)[:] = self._enlarge(self._square).clip(0, 1)
        return probabilities

    @cached_property
    def mask(self) -> np.ndarray:
        """(H, W) bool: where the probability reaches the threshold, less the regions under the confidence floor."""
        mask = np.zeros(self.shape, bool)
        dropped = np.append(False, ~self.settings.keeps(self.region_logits))
        if not dropped[1:].all():
            kept = np.where(dropped.take(self._labels), np.float32(0), self._square) if dropped.any() else self._square
            np.greater_equal(self._enlarge(kept), self.settings.threshold, out=self.field_of_view.crop(mask))
        return mask

    @cached_property
    def polyps(self) -> list[Polyp]:
        """The mask's regions, the most confident first."""
        confidences = self.settings.confidence(self.region_logits)
        polyps = find_polyps(self.mask, lambda points: confidences[self._corner_labels[self._corners(*points.T)] - 1])
        return list(map(self.classify, polyps)) if self.settings.classes else polyps

    @cached_property
    def class_map(self) -> np.ndarray:
        """(H, W) uint8: the mask, with i + 1 on the polyps of ``settings.classes[i]``, or with 1 if there are none."""
        painted = self.mask.astype(np.uint8)
        for polyp in self.polyps if self.settings.classes else ():
            number = self.settings.classes.index(str(polyp.class_name)) + 1
            cv2.floodFill(painted, None, polyp.outline[0].tolist(), (number,), flags=8)
        return painted

    def classify(self, polyp: Polyp) -> Polyp:
        """The polyp with the class whose logits have the highest mean over its pixels."""
        box, pixels = polyp.box, np.zeros((polyp.box.height, polyp.box.width), np.uint8)
        cv2.fillPoly(pixels, [polyp.outline, *polyp.holes], (1,), offset=(-box.left, -box.top))
        y, x = pixels.nonzero()
        rows, columns = np.minimum(self._corners(x + box.left, y + box.top), len(self._square) - 1)
        logits = self._class_logits[:, rows, columns].mean(axis=1)
        probability = float(1 / np.exp(logits - logits.max()).sum())
        return replace(polyp, class_name=self.settings.classes[logits.argmax()], class_probability=probability)

    @cached_property
    def uncertainty(self) -> np.ndarray:
        """(H, W) float32: the entropy of ``probabilities`` in bits, 0 where it is 0 or 1 and 1 where it is a half."""
        polyp, tiny = self.probabilities, np.float32(1e-30)
        return np.abs(polyp * np.log2(polyp + tiny) + (1 - polyp) * np.log2(1 - polyp + tiny)).clip(0, 1)

    @property
    def regions(self) -> np.ndarray:
        """(H, W) int32: the regions over the threshold, whatever their confidence, numbered from 1. It is not kept."""
        regions, box = np.zeros(self.shape, np.int32), self.field_of_view
        rows, columns = self._corners(np.arange(box.left, box.right), np.arange(box.top, box.bottom))
        inside = self._enlarge(self._square) >= self.settings.threshold
        np.multiply(self._corner_labels.take(columns, axis=1)[rows], inside, out=box.crop(regions))
        return regions

    @cached_property
    def region_logits(self) -> np.ndarray:
        """(regions,) float32: each region's highest logit of presence, or of the outline if there is no such head."""
        inside = self._labels > 0
        highest = np.full(self._labels.max(), -np.inf, np.float32)
        np.maximum.at(highest, self._labels[inside].astype(np.intp) - 1, self._evidence[inside])
        return highest

    @cached_property
    def _labels(self) -> np.ndarray:
        inside = self._square >= self.settings.threshold
        return cv2.connectedComponents(inside.view(np.uint8), connectivity=8)[1]

    @cached_property
    def _corner_labels(self) -> np.ndarray:
        """A frame's pixel is interpolated from 2x2 network pixels, and those over the threshold share one region."""
        padded = np.pad(self._labels, 1)
        rows = np.maximum(padded[:-1], padded[1:])
        return np.maximum(rows[:, :-1], rows[:, 1:])

    def _enlarge(self, square: np.ndarray) -> np.ndarray:
        return cv2.resize(square, (self.field_of_view.width, self.field_of_view.height), interpolation=cv2.INTER_LINEAR)

    def _corners(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of ``_corner_labels`` that these pixels of the frame lie in."""
        box, side = self.field_of_view, len(self._labels)
        rows, columns = (y - box.top + 0.5) * side / box.height + 0.5, (x - box.left + 0.5) * side / box.width + 0.5
        return rows.clip(0, side).astype(int), columns.clip(0, side).astype(int)


class CorrectedResult(Result):
    """A mask that a person has corrected. What still stands of the model's ``proposal`` keeps its probabilities and
    confidences. All else is the person's word, and so is certain. ``classifier`` gives the polyps' classes."""

    classifier: Result | None = None

    def __init__(self, mask: np.ndarray, proposal: Result | None, field_of_view: Box, settings: ModelSettings) -> None:
        self.mask, self._proposal = mask, proposal
        self.field_of_view, self.settings, self.shape = field_of_view, settings, (mask.shape[0], mask.shape[1])

    @cached_property
    def probabilities(self) -> np.ndarray:
        certain, proposal = self.mask.astype(np.float32), self._proposal
        return np.where(self.mask == proposal.mask, proposal.probabilities, certain) if proposal else certain

    @cached_property
    def polyps(self) -> list[Polyp]:
        before = {replace(each, confidence=1.0): each for each in self._proposal.polyps} if self._proposal else {}
        polyps = [before.get(each, each) for each in find_polyps(self.mask, lambda points: np.ones(len(points)))]
        return sorted(map(self.classifier.classify, polyps) if self.classifier else polyps, key=lambda p: -p.confidence)

    @property
    def regions(self) -> np.ndarray:
        return cv2.connectedComponents(self.mask.view(np.uint8), connectivity=8)[1]

    @cached_property
    def region_logits(self) -> np.ndarray:
        return np.full(len(self.polyps), np.inf, np.float32)  # no floor drops one


def restore(logits: np.ndarray, box: Box, shape: tuple[int, int], settings: ModelSettings) -> Result:
    """Place (channels, S, S) or (S, S) float32 logits of the field of view ``box`` in a frame of (H, W) ``shape``."""
    logits = np.asarray(logits, np.float32).reshape(-1, *np.shape(logits)[-2:])
    if len(logits) != len(settings.channels):
        raise InputError(f"expected logits with the channels {', '.join(settings.channels)}, got shape {logits.shape}")
    if np.isnan(logits.max()):
        raise PaanError("the model's output is not a number. Its weights are damaged, or its precision is too low.")
    return Result(logits, Box(*box), (int(shape[0]), int(shape[1])), settings)
