"""How well the polyps' classes are told. A class map is (H, W) uint8: 0 for none, and i + 1 for class i."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from paan_monai.metrics.regions import MIN_OVERLAP, SPECK_SHARE


class ClassScores(NamedTuple):
    """One frame's.

    Attributes:
        dice: (classes,), and NaN for a class that neither map has.
        confusion: (classes, 1 + classes): the true polyps of each class that were missed, and found as each class.
    """

    dice: np.ndarray
    confusion: np.ndarray


def score_classes(predicted: np.ndarray, true: np.ndarray, truth: np.ndarray, count: int) -> ClassScores:
    """Compare two class maps. The pixels of the bool mask ``truth`` that have no true class are left out."""
    known = (true > 0) | ~truth
    counted = np.bincount(true[known].astype(int) * (count + 1) + predicted[known], minlength=(count + 1) ** 2)
    pairs = counted.reshape(count + 1, count + 1)
    totals = (pairs.sum(0) + pairs.sum(1))[1:]
    dice = np.divide(2 * pairs.diagonal()[1:], totals, out=np.full(count, np.nan), where=totals > 0)
    confusion = np.zeros((count, count + 1), int)
    for index in np.flatnonzero(pairs.sum(1)[1:]):
        inside = true == index + 1
        regions, labels = cv2.connectedComponents(inside.view(np.uint8), connectivity=8)
        votes = np.bincount(labels[inside] * (count + 1) + predicted[inside], minlength=regions * (count + 1))
        for polyp in votes.reshape(regions, count + 1)[1:]:
            if polyp.sum() >= SPECK_SHARE * true.size:
                found = polyp[1:].sum() >= MIN_OVERLAP * polyp.sum()
                confusion[index, 1 + polyp[1:].argmax() if found else 0] += 1
    return ClassScores(dice, confusion)


def balanced_accuracy(frames: Sequence[ClassScores]) -> float | None:
    """The share of found polyps that got their class, as a mean over the classes of which any was found."""
    found = np.sum([frame.confusion[:, 1:] for frame in frames], axis=0)
    seen = found.sum(1) > 0
    return float(np.mean(found.diagonal()[seen] / found.sum(1)[seen])) if seen.any() else None


def summarise_classes(frames: Sequence[ClassScores], names: Sequence[str]) -> dict[str, Any]:
    """A set's entry in ``scores.json``. A class's Dice is the mean over the frames where either map has it."""
    confusion, rows = np.sum([frame.confusion for frame in frames], axis=0).tolist(), {}
    for name, dice, (missed, *found) in zip(
        names, np.array([frame.dice for frame in frames]).T, confusion, strict=True
    ):
        mean = float(np.nanmean(dice)) if np.isfinite(dice).any() else None
        rows[name] = {"dice": mean, "missed": missed, "found_as": dict(zip(names, found, strict=True))}
    return {"balanced_accuracy": balanced_accuracy(frames), "by_class": rows}
