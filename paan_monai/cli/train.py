"""``paan train``: a front to the bundle's train.json."""

import argparse
from pathlib import Path

from paan_monai.cli.arguments import Once
from paan_monai.cli.overrides import add_overrides, read_overrides, show_log
from paan_monai.workflow.configs import RECIPES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a folder with images/ and masks/, a benchmark tree, or a datalist")
    add("-o", "--output", type=Path, default=Path("runs/paan"), metavar="RUN", help="default: %(default)s")
    add(
        "--model",
        action=Once,
        choices=RECIPES,
        help="the recipe; default: accurate, or that of the model being fine-tuned",
    )
    add("--finetune", nargs="?", const=True, metavar="RUN", help="start from the shipped weights, or from a run's")
    add_overrides(parser, ["train"], taken={"output_dir", "finetune"})


def run(args: argparse.Namespace) -> int:
    from paan_monai.workflow.launch import train

    show_log()
    train(args.data, args.output, model=args.model, finetune=args.finetune, **read_overrides(args))
    return 0
