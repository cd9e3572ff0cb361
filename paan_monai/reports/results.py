"""The results of scoring as they are printed and stored: Table 1, ``scores.json`` and ``per_image.csv``."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from paan_monai.files import versioned_json, write_text
from paan_monai.metrics.protocols import PROTOCOLS
from paan_monai.metrics.regions import RegionScores
from paan_monai.metrics.scores import METRICS, Summary, summarise
from paan_monai.reports.published import TEST_SETS, paper_name, table_order
from paan_monai.reports.records import INDEX, KINDS, MAPS, MapSource, Record
from paan_monai.reports.tables import Cell, Table, to_csv

SIZES = ("under 1%", "1 to 5%", "5 to 20%", "from 20%")  # of the frame
_SIZE_EDGES = (0.01, 0.05, 0.2)
FORMAT_VERSION = 1
SCORES, PER_IMAGE = "scores.json", "per_image.csv"
EVALUATION_FILES = (*(f"{MAPS}/*/{kind}/**/*.png" for kind in KINDS.values()), f"{MAPS}/{INDEX}", PER_IMAGE, SCORES)
NOT_MEASURED = "not measured"
Values = list[tuple[float, str | None]]  # each with its frame's group


@dataclass(frozen=True, kw_only=True)
class Details:
    """What a set's means hide, under ``fixed``: its ``RegionScores`` in total. A figure with nothing to count is None.

    Attributes:
        sensitivity: found / polyps.
        precision: correct / marks, the marks on polyp-free frames included.
        hd95: the mean over the ``hd95_count`` frames that have both a polyp and a mark, in pixels.
        dice_by_size: for each of ``SIZES``, the ``count`` of frames and their mean ``dice``.
    """

    polyps: int
    found: int
    sensitivity: float | None
    marks: int
    correct: int
    precision: float | None
    hd95: float | None
    hd95_count: int
    dice_by_size: dict[str, dict[str, float | None]]


def dice_by_size(records: Sequence[Record]) -> dict[str, Values]:
    """The Dice of the frames in each class of size."""
    classes: dict[str, Values] = {size: [] for size in SIZES}
    for record in records:
        if (scores := record.scores["fixed"]).polyp_share:
            classes[SIZES[bisect_right(_SIZE_EDGES, scores.polyp_share)]].append((scores.dice, record.group))
    return classes


def boundary_distances(records: Sequence[Record]) -> Values:
    return [(one.regions.hd95, one.group) for one in records if one.regions and one.regions.hd95 is not None]


def describe(records: Sequence[Record]) -> Details:
    """Sum up the records of one test set, which were scored with ``details``."""
    polyps, found, marks, correct = (
        sum(getattr(record.regions, name) for record in records) for name in ("polyps", "found", "marks", "correct")
    )
    distances = boundary_distances(records)
    return Details(
        polyps=polyps,
        found=found,
        sensitivity=found / polyps if polyps else None,
        marks=marks,
        correct=correct,
        precision=correct / marks if marks else None,
        hd95=_mean(distances),
        hd95_count=len(distances),
        dice_by_size={size: {"count": len(dice), "dice": _mean(dice)} for size, dice in dice_by_size(records).items()},
    )


def _mean(values: Values) -> float | None:
    return float(np.mean([value for value, _ in values])) if values else None


@dataclass(frozen=True)
class Scores:
    """An evaluation's results: ``summaries[test set][protocol]``, and ``details[test set]`` under ``fixed``."""

    fingerprint: str
    summaries: dict[str, dict[str, Summary]]
    details: dict[str, Details]


def collect(sources: Sequence[MapSource], protocols: Sequence[str]) -> dict[str, Any]:
    """The content of ``scores.json``. Where there is only one result, its keys stand at the top as well."""
    results = []
    for source in sources:
        for test_set, records in source.by_set().items():
            details = {"details": asdict(describe(records))} if records[0].regions else {}
            for protocol in protocols:
                summary = asdict(summarise(record.scores[protocol] for record in records))
                results.append({"model": source.name, "test_set": test_set, **summary, **details})
    left_out = {
        kind: {source.name: getattr(source, kind) for source in sources if getattr(source, kind)}
        for kind in ("skipped", "unmatched", "failed")
    }
    about = {"format_version": FORMAT_VERSION, "fingerprint": fingerprints(sources)}
    only = results[0] if len(results) == 1 else {}
    return {**about, **only, "results": results, **left_out}


