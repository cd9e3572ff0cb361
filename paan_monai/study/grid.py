"""The networks that the study compares, and the runs that it makes of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from paan_monai.errors import InputError, at_least
from paan_monai.reports.results import SCORES


class Variant(NamedTuple):
    """A network's name in the tables, and the settings of train.json that make it."""

    title: str
    settings: dict[str, Any]


PAAN = "paan"
ABLATIONS = {
    "no-pfd-e": Variant("w/o PFD-e", {"pfd_e": False}),
    "no-pfd": Variant("w/o PFD", {"pfd": False}),
    "no-esa": Variant("w/o ESA", {"esa": False}),
}
BASELINES = {
    "backbone-unet": Variant("Backbone U-Net", {"architecture": "backbone-unet"}),
    "unet": Variant("U-Net", {"architecture": "unet"}),
    "unet++": Variant("U-Net++", {"architecture": "unet++"}),
}
VARIANTS = {PAAN: Variant("PAAN", {}), **ABLATIONS, **BASELINES}
OWN_SETTINGS = {
    *("architecture", "pfd_e", "pfd", "esa", "presence", "seed"),
    *("model", "finetune", "resume", "output_dir", "dataset_dir"),
}


class Run(NamedTuple):
    """One training and its evaluation, in the study whose folder is ``root``."""

    root: Path
    variant: str
    seed: int

    @property
    def name(self) -> str:
        return f"{self.variant}-seed{self.seed}"

    @property
    def folder(self) -> Path:
        return self.root / "runs" / self.name

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    def scores(self, protocol: str) -> Path:
        """The file that an evaluation writes last, and so the mark of a finished run."""
        return self.folder / f"test-{protocol}" / SCORES


def plan_runs(root: Path, variants: Sequence[str], seeds: int, other_seeds: int) -> list[Run]:
    """PAAN over ``seeds`` seeds and the others over ``other_seeds``. Every network gets a seed before any gets two."""
    at_least(1, whole=True, seeds=seeds, other_seeds=other_seeds)
    if unknown := [name for name in variants if name not in VARIANTS]:
        raise InputError(f"there is no variant {unknown[0]!r}. Choose from {', '.join(VARIANTS)}.")
    return [
        Run(root, name, seed)
        for seed in range(max(seeds, other_seeds))
        for name in dict.fromkeys(variants)
        if seed < (seeds if name == PAAN else other_seeds)
    ]


def find_runs(root: Path) -> list[Run]:
    """Every run that has been started in the study's folder, by variant and then by seed."""
    runs = []
    for name in VARIANTS:
        endings = [folder.name.rpartition("-seed")[2] for folder in root.glob(f"runs/{name}-seed*")]
        runs += sorted(Run(root, name, int(ending)) for ending in endings if ending.isdecimal())
    return runs
