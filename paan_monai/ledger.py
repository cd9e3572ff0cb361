"""Results are the user's: nothing is deleted or replaced without ``overwrite``, and then only what we wrote.

A file is written in a hidden folder, entered with its checksum in the ledger of its output folder, and only then
given its name. So our files are known even after a crash, and one that has been edited since is the user's.

    results = Results(folder, ["maps/*/masks/**/*.png", "scores.json"], overwrite=overwrite)  # refuses a clash
    scores = do_the_work()
    with results.writing() as drafts:  # the files get their names, in the order above, if the block succeeds
        write_json(drafts / "scores.json", scores)

With several processes, each makes its own ``Results`` and writes under ``results.drafts``, which is the same folder
for all, while the first process alone is inside ``writing()``.
"""

import errno
import glob
import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from paan_monai.errors import InputError, refuse
from paan_monai.files import claim

FORMAT_VERSION = 2
STATE = ".paan"
_EMPTY = "0-00000000"


def checksum(path: Path) -> str:
    """A file's size and CRC-32, which tell a change several times quicker than a hash does."""
    value = _EMPTY
    with path.open("rb", buffering=0) as stream:
        while block := stream.read(1 << 18):
            value = _continued(value, block)
    return value


def _continued(before: str, block: bytes) -> str:
    size, crc = before.split("-")
    return f"{int(size) + len(block)}-{zlib.crc32(block, int(crc, 16)):08x}"


def _line(files: Mapping[str, str], notes: Sequence[dict[str, Any]] = ()) -> str:
    return "\n" + json.dumps({"format_version": FORMAT_VERSION, "files": files, "notes": notes})


class Ledger:
    """What we wrote under ``root``: the ``checksums`` of each file by relative name, and the writers' ``notes``."""

    def __init__(self, root: Path) -> None:
        if root.exists() and not root.is_dir():
            raise InputError(f"{root}: is a file. Give a folder for the output.")
        self.root, self.path = root, root / STATE / "ledger.jsonl"
        self.checksums: dict[str, set[str]] = {}
        self.notes: list[dict[str, Any]] = []
        parts = [self.path, *self.path.parent.glob("growing-*.jsonl")] if self.path.exists() else []
        for line in (line for part in parts for line in _read(part).splitlines()):
            try:
                entry = json.loads(line)
            except ValueError:  # cut short by a crash
                continue
            if isinstance(entry, list):  # format 1
                entry = {"files": dict([entry])}
            if entry.get("format_version", 1) > FORMAT_VERSION:
                raise InputError(f"{root}: was written by a later release. Upgrade, or choose another folder.")
            self._enter(entry.get("files", {}), entry.get("notes", ()))

    def _enter(self, files: Mapping[str, str], notes: Sequence[dict[str, Any]] = ()) -> None:
        for name, value in files.items():
            if {"", ".."}.isdisjoint(name.split("/")):
                self.checksums.setdefault(name, set()).add(value)
        self.notes += notes

    def wrote(self, name: str) -> bool:
        """Whether this file is there as we left it."""
        path, known = self.root / name, self.checksums.get(name, set())
        return bool(known) and path.is_file() and not path.is_symlink() and checksum(path) in known

    def check(self, names: Iterable[str], *, overwrite: bool) -> None:
        """Refuse unless each of these files is absent, or is ours and may be overwritten."""
        there = [name for name in names if os.path.lexists(self.root / name)]
        refuse(
            [f"{self.root / name}: lies where a result would go." for name in there if not self.wrote(name)],
            "Not even --overwrite replaces a file that paan has no record of writing, or that has been changed "
            "since. Move it, or choose another output.",
        )
        if not overwrite:
            refuse(
                [f"{self.root / name}: is an earlier result." for name in there],
                "Give --overwrite to replace it, or choose another output.",
            )

    def remove(self, names: Iterable[str]) -> None:
        """Delete those of the files that are there as we left them, and the folders that this empties."""
        for name in filter(self.wrote, names):
            (self.root / name).unlink()
            with suppress(OSError):  # the folder holds other files
                for folder in list(Path(name).parents)[:-1]:
                    (self.root / folder).rmdir()

    def publish(self, drafts: Mapping[str, Path], notes: Sequence[dict[str, Any]] = ()) -> None:
        """Give finished files their names, in place of our own files or of identical ones."""
        self.vouch({name: checksum(draft) for name, draft in drafts.items()}, notes)
        for name, draft in drafts.items():
            target = self.root / name
            if not target.parent.is_dir():
                target.parent.mkdir(parents=True)
            draft.replace(target)

    def vouch(self, files: Mapping[str, str], notes: Sequence[dict[str, Any]] = ()) -> None:
        """Store the checksums of files that are ours or are about to be, unless a user's file has such a name."""
        self._enter(files)
        self.check(files, overwrite=True)
        with self.path.open("a") as stream:
            stream.write(_line(files, notes))
        self._enter({}, notes)


