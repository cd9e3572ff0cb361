"""``paan complexity``: the paper's Table 2."""

import argparse
from pathlib import Path

from paan_monai.cli.arguments import add_device, add_overwrite
from paan_monai.ledger import Results
from paan_monai.reports.tables import to_text
from paan_monai.study.grid import PAAN, VARIANTS
from paan_monai.workflow.configs import RECIPES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", action="append", help="accurate, fast, paper or a run folder; may be repeated; default: the three")
    add("--variants", nargs="+", choices=VARIANTS, default=[PAAN], help="the study's networks; default: paan")
    add_device(parser)
    add("--repeats", type=int, default=20, metavar="N", help="timed passes, or 0 to count only; default: %(default)s")
    add("-o", "--output", type=Path, metavar="DIR", help="also write table2 as text, CSV, Markdown and LaTeX")
    add_overwrite(parser)


def run(args: argparse.Namespace) -> int:
    from paan_monai.study.complexity import complexity_table
    from paan_monai.study.report import table_files, write_table

    results = args.output and Results(args.output, table_files("table2"), overwrite=args.overwrite)
    models = args.model or list(RECIPES)
    table = complexity_table(models, args.variants, device=args.device, repeats=args.repeats)
    print(to_text(table))
    if results:
        with results.writing() as drafts:
            write_table(table, drafts / "table2")
    return 0
