"""Deciding which frames belong together, and so must stay on one side of a split."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from paan_monai.data.inspection import Inspected
from paan_monai.data.near_duplicates import find_near_duplicates

_NUMBERED = re.compile(r"(.*?)(\d+)([^\d/]*)")
_TONE_WEIGHTS = np.repeat(np.array([1, 1, 0.15], np.float32), 3)  # exposure changes within a shot, colour less so
_SHORTEST_SERIES = 12
_SHORTEST_SHOT, _LONGEST_SHOT = 6, 200
_CUT_PRICE = 2.0
_BRIDGE, _BRIDGE_FRAMES = 0.52, 8


def find_groups(frames: Sequence[Inspected]) -> list[list[int]]:
    """The indices in each group: named groups and the shots of numbered frames, joined by their near-duplicates.

    Named groups are taken at their word only if near-duplicates would join all of them into one.
    """
    named = defaultdict(list)
    for index, found in enumerate(frames):
        if found.sample.group is not None:
            named[found.sample.group].append(index)
    given = np.arange(len(frames))
    for members in (*named.values(), *find_shots(frames)):
        given[members] = min(members)
    labels = given.copy()
    for pairs in find_near_duplicates([found.frame for found in frames]):
        labels = _joined(labels, pairs.earlier, pairs.later)
    if len(named) > 1 and not labels.any():
        labels = given
    groups = defaultdict(list)
    for index, label in enumerate(labels.tolist()):
        groups[label].append(index)
    return list(groups.values())


def _joined(labels: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Merge the groups of each pair. A group's label is its lowest index."""
    while (apart := labels[first] != labels[second]).any():
        first, second = first[apart], second[apart]
        low, high = np.sort([labels[first], labels[second]], axis=0)
        labels[high] = low
        while ((merged := labels[labels]) != labels).any():
            labels = merged
    return labels


def find_shots(frames: Sequence[Inspected]) -> Iterator[list[int]]:
    """Yield the indices of each shot among the frames that have no group.

    A series is the frames of one size whose names differ in the last number only. It counts as video if neighbours
    in it look more alike than frames far apart, so numbered photographs stay single.
    """
    series = defaultdict(list)
    for index, (sample, frame, _) in enumerate(frames):
        if sample.group is None and (match := _NUMBERED.fullmatch(sample.name)):
            series[match[1], match[3], frame.shape].append((int(match[2]), sample.name, index))
    for members in series.values():
        if len(members) >= _SHORTEST_SERIES:
            indices = np.array([index for *_, index in sorted(members)])
            looks = _Looks([frames[index] for index in indices])
            if looks.are_video():
                yield from (shot.tolist() for shot in np.split(indices, looks.cuts()))


class _Looks:
    """The appearance of a series of frames, in order."""

    def __init__(self, frames: Sequence[Inspected]) -> None:
        self.tones = np.array([found.frame.appearance.tone for found in frames]) * _TONE_WEIGHTS
        self.patterns = np.array([found.frame.appearance.patterns[0].ravel() for found in frames])

    def likeness(self, first: int | slice | np.ndarray, second: slice | np.ndarray) -> np.ndarray:
        """1 for the same picture and about 0.25 for unrelated frames; the two selections broadcast."""
        distance = np.sqrt(np.square(self.tones[first] - self.tones[second]).mean(axis=-1))
        correlation = np.einsum("...i,...i", self.patterns[first], self.patterns[second])
        return 0.7 * np.exp(-10 * distance) + 0.3 * correlation

    def are_video(self) -> bool:
        count = len(self.tones)
        near = self.likeness(slice(-1), slice(1, None))
        far = self.likeness(slice(None), np.roll(np.arange(count), count // 2))
        return bool(near.mean() - far.mean() > max(0.05, 4 * np.sqrt((near.var() + far.var()) / count)))

    def cuts(self) -> list[int]:
        """The change points, less those beside a very short shot and those that two very like frames bridge."""
        points = self._change_points()
        return [
            cut
            for before, cut, after in zip(points, points[1:], points[2:], strict=False)
            if min(cut - before, after - cut) >= _SHORTEST_SHOT and self._bridge(cut) < _BRIDGE
        ]

    def _change_points(self) -> list[int]:
        """Kernel change-point detection: both ends, and the cuts that make shots most alike within, at a price each."""
        count = len(self.tones)
        within = np.zeros(count)  # the sum of likenesses among the frames from each start up to the current one
        best = np.zeros(count + 1)
        starts = np.zeros(count + 1, int)
        for last in range(count):
            window = slice(max(0, last + 1 - _LONGEST_SHOT), last + 1)
            row = self.likeness(last, window)
            within[window] += 2 * row[::-1].cumsum()[::-1] - row[-1]
            gains = best[window] + within[window] / np.arange(len(row), 0, -1) - _CUT_PRICE
            best[last + 1], starts[last + 1] = gains.max(), window.start + gains.argmax()
        cuts = [count]
        while cuts[0]:
            cuts.insert(0, int(starts[cuts[0]]))
        return cuts

    def _bridge(self, cut: int) -> float:
        before = np.arange(max(0, cut - _BRIDGE_FRAMES), cut)[:, None]
        return float(self.likeness(before, slice(cut, cut + _BRIDGE_FRAMES)).max())
