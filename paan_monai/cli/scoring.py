"""The commands that need no model: ``paan score`` for saved maps, and ``paan check`` for a data set."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from paan_monai.cli.arguments import DATA_OPTIONS, add_shared
from paan_monai.data.check import summarise_data
from paan_monai.data.folds import hold_out
from paan_monai.data.layouts import scan_data
from paan_monai.errors import refuse, shortened
from paan_monai.files import write_json
from paan_monai.ledger import Results
from paan_monai.metrics.protocols import PROTOCOLS
from paan_monai.reports.folders import find_truths, name_folders, pair_predictions, with_groups
from paan_monai.reports.records import score_source
from paan_monai.reports.results import collect, summary_table, write_per_image
from paan_monai.reports.tables import Table, printable, to_text

SHOWN = 10


def add_score(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("predictions", nargs="+", type=Path, metavar="PREDICTIONS", help="a folder of maps for each model")
    add("masks", type=Path, metavar="MASKS", help="a folder of masks, a tree of test sets, a datalist or an export")
    add("--protocol", action="append", choices=PROTOCOLS, help="how maps are read (default: fixed); may be repeated")
    add("--skip-missing", action="store_true", help="leave out masks that have no prediction, and list them")
    add("--json", type=Path, metavar="FILE", help="write the scores as JSON")
    add("--csv", type=Path, metavar="FILE", help="write each frame's scores as CSV")
    add_shared(parser, "categories", "report", "overwrite")


def run_score(args: argparse.Namespace) -> int:
    files = {path: Results.file(path, overwrite=args.overwrite) for path in (args.json, args.csv) if path}
    targets = [path.resolve() for path in (args.json, args.csv, args.report) if path]
    if args.report:
        from paan_monai.reports.report import FILES, write_report  # Matplotlib would double the plain command's time.

        report = Results(args.report, FILES, overwrite=args.overwrite)
        targets += [args.report.resolve() / name for name in FILES]
    twice = [f"{path} is named for two outputs." for path in set(targets) if targets.count(path) > 1]
    refuse(twice, "Give --json, --csv and --report names of their own.")
    protocols = list(dict.fromkeys(args.protocol or ["fixed"]))
    truths, fingerprint = find_truths(args.masks, args.categories)
    if details := bool(args.report or args.csv):
        truths = with_groups(truths)
    sources = [pair_predictions(*named, truths, fingerprint) for named in name_folders(args.predictions).items()]
    missing = [f"{source.name} has no prediction for {name}" for source in sources for name in source.skipped]
    if not args.skip_missing:
        refuse(missing, "Add the predictions, or pass --skip-missing to score the other frames.")
    _tell(missing, "masks skipped")
    _tell([f"{path} has no mask" for source in sources for path in source.unmatched], "predictions not scored")

    for source in sources:
        score_source(source, protocols, details=details)
    content = collect(sources, protocols)
    print(to_text(summary_table(content, unmeasured=len(truths) > 1)))
    if args.json:
        with files[args.json].writing() as drafts:
            write_json(drafts / args.json.name, content)
    if args.csv:
        with files[args.csv].writing() as drafts:
            write_per_image(drafts / args.csv.name, sources, protocols)
    if args.report:
        print(f"Report: {write_report(report, sources, protocols)}")
    failed = [message for source in sources for message in source.failed]
    refuse(failed, f"The scores leave out the {len(failed)} frames that could not be scored.")
    return 0


def _tell(lines: list[str], what: str) -> None:
    if lines:
        shown = shortened(lines, hint="; --json lists all")
        print(f"{len(lines)} {what}:", *map(printable, shown), sep="\n  ", file=sys.stderr)


def add_check(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a folder with images/ and masks/, a tree, a datalist or an export")
    add("--polyp-free", type=Path, nargs="+", action="extend", default=[], metavar="DIR", help="frames with no polyp")
    add("--val-fraction", type=float, default=0.1, metavar="F", help="the share held out, as in training (default 0.1)")
    add("--polyp-free-val-fraction", type=float, default=0.2, metavar="F", help="of polyp-free frames (default 0.2)")
    add("--all", action="store_true", help=f"print every list in full; problems and leaks are never cut to {SHOWN}")
    add("--json", type=Path, metavar="FILE", help="write all findings as JSON")
    add_shared(parser, *DATA_OPTIONS, "overwrite")


def run_check(args: argparse.Namespace) -> int:
    results = args.json and Results.file(args.json, overwrite=args.overwrite)
    data = scan_data(args.data, args.polyp_free, args.categories)
    data = hold_out(data, args.fold, args.folds, args.fold_by)
    summary = summarise_data(data, args.val_fraction, args.polyp_free_val_fraction)
    if results:
        with results.writing() as drafts:
            write_json(drafts / args.json.name, summary)
    folder = args.data.resolve() if args.data.is_dir() else args.data.resolve().parent
    print(to_text(_sets(summary["sets"])))
    for title, lines, whole in _sections(summary, folder):
        if lines:
            shown = lines if whole or args.all else shortened(lines, SHOWN, "; --all prints them")
            print(f"\n{printable(title)}", *map(printable, shown), sep="\n  ")
    print(f"\n{_verdict(summary)}")
    return 1 if summary["problems"] else 0


def _sets(sets: dict[str, Any]) -> Table:
    header = ["Set", "Frames", "Distinct", "Polyp-free", "Empty masks", "Full masks", "Fingerprint"]
    table = Table(title="Sets", header=header, labels=1)
    for name, facts in sets.items():
        counts = [facts["frames"], facts["distinct"], facts["polyp_free"]]
        table.rows.append([name, *counts, len(facts["empty_masks"]), len(facts["full_masks"]), facts["fingerprint"]])
    return table


def _sections(summary: dict[str, Any], folder: Path) -> Iterator[tuple[str, Sequence[str], bool]]:
    """Each list's title and lines, and whether it must be printed whole."""

    def short(path: str) -> str:
        return str(Path(path).relative_to(folder)) if Path(path).is_relative_to(folder) else path

    sets = summary["sets"]
    for key, title in (("empty_masks", "Empty masks"), ("full_masks", "Full masks (nearly all polyp)")):
        yield title, [short(path) for facts in sets.values() for path in facts[key]], False
    styles = [(name, *style) for name, facts in sets.items() for style in facts["unusual_masks"].items()]
    unusual = [f"{name}: {len(paths)} with {style}, such as {short(paths[0])}" for name, style, paths in styles]
    yield "Masks with unusual values (not just 0 and 255; they are read all the same)", unusual, False
    runs = groupby(summary["duplicates"], lambda pair: (pair["first_set"], pair["second_set"], pair["leak"]))
    for overlap, ((*_, leak), pairs) in zip(summary["overlaps"], runs, strict=True):
        lines = [f"{short(pair['first'])}  {short(pair['second'])}  {_likeness(pair)}" for pair in pairs]
        yield f"{'Leak' if leak else 'Duplicates'}. {overlap['text']}", lines, leak
    yield "Notes", summary["notes"], True
    yield "Problems", summary["problems"], True


def _likeness(pair: dict[str, Any]) -> str:
    kind = "identical" if pair["identical"] else f"near duplicate, similarity {pair['similarity']:.2f}"
    return ", ".join(filter(None, (kind, pair["turn"], "masks differ" if pair["masks_differ"] else "")))


def _verdict(summary: dict[str, Any]) -> str:
    lines = []
    if split := summary["split"]:
        sides = f"{len(split['training'])} training and {len(split['validation'])} validation frames"
        lines.append(f"Split: {sides}, fingerprint {split['fingerprint']}")
    if summary["test_fingerprint"]:
        lines.append(f"Test sets together: fingerprint {summary['test_fingerprint']}")
    leaks = sum(pair["leak"] for pair in summary["duplicates"])
    lines.append(f"Problems that stop training: {len(summary['problems'])}. Pairs that leak between sets: {leaks}.")
    return "\n".join(lines)
