"""Conducting a study: claim its folder, and make the runs that are missing, a few at a time."""

import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from paan_monai.data.layouts import find_data
from paan_monai.data.samples import Sample
from paan_monai.errors import InputError, at_least
from paan_monai.files import claim
from paan_monai.metrics.protocols import check_protocol
from paan_monai.reports.tables import printable
from paan_monai.study.figure import keep_examples
from paan_monai.study.grid import RECORD, VARIANTS, Budget, Run, describe_budget, plan_runs, read_record, write_record
from paan_monai.study.report import check_report
from paan_monai.threads import count_cores
from paan_monai.workflow.configs import describe_changes, folders, names

logger = logging.getLogger(__name__)
_LOCK = ".lock"
WORKER = (sys.executable, "-P", "-m", "paan_monai.study.worker")
_THREADS = ("OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


def run_study(
    data: Path,
    root: Path,
    *,
    recipe: str = "fast",
    variants: Sequence[str] = tuple(VARIANTS),
    seeds: int = 5,
    other_seeds: int = 1,
    protocol: str = "fixed",
    jobs: int = 1,
    **overrides: Any,
) -> list[str]:
    """Train and evaluate each run of the grid that ``root`` has no scores for. Returns a message for each failure.

    ``overrides`` are settings of train.json, and apply to every run.
    """
    at_least(1, whole=True, jobs=jobs)
    runs = plan_runs(root.absolute(), variants, seeds, other_seeds)
    job = {"data": data, "recipe": recipe, "protocol": check_protocol(protocol), "overrides": overrides}
    found = find_data(data, folders(overrides.get("polyp_free")), names(overrides.get("categories")))
    if not (found.training and any(sample.mask for samples in found.tests.values() for sample in samples)):
        raise InputError(
            f"{data} holds no {'test set with masks' if found.training else 'training frames'}, and a study needs "
            'both. Give a tree with TrainDataset and TestDataset, or a datalist with "training" and "test".'
        )
    with claim_study(root, describe_budget(recipe, overrides, found), examples=found.tests):
        check_report(root, protocol)
        return run_missing(runs, job, jobs)


@contextmanager
def claim_study(root: Path, budget: Budget, examples: Mapping[str, Sequence[Sample]]) -> Iterator[None]:
    """Hold a study's folder for runs of this budget. The figure's frames are chosen from ``examples``."""
    if not (root / RECORD).exists() and any(path.name != _LOCK for path in root.glob("*")):
        raise InputError(f"{root} holds files that are not a study's. Choose a new or empty output folder.")
    with claim(root / _LOCK, f"{root} is in use by another study. Wait for it, or read it with --tables-only."):
        _bind(root, budget, examples)
        yield


def _bind(root: Path, budget: Budget, examples: Mapping[str, Sequence[Sample]]) -> None:
    """A folder is bound to a budget once a run has left something of it, so a mistyped option can be corrected."""
    if any(any(root.glob(f"runs/*/{left}")) for left in ("checkpoint/*.pt", "model.*", "test-*/*")):
        if changes := describe_changes(read_record(root)["budget"], budget):
            raise InputError(
                f"{root} holds runs of another budget: {changes}. Give the same data and settings to "
                "continue it, --tables-only to read it, or another output folder."
            )
        return
    if (root / RECORD).exists():
        read_record(root)  # refuses a file of that name that is not a study's
    write_record(root, budget, [])
    write_record(root, budget, keep_examples(root, examples))


def run_missing(runs: Sequence[Run], job: Mapping[str, Any], jobs: int) -> list[str]:
    """Give each run that has no scores a process, so that one that crashes takes no other with it.

    Returns a message for each failure.
    """
    waiting, failures = [run for run in runs if not run.scores(job["protocol"]).is_file()], []
    logger.info("%d of %d runs are finished", len(runs) - len(waiting), len(runs))
    environment = dict(os.environ)
    if (at_once := min(jobs, len(waiting))) > 1:
        environment = dict.fromkeys(_THREADS, str(max(1, count_cores() // at_once))) | environment
    active: dict[Run, tuple[subprocess.Popen, float]] = {}
    with ExitStack() as workers:
        while waiting or active:
            while waiting and len(active) < jobs:
                run = waiting.pop(0)
                process = workers.enter_context(_start(run, job, environment))
                workers.callback(process.kill)
                active[run] = process, time.monotonic()
                logger.info("%s started; its log is %s", run.name, run.log)
            time.sleep(0.1)
            for run in [run for run, (process, _) in active.items() if process.poll() is not None]:
                process, started = active.pop(run)
                if process.returncode:
                    failures.append(f"{run.name} failed: {_cause(run, process.returncode)} See {run.log}")
                    logger.error(failures[-1])
                else:
                    left = len(waiting) + len(active)
                    logger.info("%s finished in %.0f s; %d left", run.name, time.monotonic() - started, left)
    return failures


def _start(run: Run, job: Mapping[str, Any], environment: Mapping[str, str]) -> subprocess.Popen:
    run.folder.mkdir(parents=True, exist_ok=True)
    with run.log.open("ab") as log:
        process = subprocess.Popen(WORKER, bufsize=0, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment)
    assert process.stdin
    process.stdin.write(json.dumps({**run._asdict(), **job}, default=str).encode() + b"\n")
    return process


def _cause(run: Run, status: int) -> str:
    if status < 0:
        return f"it was ended by signal {-status}. If memory ran out, give fewer --jobs."
    last = run.log.read_text(errors="replace").strip().rpartition("\n")[2]
    return printable(last)[:500] or f"exit status {status}."
