"""Writing a report: one self-contained HTML page with its curves, and its tables as CSV, Markdown and LaTeX."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from paan_monai.errors import InputError, refuse
from paan_monai.files import write_text
from paan_monai.imaging.pictures import MASK_COLOUR, TRUTH_COLOUR
from paan_monai.ledger import Results
from paan_monai.reports import gallery, sections
from paan_monai.reports.folders import Truth, Truths, name_folders, pair_predictions
from paan_monai.reports.page import TEMPLATES, template, whole_page
from paan_monai.reports.records import MapSource, read_evaluation, score_source
from paan_monai.reports.results import FORMAT_VERSION, fingerprints, write_per_image
from paan_monai.reports.sections import Curve, Curves, Sets
from paan_monai.reports.tables import Table, printable, to_csv, to_latex, to_markdown
from paan_monai.reports.video import FALSE_EVENTS, SENSITIVITY, VideoScores

PAGE = "report.html"
_TABLES = ("table1", "differences", "sizes", "polyps", "false_alarms", "sensitivity")
FILES = (*(f"{name}.csv" for name in (*_TABLES, "floors", "thresholds", "frames")), "tables.md", "tables.tex", PAGE)
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # safe for colour blindness
STYLES = ("solid", "dashed", "dotted")


def report_folders(
    report_dir: str | Path,
    evaluations: Mapping[str, str | Path],
    predictions: Sequence[str | Path] = (),
    *,
    overwrite: bool = False,
) -> Path:
    """Report on evaluation folders with saved maps, by model name, and on other models' folders of predictions.

    The predictions are scored on those frames of the evaluations that they have. Returns the page's path. Files that
    cannot be scored raise InputError after the report of the rest is written. An earlier report is replaced only with
    ``overwrite``.
    """
    if not evaluations:
        raise InputError("a report needs at least one evaluation folder. For saved maps alone, use `paan score`.")
    report = Results(report_dir, FILES, overwrite=overwrite)
    read = [read_evaluation(name, Path(folder)) for name, folder in evaluations.items()]
    sources = [source for source, _ in read]
    protocols = list(dict.fromkeys(protocol for _, own in read for protocol in own))
    truths: Truths = {}
    for case in (case for source in sources for case in source.cases):
        truths.setdefault(case.test_set, {}).setdefault(case.name, Truth(case.truth, case.image, case.group))
    for name, folder in name_folders([Path(folder) for folder in predictions]).items():
        name = f"{name} (maps)" if name in evaluations else name
        sources.append(pair_predictions(name, folder, truths, fingerprints(sources)))
    for source in sources:
        score_source(source, protocols, details=True)
    page = write_report(report, sources, protocols)
    refuse([message for source in sources for message in source.failed], f"{page} leaves these files out.")
    return page


def write_report(report: Results, sources: Sequence[MapSource], protocols: Sequence[str]) -> Path:
    """Write the ``FILES`` of sources that were scored with ``details``, and return the page's path."""
    sets = sections.group_by_set(sources)
    tables = {"table1": sections.main_table(sets, protocols)}
    if len(sources) > 1:
        tables["differences"] = sections.difference_table(sets, protocols)
    tables["sizes"] = sections.size_table(sets)
    tables["polyps"] = sections.polyp_table(sets)
    tables["false_alarms"] = sections.false_alarm_table(sets)
    tables["table1"].notes += sections.group_notes(sets, sources)
    tables["table1"].notes += [
        f"{len(source.failed)} files of {source.name} could not be scored and are left out."
        for source in sources
        if source.failed
    ]
    thresholds, by_threshold = sections.threshold_curves(sets)
    points = {"thresholds": thresholds}
    sensitivity, floors, by_floor = sections.floor_curves(sets, sources)
    if by_floor:
        tables["sensitivity"], points["floors"] = sensitivity, floors
    page = _render(sources, sets, tables, by_threshold, by_floor)

    fingerprint = fingerprints(sources)
    for table in tables.values():  # the page gives it once, at its top
        table.notes.append(f"Data fingerprint: {fingerprint or 'none'}.")
    with report.writing() as drafts:
        for name, table in (tables | points).items():
            write_text(drafts / f"{name}.csv", to_csv(table, fingerprint=fingerprint, format_version=FORMAT_VERSION))
        write_per_image(drafts / "frames.csv", sources, protocols)
        _write_texts(drafts, list(tables.values()), page)
    return report.root / PAGE


