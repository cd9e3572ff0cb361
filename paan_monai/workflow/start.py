"""The network that a run starts from: a backbone's pretrained weights, a model to fine-tune, or random ones."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from paan_monai.networks import build_network
from paan_monai.networks.backbone import Backbone
from paan_monai.networks.weights import load_network
from paan_monai.segmentation.settings import Model, ModelSettings, find_model
from paan_monai.workflow.hardware import place
from paan_monai.workflow.options import flag, flag_or_path


def optional_model(name: Any, bundle_root: str | None) -> Model | None:
    """The model that an option names, if any. ``true`` is the bundle's default model."""
    if (parsed := flag_or_path(name)) is False:
        return None
    return find_model("accurate" if parsed is True else str(name), bundle_root)


def model_settings(base: Model | None, input_size: int, **network: Any) -> ModelSettings:
    """The settings of the model to be trained: those of ``base`` when fine-tuning, else the config's."""
    if base is not None:
        return replace(base.settings, weights_sha256="")
    network |= {part: flag(part, network[part]) for part in ("pfd_e", "pfd", "esa")}
    return ModelSettings(network=network, input_size=input_size)


def random_network(settings: ModelSettings, drop_path: float, seed: int) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return build_network(input_size=settings.input_size, drop_path=drop_path, **settings.network)


def starting_network(
    network: nn.Module, base: Model | None, pretrained: Any, resuming: bool, device: str | torch.device
) -> nn.Module:
    """Fill ``network`` with its first weights, unless a checkpoint is about to, and move it to ``device``."""
    source, backbone = flag_or_path(pretrained), getattr(network, "backbone", None)
    if base is not None:
        network.load_state_dict(load_network(base).state_dict())
    elif source and isinstance(backbone, Backbone) and not resuming:
        backbone.load_pretrained(None if source is True else source)
    return place(network, device)
