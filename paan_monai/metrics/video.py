"""Scores of a clip: which polyps raise an event and how soon, and which events are false.

The model runs once, keeping every region. Its tracker is then replayed at each confidence floor.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import dist
from typing import NamedTuple

import cv2
import numpy as np

from paan_monai.imaging.source import Frame
from paan_monai.metrics import formulas
from paan_monai.metrics.regions import MIN_OVERLAP, SPECK_SHARE
from paan_monai.segmentation.events import Track, Tracker
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.polyps import Polyp

FLOORS = (*(step / 20 for step in range(20)), 0.98, 0.99, 0.999, 0.9999)
SAME_POLYP = 1.0  # seconds for which a labelled polyp without a name may be out of view
_NO_OUTLINE = np.empty((0, 2), np.int32)


class Label(NamedTuple):
    """A true polyp in one frame. ``track`` is its name throughout the clip, if the labels give one."""

    box: Box
    track: str | None = None
    category: str = ""


class Mark(NamedTuple):
    """A region of the model's, the indices of the labels that it lies on, and its pixels on the true mask."""

    polyp: Polyp
    on: Sequence[int]
    hits: int


class Seen(NamedTuple):
    """What scoring keeps of a frame. ``pixels`` counts those of its true mask, and is 0 where it has boxes."""

    frame: int
    time: float
    duration: float
    marks: Sequence[Mark]
    labels: Sequence[Label]
    pixels: int


def compare_frame(frame: Frame, mask: np.ndarray, polyps: Sequence[Polyp], truth: np.ndarray | Sequence[Label]) -> Seen:
    """Lay the ``polyps`` of an (H, W) bool ``mask`` on a true mask, or on boxes inside the frame."""
    if isinstance(truth, np.ndarray):
        labels, shapes = _regions(truth)
        pixels = int(np.count_nonzero(truth))
    else:
        labels, shapes, pixels = list(truth), [np.ones((box.height, box.width), bool) for box, *_ in truth], 0
    shared, hits = np.zeros((len(labels), len(polyps))), np.zeros(len(polyps), int)
    if labels and polyps:
        count, regions = cv2.connectedComponents(mask.view(np.uint8), connectivity=8)
        own = [regions[polyp.outline[0, 1], polyp.outline[0, 0]] for polyp in polyps]
        for index, (label, shape) in enumerate(zip(labels, shapes, strict=True)):
            shared[index] = np.bincount(label.box.crop(regions)[shape], minlength=count)[own]
        if isinstance(truth, np.ndarray):
            hits = np.bincount(regions[truth], minlength=count)[own]
    marks = [
        Mark(
            replace(polyp, outline=_NO_OUTLINE, holes=()), np.flatnonzero(on >= MIN_OVERLAP * polyp.area).tolist(), hit
        )
        for polyp, on, hit in zip(polyps, shared.T, hits.tolist(), strict=True)
    ]
    return Seen(frame.index, frame.time, frame.duration, marks, labels, pixels)


def _regions(truth: np.ndarray) -> tuple[list[Label], list[np.ndarray]]:
    """The polyps of a true mask, without specks as in ``RegionScores``, and the pixels of each within its box."""
    if not truth.any():
        return [], []
    _, regions, measures, _ = cv2.connectedComponentsWithStats(truth.view(np.uint8), connectivity=8)
    least = min(SPECK_SHARE * truth.size, measures[1:, -1].max())
    boxes = {
        number: Box(x, y, x + width, y + height)
        for number, (x, y, width, height, area) in enumerate(measures.tolist())
        if number and area >= least
    }
    return [Label(box) for box in boxes.values()], [box.crop(regions) == number for number, box in boxes.items()]


