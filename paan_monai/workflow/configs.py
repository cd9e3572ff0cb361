"""The bundle's config files, and the recipes that they make up. Imports no torch."""

import json
from pathlib import Path
from typing import Any

from paan_monai.errors import InputError
from paan_monai.locations import bundle_root
from paan_monai.segmentation.settings import ModelSettings

RECIPES = {"accurate": ["train"], "fast": ["train", "fast"], "paper": ["train", "paper"]}


def config_file(name: str, suffix: str = ".json") -> Path:
    return bundle_root() / "configs" / f"{name}{suffix}"


def read_configs(*names: str) -> dict[str, Any]:
    """The top-level entries of these configs, unresolved. A later one's replace an earlier one's."""
    return {key: value for name in names for key, value in json.loads(config_file(name).read_bytes()).items()}


def recipe_configs(recipe: str) -> list[str]:
    if recipe not in RECIPES:
        raise InputError(f"the recipe must be one of {', '.join(RECIPES)}, got {recipe!r}")
    return RECIPES[recipe]


def recipe_of(settings: ModelSettings) -> str:
    """The recipe that is made for a model's backbone, and ``accurate`` if none is."""
    backbone = settings.network.get("backbone")
    return next((name for name in RECIPES if recipe_settings(name)["backbone"] == backbone), "accurate")


def recipe_settings(recipe: str) -> dict[str, Any]:
    """The values that a run of ``recipe`` records, before any override."""
    config = read_configs(*recipe_configs(recipe))
    return {name: config[name] for name in config["resolved_config"] if name in config}
