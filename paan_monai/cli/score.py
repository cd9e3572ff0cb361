"""``paan score``: score any model's saved maps against masks."""

import argparse
import sys
from pathlib import Path

from paan_monai.cli.arguments import add_overwrite
from paan_monai.errors import refuse, shortened
from paan_monai.files import write_json
from paan_monai.ledger import Results
from paan_monai.metrics.protocols import PROTOCOLS
from paan_monai.reports.folders import find_truths, name_folders, pair_predictions
from paan_monai.reports.records import score_source
from paan_monai.reports.results import collect, summary_table, write_per_image
from paan_monai.reports.tables import printable, to_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("predictions", nargs="+", type=Path, metavar="PREDICTIONS", help="a folder of maps for each model")
    add("masks", type=Path, metavar="MASKS", help="a folder of masks, a tree of test sets, or a datalist")
    add("--protocol", action="append", choices=PROTOCOLS, help="how maps are read (default: fixed); may be repeated")
    add("--skip-missing", action="store_true", help="leave out masks that have no prediction, and list them")
    add("--json", type=Path, metavar="FILE", help="write the scores as JSON")
    add("--csv", type=Path, metavar="FILE", help="write each frame's scores as CSV")
    add("--report", type=Path, metavar="DIR", help="write an HTML report, with CSV, Markdown and LaTeX tables")
    add_overwrite(parser)


def run(args: argparse.Namespace) -> int:
    files = {path: Results.file(path, overwrite=args.overwrite) for path in (args.json, args.csv) if path}
    targets = [path.resolve() for path in (args.json, args.csv, args.report) if path]
    if args.report:
        from paan_monai.reports.report import FILES, write_report  # Matplotlib would double the plain command's time.

        report = Results(args.report, FILES, overwrite=args.overwrite)
        targets += [args.report.resolve() / name for name in FILES]
    twice = [f"{path} is named for two outputs." for path in set(targets) if targets.count(path) > 1]
    refuse(twice, "Give --json, --csv and --report names of their own.")
    protocols = list(dict.fromkeys(args.protocol or ["fixed"]))
    truths, fingerprint = find_truths(args.masks)
    sources = [pair_predictions(*named, truths, fingerprint) for named in name_folders(args.predictions).items()]
    missing = [f"{source.name} has no prediction for {name}" for source in sources for name in source.skipped]
    if not args.skip_missing:
        refuse(missing, "Add the predictions, or pass --skip-missing to score the other frames.")
    _tell(missing, "masks skipped")
    _tell([f"{path} has no mask" for source in sources for path in source.unmatched], "predictions not scored")

    for source in sources:
        score_source(source, protocols, details=bool(args.report or args.csv))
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
