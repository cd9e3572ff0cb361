"""Taking validation out of the training data, with frames that belong together on one side, and fingerprints."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from paan_monai.data.inspection import Inspected, file_hash, inspect, label_hash
from paan_monai.data.near_duplicates import find_near_duplicates
from paan_monai.data.samples import Data, Sample, original_of
from paan_monai.errors import InputError, refuse
from paan_monai.imaging.annotations.labels import is_address
from paan_monai.threads import in_threads

FINGERPRINT_VERSION = 1
_SEQUENCE = 5  # frames in a group
_NUMBERED = re.compile(r"(.*?)(\d+)([^\d/]*)")
_TONE_WEIGHTS = np.repeat(np.array([1, 1, 0.15], np.float32), 3)  # exposure changes within a shot, colour less so
_SHORTEST_SERIES = 12
_SHORTEST_SHOT, _LONGEST_SHOT = 6, 200
_CUT_PRICE = 2.0
_BRIDGE, _BRIDGE_FRAMES = 0.52, 8

Group = list[int]


def split(
    samples: Sequence[Sample], fraction: float = 0.1, seed: int = 0, polyp_free_fraction: float | None = None
) -> tuple[list[Sample], list[Sample]]:
    """Return (training, validation) in the given order, with each group whole on one side.

    Frames with polyps give about ``fraction``, and the others ``polyp_free_fraction`` (by default the same): at least
    one group each, and never all. If all polyps lie in one group, nothing can be held out without a leak, and
    validation is empty. The choice depends on the files' content and ``seed``, not on their place or order.
    """
    polyp_free_fraction = fraction if polyp_free_fraction is None else polyp_free_fraction
    check_fractions(fraction, polyp_free_fraction)
    if fraction == polyp_free_fraction == 0:
        return list(samples), []
    # Plain masks keep the split that earlier releases gave them, or their runs could not be resumed.
    exported = any(sample.mask and is_address(sample.mask) for sample in samples)
    groups, polyps = shuffled_groups(samples, seed, copies=exported)
    with_polyps = [group for group in groups if not polyps.isdisjoint(group)]
    without = [group for group in groups if polyps.isdisjoint(group)]
    chosen = [] if len(with_polyps) == 1 else _choose(with_polyps, fraction) + _choose(without, polyp_free_fraction)
    held = {index for group in chosen for index in group}
    training = [sample for index, sample in enumerate(samples) if index not in held]
    return training, [samples[index] for index in sorted(held)]


def shuffled_groups(samples: Sequence[Sample], seed: int = 0, *, copies: bool) -> tuple[list[Group], set[int]]:
    """The groups, in an order that follows from ``seed`` and their content, and the indices of frames with polyps."""
    frames, problems = inspect(samples)
    refuse(problems, "Repair or remove these files.")
    hashes = in_threads(file_hash, [sample.image for sample in samples])
    groups = sorted(
        find_groups(frames, copies=copies),
        key=lambda group: hashlib.sha256(f"{seed}:".encode() + min(hashes[index] for index in group)).digest(),
    )
    return groups, {index for index, found in enumerate(frames) if found.mask and found.mask.share > 0}


def split_data(
    data: Data, fraction: float, polyp_free_fraction: float, extra: Sequence[Sample] = ()
) -> tuple[list[Sample], list[Sample]]:
    """(training, validation) for a run: the data's own if it names a validation set, and else a ``split``.

    ``extra`` joins the validation. Polyp-free frames are never validated on alone: marking nothing would win.
    """
    training, validation = data.training, data.validation
    if not validation:
        held = polyp_free_fraction if fraction or extra else 0
        training, validation = split(training, fraction, polyp_free_fraction=held)
    return training, [*validation, *extra]


def check_fractions(*fractions: object) -> None:
    """Refuse what is not a share of the data, such as 10 for 10%."""
    for fraction in fractions:
        if isinstance(fraction, bool) or not isinstance(fraction, int | float) or not 0 <= fraction < 1:
            raise InputError(f"The validation fraction must be at least 0 and less than 1, got {fraction!r}.")


def fingerprint(**sets: Sequence[Sample]) -> str:
    """16 hex digits that identify which frames, with which masks, lie in which set.

    Only the bytes of the files count: their names, order and place do not, and neither does an empty set.
    """
    total = hashlib.sha256(f"paan split {FINGERPRINT_VERSION}".encode())
    for name, samples in sorted(sets.items()):
        if samples:
            total.update(f"\n{name!a} {len(samples)}\n".encode())
            total.update(b"".join(sorted(in_threads(_sample_hash, samples))))
    return total.hexdigest()[:16]


def _sample_hash(sample: Sample) -> bytes:
    return file_hash(sample.image) + (label_hash(sample.mask) if sample.mask else bytes(32))


def _choose(groups: list[Group], fraction: float) -> list[Group]:
    """Sequences give their share first and single frames fill up, or the many singles would crowd sequences out."""
    if len(groups) < 2 or fraction == 0:
        return []
    sequences = [group for group in groups if len(group) >= _SEQUENCE]
    singles = [group for group in groups if len(group) < _SEQUENCE]
    chosen = _fill(sequences, fraction * _size(sequences))
    chosen += _fill(singles, fraction * _size(groups) - _size(chosen))
    return chosen[: len(groups) - 1] or [min(groups, key=len)]


def _fill(groups: list[Group], wanted: float) -> list[Group]:
    """Take each group in turn that brings the total nearer to ``wanted``."""
    chosen = []
    for group in groups:
        if len(group) < 2 * wanted:
            chosen.append(group)
            wanted -= len(group)
    return chosen


def _size(groups: list[Group]) -> int:
    return sum(map(len, groups))


def find_groups(frames: Sequence[Inspected], *, copies: bool = True) -> list[Group]:
    """The indices in each group: named groups and the shots of numbered frames, joined by their near-duplicates.

    Roboflow's ``copies`` of a frame go with the first of them.
    Named groups are taken at their word only if near-duplicates would join all of them into one.
    """
    named = defaultdict(list)
    for index, found in enumerate(frames):
        if found.sample.group is not None:
            named[found.sample.group].append(index)
    given = np.arange(len(frames))
    for members in (*named.values(), *find_shots(frames)):
        given[members] = min(members)
    if copies:
        given = _joined(given, *_copies(frames))
    labels = given.copy()
    for pairs in find_near_duplicates([found.frame for found in frames]):
        labels = _joined(labels, pairs.earlier, pairs.later)
    if len(named) > 1 and not labels.any():
        labels = given
    groups = defaultdict(list)
    for index, label in enumerate(labels.tolist()):
        groups[label].append(index)
    return list(groups.values())


def _copies(frames: Sequence[Inspected]) -> np.ndarray:
    """(2, N) indices of Roboflow's files that belong together: copies of one frame, and their originals' shots."""
    by_name = defaultdict(list)
    for index, found in enumerate(frames):
        if name := original_of(found.sample.name):
            by_name[name].append(index)
    firsts = [members[0] for members in by_name.values()]
    originals = [
        frames[index]._replace(sample=replace(frames[index].sample, name=name))
        for name, index in zip(by_name, firsts, strict=True)
    ]
    sets = [*by_name.values(), *([firsts[place] for place in shot] for shot in find_shots(originals))]
    return np.array([(members[0], index) for members in sets for index in members], int).reshape(-1, 2).T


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
