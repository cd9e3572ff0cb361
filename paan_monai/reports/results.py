"""The results of scoring as they are printed and stored: Table 1, ``scores.json`` and ``per_image.csv``."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from paan_monai.files import versioned_json, write_text
from paan_monai.metrics.protocols import PROTOCOLS
from paan_monai.metrics.regions import RegionScores
from paan_monai.metrics.scores import METRICS, Summary, summarise
from paan_monai.reports.details import Details, describe
from paan_monai.reports.published import TEST_SETS, paper_name, table_order
from paan_monai.reports.records import Source
from paan_monai.reports.saved_maps import INDEX, KINDS, MAPS
from paan_monai.reports.tables import Cell, Table, to_csv

FORMAT_VERSION = 1
SCORES, PER_IMAGE = "scores.json", "per_image.csv"
EVALUATION_FILES = (*(f"{MAPS}/*/{kind}/**/*.png" for kind in KINDS.values()), f"{MAPS}/{INDEX}", PER_IMAGE, SCORES)
NOT_MEASURED = "not measured"


@dataclass(frozen=True)
class Scores:
    """An evaluation's results: ``summaries[test set][protocol]``, and ``details[test set]`` under ``fixed``."""

    fingerprint: str
    summaries: dict[str, dict[str, Summary]]
    details: dict[str, Details]


def collect(sources: Sequence[Source], protocols: Sequence[str]) -> dict[str, Any]:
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
    only = results[0] if len(results) == 1 else {}
    return {
        "format_version": FORMAT_VERSION,
        "fingerprint": fingerprints(sources),
        **only,
        "results": results,
    } | left_out


def fingerprints(sources: Iterable[Source]) -> str:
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
    table = Table(title="Table 1", header=list(columns.values()), labels=len(labels))
    table.digits = dict.fromkeys(METRICS.values(), 4)
    sets = {result["test_set"] for result in results}
    for test_set in with_unmeasured(sets):
        own = [result for result in results if result["test_set"] == test_set]
        polyps = [result for result in own if _summary(result).has_polyps]
        table.rows += [[result[key] for key in columns] for result in polyps]
        if unmeasured and not own:
            table.rows.append([test_set, NOT_MEASURED, *[""] * (len(columns) - 2)])
        table.notes += [_polyp_free_note(result, labels) for result in own if result["polyp_free"]]
    table.notes += protocol_notes(list(dict.fromkeys(result["protocol"] for result in results)))
    table.notes += [f"Data fingerprint: {content['fingerprint']}"] if content["fingerprint"] else []
    return table


def _polyp_free_note(result: dict[str, Any], labels: Iterable[str]) -> str:
    return (
        f"{', '.join(result[label] for label in labels)}: false alarms on {result['false_alarms']} of "
        f"{result['polyp_free']} polyp-free frames ({result['false_alarm_rate']:.1%})."
    )


def write_per_image(path: Path, sources: Sequence[Source], protocols: Sequence[str]) -> None:
    """Write a CSV file with one row for each model, frame and protocol. The regions are those under ``fixed``."""
    scores, regions = ["counted", *METRICS, "polyp_share", "marked_share"], [f.name for f in fields(RegionScores)]
    rows: list[list[Cell]] = [
        [source.name, test_set, record.name, protocol]
        + [getattr(record.scores[protocol], name) for name in scores]
        + [getattr(record.regions, name) if protocol == "fixed" else None for name in regions]
        + [source.fingerprint]
        for source in sources
        for test_set, records in source.by_set().items()
        for record in records
        for protocol in protocols
    ]
    header = ["model", "test_set", "name", "protocol", *scores, *regions, "fingerprint"]
    write_text(path, to_csv(Table(title="Frames", header=header, labels=4, rows=rows), format_version=FORMAT_VERSION))
