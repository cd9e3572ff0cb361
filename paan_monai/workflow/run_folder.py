"""The folder of a training run: the record of its config, its last checkpoint and its model."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from paan_monai import __version__
from paan_monai.errors import InputError
from paan_monai.files import atomic_write, claim, write_json
from paan_monai.networks.weights import save_model, write_tensors
from paan_monai.segmentation.settings import FORMAT_1_NETWORK, Model, ModelSettings
from paan_monai.workflow.configs import describe_changes, flag, plain_settings, read_configs, required
from paan_monai.workflow.hardware import is_first_process, wait_for_processes
from paan_monai.workflow.start import as_written, base_name, running_parser

FORMAT_VERSION = 2
VALIDATION_VERSION = 1
FREE_ON_RESUME = {"epochs", "patience", "val_interval", "precision", "cuda_graph", "compile", "pretrained"}
PLACES = {"dataset_dir", "polyp_free", "val_dir"}  # may move: the fingerprint stands for them
ABOUT = {"run_format_version", "software", "parts", "changed_parts"}
UNRECORDED = {"_meta_", "imports", "initialize", "finalize", "bundle_root", "device", "output_dir", "resume", "model"}
UNRECORDED |= {"train#dataset#data", "validate#dataset#data", "train#trainer#max_epochs"}
UNRECORDED |= {"recipe", "save_execute_config"}


def record_config(fingerprint: str) -> dict[str, Any]:
    """The running config: each setting's value, every other part as written, and which parts are not train.json's."""
    parser = running_parser()
    settings = {name: parser.get_parsed_content(name) for name in plain_settings("train") if name not in UNRECORDED}
    settings["finetune"] = base_name(settings["finetune"], parser.get_parsed_content("model"))
    parts, usual = (_parts(config, {*UNRECORDED, *settings}) for config in (parser.get(), read_configs("train")))
    changed = [name for name in usual | parts if usual.get(name) != parts.get(name)]
    record = {"run_format_version": FORMAT_VERSION, "software": __version__, **settings, "fingerprint": fingerprint}
    if settings.get("fold") is not None:
        record["held_out"] = parser.get_parsed_content("split").get("held_out")
    record |= {"changed_parts": changed, "parts": parts}
    return json.loads(json.dumps(record, default=lambda value: str(value).partition(" at 0x")[0]))


def _parts(config: dict[str, Any], left_out: set[str], prefix: str = "") -> dict[str, Any]:
    """By id, down to the entries of the trainer and the other parts of ``train`` and ``validate``."""
    parts: dict[str, Any] = {}
    for name, value in config.items():
        if (name := prefix + name) not in left_out:
            opened = isinstance(value, dict) and any(other.startswith(f"{name}#") for other in left_out)
            parts |= _parts(value, left_out, f"{name}#") if opened else {name: as_written(value)}
    return parts


class RunFolder:
    """Making one writes nothing. Only the first process of a job writes."""

    def __init__(self, output_dir: Any, resume: Any) -> None:
        self.path = required("output_dir", output_dir).resolve()
        self.checkpoint = self.path / "checkpoint" / "last.pt"
        self.writing = is_first_process()
        self.resuming = flag("resume", resume) and self.checkpoint.exists()

    def check(self) -> None:
        """Refuse a folder that holds weights, unless it is to be resumed, or a file that the run would replace."""
        taken = ("checkpoint/last.pt", "model.pt", "model.json", "models/model.pt", "validation.json")
        if not self.resuming and (held := next((name for name in taken if (self.path / name).exists()), None)):
            advice = "Continue it with --resume true, or choose" if held == taken[0] else "Choose"
            raise InputError(f"{self.path / held} belongs to an earlier run or model. {advice} another output folder.")
        if (record := self.path / "config.json").exists() and b'"run_format_version"' not in record.read_bytes():
            raise InputError(f"{record} is not a run's config, and would be lost. Choose another output folder.")

    @cached_property
    def saved(self) -> dict[str, Any]:
        """The checkpoint to continue from, and empty if there is none."""
        if not self.resuming:
            return {}
        try:
            saved = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
            version = saved["config"]["run_format_version"]
        except Exception as error:  # torch has no single type for an unreadable file
            raise InputError(f"{self.checkpoint} is damaged. Start a new run, with --finetune {self.path}.") from error
        if version > FORMAT_VERSION:
            raise InputError(f"{self.checkpoint} has format version {version}. Upgrade to continue it.")
        if version == 1:  # it held some settings as they were typed
            config = saved["config"]
            config |= {part: flag(part, config[part]) for part in ("pfd_e", "pfd", "esa")}
            config |= {"finetune": base_name(config["finetune"], None), "backbone_version": 1}
        return saved

    @cached_property
    def resumed(self) -> Model | None:
        """The settings that the run being resumed began with. Its weights are for the checkpoint to load."""
        if not self.saved:
            return None
        if "settings" in self.saved:
            return Model(self.checkpoint, ModelSettings(**self.saved["settings"]))
        if (self.path / "model.json").exists():  # format 1
            return Model(self.checkpoint, ModelSettings.read(self.path / "model.json"))
        record = json.loads((self.path / "config.json").read_bytes())
        network = {name: record[name] for name in FORMAT_1_NETWORK}
        return Model(self.checkpoint, ModelSettings(network=network, input_size=record["input_size"]))

    @property
    def backbone_version(self) -> int:
        """That of the run being resumed, or the present one."""
        return self.saved["config"]["backbone_version"] if self.saved else 2

    @contextmanager
    def open(self, config: dict[str, Any], settings: ModelSettings) -> Iterator[None]:
        """Claim the folder and record ``config``, with the network of ``settings``, which fine-tuning inherits."""
        self.check()
        self.config = config | {name: value for name, value in settings.network.items() if name in FORMAT_1_NETWORK}
        self.config |= {"input_size": settings.input_size, "presence": "presence" in settings.channels}
        self.config["backbone_version"] = settings.network.get("backbone_version", 1)
        if self.saved and (changes := _changes(self.saved["config"], self.config)):
            raise InputError(f"{self.path} cannot be resumed with other data or settings: {changes}")
        wait_for_processes()
        if not self.writing:
            yield
            return
        with claim(self.checkpoint.with_name("lock"), f"{self.path} is in use by another training process"):
            for partial in (*self.path.glob(".partial-*"), *self.checkpoint.parent.glob(".partial-*")):
                partial.unlink()
            write_json(self.path / "config.json", self.config)
            yield

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        if self.writing:
            with atomic_write(self.checkpoint, durable=True) as partial:
                write_tensors({**state, "config": self.config}, partial)

    def save_model(self, weights: dict[str, Tensor], settings: ModelSettings, summary: dict[str, Any]) -> None:
        """Write the best model so far, with the epoch and the validation figures that it was chosen by."""
        if self.writing:
            save_model(weights, settings, self.path / "model.pt")
            write_json(self.path / "validation.json", {"format_version": VALIDATION_VERSION, **summary})


def _changes(before: dict[str, Any], now: dict[str, Any]) -> str:
    """Between releases train.json itself differs, so only the parts that the user changed can be compared."""
    compared = "parts" if before.get("software") == now["software"] else "changed_parts"
    sides = [each | {name: each["parts"].get(name) for name in each.get(compared, ())} for each in (before, now)]
    inherited = {*FORMAT_1_NETWORK, "input_size"} if now["finetune"] and before["run_format_version"] == 1 else set()
    return describe_changes(sides[0], sides[1], FREE_ON_RESUME | PLACES | ABOUT | inherited)
