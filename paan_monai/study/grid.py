"""What a study is made of: the networks, their runs, and the budget that all share, which ``study.json`` records."""

from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple

from paan_monai.data.layouts import find_validation
from paan_monai.data.samples import Data
from paan_monai.data.splits import fingerprint
from paan_monai.errors import InputError, at_least
from paan_monai.files import hash_file, versioned_json, write_json
from paan_monai.reports.results import SCORES
from paan_monai.workflow.configs import flag_or_path, folders, names, recipe_settings

FORMAT_VERSION = 1
RECORD = "study.json"
_UNRECORDED = {"polyp_free", "val_dir", "categories", "cuda_graph", "compile"}  # fingerprints stand for the data

Budget = dict[str, Any]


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
OWN_SETTINGS = {"architecture", "pfd_e", "pfd", "esa", "presence", "seed"}
OWN_SETTINGS |= {"model", "finetune", "resume", "output_dir", "dataset_dir", "fold", "folds", "fold_by"}


class Run(NamedTuple):
    """One training and its evaluation, in the study whose folder is ``root``."""

    root: Path
    variant: str
    seed: int
    fold: int | None = None

    @property
    def name(self) -> str:
        return f"{self.variant}-seed{self.seed}" if self.fold is None else f"fold-{self.fold}"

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


def find_runs(root: Path, finished_under: str | None = None) -> list[Run]:
    """The runs that have been started in a study's folder, or finished under a protocol, by variant and seed."""
    runs = []
    for name in VARIANTS:
        endings = [folder.name.rpartition("-seed")[2] for folder in root.glob(f"runs/{name}-seed*")]
        runs += sorted(Run(root, name, int(ending)) for ending in endings if ending.isdecimal())
    return [run for run in runs if finished_under is None or run.scores(finished_under).is_file()]


def describe_budget(recipe: str, overrides: Mapping[str, Any], data: Data, own: Set[str] = OWN_SETTINGS) -> Budget:
    """The settings that shape a result, with files and folders given by their content so that they may move.

    The study sets the ``own`` settings for each run.
    """
    if taken := sorted(own & overrides.keys()):
        raise InputError(f"the study sets {', '.join(taken)} for each run. Leave that out.")
    settings = {name: overrides.get(name, value) for name, value in recipe_settings(recipe).items()}
    pretrained = flag_or_path(settings["pretrained"])
    if isinstance(pretrained, Path) and not pretrained.is_file():
        raise InputError(f"{pretrained}: no such file. Give --pretrained true, false or a file of backbone weights.")
    settings["pretrained"] = hash_file(pretrained)[:16] if isinstance(pretrained, Path) else pretrained
    held = find_validation(folders(settings["val_dir"]), names(settings["categories"]))
    return {
        "recipe": recipe,
        **{name: value for name, value in settings.items() if name not in own | _UNRECORDED},
        "training_data": fingerprint(training=data.training, validation=data.validation + held),
        "test_data": fingerprint(**data.tests),
    }


def read_record(root: Path) -> dict[str, Any]:
    """The study's ``budget`` and the captions of its ``examples``."""
    advice = "Give the output folder of a study, or an empty one."
    with versioned_json(root / RECORD, FORMAT_VERSION, "the study's record", advice) as content:
        return {name: content[name] for name in ("budget", "examples")}


def write_record(root: Path, budget: Budget, examples: list[str]) -> None:
    write_json(root / RECORD, {"format_version": FORMAT_VERSION, "budget": budget, "examples": examples})
