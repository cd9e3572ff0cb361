"""What all runs of a study share, and ``study.json``, which keeps a folder to it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paan_monai.data.layouts import find_validation
from paan_monai.data.samples import Data
from paan_monai.data.splits import fingerprint
from paan_monai.errors import InputError
from paan_monai.files import hash_file, versioned_json, write_json
from paan_monai.study.grid import OWN_SETTINGS
from paan_monai.workflow.configs import describe_changes, flag_or_path, folders, recipe_settings

FORMAT_VERSION = 1
RECORD = "study.json"
_UNRECORDED = {"polyp_free", "val_dir", "cuda_graph", "compile"}  # the fingerprint stands for the two folders

Budget = dict[str, Any]


def describe_budget(recipe: str, overrides: Mapping[str, Any], data: Data) -> Budget:
    """The settings that shape a result, with files and folders given by their content so that they may move."""
    if taken := sorted(OWN_SETTINGS & overrides.keys()):
        raise InputError(f"the study sets {', '.join(taken)} for each run. Leave that out.")
    settings = {name: overrides.get(name, value) for name, value in recipe_settings(recipe).items()}
    pretrained = flag_or_path(settings["pretrained"])
    if isinstance(pretrained, Path) and not pretrained.is_file():
        raise InputError(f"{pretrained}: no such file. Give --pretrained true, false or a file of backbone weights.")
    settings["pretrained"] = hash_file(pretrained)[:16] if isinstance(pretrained, Path) else pretrained
    held = find_validation(folders(settings["val_dir"]))
    return {
        "recipe": recipe,
        **{name: value for name, value in settings.items() if name not in OWN_SETTINGS | _UNRECORDED},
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


def require_same(root: Path, budget: Budget) -> None:
    """Refuse to add runs of ``budget`` to a study that was made with another."""
    if changes := describe_changes(read_record(root)["budget"], budget):
        raise InputError(
            f"{root} holds runs of another budget: {changes}. Give the same data and settings to "
            "continue it, --tables-only to read it, or another output folder."
        )
