"""Folds for cross-validation: by whole groups, by clinic, or as a datalist gives them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from paan_monai.data.places import POLYP_FREE
from paan_monai.data.samples import Data, Sample
from paan_monai.data.splits import Group, shuffled_groups
from paan_monai.errors import InputError, at_least, refuse

USUAL_FOLDS = 5
WAYS = ("group", "clinic")


class Fold(NamedTuple):
    """The frames that one run holds out, and the name of the test set that they make."""

    name: str
    samples: list[Sample]


def hold_out(data: Data, fold: Any, folds: Any, fold_by: Any) -> Data:
    """The data with ``fold`` taken out of training, as its only test set. So the fold chooses nothing about the model.

    With no ``fold``, it is the data as it stands.
    """
    if fold is None:
        if folds or fold_by != WAYS[0]:
            raise InputError("--fold is missing. Give the fold to hold out, from 0, or run them all with `paan folds`.")
        return data
    at_least(0, whole=True, fold=fold)
    found = make_folds(data.training, folds, fold_by)
    if fold not in found:
        raise InputError(f"there is no fold {fold}. The folds are {', '.join(map(str, found))}.")
    held = set(found[fold].samples)
    training = [sample for sample in data.training if sample not in held]
    return replace(data, training=training, tests={found[fold].name: found[fold].samples})


def make_folds(samples: Sequence[Sample], folds: Any = 0, fold_by: Any = "group") -> dict[int, Fold]:
    """Each sample in one fold, by the folds' numbers. Like a split, they follow from the files' content.

    With ``folds`` 0, there are as many as the datalist has, or one for each clinic, or else ``USUAL_FOLDS``.
    """
    at_least(0, whole=True, folds=folds)
    if folds == 1 or fold_by not in WAYS:
        raise InputError(f"folds must be at least 2 and fold_by {' or '.join(WAYS)}, got {folds!r} and {fold_by!r}")
    if not samples:
        raise InputError("there are no training frames to make folds of, and test sets are never trained on")
    groups, polyps = shuffled_groups(samples, copies=True)
    clinics = _clinics(samples) if fold_by == "clinic" else {}
    homes = {} if clinics else _listed(samples, folds)
    if homes:
        numbers = sorted(set(homes.values()))
    else:
        numbers = list(range(folds or len(clinics) or USUAL_FOLDS))
        units = list(clinics.values()) or [group for group in groups if not polyps.isdisjoint(group)]
        if len(units) < (least := max(len(numbers), 2)):
            raise InputError(
                f"{least} folds need as many {'clinics' if clinics else 'groups with polyps'}, and the data has "
                f"{len(units)}. Give fewer folds, or more data. Each subfolder is one {fold_by}."
            )
        homes = dict(zip(map(min, units), numbers, strict=True)) if len(units) == len(numbers) else {}
        _deal(units, homes, numbers, among=set().union(*units))
    for with_polyps in (True, False):  # so that each fold gets its share of either kind
        kind = [group for group in groups if polyps.isdisjoint(group) != with_polyps]
        _deal(kind, homes, numbers, among=set().union(*kind))

    def name(number: int) -> str:
        own = [clinic for clinic, members in clinics.items() if homes[members[0]] == number]
        return f"fold {number} ({own[0]})" if len(own) == 1 else f"fold {number}"

    return {n: Fold(name(n), [each for index, each in enumerate(samples) if homes[index] == n]) for n in numbers}


def _deal(groups: list[Group], homes: dict[int, int], numbers: list[int], among: set[int]) -> None:
    """Give a home to each frame that has none: its group's, or else, from the largest group down, the smallest fold."""
    sizes = Counter(home for index, home in homes.items() if index in among)
    for group in sorted(groups, key=len, reverse=True):
        home = next((homes[index] for index in group if index in homes), min(numbers, key=sizes.__getitem__))
        new = [index for index in group if index not in homes]
        homes.update(dict.fromkeys(new, home))
        sizes[home] += len(new)


def _clinics(samples: Sequence[Sample]) -> dict[str, Group]:
    """The datalist's, or else the outermost folders that set frames apart. Polyp-free frames need none."""
    clinics, listed = defaultdict(list), any(sample.clinic for sample in samples)
    for index, sample in enumerate(samples):
        folder, inside, _ = sample.name.partition("/")
        if clinic := sample.clinic if listed else inside and not POLYP_FREE.match(folder) and folder:
            clinics[clinic].append(index)
        elif sample.mask:
            raise InputError(
                f'{sample.image} belongs to no clinic. Give each clinic a folder, or each datalist entry a "clinic".'
            )
    return dict(sorted(clinics.items()))


def _listed(samples: Sequence[Sample], folds: int) -> dict[int, int]:
    """The folds that a datalist gives, by sample."""
    homes, of_group = {}, defaultdict(set)
    for index, sample in enumerate(samples):
        if sample.fold is not None:
            if not (number := sample.fold.removesuffix(".0")).isdecimal():
                raise InputError(f'the datalist gives {sample.image} the "fold" {number!r}. Number the folds from 0.')
            homes[index] = int(number)
            of_group[sample.group].add(int(number))
    parted = [
        f"The group '{name}' lies in the folds {sorted(own)}."
        for name, own in of_group.items()
        if name and len(own) > 1
    ]
    refuse(parted, 'Give each group one "fold" in the datalist, or remove that key to have folds made.')
    if (count := len(set(homes.values()))) and (count == 1 or folds not in (0, count)):
        raise InputError(
            f'the datalist has {count} folds, not {folds or "2 or more"}. Correct its "fold" keys, or --folds.'
        )
    return homes
