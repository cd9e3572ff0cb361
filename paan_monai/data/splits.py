"""Taking validation out of the training data, and the fingerprint that identifies a split."""

import hashlib
from collections.abc import Sequence

from paan_monai.data.groups import find_groups
from paan_monai.data.inspection import file_hash, inspect
from paan_monai.data.samples import Data, Sample
from paan_monai.errors import InputError, refuse
from paan_monai.threads import in_threads

FINGERPRINT_VERSION = 1
_SEQUENCE = 5  # frames in a group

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
    check_fraction(fraction)
    check_fraction(polyp_free_fraction)
    if fraction == polyp_free_fraction == 0:
        return list(samples), []
    frames, problems = inspect(samples)
    refuse(problems, "Repair or remove these files.")
    hashes = in_threads(file_hash, [sample.image for sample in samples])
    groups = sorted(
        find_groups(frames),
        key=lambda group: hashlib.sha256(f"{seed}:".encode() + min(hashes[index] for index in group)).digest(),
    )
    polyps = {index for index, found in enumerate(frames) if found.mask and found.mask.share > 0}
    with_polyps = [group for group in groups if not polyps.isdisjoint(group)]
    without = [group for group in groups if polyps.isdisjoint(group)]
    chosen = [] if len(with_polyps) == 1 else _choose(with_polyps, fraction) + _choose(without, polyp_free_fraction)
    held = {index for group in chosen for index in group}
    training = [sample for index, sample in enumerate(samples) if index not in held]
    return training, [samples[index] for index in sorted(held)]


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


def check_fraction(fraction: object) -> None:
    """Refuse what is not a share of the data, such as 10 for 10%."""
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
    return file_hash(sample.image) + (file_hash(sample.mask) if sample.mask else bytes(32))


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