def write_video_report(
    report: Results, models: Sequence[VideoScores], tables: Mapping[str, Table], fingerprint: str
) -> Path:
    """Write the page of ``video_tables``, and the scores as Markdown and LaTeX. Return the page's path."""
    curves = {
        index: Curve(points, model.floors.index(model.floor))
        for index, model in enumerate(models)
        if len(points := model.curve())
    }
    most = max([1, *(curve.points[:, 0].max() for curve in curves.values())])
    axes = {"xlabel": FALSE_EVENTS, "ylabel": SENSITIVITY, "xlim": (-0.03 * most, 1.03 * most)}
    plots = {"All clips": _draw_curves(curves, **axes)} if curves else {}
    failed = dict.fromkeys(message for model in models for message in model.failed)
    content = {"tables": tables, "plots": plots, "failed": failed, "fingerprint": fingerprint}
    page = _page("Polyp detection on video", "video.html", [model.name for model in models], **content)
    main = [tables[name] for name in ("scores", "differences", "clips") if name in tables]
    with report.writing() as drafts:
        _write_texts(
            drafts, [replace(one, notes=[*one.notes, f"Data fingerprint: {fingerprint}."]) for one in main], page
        )
    return report.root / PAGE


def _write_texts(drafts: Path, tables: Sequence[Table], page: str) -> None:
    write_text(drafts / "tables.md", "\n".join(map(to_markdown, tables)))
    write_text(drafts / "tables.tex", "\n".join(["% Needs \\usepackage{booktabs,graphicx}", *map(to_latex, tables)]))
    write_text(drafts / PAGE, page)


def _render(
    sources: Sequence[MapSource], sets: Sets, tables: Mapping[str, Table], by_threshold: Curves, by_floor: Curves
) -> str:
    def plots(curves: Curves, **axes: Any) -> dict[str, bytes]:
        return {name: _draw_curves({models.index(m): own[m] for m in own}, **axes) for name, own in curves.items()}

    models = [source.name for source in sources]
    pictures = gallery.Gallery(sources)
    worst = {(name, model): pictures.worst_cases(model, own) for name in sets for model, own in sets[name].items()}
    return _page(
        "Polyp segmentation report",
        "report.html",
        models,
        sources=sources,
        tables=tables,
        by_threshold=plots(by_threshold, xlabel="Threshold", ylabel="Mean Dice", xlim=(0, 1)),
        by_floor=plots(by_floor, xlabel="False alarms", ylabel="Sensitivity"),
        grid=pictures.grid(sets, models),
        worst={group: found for group, found in worst.items() if found},
        colours={"truth": TRUTH_COLOUR, "prediction": MASK_COLOUR},
    )


def _page(title: str, name: str, models: Sequence[str], **content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    legend = {model: _line_style(index) for index, model in enumerate(models)}
    body = environment.get_template(name).render(content, legend=legend, published=sections.PUBLISHED)
    return whole_page(title, f"<main>\n{body}\n</main>", template("report.css"))


def _line_style(index: int) -> tuple[str, str]:
    """The colour and dashes of the index-th model, in words that both Matplotlib and CSS know."""
    return COLOURS[index % len(COLOURS)], STYLES[index // len(COLOURS) % len(STYLES)]


def _draw_curves(curves: Mapping[int, Curve], **options: Any) -> bytes:
    """An SVG of curves by the model's index, on axes with these options. Names stay out of it: the page gives them."""
    figure = Figure(figsize=(3.6, 2.7))
    axes = figure.add_axes((0.2, 0.18, 0.76, 0.78), **options)
    for index, (points, marked) in curves.items():
        colour, style = _line_style(index)
        axes.plot(*points.T, color=colour, linestyle=style)
        if marked is not None:
            axes.plot(*points[marked], "o", color=colour)
    low, high = axes.get_ylim()
    axes.set_ylim(max(min(low, high - 0.1), -0.02), min(high + 0.01, 1.02))
    axes.grid(color="#e4e4e4")
    axes.spines[["top", "right"]].set_visible(False)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()
