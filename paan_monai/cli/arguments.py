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


SHARED: dict[str, dict[str, Any]] = {
    "model": {
        "action": Once,
        "default": "accurate",
        "help": "accurate (default), fast, a run folder or a weights file",
    },
    "models": {
        "action": "append",
        "metavar": "MODEL",
        "help": "accurate (default), fast, a run folder or a weights file; several are averaged",
    },
    "tta": {"action": "store_true", "help": "also average over three mirrored views, which takes four times as long"},
    "min_confidence": {
        "type": float,
        "metavar": "C",
        "help": "drop regions with less confidence than this, from 0 (drop none) to 1; default: the model's own floor",
    },
    "categories": {
        "action": "extend",
        "nargs": "+",
        "default": [],
        "metavar": "NAME",
        "help": "the categories of an export that are polyps; default: all, if their names say so",
    },
    "classes": {
        "action": "extend",
        "nargs": "+",
        "metavar": "NAME[=MARK]",
        "help": "the polyps' classes, each as an export's category or with its colour or number in the masks",
    },
    "fold": {"type": int, "metavar": "K", "help": "hold out this fold of the training frames, counted from 0"},
    "folds": {"type": int, "default": 0, "metavar": "N", "help": "default: the datalist's, one for each clinic, or 5"},
    "fold_by": {"choices": ["group", "clinic"], "default": "group", "help": "what stays whole; default: group"},
    "device": {"default": "auto", "help": "auto (default), cpu, cuda or cuda:N"},
    "report": {"type": Path, "metavar": "DIR", "help": "write an HTML report, with CSV, Markdown and LaTeX tables"},
    "overwrite": {"action": "store_true", "help": "replace earlier results, but never a file that you made or changed"},
}

DATA_OPTIONS = ("categories", "fold", "folds", "fold_by")


def spellings(name: str) -> list[str]:
    """An option with hyphens, and as the bundle spells it."""
    return list(dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]))


def add_shared(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(*spellings("model" if name == "models" else name), **SHARED[name])
