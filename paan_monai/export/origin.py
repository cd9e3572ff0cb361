"""What is known of where a model's weights came from, so that its bundle claims nothing else."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paan_monai.errors import InputError
from paan_monai.locations import bundle_root
from paan_monai.segmentation.settings import SHIPPED_MODELS, Model, ModelSettings
from paan_monai.workflow.configs import flag_or_path

# Options of a run that can hold a path of the machine that trained it, or that describe that machine.
LOCAL = {"dataset_dir", "polyp_free", "val_dir", "pretrained", "finetune", "precision", "cuda_graph", "compile"}


@dataclass(frozen=True)
class Origin:
    """A model's provenance.

    Attributes:
        shipped_name: ``accurate`` or ``fast`` if the weights are those, else None.
        independent: whether its run is known to have had no other model as a start.
        recipe: the options of an independent run, less those that are local to a machine.
        validation: the figures that its run chose it by.
    """

    shipped_name: str | None
    independent: bool
    recipe: dict[str, Any]
    validation: dict[str, Any]


def find_origin(model: Model) -> Origin:
    for name, weights in SHIPPED_MODELS.items():
        if ModelSettings.read((bundle_root() / "models" / weights).with_suffix(".json")) == model.settings:
            return Origin(name, False, {}, {})
    config, validation = (
        _read_record(model.weights.with_name(name)) if model.weights.name == "model.pt" else {}
        for name in ("config.json", "validation.json")
    )
    independent = "finetune" in config and not flag_or_path(config["finetune"])
    recipe = {name: value for name, value in config.items() if name not in LOCAL and _is_plain(value)}
    figures = {name: value for name, value in validation.items() if _is_plain(name) and isinstance(value, int | float)}
    figures.pop("format_version", None)
    return Origin(None, independent, recipe if independent else {}, figures)


def _read_record(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: cannot read this record of the run ({error}). Restore it or remove it.") from error


def _is_plain(value: Any) -> bool:
    """A number or one word: nothing that MONAI would run as an expression, or Markdown take for markup."""
    return bool(re.fullmatch(r"[\w.+-]+", str(value)))
