"""The data check: unusable files, odd masks, duplicates, and leaks from training into other sets."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paan_monai.data.inspection import Inspected, inspect, mask_facts
from paan_monai.data.near_duplicates import TURNS, find_near_duplicates
from paan_monai.data.places import POLYP_FREE
from paan_monai.data.samples import Data, Role, Sample
from paan_monai.data.splits import check_fractions, find_shots, fingerprint, split_data
from paan_monai.errors import InputError, refuse

_LEARNT_FROM = (Role.TRAINING, Role.VALIDATION)
FULL = 0.99
# A still camera makes every frame a near-duplicate of every other. Only leaks are listed without bound.
PAIRS_PER_FRAME = 10
FORMAT_VERSION = 1
_OVERLAP_KEYS = ("first_set", "second_set", "twins", "identical", "text")


class Duplicate(NamedTuple):
    """Two frames that show the same picture. ``first_set`` comes first in: training, validation, the test sets."""

    first_set: str
    first: Path
    second_set: str
    second: Path
    identical: bool
    similarity: float
    turn: str
    masks_differ: bool


class Overlap(NamedTuple):
    """How many frames of ``second_set`` have a near-duplicate in ``first_set``, and how many an identical one."""

    first_set: str
    second_set: str
    near_duplicates: int
    identical: int


@dataclass(frozen=True)
class Findings:
    """What the check found. ``sets`` holds the readable samples, and ``problems`` is what stops training."""

    sets: dict[str, list[Inspected]]
    problems: list[str]
    duplicates: list[Duplicate]
    notes: list[str]

    def empty_masks(self, name: str) -> list[Path]:
        """A set's masks that show no polyp."""
        return [sample.mask for sample, _, mask in self.sets[name] if sample.mask and mask and mask.share == 0]

    def full_masks(self, name: str) -> list[Path]:
        """A set's masks that are nearly all polyp."""
        return [sample.mask for sample, _, mask in self.sets[name] if sample.mask and mask and mask.share >= FULL]

    def unusual_masks(self, name: str) -> dict[str, list[Path]]:
        """A set's masks whose values are not just 0 and 255, by what they hold."""
        styles = defaultdict(list)
        for sample, _, mask in self.sets[name]:
            if sample.mask and mask and mask.style:
                styles[mask.style].append(sample.mask)
        return styles

    def between_sets(self) -> dict[tuple[str, str], list[Duplicate]]:
        """The duplicates by pair of sets, in the order of the sets, and the closest first."""
        pairs: dict[tuple[str, str], list[Duplicate]] = {(a, b): [] for a in self.sets for b in self.sets}
        for duplicate in sorted(self.duplicates, key=lambda pair: (not pair.identical, -pair.similarity)):
            pairs[duplicate.first_set, duplicate.second_set].append(duplicate)
        return {key: found for key, found in pairs.items() if found}

    def overlaps(self) -> list[Overlap]:
        """One count for each pair of sets that share pictures, and for each set that repeats its own."""
        return [
            Overlap(*key, len({pair.second for pair in pairs}), len({pair.second for pair in pairs if pair.identical}))
            for key, pairs in self.between_sets().items()
        ]

    def describe(self, overlap: Overlap) -> str:
        """An overlap as a sentence."""
        first, second, count, identical = overlap
        counts = f"{second}: {count} of {len(self.sets[second])} frames have"
        if first == second:
            return f"{counts} an earlier near-duplicate in the set ({identical} identical)."
        text = f"{counts} a near-duplicate in {first} ({identical} identical)."
        for inner, outer in ((second, first), (first, second)):
            pictures = {found.frame.pixels for found in self.sets[outer]}
            if all(found.frame.pixels in pictures for found in self.sets[inner]):
                return f"{inner} lies inside {outer}, with all its {len(self.sets[inner])} frames. {text}"
        return text


def is_leak(first_set: str, second_set: str) -> bool:
    """Whether a duplicate between these sets lets the model or the choice of checkpoint see what scores it."""
    return first_set != second_set and first_set in _LEARNT_FROM


