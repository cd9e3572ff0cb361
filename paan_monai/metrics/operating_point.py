"""What the confidence floor trades, and fitting it and the calibration on validation frames."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paan_monai.metrics import formulas
from paan_monai.metrics.regions import MIN_OVERLAP
from paan_monai.segmentation.result import Result
from paan_monai.segmentation.settings import ModelSettings, sigmoid

ALARM_COST = 0.25  # Dice that an alarm on every polyp-free frame is worth
MOST_ALARMS = 0.05  # of the polyp-free frames, for a model with a presence head
LEAST_POLYP_FREE = 20  # frames that it takes to fit a floor
SMOOTHING = 9  # neighbouring floors: one logit either way
FLOORS = [0.0, *sigmoid(np.arange(-6, 12, 0.25)).tolist()]


class Candidates(NamedTuple):
    """A frame's regions before the floor: each one's logit, its pixels, and those on the ``polyp`` pixels."""

    logits: np.ndarray
    marked: np.ndarray
    hits: np.ndarray
    polyp: int


def find_candidates(result: Result, truth: np.ndarray) -> Candidates:
    """``truth`` is (H, W) bool. A region that leaves no pixel at the frame's size is none."""
    regions, count = result.regions, len(result.region_logits) + 1
    marked, hits = (np.bincount(regions[part], minlength=count)[1:] for part in (regions > 0, truth))
    return Candidates(result.region_logits[marked > 0], marked[marked > 0], hits[marked > 0], int(truth.sum()))


def judge(frames: Sequence[Candidates], settings: ModelSettings) -> dict[str, float]:
    """The mean ``dice`` of the frames with polyps, the share of the others with ``alarms``, and their ``score``."""
    kept = [settings.keeps(frame.logits) for frame in frames]
    hits, marked, polyp = np.array(
        [(frame.hits @ own, frame.marked @ own, frame.polyp) for frame, own in zip(frames, kept, strict=True)]
    ).T
    figures = {"dice": 0.0}
    if polyp.any():
        figures["dice"] = float(formulas.dice(formulas.Counts(hits, marked, polyp, 0))[polyp > 0].mean())
    if not polyp.all():
        figures["alarms"] = float((marked[polyp == 0] > 0).mean())
    return figures | {"score": figures["dice"] - ALARM_COST * figures.get("alarms", 0)}


def trade_off(frames: Sequence[Candidates], settings: ModelSettings) -> np.ndarray:
    """(floors, 3): a floor, the share of polyp-free frames with any mark, and that of the others whose polyp is found.

    The floors rise from 0 to 1, through the one in use and every one above which a share falls.
    """
    limits = np.empty(len(frames), np.float32)  # the highest floor at which each frame still counts
    for index, frame in enumerate(frames):
        order = np.argsort(-frame.logits)
        enough = frame.hits[order].cumsum() >= MIN_OVERLAP * frame.polyp
        limits[index] = settings.confidence(frame.logits)[order][enough].max(initial=-1)
    floors = np.unique(np.array([0, 1, settings.confidence_floor, *limits[limits > 0]], np.float32))
    free = np.array([not frame.polyp for frame in frames])
    shares = [(len(own) - np.searchsorted(np.sort(own), floors)) / len(own) for own in (limits[free], limits[~free])]
    return np.column_stack([floors, *shares])


def calibration_error(frames: Sequence[Candidates], settings: ModelSettings) -> float | None:
    """The regions' expected calibration error over ten equal bins of confidence, or None if there is no region."""
    confidences = settings.confidence(np.concatenate([frame.logits for frame in frames]))
    right = np.concatenate([frame.hits >= MIN_OVERLAP * frame.marked for frame in frames])
    gaps = np.bincount(np.minimum(confidences * 10, 9).astype(int), confidences - right)
    return float(np.abs(gaps).sum() / len(right)) if len(right) else None


def fit(frames: Sequence[Candidates], settings: ModelSettings) -> ModelSettings:
    """The settings with a calibrated confidence and the floor that scores best, if there are frames to judge by."""
    polyp_free = sum(not frame.polyp for frame in frames)
    if not LEAST_POLYP_FREE <= polyp_free < len(frames):
        return settings
    has_head = "presence" in settings.channels
    if has_head:
        settings = replace(settings, calibration=_platt_scaling(frames))
    choices = [replace(settings, confidence_floor=floor) for floor in FLOORS]
    figures = [judge(frames, choice) for choice in choices]
    # Single frames make the curve jump. Smoothed, its peak is the middle of a plateau and not the edge of a cliff.
    scores = np.pad([each["score"] for each in figures], SMOOTHING // 2, mode="edge")
    scores = np.convolve(scores, np.ones(SMOOTHING), "valid").round(9)
    alarming = sum(each["alarms"] > MOST_ALARMS for each in figures[:-1]) if has_head else 0  # the lowest floors
    return choices[alarming + scores[alarming:].argmax()]


def _platt_scaling(frames: Sequence[Candidates]) -> list[float]:
    """The slope and offset that best predict which regions lie on a polyp, with Platt's softened targets."""
    from scipy.optimize import minimize

    logits = np.concatenate([frame.logits for frame in frames]).astype(float)
    right = np.concatenate([frame.hits >= MIN_OVERLAP * frame.marked for frame in frames])
    targets = np.where(right, (right.sum() + 1) / (right.sum() + 2), 1 / ((~right).sum() + 2))

    def entropy(line: np.ndarray) -> float:
        calibrated = line[0] * logits + line[1]
        return (np.logaddexp(0, calibrated) - targets * calibrated).sum()

    return minimize(entropy, [1.0, 0.0], bounds=[(0.05, None), (None, None)]).x.round(4).tolist()
