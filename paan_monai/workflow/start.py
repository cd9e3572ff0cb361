"""What a run starts from: its network's first weights, and the settings of the model that it will write."""

import inspect
import json
from dataclasses import replace
from typing import Any

import torch
from monai.bundle import ConfigParser
from torch import nn

from paan_monai.errors import InputError
from paan_monai.networks import build_network
from paan_monai.networks.backbone import Backbone
from paan_monai.networks.weights import load_weights
from paan_monai.segmentation.settings import SHIPPED_MODELS, Model, ModelSettings, class_names, find_model
from paan_monai.workflow.configs import flag, flag_or_path, names
from paan_monai.workflow.hardware import place

MAX_CLASSES = 32


def running_parser() -> ConfigParser:
    """The parser that is building the caller. MONAI gives a component no other way to see the config as written."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), ConfigParser):
        frame = frame.f_back
    assert frame, "this is for a bundle's config to call"
    return frame.f_locals["self"]


def as_written(value: Any) -> Any:
    """A part of that parser's config, in which MONAI writes ``::`` for ``#``."""
    if isinstance(value, dict):
        return {name: as_written(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_written(each) for each in value]
    return value.replace("::", "#") if isinstance(value, str) else value


def base_name(finetune: Any, recipe: str | None) -> str | bool:
    """The model that ``finetune`` names, or False. ``true`` is the recipe's shipped model."""
    if isinstance(parsed := flag_or_path(finetune), bool):
        return parsed and (str(recipe) if recipe in SHIPPED_MODELS else "accurate")
    return str(finetune)


def base_model(finetune: Any, recipe: str | None, bundle_root: str, resumed: Model | None) -> Model | None:
    """The model to fine-tune. A ``resumed`` run stands for it, since it may have been moved or replaced since."""
    name = base_name(finetune, recipe)
    return (resumed or find_model(str(name), bundle_root)) if name else None


def describe_network(
    base: Model | None, presence: Any, backbone_version: int, classes: Any = (), **network: Any
) -> dict[str, Any]:
    """What ``build_network`` takes: the network of ``base`` when fine-tuning, and else the one of these settings.

    ``presence`` and ``classes`` add those heads to either.
    """
    if base is not None:
        network = base.settings.network
    else:
        network |= {part: flag(part, network[part]) for part in ("pfd_e", "pfd", "esa")}
        network["backbone_version"] = backbone_version
    heads = {"presence": flag("presence", presence), "classes": _checked_classes(names(classes), base)}
    heads = {name: head for name, head in heads.items() if head}
    if heads and network.get("architecture") != "paan":
        raise InputError(f"{next(iter(heads))} adds a head to the architecture paan alone. Leave it out.")
    return network | heads


def _checked_classes(classes: list[str], base: Model | None) -> list[str]:
    own = class_names(classes)
    if own and not (2 <= len(set(own)) == len(own) <= MAX_CLASSES and all(own)):
        raise InputError(
            f"classes must be 2 to {MAX_CLASSES} different names, as in adenoma=red other=green, got {own}"
        )
    if own and base and base.settings.classes not in ((), own):
        raise InputError(
            f"{base.weights} tells the classes {', '.join(base.settings.classes)}, and fine-tuning keeps them. Give "
            "those, or start from a model without classes."
        )
    return classes


def model_settings(network: nn.Module, base: Model | None, input_size: int) -> ModelSettings:
    """The settings from which every interface builds ``network``, the config's ``network_def``, again."""
    parser = running_parser()
    written = parser["network_def"] if isinstance(parser["network_def"], dict) else {}
    names = [name for name in written if name == "_target_" or not name.startswith("_")]
    arguments = {name: parser.get_parsed_content(f"network_def#{name}") for name in names}
    description = arguments.get("description") or _plain_description(arguments)
    settings = ModelSettings(network=description, input_size=input_size)
    if "description" not in arguments:
        _check_rebuilt(network, settings)
    if base is not None and ("presence" in base.settings.channels) == ("presence" in settings.channels):
        return replace(base.settings, network=description, input_size=input_size, weights_sha256="")
    # An outline that never saw an empty frame marks something in most, so presence must decide from the start.
    return replace(settings, confidence_floor=0.5) if "presence" in settings.channels else settings


def _plain_description(arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        return json.loads(json.dumps({"_target_": arguments["_target_"], **arguments}))
    except (KeyError, TypeError):
        raise InputError(
            "network_def must be a _target_ class with plain arguments (numbers, text and lists), so that the "
            "model's settings can describe it."
        ) from None


@torch.no_grad()
def _check_rebuilt(network: nn.Module, settings: ModelSettings) -> None:
    rebuilt, size = build_network(settings.network, settings.input_size).eval(), settings.input_size
    rebuilt.load_state_dict(network.state_dict())
    logits, expected = rebuilt(torch.zeros(1, 3, size, size)), (1, len(settings.channels), size, size)
    if (found := tuple(logits.shape) if torch.is_tensor(logits) else type(logits).__name__) != expected:
        raise InputError(
            f"network_def must take (1, 3, {size}, {size}) RGB to logits of shape {expected} in evaluation, got "
            f"{found}. Give it one output channel."
        )


def starting_network(
    network: nn.Module, base: Model | None, pretrained: Any, needed: bool, device: str | torch.device
) -> nn.Module:
    """Move ``network`` to ``device``, if ``needed`` with the weights of ``base`` or of a ``pretrained`` backbone."""
    source, backbone = flag_or_path(pretrained), getattr(network, "backbone", None)
    if needed and base is not None:
        load_weights(network, base, new_parts=("presence.", "classes."))
    elif needed and source and isinstance(backbone, Backbone):
        backbone.load_pretrained(None if source is True else source)
    return place(network, device)
