"""Keeping two processes out of one folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from paan_monai.errors import InputError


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
