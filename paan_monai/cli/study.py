"""``paan study``: the paper's ablations, baselines and seeds, through the bundle."""

import argparse
from pathlib import Path

from paan_monai.cli.arguments import Once
from paan_monai.cli.overrides import add_overrides, read_overrides, show_log
from paan_monai.errors import InputError, PaanError
from paan_monai.metrics.protocols import PROTOCOLS
from paan_monai.reports.tables import to_text
from paan_monai.study.conduct import run_study
from paan_monai.study.grid import OWN_SETTINGS, VARIANTS, find_runs
from paan_monai.study.report import TABLES, write_report
from paan_monai.workflow.configs import RECIPES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, nargs="?", metavar="DATA", help="a benchmark tree, or a datalist with a test set")
    add("-o", "--output", type=Path, default=Path("runs/study"), metavar="OUT", help="default: %(default)s")
    add("--model", action=Once, choices=RECIPES, default="fast", help="the recipe; default: %(default)s")
    add("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS), help="the networks; default: all")
    add("--seeds", type=int, default=5, metavar="N", help="runs of PAAN; default: %(default)s")
    add("--other-seeds", type=int, default=1, metavar="N", help="runs of each other network; default: %(default)s")
    add("--protocol", choices=PROTOCOLS, default="fixed", help="default: %(default)s")
    add("--jobs", type=int, default=1, metavar="N", help="runs at a time; default: %(default)s")
    add("--tables-only", action="store_true", help="run nothing, and write the tables and figure of what OUT holds")
    add_overrides(parser, ["train"], taken=OWN_SETTINGS)


def run(args: argparse.Namespace) -> int:
    show_log()
    failures = []
    if not args.tables_only:
        if args.data is None:
            raise InputError("DATA is missing. Only --tables-only does without it.")
        grid = {name: getattr(args, name) for name in ("variants", "seeds", "other_seeds", "protocol", "jobs")}
        failures = run_study(args.data, args.output, recipe=args.model, **grid, **read_overrides(args))
    if not failures or any(each.scores(args.protocol).is_file() for each in find_runs(args.output)):
        for table in write_report(args.output, args.protocol):
            print(f"\n{table.title}\n{to_text(table)}")
        print(f"\nTables: {args.output / TABLES}")
    if failures:
        raise PaanError("\n".join(["not every run finished. The same command continues them.", *failures]))
    return 0
