"""The table of a model's classes: Dice for each, and which was taken for which."""

from collections.abc import Sequence
from typing import Any

from paan_monai.metrics.classes import summarise_classes
from paan_monai.reports.records import MapSource
from paan_monai.reports.tables import Table


def summarise_sets(source: MapSource, names: Sequence[str]) -> dict[str, Any]:
    """The ``classes`` of ``scores.json``: the scores of each test set, or None if its labels mark no class."""
    sets = {name: [one.classes for one in own if one.classes] for name, own in source.by_set().items()}
    return {
        name: summarise_classes(frames, names) if any(frame.confusion.any() for frame in frames) else None
        for name, frames in sets.items()
    }


def class_tables(content: dict[str, Any]) -> list[Table]:
    """One for each test set in ``scores.json`` whose labels have classes."""
    tables = []
    for test_set, scores in content.get("classes", {}).items():
        if scores is None:
            continue
        rows = scores["by_class"]
        header = [f"{test_set}: true class", "Dice", *(f"Found as {name}" for name in rows), "Missed"]
        table = Table(f"Classes in {test_set}", header, labels=1)
        table.rows = [[name, row["dice"], *row["found_as"].values(), row["missed"]] for name, row in rows.items()]
        if scores["balanced_accuracy"] is not None:
            table.notes.append(f"Balanced accuracy of the found polyps' classes: {scores['balanced_accuracy']:.3f}")
        tables.append(table)
    return tables
