"""A study's tables and figure, from its folder alone: Tables 3 and 6, the baselines, and each run's scores."""

import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from paan_monai.errors import InputError
from paan_monai.files import write_text
from paan_monai.ledger import STATE, Ledger, checksum, drafting, matching
from paan_monai.metrics.scores import METRICS, Summary
from paan_monai.reports.published import COLUMNS, SEEDS, TEST_SETS, paper_name, published_scores, table_order
from paan_monai.reports.results import NOT_MEASURED, protocol_notes, read_scores, with_unmeasured
from paan_monai.reports.statistics import Estimate
from paan_monai.reports.tables import Cell, Table, to_csv, to_latex, to_markdown, to_text
from paan_monai.study.figure import draw_figure, example
from paan_monai.study.grid import ABLATIONS, BASELINES, FORMAT_VERSION, PAAN, VARIANTS, Run, find_runs, read_record

METHOD = (
    "A difference is the model's mean Dice less PAAN's, with a 95% t interval over seeds: Welch's if the model has "
    "several, and otherwise on the assumption that it varies as PAAN does. An interval that holds 0 is within seed "
    "noise. It does not cover the choice of test frames, and 1 in 20 true ties falls outside it."
)
MEAN = "Mean of measured sets"
_TITLES = [METRICS[name] for name in COLUMNS]
_SHOWN = _TITLES[:3]
_PUBLISHED = (
    "Figures marked published are from the PAAN paper (MIDL 2024), at its own budget and under a protocol that it "
    "does not name. They were not measured here."
)
TABLES, FIGURE = "tables", "ablations.png"


def difference(others: Sequence[float], reference: Sequence[float]) -> Estimate:
    """The mean of ``others`` less that of ``reference``, one value a seed. One reference seed gives no interval."""
    value = float(np.mean(others) - np.mean(reference))
    if np.ptp(reference) == 0:
        return Estimate(value)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of a model whose seeds all agree
        low, high = stats.ttest_ind(others, reference, equal_var=len(others) == 1).confidence_interval()
    return Estimate(value, float(low), float(high))


def verdict(estimate: Estimate) -> str:
    """How a difference in a score for which higher is better is to be read."""
    if estimate.low is None or estimate.high is None:
        return "seed noise unknown"
    return "worse" if estimate.high < 0 else "better" if estimate.low > 0 else "within seed noise"


@dataclass(frozen=True)
class RunScores:
    """The summary of each finished run on each test set that has polyps."""

    runs: Mapping[Run, Mapping[str, Summary]]

    @property
    def test_sets(self) -> list[str]:
        return list(next(iter(self.runs.values())))

    def figures(self, variant: str, test_set: str) -> np.ndarray:
        """(seeds, ``COLUMNS``) for a test set or ``MEAN``; no rows for what was not measured."""
        sets = self.test_sets if test_set == MEAN else [test_set]
        own = [sums for run, sums in self.runs.items() if run.variant == variant and sets[0] in sums]
        values = [[[getattr(sums[name], column) for column in COLUMNS] for name in sets] for sums in own]
        return np.array(values, float).reshape(len(own), len(sets), len(COLUMNS)).mean(axis=1)

    def published(self, variant: str, test_set: str) -> np.ndarray | None:
        """The paper's Dice, IoU and MAE for a test set or ``MEAN``, if it has them."""
        sets = self.test_sets if test_set == MEAN else [test_set]
        rows = [row for name in sets if (row := published_scores(paper_name(name), VARIANTS[variant].title))]
        return np.mean(rows, axis=0) if len(rows) == len(sets) else None

    def notes(self) -> list[str]:
        """What a reader must know before setting these figures beside the paper's."""
        counts = {name: summary.count for name, summary in next(iter(self.runs.values())).items()}
        papers = {name: TEST_SETS[known] for name in counts if (known := paper_name(name))}
        sizes = [
            f"{name} {count}" + (f" (the paper has {papers[name]})" if papers.get(name, count) != count else "")
            for name, count in counts.items()
        ]
        note = f"Test frames: {', '.join(sizes)}."
        return [note, _PUBLISHED] if papers else [note]


def comparison_table(title: str, results: RunScores, variants: Iterable[str]) -> Table:
    """PAAN and ``variants`` on each test set, each with its difference from PAAN here and in the paper."""
    table = Table(title, ["Test set", "Model", "Against PAAN", "Seeds", *_SHOWN, "Dice difference"], labels=3)
    table.notes = [METHOD, *results.notes()]
    if beside_paper := any(map(paper_name, results.test_sets)):
        table.header += [f"Published {name}" for name in (*_SHOWN, "difference")]
    test_sets = with_unmeasured(results.test_sets)
    if len(results.test_sets) > 1:
        test_sets.append(MEAN)
    for test_set, variant in product(test_sets, (PAAN, *variants)):
        published = _published(results, variant, test_set) if beside_paper else []
        table.rows.append([test_set, VARIANTS[variant].title, *_measured(results, variant, test_set), *published])
    return table


def _measured(results: RunScores, variant: str, test_set: str) -> list[Cell]:
    own, reference = results.figures(variant, test_set), results.figures(PAAN, test_set)
    if not len(own):
        return [NOT_MEASURED, 0, None, None, None, None]
    gap = difference(own[:, 0].tolist(), reference[:, 0].tolist()) if variant != PAAN and len(reference) else None
    return [gap and verdict(gap), len(own), *own.mean(axis=0)[:3].tolist(), gap]


def _published(results: RunScores, variant: str, test_set: str) -> list[Cell]:
    own, reference = results.published(variant, test_set), results.published(PAAN, test_set)
    if own is None or reference is None:
        return [None] * 4
    return [*own.round(6).tolist(), None if variant == PAAN else round(float(own[0] - reference[0]), 6)]