def fingerprints(sources: Iterable[MapSource]) -> str:
    return " ".join(dict.fromkeys(source.fingerprint for source in sources if source.fingerprint))


def read_scores(path: str | Path) -> Scores:
    """Read an evaluation's ``scores.json``, given the file or its folder."""
    path = Path(path) / SCORES if Path(path).is_dir() else Path(path)
    advice = "Give the output folder of a finished evaluation."
    with versioned_json(path, FORMAT_VERSION, "the scores", advice) as content:
        scores = Scores(content["fingerprint"], {}, {})
        for result in content["results"]:
            summary = _summary(result)
            scores.summaries.setdefault(result["test_set"], {})[summary.protocol] = summary
            if "details" in result:
                scores.details[result["test_set"]] = Details(**result["details"])
    return scores


def _summary(result: dict[str, Any]) -> Summary:
    return Summary(**{field.name: result[field.name] for field in fields(Summary)})


def with_unmeasured(test_sets: Iterable[str]) -> list[str]:
    """The sets in the table's order. If any is the paper's, so that this is its benchmark, its others are added."""
    names = set(test_sets)
    present = {paper_name(name) for name in names} - {None}
    return sorted(names | (TEST_SETS.keys() - present if present else set()), key=table_order)


def protocol_notes(protocols: Sequence[str]) -> list[str]:
    return [f"Protocol {protocol}: {PROTOCOLS[protocol]}." for protocol in protocols]


def summary_table(content: dict[str, Any], *, unmeasured: bool = True) -> Table:
    """Table 1 from what ``collect`` gives, without intervals. ``unmeasured`` lists the paper's sets that are absent."""
    results = content["results"]
    labels = {"test_set": "Test set", "model": "Model", "protocol": "Protocol"}
    if len({result["model"] for result in results}) == 1:
        del labels["model"]
    columns = labels | {"count": "Images"} | METRICS
    table = Table("Table 1", list(columns.values()), labels=len(labels))
    table.digits = dict.fromkeys(METRICS.values(), 4)
    for test_set in with_unmeasured(result["test_set"] for result in results):
        own = [result for result in results if result["test_set"] == test_set]
        table.rows += [[result[key] for key in columns] for result in own if _summary(result).has_polyps]
        if unmeasured and not own:
            table.rows.append([test_set, NOT_MEASURED, *[""] * (len(columns) - 2)])
        table.notes += [_polyp_free_note(result, labels) for result in own if result["polyp_free"]]
    table.notes += protocol_notes(list(dict.fromkeys(result["protocol"] for result in results)))
    if content["fingerprint"]:
        table.notes.append(f"Data fingerprint: {content['fingerprint']}")
    return table


def _polyp_free_note(result: dict[str, Any], labels: Iterable[str]) -> str:
    return (
        f"{', '.join(result[label] for label in labels)}: false alarms on {result['false_alarms']} of "
        f"{result['polyp_free']} polyp-free frames ({result['false_alarm_rate']:.1%})."
    )


def write_per_image(path: Path, sources: Sequence[MapSource], protocols: Sequence[str]) -> None:
    """Write a CSV file with one row for each model, frame and protocol. The regions are those under ``fixed``."""
    scores, regions = ["counted", *METRICS, "polyp_share", "marked_share"], [f.name for f in fields(RegionScores)]
    rows: list[list[Cell]] = [
        [source.name, test_set, record.name, protocol]
        + [getattr(record.scores[protocol], name) for name in scores]
        + [getattr(record.regions, name) if protocol == "fixed" else None for name in regions]
        + [source.fingerprint, record.group]
        for source in sources
        for test_set, records in source.by_set().items()
        for record in records
        for protocol in protocols
    ]
    header = ["model", "test_set", "name", "protocol", *scores, *regions, "fingerprint", "group"]
    write_text(path, to_csv(Table("Frames", header, labels=4, rows=rows), format_version=FORMAT_VERSION))
