"""Finding the files in folders, and giving each a name for its outputs."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from paan_monai.errors import InputError
from paan_monai.imaging.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES, format_of

_JUNK = {"thumbs.db", "desktop.ini", "dicomdir", "__macosx", "@eadir", "$recycle.bin", "system volume information"}
_SUFFIX = re.compile(r"(?<=.)(\.nii\.gz|\.(?!\d+$)[^.]+)$", re.IGNORECASE)


def suffix(path: str | Path) -> str:
    """The extension in lower case. ``.nii.gz`` is one; the last number of a DICOM UID is none."""
    name = Path(path).name
    return name[len(stem(path)) :].lower()


def stem(path: str | Path) -> str:
    """The file's name without its extension."""
    return _SUFFIX.sub("", Path(path).name)


def is_junk(name: str) -> bool:
    """Whether a file or folder of this name is hidden, or left by an operating system."""
    return name.startswith(".") or name.lower() in _JUNK


def natural_key(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts ``frame2`` before ``frame10``."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def shared_depth(paths: Iterable[Sequence[str]]) -> int:
    """The number of leading folders that all paths have in common."""
    return len(list(takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))))


def find_files(
    folder: str | Path, suffixes: Collection[str] = IMAGE_SUFFIXES, exclude: Path | None = None
) -> list[Path]:
    """The files under ``folder`` with one of these extensions, in natural order, without junk or ``exclude``.

    Where ``.dcm`` is wanted, so are DICOM files without an extension. Links are followed, but not in circles.
    """
    return list(_walk(Path(folder), suffixes, frozenset([exclude.resolve()] if exclude else [])))


def _walk(folder: Path, suffixes: Collection[str], closed: frozenset[Path]) -> Iterator[Path]:
    try:
        with os.scandir(folder) as listing:
            entries = sorted((entry for entry in listing if not is_junk(entry.name)), key=lambda e: natural_key(e.name))
    except OSError as error:
        raise InputError(f"{folder}: cannot be listed ({error.strerror}). Check the path and permissions.") from None
    closed |= {folder.resolve()}
    for entry in entries:
        path = folder / entry.name
        if entry.is_dir():
            if path.resolve() not in closed:
                yield from _walk(path, suffixes, closed)
        elif entry.is_file() or not path.exists():  # a broken link is kept, so that its reader reports it
            extension = suffix(path)
            if extension in suffixes or (not extension and ".dcm" in suffixes and _is_dicom(path)):
                yield path


def _is_dicom(path: Path) -> bool:
    try:
        return format_of(path) == "DICOM"
    except InputError:
        return False


def output_names(
    inputs: Iterable[str | Path],
    suffixes: Collection[str] = IMAGE_SUFFIXES + VIDEO_SUFFIXES,
    exclude: Path | None = None,
) -> dict[Path, Path]:
    """Map each input file to a relative name of its own, to which a writer appends its extension.

    Subfolders of an input folder are mirrored. Names that would meet, even on a disk that ignores case, keep their
    extension; failing that they gain the folders in which their inputs differ, and as a last resort a number.
    Append with ``f"{name}.png"``: ``with_suffix`` would cut a name at its last dot.
    """
    found: dict[Path, tuple[Path, Path, Path]] = {}
    for given in map(Path, inputs):
        if not given.exists():
            raise InputError(f"{given}: no such file or folder.")
        root, files = (given, find_files(given, suffixes, exclude)) if given.is_dir() else (given.parent, [given])
        real = root.resolve()
        for file in files:
            relative = Path(*file.parts[len(root.parts) :])
            found.setdefault(real / relative, (file, real, relative))
    shared = max(shared_depth({root.parts for _, root, _ in found.values()}), 1)
    choices = {file: _choices(root.parts[shared:], relative) for file, root, relative in found.values()}
    names = {file: next(options) for file, options in choices.items()}
    for _ in range(3):
        taken = Counter(map(_folded, names.values()))
        names = {file: next(choices[file]) if taken[_folded(name)] > 1 else name for file, name in names.items()}
    return _numbered(names)


def _choices(folders: tuple[str, ...], relative: Path) -> Iterator[Path]:
    """Four ever longer names for a file."""
    short = relative.with_name(stem(relative))
    yield from (short, relative)
    yield Path(*folders, short)
    yield Path(*folders, relative)


def _numbered(names: dict[Path, Path]) -> dict[Path, Path]:
    reserved = set(map(_folded, names.values()))
    seen: Counter[str] = Counter()
    for file, name in names.items():
        key = _folded(name)
        seen[key] += 1
        if seen[key] > 1:
            while f"{key}-{seen[key]}" in reserved:
                seen[key] += 1
            names[file] = name.with_name(f"{name.name}-{seen[key]}")
    return names


def _folded(name: Path) -> str:
    return unicodedata.normalize("NFC", name.as_posix()).casefold()
