"""Config values as the command line delivers them."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from paan_monai.errors import InputError, PaanError

# What a run or a study was made with if its record does not name these settings.
UNSTATED = {"boundary_weight": 0, "small_polyp_repeats": 0}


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
