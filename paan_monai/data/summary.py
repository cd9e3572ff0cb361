"""Everything that ``paan check`` reports, as one plain, versioned structure."""

from typing import Any

from paan_monai.data.check import Findings, check, is_leak
from paan_monai.data.samples import Data
from paan_monai.data.splits import check_fraction, fingerprint, split_data

FORMAT_VERSION = 1
_OVERLAP_KEYS = ("first_set", "second_set", "twins", "identical", "text")


def summarise_data(data: Data, fraction: float, polyp_free_fraction: float) -> dict[str, Any]:
    """Run the whole check. ``split`` is None where there is nothing to train on, or a problem would stop training."""
    check_fraction(fraction)
    check_fraction(polyp_free_fraction)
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