def named_sets(data: Data) -> dict[str, list[Sample]]:
    """Every set that has samples, with the test sets last."""
    tests = {f"test/{name}" if name in _LEARNT_FROM else name: found for name, found in data.tests.items()}
    sets = dict(zip(_LEARNT_FROM, (data.training, data.validation), strict=True)) | tests
    return {name: samples for name, samples in sets.items() if samples}


def check(data: Data) -> Findings:
    """Read every file and compare every frame with every other."""
    sets, problems = {}, list(data.problems)
    for name, samples in named_sets(data).items():
        sets[name], found = inspect(samples)
        problems += found + shapeless_masks(name, (sample.mask for sample in samples))
    notes = [*data.notes, *_shared_groups(data), *_shared_shots(sets), *_turned_apart(sets)]
    return Findings(sets, list(dict.fromkeys(problems)), _duplicates(sets), notes)


def quick_check(data: Data) -> list[str]:
    """The check that precedes training: raise InputError on unusable files, and return notes on everything else."""
    findings = check(data)
    refuse(findings.problems, "Repair or remove these files; `paan check` lists all faults.")
    notes = findings.notes + [findings.describe(overlap) for overlap in findings.overlaps()]
    if findings.duplicates:
        notes.append("`paan check` names the files of each pair.")
    for name in findings.sets:
        for kind, paths in (("empty", findings.empty_masks(name)), ("nearly all polyp", findings.full_masks(name))):
            if paths:
                notes.append(f"{name}: masks that are {kind}: {len(paths)}, such as {paths[0]}.")
    if free := [sample for sample in data.training if not sample.mask]:
        notes.append(f"training: frames with no mask, taken as polyp-free: {len(free)}, such as {free[0].image}.")
    return notes


def shapeless_masks(name: str, masks: Iterable[Path | None]) -> list[str]:
    """The problem with a set whose masks are all empty or full, if it has it. Polyp-free folders are exempt."""
    paths = [path for path in masks if path and not any(map(POLYP_FREE.fullmatch, path.parts))]
    try:
        if not paths or any(0 < mask_facts(path).share < FULL for path in paths):
            return []
    except InputError:  # it is reported where the mask is used
        return []
    return [
        f"{name}: all {len(paths)} masks are empty or full, such as {paths[0]}. Save the polyp as 255 on 0, "
        "or keep frames that have no polyp in a folder named polyp-free."
    ]


def _turned_apart(sets: dict[str, list[Inspected]]) -> list[str]:
    """Pairs that EXIF turns differently, unless their sizes show that the mask was drawn on the upright frame."""
    return [
        f"{sample.image} has EXIF orientation {frame.turn}, but {sample.mask} has {mask.turn}. Check that they match."
        for found in sets.values()
        for sample, frame, mask in found
        if mask and mask.turn and mask.turn != frame.turn
        if ((mask.turn > 4) == (frame.turn > 4) or len(set(mask.shape)) == 1)
    ]


def _shared_groups(data: Data) -> list[str]:
    """Group names that occur on two sides."""
    homes = defaultdict(list)
    for name, samples in named_sets(data).items():
        for group in dict.fromkeys(sample.group for sample in samples if sample.group):
            homes[group].append(name)
    return [
        f"The group '{group}' has frames in {' and '.join(names)}. If it is one case, keep it on one side."
        for group, names in homes.items()
        if len(names) > 1 and is_leak(*names[:2])
    ]


def _shared_shots(sets: dict[str, list[Inspected]]) -> list[str]:
    """Frames whose numbers put them between training frames of one video, however different they look."""
    homes = [name for name, frames in sets.items() for _ in frames]
    frames = [found for name in sets for found in sets[name]]
    counts: Counter[str] = Counter()
    for shot in find_shots(frames):
        training = [place for place, index in enumerate(shot) if homes[index] == Role.TRAINING]
        # Sets that each count from 1 repeat each other's numbers, which then prove nothing.
        if training and len({frames[index].sample.name for index in shot}) == len(shot):
            counts.update(homes[index] for index in shot[training[0] : training[-1]] if homes[index] != Role.TRAINING)
    return [
        f"{name}: {count} of {len(sets[name])} frames lie between training frames of the same video, by their numbers."
        for name, count in counts.items()
    ]