def name_polyps(frames: Sequence[Seen]) -> list[list[str]]:
    """For each frame, the polyp that each of its labels shows.

    A label without a name continues the nearest polyp of the last second. One that is left over is a piece of a
    polyp whose last box it touches, or else a new polyp. This rule is not the tracker's, which is what is being judged.
    """
    recent: dict[str, tuple[Box, float]] = {}
    count, named = 0, []
    for frame in frames:
        recent = {name: last for name, last in recent.items() if frame.time - last[1] < SAME_POLYP + 0.002}
        names = {index: label.track for index, label in enumerate(frame.labels) if label.track}
        pairs = sorted(
            (dist(label.box, box), index, name, _touch(label.box, box))
            for index, label in enumerate(frame.labels)
            for name, (box, _) in recent.items()
        )
        for _, index, name, _ in pairs:
            if index not in names and name not in names.values():
                names[index] = name
        for _, index, name, touching in pairs:
            if touching:
                names.setdefault(index, name)
        boxes: dict[str, Box] = {}
        for index, (box, track, _) in enumerate(frame.labels):
            if index not in names:
                count += 1
                names[index] = f"#{count}"
            if not track:
                boxes[names[index]] = box.union(boxes.get(names[index], box))
        recent |= {name: (box, frame.time + frame.duration) for name, box in boxes.items()}
        named.append([names[index] for index in range(len(frame.labels))])
    return named


def _touch(box: Box, other: Box) -> bool:
    return box.left < other.right and other.left < box.right and box.top < other.bottom and other.top < box.bottom


@dataclass
class Appearance:
    """A true polyp: when it is first and last in view, in how many frames, and the seconds until an event marks it."""

    polyp: str
    first_time: float
    last_time: float = 0.0
    frames: int = 0
    delay: float | None = None


class FalseEvent(NamedTuple):
    """An event that never lay on a polyp, with its number and the confidence of its surest frame."""

    event: int
    first_time: float
    last_time: float
    confidence: float


@dataclass
class ClipScores:
    """A clip's counts at one floor.

    Attributes:
        polyp_frames: those that show a polyp. In ``found_frames`` of them, a mark lies on it.
        free_frames: the others. In ``marked_frames`` of them, anything is marked.
        dice_frames: the polyp frames that have a mask, and ``dice_sum`` the sum of their Dice.
    """

    seconds: float
    polyps: list[Appearance] = field(default_factory=list)
    events: int = 0
    false_events: list[FalseEvent] = field(default_factory=list)
    polyp_frames: int = 0
    found_frames: int = 0
    free_frames: int = 0
    marked_frames: int = 0
    dice_frames: int = 0
    dice_sum: float = 0.0


def score_clip(frames: Sequence[Seen], floors: Sequence[float]) -> dict[float, ClipScores]:
    """Score a clip's frames, in order, as ``paan predict`` would follow them at each of these floors."""
    names = name_polyps(frames)
    return {floor: _replay(frames, names, floor) for floor in floors}


def _replay(frames: Sequence[Seen], names: Sequence[Sequence[str]], floor: float) -> ClipScores:
    scores, tracker = ClipScores(frames[-1].time + frames[-1].duration - frames[0].time), Tracker(floor)
    least = float(np.float32(floor))  # confidences are compared as float32
    polyps: dict[str, Appearance] = {}
    right: set[Track] = set()
    overlaps = []
    for frame, own in zip(frames, names, strict=True):
        marks = [mark for mark in frame.marks if mark.polyp.confidence >= least]
        tracks = tracker.add([mark.polyp for mark in marks], frame.frame, frame.time, frame.duration)
        if not own:
            scores.free_frames += 1
            scores.marked_frames += bool(marks)
            continue
        for name in dict.fromkeys(own):
            polyp = polyps.setdefault(name, Appearance(name, frame.time))
            polyp.last_time, polyp.frames = frame.time, polyp.frames + 1
        for mark, track in zip(marks, tracks, strict=True):
            for polyp in (polyps[own[index]] for index in mark.on):
                if track:
                    right.add(track)
                    if track.event and polyp.delay is None:
                        polyp.delay = round(frame.time - polyp.first_time, 6)
        scores.polyp_frames += 1
        scores.found_frames += any(mark.on for mark in marks)
        if frame.pixels:
            overlaps.append((sum(mark.hits for mark in marks), sum(mark.polyp.area for mark in marks), frame.pixels))
    if overlaps:
        hits, marked, pixels = np.transpose(overlaps)
        scores.dice_frames = len(overlaps)
        scores.dice_sum = float(formulas.dice(formulas.Counts(hits, marked, pixels, 0)).sum())
    scores.polyps, scores.events = list(polyps.values()), len(tracker.events)
    scores.false_events = [
        FalseEvent(number, track.first_time, track.last_time, track.best.polyp.confidence)
        for number, track in enumerate(tracker.events, 1)
        if track not in right
    ]
    return scores
