"""Run the bundle's configs in this process, with overrides checked and errors unwrapped."""

import difflib
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow

from paan_monai.errors import InputError
from paan_monai.workflow.configs import RECIPES, choose, config_file, users_error
from paan_monai.workflow.hardware import choose_device, under_torchrun

Location = str | Path


def train(
    data: Location,
    output_dir: Location,
    *,
    model: str | None = None,
    finetune: Location | bool | None = None,
    **overrides: Any,
) -> None:
    """Train by the recipe ``model``. With ``finetune``, a model's name or path, start from its weights and settings.

    The recipe is by default the one for that model's backbone, and without ``finetune`` it is ``accurate``.
    """
    configs = [*choose("the recipe", model or "accurate", **RECIPES)]
    if finetune:
        configs, overrides = [*configs, "finetune"], {"finetune": finetune, "model": model, **overrides}
    if under_torchrun():
        configs.append("multi_gpu_train")
    run_configs(configs, dataset_dir=Path(data), output_dir=Path(output_dir), **overrides)


def evaluate(data: Location, output_dir: Location, *, model: Location = "accurate", **overrides: Any) -> None:
    """Score ``model`` on every test set in ``data``, print Table 1 and save the scores."""
    configs = ["inference", "evaluate", "multi_gpu_evaluate"] if under_torchrun() else ["inference", "evaluate"]
    run_configs(configs, dataset_dir=Path(data), output_dir=Path(output_dir), model=model, **overrides)


def run_configs(configs: Sequence[str], **overrides: Any) -> None:
    """What ``python -m monai.bundle run`` does with these of the bundle's configs, but a misspelled id is an error."""
    files = [str(config_file(name)) for name in configs]
    logging.getLogger("monai.bundle.workflows").setLevel(logging.ERROR)
    workflow = ConfigWorkflow(files, logging_file=False, workflow_type=None)
    for name in overrides:
        if name not in workflow.parser:
            close = difflib.get_close_matches(name, workflow.parser.get(), n=1)
            hint = f"Did you mean {close[0]!r}?" if close else "docs/training.md lists them."
            raise InputError(f"there is no option {name!r}. {hint}")
    overrides["device"] = str(choose_device(overrides.get("device", "auto")))
    workflow.parser.update({name: _literal(value) for name, value in overrides.items()})
    try:
        workflow.initialize()
        workflow.run()
        workflow.finalize()
    except RuntimeError as error:
        if cause := users_error(error):
            raise cause from None
        raise


def _literal(value: Any) -> Any:
    """Keep a file's name from being read as one of MONAI's expressions, references or macros."""
    if isinstance(value, list | tuple):
        return [_literal(each) for each in value]
    if isinstance(value, str | Path) and "#" in str(value):  # which MONAI would rewrite as ::
        return f"$bytes.fromhex('{os.fsencode(value).hex()}').decode(errors='surrogateescape')"
    if isinstance(value, str | Path):
        return f"./{value}" if str(value).startswith(("$", "@", "%")) else str(value)
    return value
