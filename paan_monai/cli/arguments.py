"""Options that several commands take."""

import argparse
from pathlib import Path
from typing import Any


class Once(argparse.Action):
    """Refuses an option that is given twice, where argparse would keep the last value without a word."""

    given = False

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        if self.given:
            raise argparse.ArgumentError(self, "is given twice, and this command takes one. Run it once for each")
        self.given = True
        setattr(namespace, self.dest, values)


def add_model(parser: argparse.ArgumentParser) -> None:
    text = "accurate (default), fast, a run folder or a weights file"
    parser.add_argument("--model", action=Once, default="accurate", help=text)


def add_min_confidence(parser: argparse.ArgumentParser) -> None:
    text = "drop regions with less confidence than this, from 0 (drop none) to 1; default: the model's own floor"
    parser.add_argument("--min-confidence", "--min_confidence", type=float, metavar="C", help=text)


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    text = "replace earlier results; a file that you made or changed is never replaced"
    parser.add_argument("--overwrite", action="store_true", help=text)


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (default), cpu, cuda or cuda:N")


def add_results_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help="a folder, which is added to")
    add_overwrite(parser)
