"""The bundle's config files, the recipes that they make up, and their values as users give them. Imports no torch."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from paan_monai.errors import InputError, PaanError
from paan_monai.locations import bundle_root
from paan_monai.segmentation.settings import ModelSettings

RECIPES = {"accurate": ["train"], "fast": ["train", "fast"], "paper": ["train", "paper"]}
# What a run or a study was made with if its record does not name these settings.
UNSTATED: dict[str, Any] = {"boundary_weight": 0, "small_polyp_repeats": 0, "frozen_blocks": 0, "presence": False}
UNSTATED |= {"categories": [], "classes": [], "folds": 0, "fold_by": "group", "teacher": ""}


def config_file(name: str, suffix: str = ".json") -> Path:
    return bundle_root() / "configs" / f"{name}{suffix}"


def read_configs(*names: str) -> dict[str, Any]:
    """The top-level entries of these configs, unresolved. A later one's replace an earlier one's."""
    return {key: value for name in names for key, value in json.loads(config_file(name).read_bytes()).items()}


def plain_settings(*names: str) -> dict[str, Any]:
    """The top-level entries that are plain values, and not parts or expressions."""
    return {
        name: value
        for name, value in read_configs(*names).items()
        if value in (None, []) or not (isinstance(value, dict | list) or str(value).startswith(("$", "@")))
    }


def recipe_settings(recipe: str) -> dict[str, Any]:
    return plain_settings(*choose("the recipe", recipe, **RECIPES))


def recipe_of(settings: ModelSettings) -> str:
    """The recipe that is made for a model's backbone, and ``accurate`` if none is."""
    backbone = settings.network.get("backbone")
    return next((name for name in RECIPES if recipe_settings(name)["backbone"] == backbone), "accurate")


def choose(name: str, value: Any, /, **choices: Any) -> Any:
    """The one of ``choices`` that a setting names."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be {' or '.join(choices)}, got {value!r}")
    return choices[value]


def flag_or_path(value: Any) -> bool | Path:
    """``--option false`` arrives as text, which Python would take for true."""
    return {"true": True, "false": False, "none": False, "": False}.get(str(value).lower(), Path(str(value)))


def flag(name: str, value: Any) -> bool:
    parsed = flag_or_path(value)
    if not isinstance(parsed, bool):
        raise InputError(f"{name} must be true or false, got {value!r}")
    return parsed


def folders(value: Any) -> list[Path]:
    """No folder, one, or a list."""
    return [Path(str(folder)) for folder in (value if isinstance(value, list | tuple) else [value]) if folder]


def names(value: Any) -> list[str]:
    """No name, one, or a list. A command line may have turned one into a number, and MONAI a ``#`` into ``::``."""
    given = value if isinstance(value, list | tuple) else [value]
    return [str(name).replace("::", "#") for name in given if name not in (None, "")]


def required(name: str, value: Any) -> Path:
    if value is None or value == "":
        raise InputError(f"--{name} is missing")
    return Path(str(value))


def users_error(error: BaseException | None) -> PaanError | OSError | None:
    """The error meant for the user behind ``error``, if any. MONAI wraps whatever its components raise."""
    while error is not None and not isinstance(error, PaanError | OSError):
        error = error.__cause__
    return error


def describe_changes(before: Mapping[str, Any], now: Mapping[str, Any], free: Collection[str] = ()) -> str:
    """The settings that differ, other than the ``free`` ones. Empty if there are none."""
    before, now = ({**UNSTATED, **settings} for settings in (before, now))
    changed = (name for name in before | now if name not in free and before.get(name) != now.get(name))
    return "; ".join(f"{name} was {before.get(name)!r} and is now {now.get(name)!r}" for name in changed)
