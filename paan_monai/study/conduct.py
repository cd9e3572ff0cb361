"""Conducting a study: claim its folder, and make the runs that are missing."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from paan_monai.data.layouts import find_data
from paan_monai.data.samples import Data
from paan_monai.errors import InputError, at_least
from paan_monai.files import claim
from paan_monai.metrics.protocols import check_protocol
from paan_monai.study.budget import RECORD, Budget, describe_budget, read_record, require_same, write_record
from paan_monai.study.figure import keep_examples
from paan_monai.study.grid import VARIANTS, plan_runs
from paan_monai.study.processes import run_all
from paan_monai.study.report import check_report
from paan_monai.workflow.configs import folders

logger = logging.getLogger(__name__)
_LOCK = ".lock"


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
    missing = [run for run in runs if not run.scores(check_protocol(protocol)).is_file()]
    found = find_data(data, folders(overrides.get("polyp_free")))
    if not (found.training and any(sample.mask for samples in found.tests.values() for sample in samples)):
        raise InputError(
            f"{data} holds no {'test set with masks' if found.training else 'training frames'}, and a study needs "
            'both. Give a tree with TrainDataset and TestDataset, or a datalist with "training" and "test".'
        )
    budget = describe_budget(recipe, overrides, found)
    if not (root / RECORD).exists() and any(path.name != _LOCK for path in root.glob("*")):
        raise InputError(f"{root} holds files that are not a study's. Choose a new or empty output folder.")
    with claim(root / _LOCK, f"{root} is in use by another study. Wait for it, or read it with --tables-only."):
        _bind(root, budget, found)
        check_report(root, protocol)
        logger.info("%d of %d runs are finished", len(runs) - len(missing), len(runs))
        return run_all(missing, {"data": data, "recipe": recipe, "protocol": protocol, "overrides": overrides}, jobs)


def _bind(root: Path, budget: Budget, data: Data) -> None:
    """A folder is bound to a budget once a run has left something of it, so a mistyped option can be corrected."""
    if any(any(root.glob(f"runs/*/{left}")) for left in ("checkpoint/*.pt", "model.*", "test-*/*")):
        require_same(root, budget)
        return
    if (root / RECORD).exists():
        read_record(root)  # refuses a file of that name that is not a study's
    write_record(root, budget, [])
    write_record(root, budget, keep_examples(root, data.tests))
