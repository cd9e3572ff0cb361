"""The tables of a report, from scored sources."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from paan_monai.errors import InputError
from paan_monai.metrics.operating_point import calibration_error, trade_off
from paan_monai.metrics.protocols import LEVELS
from paan_monai.metrics.regions import MIN_OVERLAP
from paan_monai.metrics.scores import METRICS, metric_columns
from paan_monai.reports import published, results
from paan_monai.reports.records import MapSource, Record
from paan_monai.reports.statistics import FEW_GROUPS, RESAMPLES, Estimate, bootstrap, rate
from paan_monai.reports.tables import Cell, Published, Table

Sets = dict[str, dict[str, list[Record]]]  # by test set, then by model
ALARM_RATES = (0.01, 0.02, 0.05)
PUBLISHED = "published"
INTERVALS = (
    f"In brackets: 95% bootstrap intervals over {RESAMPLES} resamples of whole groups, such as the frames of one "
    "video. They leave out the variation between training runs."
)
RATES = "Rates have 95% Wilson intervals, for as many independent cases as the groups are worth."


class Curve(NamedTuple):
    """(points, 2) of x and y, and the index of a point to mark."""

    points: np.ndarray
    marked: int | None = None


Curves = dict[str, dict[str, Curve]]  # by test set, then by model


def group_by_set(sources: Sequence[MapSource]) -> Sets:
    sets: Sets = {}
    for source in sources:
        for test_set, records in source.by_set().items():
            sets.setdefault(test_set, {})[source.name] = records
    return {name: sets[name] for name in sorted(sets, key=published.table_order)}


def with_polyps(sets: Sets) -> Iterator[tuple[str, str, list[Record]]]:
    """Each test set and model that has a frame with a polyp, and all of its records."""
    for test_set, models in sets.items():
        for model, records in models.items():
            if any(record.scores["fixed"].polyp_share for record in records):
                yield test_set, model, records


def _groups(records: Sequence[Record], protocol: str) -> list[str | None]:
    """Those of the frames that enter the means."""
    return [record.group for record in records if record.scores[protocol].counted]


def _mean(values: results.Values) -> Estimate | None:
    return bootstrap({"": np.array([value for value, _ in values])}, [group for _, group in values]).get("")


def group_notes(sets: Sets, sources: Sequence[MapSource]) -> list[str]:
    """How many groups each set's intervals rest on."""
    counts = {name: len({one.group for own in models.values() for one in own}) for name, models in sets.items()}
    notes = [f"Groups: {', '.join(f'{count} in {name}' for name, count in counts.items())}."]
    if few := [name for name, count in counts.items() if count < FEW_GROUPS]:
        notes.append(f"With under {FEW_GROUPS} groups, the intervals of {', '.join(few)} may be too narrow.")
    if unseen := sorted({case.test_set for source in sources for case in source.cases if not case.image}):
        notes.append(
            f"Without the frames of {', '.join(unseen)}, only folders make groups. If frames of one video lie loose "
            "there, the intervals are too narrow."
        )
    return notes


def main_table(sets: Sets, protocols: Sequence[str]) -> Table:
    """Table 1: measured rows with intervals, and below them the paper's rows for the same test set."""
    table = Table("Table 1: scores", ["Test set", "Model", "Protocol", "Images", *METRICS.values()], labels=3)
    table.notes = [*results.protocol_notes(protocols), INTERVALS]
    for test_set in results.with_unmeasured(sets):
        paper = published.paper_name(test_set)
        if test_set not in sets:
            table.rows.append([test_set, None, results.NOT_MEASURED, *[None] * (1 + len(METRICS))])
        for _, model, records in with_polyps({test_set: sets.get(test_set, {})}):
            for protocol in protocols:
                columns = metric_columns(record.scores[protocol] for record in records)
                means = bootstrap(columns, _groups(records, protocol))
                table.rows.append([test_set, model, protocol, len(columns["dice"]), *means.values()])
            if paper and len(records) != published.TEST_SETS[paper]:
                table.notes.append(
                    f"{model} is scored on {len(records)} frames of {test_set}; the benchmark's test split has "
                    f"{published.TEST_SETS[paper]}."
                )
        for method, values in published.ROWS[paper].items() if paper else ():
            doubts = [(paper, method, column) in published.DOUBTFUL for column in published.COLUMNS]
            table.rows.append([test_set, method, PUBLISHED, None, *map(Published, values, doubts), None])
    if any(map(published.paper_name, sets)):
        table.notes += published.NOTES
    return table


def common_frames(models: dict[str, list[Record]]) -> list[list[Record]]:
    """Each model's records of the frames that all of them have, in one order."""
    named = [{record.name: record for record in records} for records in models.values()]
    shared = [name for name in named[0] if all(name in records for records in named)]
    for name in shared:
        if len({records[name].scores["fixed"].polyp_share for records in named}) > 1:
            raise InputError(
                f"{' and '.join(models)} were scored against different masks for {named[0][name].test_set}/{name}. "
                "Evaluate them on the same data."
            )
    return [[records[name] for name in shared] for records in named]


def difference_table(sets: Sets, protocols: Sequence[str]) -> Table:
    """Each pair of models' mean difference on the frames that both have."""
    header = ["Test set", "Model", "Minus", "Protocol", "Images", *METRICS.values()]
    table = Table("Paired differences", header, labels=4)
    for test_set, models in sets.items():
        for pair in combinations(models, 2):
            both = common_frames({model: models[model] for model in pair})
            if not any(record.scores["fixed"].polyp_share for record in both[0]):
                continue
            for protocol in protocols:
                first, second = (metric_columns(record.scores[protocol] for record in records) for records in both)
                groups = _groups(both[0], protocol)
                differences = bootstrap({name: first[name] - second[name] for name in METRICS}, groups)
                table.rows.append([test_set, *pair, protocol, len(first["dice"]), *differences.values()])
    table.notes = [
        "On the frames that both have, resampled in pairs. Above 0 the first model is better, except in MAE. An "
        "interval that spans 0 shows no difference; none is corrected for the number of comparisons.",
        INTERVALS,
    ]
    return table


