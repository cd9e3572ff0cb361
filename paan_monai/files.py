"""Stored files: written whole or not at all, by one process at a time, and read with their format's version checked."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from paan_monai.errors import InputError


@contextmanager
def atomic_write(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden sibling with the same extension, which becomes ``path`` only if the block succeeds.

    ``durable`` also flushes it to the disk first, for files that must survive a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{''.join(path.suffixes[-2:])[-16:]}")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as stream:
                os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str, *, durable: bool = False) -> None:
    """Write UTF-8 text, whole or not at all."""
    with atomic_write(path, durable=durable) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, content: Any, *, durable: bool = False) -> None:
    """Write strict, indented JSON, whole or not at all."""
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n", durable=durable)


@contextmanager
def versioned_json(path: Path, version: int, what: str, advice: str) -> Iterator[dict[str, Any]]:
    """Yield a file's entries besides ``format_version``. One that the block misses or refuses is the file's fault."""
    try:
        content = json.loads(path.read_bytes())
        if (found := content.pop("format_version")) not in range(1, version + 1):
            raise ValueError(f"it has format version {found}, and this release reads up to {version}")
        yield content
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{path}: cannot read {what} ({error}). {advice}") from error


def hash_file(path: Path) -> str:
    """SHA-256 in hexadecimal."""
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


@contextmanager
def claim(lock: Path, refusal: str) -> Iterator[None]:
    """Hold a lock file for the block, or raise ``refusal`` at once if another process has it."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise InputError(refusal) from None
    with held:
        yield