def seed_table(results: RunScores) -> Table:
    """Table 6: the mean and the sample standard deviation of PAAN's scores over its seeds."""
    table = Table("Table 6: PAAN over seeds", ["Test set", "Source", "Figure", "Seeds", *_TITLES], labels=3)
    table.digits = dict.fromkeys(_TITLES, 4)
    table.notes = ["SD is the sample standard deviation. All seeds share one validation split.", *results.notes()]
    for test_set in with_unmeasured(results.test_sets):
        own = results.figures(PAAN, test_set)
        if len(own):
            table.rows.append([test_set, "measured", "mean", len(own), *own.mean(axis=0).tolist()])
        else:
            table.rows.append([test_set, NOT_MEASURED, "mean", 0, *[None] * len(COLUMNS)])
        if len(own) > 1:
            table.rows.append([test_set, "measured", "SD", len(own), *own.std(axis=0, ddof=1).tolist()])
        if known := paper_name(test_set):
            means, deviations = SEEDS[known]
            table.rows += [[test_set, "published", "mean", 5, *means], [test_set, "published", "SD", 5, *deviations]]
    return table


def run_table(results: RunScores) -> Table:
    """The figures of each run, from which the other tables are made."""
    table = Table("Runs", ["Model", "Test set", "Seed", *_TITLES], labels=2)
    for run, summaries in results.runs.items():
        for test_set, summary in summaries.items():
            figures = [getattr(summary, name) for name in COLUMNS]
            table.rows.append([VARIANTS[run.variant].title, test_set, run.seed, *figures])
    return table


def table_files(*stems: str) -> list[str]:
    """The files that ``write_table`` writes for these stems."""
    return [f"{stem}.{form}" for stem in stems for form in ("txt", "csv", "md", "tex")]


FILES = [*table_files(*(f"{TABLES}/{name}" for name in ("table3", "table6", "baselines", "runs"))), FIGURE]


def write_table(table: Table, stem: Path, **constants: Any) -> None:
    """Write ``stem`` with each of .txt, .csv, .md and .tex. ``constants`` are further columns of the CSV file."""
    forms = {
        ".txt": f"{table.title}\n{to_text(table)}\n",
        ".csv": to_csv(table, **constants, format_version=FORMAT_VERSION),
        ".md": to_markdown(table),
        ".tex": to_latex(table),
    }
    for suffix, text in forms.items():
        write_text(stem.with_suffix(suffix), text)


def check_report(root: Path, protocol: str) -> None:
    """Refuse a table or figure that the user made or edited, before a study spends hours on further runs."""
    if not Ledger(root).checksums and matching(root, FILES) and find_runs(root, protocol):
        write_report(root, protocol)  # written before there was a ledger, they are ours if they come out the same
    Ledger(root).check(FILES, overwrite=True)


def write_report(root: Path, protocol: str = "fixed") -> list[Table]:
    """Write the tables and the figure of every finished run in ``root``. Returns the three main tables."""
    record, finished = read_record(root), find_runs(root, protocol)
    budget = record["budget"]
    if not finished:
        raise InputError(f"{root} holds no finished run under protocol {protocol}, so there are no tables yet.")
    results = RunScores({run: _summaries(run, protocol, budget["test_data"]) for run in finished})
    tables = {
        "table3": comparison_table("Table 3: ablations", results, ABLATIONS),
        "table6": seed_table(results),
        "baselines": comparison_table("Baselines, trained alike", results, BASELINES),
        "runs": run_table(results),
    }
    tables["baselines"].notes.append("U-Net and U-Net++ have no pretrained part. Backbone U-Net starts as PAAN does.")
    notes = [*protocol_notes([protocol]), _budget_note(budget)]
    if unfinished := [run.name for run in find_runs(root) if run not in finished]:
        notes.append(f"Unfinished, and left out: {', '.join(unfinished)}.")
    last = len(record["examples"]) - 1
    drawn = [run for run in finished if run.seed == 0 and example(run.folder, last, "mask").is_file()]
    drafts = root / STATE / "drafts-study"
    with drafting(drafts) as ledger:
        for name, table in tables.items():
            table.notes += notes
            write_table(table, drafts / TABLES / name, protocol=protocol, fingerprint=budget["test_data"])
        if drawn:
            folders = {VARIANTS[run.variant].title: run.folder for run in drawn}
            if not ledger.checksums and (root / FIGURE).exists():  # release 0.2.1 kept no ledger, and blanked nothing
                draw_figure(root, record["examples"], folders, drafts / FIGURE, blank=False)
                ledger.checksums[FIGURE] = {checksum(drafts / FIGURE)}
            draw_figure(root, record["examples"], folders, drafts / FIGURE)
        ledger.publish(matching(drafts, FILES))
    return list(tables.values())[:3]


def _summaries(run: Run, protocol: str, fingerprint: str) -> dict[str, Summary]:
    scores = read_scores(run.scores(protocol))
    if scores.fingerprint != fingerprint:
        raise InputError(
            f"{run.scores(protocol)} was scored on other test data than the study's (fingerprint "
            f"{scores.fingerprint}, not {fingerprint}). Delete its folder and run the study again."
        )
    summaries = {name: scores.summaries[name][protocol] for name in sorted(scores.summaries, key=table_order)}
    return {name: summary for name, summary in summaries.items() if summary.has_polyps}


def _budget_note(budget: dict[str, Any]) -> str:
    shown = {name: value if isinstance(value, str) else json.dumps(value) for name, value in budget.items()}
    return f"Budget of every run: {', '.join(f'{name} {value}' for name, value in shown.items())}."