def size_table(sets: Sets) -> Table:
    table = Table("Dice by polyp size", ["Test set", "Model"], labels=2)
    table.header += [title for size in results.SIZES for title in (f"Images {size}", f"Dice {size}")]
    table.notes = ["Protocol fixed. Size is the share of the frame that its mask covers.", INTERVALS]
    for test_set, model, records in with_polyps(sets):
        row: list[Cell] = [test_set, model]
        for dice in results.dice_by_size(records).values():
            row += [len(dice), _mean(dice)]
        table.rows.append(row)
    return table


def polyp_table(sets: Sets) -> Table:
    header = ["Test set", "Model", "Polyps", "Found", "Sensitivity", "Marks", "Correct", "Precision"]
    header += ["HD95", "HD95 images"]
    table = Table("Polyps found, and boundary distance", header, labels=2, digits={"HD95": 1})
    table.notes = [
        f"Protocol fixed. A polyp is found when {MIN_OVERLAP:.0%} of it is marked, and a mark (a region of the mask) "
        f"is correct when {MIN_OVERLAP:.0%} of it lies on polyp. {RATES}",
        "HD95 is the mean 95th-percentile Hausdorff distance in the mask's pixels, with a bootstrap interval. It "
        "leaves out frames in which nothing is marked, so read it beside the sensitivity.",
    ]
    for test_set, model, records in with_polyps(sets):
        row: list[Cell] = [test_set, model]
        for pair in (("polyps", "found"), ("marks", "correct")):
            wholes, parts = ([getattr(record.regions, name) for record in records] for name in pair)
            row += [sum(wholes), sum(parts), rate(parts, wholes, [record.group for record in records])]
        distances = results.boundary_distances(records)
        table.rows.append([*row, _mean(distances), len(distances)])
    return table


def false_alarm_table(sets: Sets) -> Table:
    table = Table("False alarms", ["Test set", "Model", "Polyp-free frames", "False alarms", "Rate"], labels=2)
    for test_set, models in sets.items():
        for model, records in models.items():
            if free := [record for record in records if not record.scores["fixed"].polyp_share]:
                alarms = [record.scores["fixed"].marked_share > 0 for record in free]
                estimate = rate(alarms, [1] * len(free), [record.group for record in free])
                table.rows.append([test_set, model, len(free), sum(alarms), estimate])
    table.notes = [
        f"Protocol fixed. A false alarm is a polyp-free frame in which anything is marked. {RATES}"
        if table.rows
        else "Not measured: every frame here has a polyp. Add polyp-free frames to measure them."
    ]
    return table


def threshold_curves(sets: Sets) -> tuple[Table, Curves]:
    """Mean Dice of the polyp frames at each of the 256 thresholds."""
    table = Table("Threshold curve", ["Test set", "Model", "Protocol", "Threshold", "Dice"], labels=3)
    curves: Curves = {}
    for test_set, model, records in with_polyps(sets):
        own = [record.scores["fixed"].dice_curve for record in records if record.scores["fixed"].counted]
        points = np.column_stack([LEVELS, np.mean(own, axis=0, dtype=float)])
        table.rows += [[test_set, model, "fixed", *point] for point in points.tolist()]
        curves.setdefault(test_set, {})[model] = Curve(points[1:])  # At 0, every pixel is marked.
    return table, curves


def floor_curves(sets: Sets, sources: Sequence[MapSource]) -> tuple[Table, Table, Curves]:
    """Sensitivity against false alarms as the confidence floor moves: a summary, every point, and the curves."""
    header = ["Test set", "Model", "Floor", "False alarms", "Sensitivity"]
    table = Table("Confidence floors", [*header, "In use"], labels=2)
    header += [*(f"At {share:.0%} alarms" for share in ALARM_RATES), "Calibration error", "Polyp-free frames"]
    summary = Table("Sensitivity against false alarms", header, labels=2, digits={"Floor": 4})
    summary.notes = [
        f"Sensitivity is the share of a set's polyp frames with {MIN_OVERLAP:.0%} of the polyp marked, at the "
        "confidence floor in use and at the best floor within each rate of alarms. False alarms are counted on the "
        "polyp-free frames of all sets together. A floor chosen from these figures makes them too high.",
        "The expected calibration error, over 10 equal bins, is that of all regions in both kinds of frame, whatever "
        f"the floor. A region is right when {MIN_OVERLAP:.0%} of it lies on polyp.",
    ]
    curves: Curves = {}
    for test_set, source in product(sets, sources):
        saved = [(case.test_set, case.candidates) for case in source.cases if case.candidates]
        polyps = [frame for name, frame in saved if frame.polyp and name == test_set]
        free = [frame for _, frame in saved if not frame.polyp]
        if not (source.settings and polyps and free):
            continue
        points, label = trade_off(polyps + free, source.settings), [test_set, source.name]
        floors, alarms, sensitivity = points.T
        used = int(np.searchsorted(floors, np.float32(source.settings.confidence_floor)))
        best = [float(sensitivity[alarms <= share].max(initial=0)) for share in ALARM_RATES]
        error = calibration_error(polyps + free, source.settings)
        summary.rows.append([*label, *points[used].tolist(), *best, error, len(free)])
        table.rows += [[*label, *point, "yes" if row == used else ""] for row, point in enumerate(points.tolist())]
        curves.setdefault(test_set, {})[source.name] = Curve(points[:, 1:], used)
    return summary, table, curves
