"""Pairing frames, or predictions, with their masks by stem."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from paan_monai.imaging.discovery import find_files, relative_name

# What marks a mask's name: CVC-ColonDB and ETIS put "p" before the number, PolypGen puts "_mask" after the stem.
MASK_MARK = re.compile(r"(?:^|(?<=/))p(?=\d+$)|[_-](?:mask|gt|seg|label)$", re.IGNORECASE)


class Pair(NamedTuple):
    """A frame or prediction, its mask, and the name that they share."""

    name: str
    file: Path
    mask: Path


class Pairing(NamedTuple):
    """The pairs in natural order, what was left over on each side, and messages about names that two files claim."""

    pairs: list[Pair]
    lone_files: list[Path]
    lone_masks: list[Path]
    clashes: list[str]


def unique_names(paths: Sequence[Path], folder: Path) -> list[str]:
    """The relative names of frames that need no pairing. Those that differ only in their extension keep it."""
    names = [relative_name(path, folder) for path in paths]
    uses = Counter(names)
    return [name if uses[name] == 1 else name + path.suffix for name, path in zip(names, paths, strict=True)]


def pair_folders(folder: Path, mask_folder: Path) -> Pairing:
    """Pair the pictures below ``folder`` with those below ``mask_folder`` by subfolder and stem.

    ``X`` pairs with ``X``, else with ``X_mask`` or ``pX``; extensions may differ. Frames that lie beside their masks
    are not taken for masks, so the two folders may be the same.
    """
    if folder == mask_folder:
        both = named_files(folder)
        files = {path: name for path, name in both.items() if not MASK_MARK.search(name)}
        return _pair(files, {path: name for path, name in both.items() if path not in files})
    files, masks = named_files(folder, exclude=mask_folder), named_files(mask_folder, exclude=folder)
    marked = {name for name in masks.values() if MASK_MARK.search(name)} - set(files.values())
    frames = {MASK_MARK.sub("", name) for name in marked}
    return _pair(files, {path: name for path, name in masks.items() if name not in frames})


def by_name(named: dict[Path, str]) -> tuple[dict[str, Path], list[str]]:
    """The first file of each name, and a message for each further one."""
    found: dict[str, Path] = {}
    clashes = []
    for path, name in named.items():
        if found.setdefault(name, path) != path:
            clashes.append(f"{found[name]} and {path} both stand for '{name}'. Keep one of them.")
    return found, clashes


def named_files(folder: Path, exclude: Path | None = None) -> dict[Path, str]:
    """Each picture below ``folder``, with its relative name."""
    return {path: relative_name(path, folder) for path in find_files(folder, exclude=exclude)}


def _pair(files: dict[Path, str], masks: dict[Path, str]) -> Pairing:
    file_of, clashes = by_name(files)
    # One PolypGen frame is distributed as "..._00489].jpg" (or "..._00489_.jpg"), and its mask without that mark.
    known = {name.rstrip("]_"): name for name in file_of} | {name: name for name in file_of}
    known = {f"{name}_Corrected": name for name in file_of} | known  # PICCOLO's masks
    mask_of, mask_clashes = by_name(
        {path: known.get(name) or known.get(MASK_MARK.sub("", name), name) for path, name in masks.items()}
    )
    return Pairing(
        [Pair(name, path, mask_of[name]) for name, path in file_of.items() if name in mask_of],
        [path for name, path in file_of.items() if name not in mask_of],
        [path for name, path in mask_of.items() if name not in file_of],
        clashes + mask_clashes,
    )
