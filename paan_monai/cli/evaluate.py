"""``paan evaluate``: a front to the bundle's evaluate.json."""

import argparse
import os
from pathlib import Path

from paan_monai.cli.arguments import add_min_confidence, add_overwrite
from paan_monai.cli.overrides import add_overrides, read_overrides, show_log
from paan_monai.errors import InputError
from paan_monai.ledger import Results
from paan_monai.metrics.protocols import PROTOCOLS
from paan_monai.reports.folders import name_folders
from paan_monai.reports.results import EVALUATION_FILES
from paan_monai.segmentation.settings import find_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a benchmark tree, a folder with images/ and masks/, or a datalist")
    add("-o", "--output", type=Path, default=Path("runs/evaluation"), metavar="OUT", help="default: %(default)s")
    add("--model", action="append", help="accurate (the default), fast or a run folder; may be repeated")
    add("--protocol", action="append", choices=PROTOCOLS, help="default: fixed; may be repeated")
    add("--report", type=Path, metavar="DIR", help="write an HTML report, with CSV, Markdown and LaTeX tables")
    add("--compare", action="append", type=Path, default=[], metavar="DIR", help="another model's maps, for the report")
    add_min_confidence(parser)
    add_overwrite(parser)
    add_overrides(parser, ["inference", "evaluate"], taken={"output_dir", "model", "protocol", "overwrite"})


def run(args: argparse.Namespace) -> int:
    if args.compare and not args.report:
        raise InputError("--compare needs --report DIR")
    given = list(dict.fromkeys(args.model or ["accurate"]))
    weights = [find_model(model).weights for model in given]
    names = list(name_folders([Path(model) for model in given]))
    folders = {name: args.output / name if len(names) > 1 else args.output for name in names}

    from paan_monai.reports.report import FILES, report_folders

    for folder in folders.values():  # each refuses a clash, before any work
        Results(folder, EVALUATION_FILES, overwrite=args.overwrite)
    if args.report:
        Results(args.report, FILES, overwrite=args.overwrite)
    from paan_monai.workflow.launch import evaluate

    show_log()
    overrides = {"protocol": args.protocol or "fixed", "save_maps": bool(args.report), **read_overrides(args)}
    overrides |= {"min_confidence": args.min_confidence, "overwrite": args.overwrite}
    for model, (name, folder) in zip(weights, folders.items(), strict=True):
        evaluate(args.data, folder, model=model, model_name=name, **overrides)
    if args.report and os.environ.get("RANK", "0") == "0":
        print(f"Report: {report_folders(args.report, folders, args.compare, overwrite=args.overwrite)}")
    return 0
