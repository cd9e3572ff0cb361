"""The output folder, which holds one run and knows its own files from everyone else's.

Each file is written in a hidden folder, entered in a ledger with its checksum, and only then given its name. So a
later run can remove exactly what an earlier one wrote, even after a crash, and never touches a file that has changed.
"""

import errno
import itertools
import json
import os
import shutil
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from paan_monai.errors import InputError
from paan_monai.files import claim
from paan_monai.imaging.discovery import stem, suffix

FORMAT_VERSION = 1
STATE = ".paan"
TABLES = ("findings.csv", "findings.json", "events.csv", "coco.json")
FILE_FOLDERS = ("masks", "overlays", "probabilities", "uncertainty", "seg", "volumes")  # one file for each input
CLIP_FOLDERS = ("events", "frames")  # one folder for each clip


def is_disk_failure(error: BaseException) -> bool:
    """Whether an error in writing one file would meet every other file too."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


class Drafts(dict[str, Path]):
    """Files being written, by the relative names that they will get."""

    _numbers = itertools.count()

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def path(self, name: str) -> Path:
        """Where to write the file that will be called ``name``."""
        self[name] = self._folder / f"{next(self._numbers)}{suffix(name)}"
        return self[name]


class OutputFolder:
    """Get one from ``open_output``. Any thread may write drafts, and one publishes them."""

    def __init__(self, root: Path, ledger: BinaryIO) -> None:
        self.root = root
        self.scratch = root / STATE / "drafts"
        self._ledger = ledger
        self._made: set[Path] = set()

    def drafts(self) -> Drafts:
        return Drafts(self.scratch)

    def publish(self, drafts: Drafts) -> None:
        """Give finished drafts their names. A draft that was never written is passed over."""
        for name, draft in drafts.items():
            if not draft.exists():
                continue
            target = self.root / name
            if os.path.lexists(target):
                raise _in_the_way(target)
            if target.parent not in self._made:
                target.parent.mkdir(parents=True, exist_ok=True)
                self._made.add(target.parent)
            self._ledger.write(json.dumps([name, _checksum(draft)]).encode() + b"\n")
            draft.rename(target)


@contextmanager
def open_output(root: Path, names: Mapping[Path, Path]) -> Iterator[OutputFolder]:
    """Claim ``root`` for a run over these inputs and their output names, and remove the last run's files.

    Nothing is removed if an input is one of those files, or if another file lies where an output would go.
    """
    if root.exists() and not root.is_dir():
        raise InputError(f"{root}: is a file. Give a folder for the output.")
    state = root / STATE
    with claim(state / "lock", f"{root}: another run is writing here. Wait for it, or choose another folder."):
        own = _own_files(root)
        _refuse_own_inputs(root, own, names)
        _refuse_files_in_the_way(root, own, {name.as_posix() for name in names.values()})
        _remove(root, own)
        with (state / "ledger.jsonl").open("wb", buffering=0) as ledger:
            ledger.write(json.dumps({"format_version": FORMAT_VERSION}).encode() + b"\n")
            folder = OutputFolder(root, ledger)
            shutil.rmtree(folder.scratch, ignore_errors=True)
            folder.scratch.mkdir()
            try:
                yield folder
            finally:
                shutil.rmtree(folder.scratch, ignore_errors=True)


def earlier_results(root: Path) -> set[Path]:
    """The files that the last run wrote here, changed since or not."""
    return {root / name for name in _read_ledger(root)}


def _read_ledger(root: Path) -> dict[str, str]:
    entries = {}
    with suppress(FileNotFoundError, NotADirectoryError), (root / STATE / "ledger.jsonl").open("rb") as ledger:
        for line in ledger:
            with suppress(ValueError):  # the header, or a line cut short by a crash
                name, checksum = json.loads(line)
                if name.split("/")[0] in TABLES + FILE_FOLDERS + CLIP_FOLDERS and ".." not in Path(name).parts:
                    entries[name] = checksum
    return entries


def _own_files(root: Path) -> set[str]:
    """The names of the last run's files that are still as it left them."""
    return {
        name
        for name, checksum in _read_ledger(root).items()
        if (path := root / name).is_file() and not path.is_symlink() and _checksum(path) == checksum
    }


def _checksum(path: Path) -> str:
    size = crc = 0
    with path.open("rb", buffering=0) as stream:
        while block := stream.read(1 << 18):
            size, crc = size + len(block), zlib.crc32(block, crc)
    return f"{size}-{crc:08x}"


def _refuse_own_inputs(root: Path, own: set[str], inputs: Collection[Path]) -> None:
    real = root.resolve()
    for source in inputs if own else ():
        path = Path(os.path.realpath(source))
        if path.is_relative_to(real) and path.relative_to(real).as_posix() in own:
            raise InputError(
                f"{source}: is a result of the last run into {root}, which this run would replace. "
                "Choose another output folder."
            )


def _refuse_files_in_the_way(root: Path, own: set[str], names: set[str]) -> None:
    """Any foreign file under an output's name counts, whatever its extension: true masks may be JPEG."""
    for table in TABLES:
        if table not in own and os.path.lexists(root / table):
            raise _in_the_way(root / table)
    for kind in FILE_FOLDERS + CLIP_FOLDERS:
        for parent, _, files in os.walk(root / kind):
            inner = Path(parent).relative_to(root / kind)
            for file in files:
                if Path(kind, inner, file).as_posix() in own:
                    continue
                owners = [inner / stem(file)] if kind in FILE_FOLDERS else [inner, inner.parent]
                if any(owner.as_posix() in names for owner in owners) and not file.startswith("."):
                    raise _in_the_way(Path(parent, file))


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"{path}: lies where a result would go, and was not written by a prediction or has been changed since. "
        "Move it, or choose another output folder."
    )


def _remove(root: Path, names: set[str]) -> None:
    """The tables go first, so that they never list a file that is gone."""
    for name in sorted(names, key=lambda name: name not in TABLES):
        (root / name).unlink()
    for folder in sorted({parent for name in names for parent in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):  # it holds other files
            (root / folder).rmdir()
