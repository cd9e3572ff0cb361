"""Writing a study's tables and figure from its folder alone."""

import json
from pathlib import Path
from typing import Any

from paan_monai.errors import InputError
from paan_monai.files import write_text
from paan_monai.ledger import STATE, Ledger, drafting, matching
from paan_monai.metrics.scores import Summary
from paan_monai.reports.published import table_order
from paan_monai.reports.results import protocol_notes, read_scores
from paan_monai.reports.tables import Table, to_csv, to_latex, to_markdown, to_text
from paan_monai.study.budget import FORMAT_VERSION, read_record
from paan_monai.study.figure import draw_figure, example
from paan_monai.study.grid import ABLATIONS, BASELINES, VARIANTS, Run, find_runs
from paan_monai.study.tables import Results, comparison_table, run_table, seed_table

TABLES, FIGURE = "tables", "ablations.png"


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
    if not Ledger(root).checksums and matching(root, FILES) and _finished(root, protocol):
        write_report(root, protocol)  # written before there was a ledger, they are ours if they come out the same
    Ledger(root).check(FILES, overwrite=True)


def _finished(root: Path, protocol: str) -> list[Run]:
    return [run for run in find_runs(root) if run.scores(protocol).is_file()]


def write_report(root: Path, protocol: str = "fixed") -> list[Table]:
    """Write the tables and the figure of every finished run in ``root``. Returns the three main tables."""
    record, started = read_record(root), find_runs(root)
    budget = record["budget"]
    finished = _finished(root, protocol)
    if not finished:
        raise InputError(f"{root} holds no finished run under protocol {protocol}, so there are no tables yet.")
    results = Results({run: _summaries(run, protocol, budget["test_data"]) for run in finished})
    tables = {
        "table3": comparison_table("Table 3: ablations", results, ABLATIONS),
        "table6": seed_table(results),
        "baselines": comparison_table("Baselines, trained alike", results, BASELINES),
        "runs": run_table(results),
    }
    tables["baselines"].notes.append("U-Net and U-Net++ have no pretrained part. Backbone U-Net starts as PAAN does.")
    notes = [*protocol_notes([protocol]), _budget_note(budget)]
    if unfinished := [run.name for run in started if run not in finished]:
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
