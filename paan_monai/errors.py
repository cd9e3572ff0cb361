"""The errors that users are meant to read."""

import math
from collections.abc import Sequence
from typing import Any


class PaanError(Exception):
    """A failure whose message gives the file, what is wrong and what to do. Commands print it without a traceback."""


class InputError(PaanError, ValueError):
    """A file, array or option that cannot be used."""


def shortened(lines: Sequence[str], most: int = 20, hint: str = "") -> list[str]:
    """The first ``most`` lines, and one that counts the others."""
    return [*lines[:most], *[f"... and {len(lines) - most} more{hint}"] * (len(lines) > most)]


def refuse(problems: Sequence[str], advice: str) -> None:
    """Raise one error that lists the problems, if there are any."""
    if problems:
        raise InputError("\n".join([*shortened(problems), advice]))


def at_least(least: float, *, whole: bool = False, **options: Any) -> None:
    """Refuse any of ``options`` that is not a finite number from ``least`` up."""
    for name, value in options.items():
        number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
        if not (number and least <= value < math.inf):
            raise InputError(f"{name} must be a {'whole ' * whole}number of at least {least}, got {value!r}")
