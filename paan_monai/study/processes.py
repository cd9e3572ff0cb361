"""Runs as processes of their own, a few at a time, so that one that crashes takes no other with it."""

import json
import logging
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from paan_monai.reports.tables import printable
from paan_monai.study.grid import Run
from paan_monai.threads import count_cores

logger = logging.getLogger(__name__)
WORKER = (sys.executable, "-P", "-m", "paan_monai.study.worker")
_THREADS = ("OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


def run_all(runs: Sequence[Run], job: Mapping[str, Any], jobs: int) -> list[str]:
    """Give each run to a worker, ``jobs`` at once. Returns a message for each that failed."""
    at_once = min(jobs, len(runs))
    environment = dict.fromkeys(_THREADS if at_once > 1 else (), str(max(1, count_cores() // max(at_once, 1))))
    environment |= os.environ
    waiting, failures = deque(runs), []
    active: dict[Run, tuple[subprocess.Popen, float]] = {}
    try:
        while waiting or active:
            while waiting and len(active) < jobs:
                run = waiting.popleft()
                active[run] = _start(run, job, environment), time.monotonic()
                logger.info("%s started; its log is %s", run.name, run.log)
            time.sleep(0.1)
            for run, (process, started) in list(active.items()):
                if process.poll() is None:
                    continue
                _stop(active.pop(run)[0])
                if process.returncode:
                    failures.append(f"{run.name} failed: {_cause(run, process.returncode)} See {run.log}")
                    logger.error(failures[-1])
                else:
                    left = len(waiting) + len(active)
                    logger.info("%s finished in %.0f s; %d left", run.name, time.monotonic() - started, left)
    finally:
        for process, _ in active.values():
            _stop(process)
    return failures


def _start(run: Run, job: Mapping[str, Any], environment: Mapping[str, str]) -> subprocess.Popen:
    run.folder.mkdir(parents=True, exist_ok=True)
    with run.log.open("ab") as log:
        process = subprocess.Popen(WORKER, bufsize=0, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment)
    assert process.stdin
    process.stdin.write(json.dumps({**run._asdict(), **job}, default=str).encode() + b"\n")
    return process


def _stop(process: subprocess.Popen) -> None:
    with process:
        process.kill()


def _cause(run: Run, status: int) -> str:
    if status < 0:
        return f"it was ended by signal {-status}. If memory ran out, give fewer --jobs."
    last = run.log.read_text(errors="replace").strip().rpartition("\n")[2]
    return printable(last)[:500] or f"exit status {status}."