def _read(path: Path) -> bytes:
    with suppress(FileNotFoundError):  # a file has just stopped growing
        return path.read_bytes()
    return b""


class GrowingFile:
    """A result that is appended to under its final name, and is still known as ours if the process is killed.

    Before each write, a small file beside the ledger is given the checksums from before and after that write.
    """

    def __init__(self, ledger: Ledger, name: str) -> None:
        ledger.check([name], overwrite=True)
        path = ledger.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        self._ledger, self._name, self._checksum = ledger, name, checksum(path) if path.exists() else _EMPTY
        self._slip = ledger.path.with_name(f"growing-{uuid.uuid4().hex}.jsonl").open("wb", buffering=0)
        self._slip.write(_line({name: self._checksum}).encode())
        self._file = path.open("ab", buffering=0)

    def write(self, data: bytes) -> int:
        """Append all of ``data``, or none of it."""
        after = _continued(self._checksum, data)
        self._slip.seek(0)
        self._slip.write((_line({self._name: self._checksum}) + _line({self._name: after})).encode())
        if (written := self._file.write(data)) < len(data):
            self._file.truncate(self._file.tell() - written)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._checksum = after
        return written

    def close(self) -> None:
        self._file.close()
        self._slip.close()
        self._ledger.vouch({self._name: self._checksum})
        Path(self._slip.name).unlink()


@contextmanager
def drafting(drafts: Path) -> Iterator[Ledger]:
    """Hold an empty folder for drafts, ``OUTPUT/.paan/NAME``, against other processes, and yield OUTPUT's ledger."""
    root = drafts.parents[1]
    if root.is_file():
        raise InputError(f"{root}: is a file. Give a folder for the output.")
    refusal = f"{root}: another run is writing here. Wait for it, or choose another output."
    with claim(drafts.with_suffix(".lock"), refusal):
        shutil.rmtree(drafts, ignore_errors=True)
        drafts.mkdir()
        try:
            yield Ledger(root)
        finally:
            shutil.rmtree(drafts, ignore_errors=True)


def matching(folder: Path, patterns: Sequence[str]) -> dict[str, Path]:
    """What these glob patterns find, by relative name, in the patterns' order."""
    return {path.relative_to(folder).as_posix(): path for each in patterns for path in sorted(folder.glob(each))}


class Results:
    """Files that are written together, by their glob ``patterns`` under ``root``. Making one writes nothing.

    With ``overwrite``, our earlier files that match are removed once the new ones are whole.
    """

    def __init__(self, root: str | Path, patterns: Sequence[str], *, overwrite: bool = False) -> None:
        self.root, self.patterns, self.overwrite = Path(root), patterns, overwrite
        self.drafts = self.root / STATE / f"drafts-{zlib.crc32(ascii(list(patterns)).encode()):08x}"
        self._earlier(Ledger(self.root))

    @classmethod
    def file(cls, path: Path, *, overwrite: bool = False) -> "Results":
        """One file, whose draft is ``drafts / path.name``."""
        if path.is_dir():
            raise InputError(f"{path}: is a folder. Name a file.")
        return cls(path.parent, [glob.escape(path.name)], overwrite=overwrite)

    def _earlier(self, ledger: Ledger) -> list[str]:
        names = list(matching(self.root, self.patterns))
        ledger.check(names, overwrite=self.overwrite)
        return names

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield the folder to write in. The last pattern's file goes first and comes last, so it marks a whole set."""
        with drafting(self.drafts) as ledger:
            yield self.drafts
            ledger.remove(reversed(self._earlier(ledger)))
            ledger.publish(matching(self.drafts, self.patterns))
