"""The folder of a training run: its model, its resolved config and its last checkpoint."""

import json
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from paan_monai.errors import InputError
from paan_monai.files import atomic_write, claim, write_json
from paan_monai.networks.weights import save_model, write_tensors
from paan_monai.segmentation.settings import ModelSettings
from paan_monai.workflow.hardware import is_first_process, wait_for_processes
from paan_monai.workflow.options import describe_changes, flag, required

FORMAT_VERSION = 1
FREE_ON_RESUME = {"epochs", "patience", "val_interval", "precision", "cuda_graph", "compile", "pretrained"}
PLACES = {"dataset_dir", "polyp_free", "val_dir"}  # may move: the fingerprint stands for them


class RunFolder:
    """Refuses a folder that holds weights, unless it is to be resumed. Only the first process of a job writes."""

    def __init__(self, output_dir: Any, resume: Any) -> None:
        self.path = required("output_dir", output_dir).resolve()
        self.checkpoint = self.path / "checkpoint" / "last.pt"
        self.writing = is_first_process()
        self.resuming = flag("resume", resume) and self.checkpoint.exists()
        taken = [self.checkpoint, *(self.path / name for name in ("model.pt", "model.json", "models/model.pt"))]
        if not self.resuming and (held := next((path for path in taken if path.exists()), None)):
            advice = "Continue it with --resume true, or choose" if held == self.checkpoint else "Choose"
            raise InputError(f"{held} belongs to an earlier run or model. {advice} another output folder.")
        self._held = ExitStack()
        wait_for_processes()

    def open(self, config: dict[str, Any], settings: ModelSettings) -> dict[str, Any] | None:
        """Claim the folder and record ``config``. Returns the checkpoint to continue from, if any.

        The record names the network of ``settings``, which in fine-tuning is not the one of ``config``.
        """
        config = {"run_format_version": FORMAT_VERSION, **json.loads(json.dumps(config, default=str))}
        saved = self._read_checkpoint(config) if self.resuming else None
        self.config, record = config, self.path / "config.json"
        if self.writing:
            if record.exists() and b'"run_format_version"' not in record.read_bytes():
                raise InputError(f"{record} is not a run's config, and would be lost. Choose another output folder.")
            refusal = f"{self.path} is in use by another training process"
            self._held.enter_context(claim(self.checkpoint.with_name("lock"), refusal))
            for partial in (*self.path.glob(".partial-*"), *self.checkpoint.parent.glob(".partial-*")):
                partial.unlink()
            write_json(record, {**config, **settings.network, "input_size": settings.input_size})
        return saved

    def close(self) -> None:
        self._held.close()

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        if self.writing:
            with atomic_write(self.checkpoint, durable=True) as partial:
                write_tensors({**state, "config": self.config}, partial)

    def save_model(self, weights: dict[str, Tensor], settings: ModelSettings, summary: dict[str, float]) -> None:
        """Write the best model so far, with the epoch and the validation figures that it was chosen by."""
        if self.writing:
            floor = summary.get("confidence_floor", settings.confidence_floor)
            save_model(weights, replace(settings, confidence_floor=floor), self.path / "model.pt")
            write_json(self.path / "validation.json", {"format_version": FORMAT_VERSION, **summary})

    def _read_checkpoint(self, config: dict[str, Any]) -> dict[str, Any]:
        try:
            saved = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
            before = saved["config"]
        except Exception as error:  # torch has no single type for an unreadable file
            raise InputError(f"{self.checkpoint} is damaged. Start a new run, with --finetune {self.path}.") from error
        if changes := describe_changes(before, config, FREE_ON_RESUME | PLACES):
            raise InputError(f"{self.path} cannot be resumed with other data or settings: {changes}")
        return saved