def _duplicates(sets: dict[str, list[Inspected]]) -> list[Duplicate]:
    names = list(sets)
    frames = [found for name in names for found in sets[name]]
    homes = np.repeat(np.arange(len(names)), [len(sets[name]) for name in names])
    leaks = np.array([[is_leak(first, second) for second in names] for first in names])
    duplicates = []
    for pairs in find_near_duplicates([found.frame for found in frames]):
        # Rank each frame's near-duplicates within each other set, the closest first.
        rival = pairs.later * len(names) + homes[pairs.earlier]
        order = np.argsort(rival * 2 - pairs.similarity.astype(float), kind="stable")
        rank = np.arange(len(order)) - np.searchsorted(rival[order], rival[order])
        kept = order[(rank < PAIRS_PER_FRAME) | leaks[homes[pairs.earlier], homes[pairs.later]][order]]
        for earlier, later, similarity, turn in zip(*(column[kept].tolist() for column in pairs), strict=True):
            first, second = frames[earlier], frames[later]
            identical = first.frame.pixels == second.frame.pixels
            duplicates.append(
                Duplicate(
                    *(names[homes[earlier]], first.sample.image, names[homes[later]], second.sample.image),
                    identical=identical,
                    similarity=round(min(similarity, 1), 3),
                    turn="" if identical else TURNS[turn],
                    masks_differ=identical and _polyp_pixels(first) != _polyp_pixels(second),
                )
            )
    return duplicates


def _polyp_pixels(found: Inspected) -> bytes | None:
    return found.mask.pixels if found.mask and found.mask.share > 0 else None


def summarise_data(data: Data, fraction: float, polyp_free_fraction: float) -> dict[str, Any]:
    """Run the whole check. ``split`` is None where there is nothing to train on, or a problem would stop training."""
    check_fractions(fraction, polyp_free_fraction)
    findings = check(data)
    return {
        "version": FORMAT_VERSION,
        "problems": findings.problems,
        "notes": findings.notes,
        "sets": {name: _set(findings, name) for name in findings.sets},
        "overlaps": [
            dict(zip(_OVERLAP_KEYS, (*each, findings.describe(each)), strict=True)) for each in findings.overlaps()
        ],
        "duplicates": [
            pair._asdict() | {"first": str(pair.first), "second": str(pair.second), "leak": is_leak(*sets)}
            for sets, pairs in findings.between_sets().items()
            for pair in pairs
        ],
        "test_fingerprint": fingerprint(**data.tests) if data.tests and not findings.problems else None,
        "split": _split(data, fraction, polyp_free_fraction) if data.training and not findings.problems else None,
    }


def _set(findings: Findings, name: str) -> dict[str, Any]:
    samples = [found.sample for found in findings.sets[name]]
    return {
        "frames": len(samples),
        "distinct": len({found.frame.pixels for found in findings.sets[name]}),
        "polyp_free": sum(sample.mask is None for sample in samples),
        "fingerprint": fingerprint(**{name: samples}),
        "empty_masks": list(map(str, findings.empty_masks(name))),
        "full_masks": list(map(str, findings.full_masks(name))),
        "unusual_masks": {style: list(map(str, paths)) for style, paths in findings.unusual_masks(name).items()},
    }


def _split(data: Data, fraction: float, polyp_free_fraction: float) -> dict[str, Any]:
    training, validation = split_data(data, fraction, polyp_free_fraction)
    return {
        "fingerprint": fingerprint(training=training, validation=validation),
        "training": [str(sample.image) for sample in training],
        "validation": [str(sample.image) for sample in validation],
    }
