"""Finding the files in folders, and giving each a name for its outputs."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from paan_monai.errors import InputError
from paan_monai.imaging.addresses import without_secrets
from paan_monai.imaging.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES, format_of
from paan_monai.ledger import STATE, Ledger

_JUNK = {"thumbs.db", "desktop.ini", "dicomdir", "__macosx", "@eadir", "$recycle.bin", "system volume information"}
_SUFFIX = re.compile(r"(?<=.)(\.nii\.gz|\.(?!\d+$)[^.]+)$", re.IGNORECASE)


def suffix(path: str | Path) -> str:
    """The extension in lower case. ``.nii.gz`` is one; the last number of a DICOM UID is none."""
    name = Path(path).name
    return name[len(stem(path)) :].lower()


def stem(path: str | Path) -> str:
    """The file's name without its extension."""
    return _SUFFIX.sub("", Path(path).name)


def relative_name(path: Path, folder: Path) -> str:
    """A file's path below ``folder`` without its extension, the same on every operating system."""
    return unicodedata.normalize("NFC", "/".join((*path.parts[len(folder.parts) : -1], stem(path))))


def locate(
    text: str, folders: Sequence[Path], *, loosely: bool = False, exists: Callable[[Path], bool] = os.path.isfile
) -> Path | None:
    """The file that a written path names, starting at one of ``folders``.

    Another machine's path is sought by its longest ending that exists here. A bare name proves little, so it counts
    only ``loosely``, or if it lay in a folder of the same name.
    """
    endings, written = [text.replace("\\", "/")], PureWindowsPath(text)
    if written.anchor or (loosely and ".." in written.parts):
        shortest = 1 if loosely or written.parent.name == folders[0].name else 2
        endings += ["/".join(written.parts[-count:]) for count in range(len(written.parts) - 1, shortest - 1, -1)]
    for path in (folder / ending for ending in endings for folder in folders):
        # macOS and other systems spell accented letters differently.
        for spelled in dict.fromkeys([str(path), *(unicodedata.normalize(form, str(path)) for form in ("NFC", "NFD"))]):
            if exists(found := Path(spelled)):
                return Path(os.path.normpath(found.parent.resolve() / found.name)) if ".." in found.parts else found
    return None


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
    closed = frozenset([exclude.resolve()] if exclude else [])
    return [path for path, unwanted in _walk(Path(folder), suffixes, closed) if not unwanted]


def _walk(
    folder: Path, suffixes: Collection[str], closed: frozenset[Path], results: set[Path] | None = None
) -> Iterator[tuple[Path, str | None]]:
    """Each file, and each folder that is not entered, with what it is if it is not wanted.

    Given a set, this gathers in it the ``results`` that the folders' ledgers list, and does not want them.
    """
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: natural_key(entry.name))
    except OSError as error:
        raise InputError(f"{folder}: cannot be listed ({error.strerror}). Check the path and permissions.") from None
    closed |= {folder.resolve()}
    if results is not None:
        results.update(folder / name for name in Ledger(folder).checksums)
    for entry in entries:
        path = folder / entry.name
        if is_junk(entry.name):
            if entry.name != STATE:
                yield path, "hidden and system files or folders"
        elif entry.is_dir():
            if path.resolve() in closed:
                yield path, "output folders and links that loop"
            else:
                yield from _walk(path, suffixes, closed, results)
        elif results and path in results:
            yield path, "earlier results"
        elif entry.is_file() or not path.exists():  # a broken link is kept, so that its reader reports it
            extension = suffix(path)
            wanted = extension in suffixes or (not extension and ".dcm" in suffixes and _is_dicom(path))
            yield path, None if wanted else f"{extension or 'unknown'} files"
        else:
            yield path, "pipes and devices"


def _is_dicom(path: Path) -> bool:
    try:
        return format_of(path) == "DICOM"
    except InputError:
        return False


def find_inputs(
    inputs: Iterable[str | Path],
    output: Path,
    suffixes: Collection[str] = IMAGE_SUFFIXES + VIDEO_SUFFIXES,
    passed_over: Counter[str] | None = None,
) -> dict[Path, Path]:
    """``output_names`` for a prediction into ``output``, which is refused if there is nothing to predict."""
    inputs, passed_over = list(inputs), Counter() if passed_over is None else passed_over
    if names := output_names(inputs, suffixes, output, passed_over):
        return names
    raise InputError(
        f"{', '.join(map(str, inputs))}: nothing to segment was found (passed over: {list_counts(passed_over)}). "
        "Check the path, or name the files themselves if their extensions are unusual."
    )


def list_counts(passed_over: Counter[str]) -> str:
    return ", ".join(f"{kind}: {count}" for kind, count in passed_over.most_common()) or "nothing"


def output_names(
    inputs: Iterable[str | Path],
    suffixes: Collection[str] = IMAGE_SUFFIXES + VIDEO_SUFFIXES,
    exclude: Path | None = None,
    passed_over: Counter[str] | None = None,
) -> dict[Path, Path]:
    """Map each input file to a relative name of its own, to which a writer appends its extension.

    Subfolders of an input folder are mirrored. Names that would meet, even on a disk that ignores case, keep their
    extension; failing that they gain the folders in which their inputs differ, and as a last resort a number.
    Append with ``f"{name}.png"``: ``with_suffix`` would cut a name at its last dot.
    Earlier results in a folder are no inputs. All that a folder holds besides is counted in ``passed_over``, by kind.
    """
    found: dict[Path, tuple[Path, Path, Path]] = {}
    closed = frozenset([exclude.resolve()] if exclude else [])
    for text in inputs:
        if not (given := Path(text)).exists():
            raise InputError(f"{without_secrets(str(text))}: no such file or folder.")
        root = given if given.is_dir() else given.parent
        real = root.resolve()
        for file, unwanted in _walk(given, suffixes, closed, set()) if given.is_dir() else [(given, None)]:
            if not unwanted:
                relative = Path(*file.parts[len(root.parts) :])
                found.setdefault(real / relative, (file, real, relative))
            elif passed_over is not None:
                passed_over[unwanted] += 1
    shared = max(shared_depth({root.parts for _, root, _ in found.values()}), 1)
    choices = {}  # four ever longer names for each file
    for file, root, relative in found.values():
        folders, short = root.parts[shared:], relative.with_name(stem(relative))
        choices[file] = iter((short, relative, Path(*folders, short), Path(*folders, relative)))
    names = {file: next(options) for file, options in choices.items()}
    for _ in range(3):
        taken = Counter(map(_folded, names.values()))
        names = {file: next(choices[file]) if taken[_folded(name)] > 1 else name for file, name in names.items()}
    return _numbered(names)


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
