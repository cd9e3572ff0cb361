"""What `paan train` and `paan evaluate` share: options that go to the bundle's config as they are."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

from paan_monai.workflow.configs import plain_settings

_KINDS: dict[type, dict[str, Any]] = {
    bool: {"nargs": "?", "const": True},
    int: {"type": int},
    float: {"type": float},
    list: {"action": "extend", "nargs": "+", "type": Path},
}


def add_overrides(parser: argparse.ArgumentParser, configs: list[str], taken: set[str]) -> None:
    """An option for each plain top-level value of these configs, spelled with hyphens or underscores."""
    group = parser.add_argument_group("the bundle's settings (see docs/training.md)")
    plain = {name: value for name, value in plain_settings(*configs).items() if value is not None and name not in taken}
    for name, default in ({"device": "auto"} | plain).items():
        spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        group.add_argument(
            *spellings,
            dest=f"set_{name}",
            default=argparse.SUPPRESS,
            metavar="DIR" if default == [] else "X",
            help=f"default: {json.dumps(default)}",
            **_KINDS.get(type(default), {}),
        )


def read_overrides(args: argparse.Namespace) -> dict[str, Any]:
    return {name.removeprefix("set_"): value for name, value in vars(args).items() if name.startswith("set_")}


def show_log() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("paan_monai").setLevel(logging.INFO)
    logging.getLogger("ignite").setLevel(logging.CRITICAL)  # it logs each error with a traceback, then raises it
    logging.getLogger("paan_monai.validation").addFilter(lambda record: not record.exc_info)  # so does StatsHandler
