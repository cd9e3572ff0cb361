"""The cache of compiled models: safe to delete, to damage and to share between processes.

An entry is one file, named by the hash of everything that it was made from: a header with the format's version and a
checksum, then the content. It appears by renaming, so no reader sees half of it, and holds no pickled code.
"""

import hashlib
import json
import logging
import os
import sys
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from paan_monai.files import atomic_write

FORMAT = b"paan-cache 1 "
MAX_ENTRIES = 8
LOCK_PATIENCE = 120  # seconds to wait for another process that is making the same entry

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    """``$PAAN_CACHE``, else ``paan`` in the user's cache folder."""
    if chosen := os.environ.get("PAAN_CACHE"):
        return Path(chosen).expanduser()
    if usual := os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"):
        return Path(usual) / "paan"
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "paan"


def cached(key: dict[str, Any], make: Callable[[], bytes]) -> bytes:
    """The content stored for ``key``; if there is none that is whole, ``make()``, stored where that is possible."""
    try:
        folder = cache_folder()
    except RuntimeError as error:  # a user without a home, as in some containers
        _warn_unwritable(error)
        return make()
    entry = folder / f"{hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:32]}.compiled"
    if content := _read(entry):
        return content

    from filelock import FileLock  # slow to import, and a warm start has no need of it

    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # the lock only saves work: all is right without it
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(entry.with_suffix(".lock"), timeout=LOCK_PATIENCE))
        if content := _read(entry):
            return content
        content = make()
        try:
            with atomic_write(entry) as partial, partial.open("wb") as stream:
                stream.writelines((_header(content), content))
        except OSError as error:
            _warn_unwritable(error)
    _forget_oldest(folder)
    return content


def _header(content: bytes) -> bytes:
    return FORMAT + b"%08x\n" % zlib.crc32(content)


def _read(entry: Path) -> bytes | None:
    try:
        with entry.open("rb", buffering=0) as stream:
            header, content = stream.read(len(_header(b""))), stream.readall()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(entry)
    return content if header == _header(content) else None


def _forget_oldest(folder: Path) -> None:
    """Keep the entries used last, since every fine-tune adds one."""
    with suppress(OSError):
        entries = sorted(folder.glob("[0-9a-f]" * 32 + ".compiled"), key=lambda entry: entry.stat().st_mtime)
        for entry in entries[:-MAX_ENTRIES]:
            entry.unlink()
            entry.with_suffix(".lock").unlink(missing_ok=True)


def _warn_unwritable(error: Exception) -> None:
    logger.warning(
        "The compiled model cannot be cached (%s), so every start is slow. Set PAAN_CACHE to a writable folder.", error
    )
