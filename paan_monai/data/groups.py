"""Deciding which frames belong together, and so must stay on one side of a split."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from paan_monai.data.inspection import Inspected
from paan_monai.data.near_duplicates import find_near_duplicates
from paan_monai.data.shots import find_shots


def find_groups(frames: Sequence[Inspected]) -> list[list[int]]:
    """The indices in each group: named groups and the shots of numbered frames, joined wherever they hold twins.

    Named groups are taken at their word only if twins would join all of them into one.
    """
    named = defaultdict(list)
    for index, found in enumerate(frames):
        if found.sample.group is not None:
            named[found.sample.group].append(index)
    given = np.arange(len(frames))
    for members in (*named.values(), *find_shots(frames)):
        given[members] = min(members)
    labels = given.copy()
    for twins in find_near_duplicates([found.frame for found in frames]):
        labels = _joined(labels, twins.earlier, twins.later)
    if len(named) > 1 and not labels.any():
        labels = given
    return _members(labels.tolist())


def _joined(labels: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Merge the groups of each pair. A group's label is its lowest index."""
    while (apart := labels[first] != labels[second]).any():
        first, second = first[apart], second[apart]
        low, high = np.sort([labels[first], labels[second]], axis=0)
        labels[high] = low
        while ((merged := labels[labels]) != labels).any():
            labels = merged
    return labels


def _members(labels: Iterable[int]) -> list[list[int]]:
    groups = defaultdict(list)
    for index, label in enumerate(labels):
        groups[label].append(index)
    return list(groups.values())
