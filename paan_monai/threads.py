"""Spreading the work on many files over the cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

MAX_THREADS = 8


def count_cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads[Item, Value](work: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
    """Map in order. A terminal shows a progress bar once this has taken a few seconds."""
    with ThreadPoolExecutor(min(count_cores(), MAX_THREADS)) as pool:
        try:
            done = pool.map(work, items)
            return list(tqdm(done, "Reading", len(items), leave=False, disable=None, delay=3, unit=" files"))
        finally:
            pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for every file
