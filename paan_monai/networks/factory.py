"""A network from the `network` entry of a model's settings. No code of the model's author runs."""

import os
import pydoc
from collections.abc import Mapping
from typing import Any

from monai.networks import nets
from torch import nn

from paan_monai.errors import InputError
from paan_monai.networks.baselines import BackboneUNet, UNet2D, UNetPlusPlus
from paan_monai.networks.paan import PAAN

TRUSTED_PACKAGES = ("monai.networks.nets.", "paan_monai.networks.")


def build_network(description: Mapping[str, Any], input_size: int, drop_path: float = 0.0) -> nn.Module:
    """A network with random weights: an ``architecture`` of ours, or a ``_target_`` class, and its plain arguments."""
    arguments = dict(description)
    if "_target_" in arguments:
        # The weights come from the model's file, so an argument that would fetch others is left off.
        fetching = {name: False for name in arguments if name.startswith("pretrain")}
        return _find_class(arguments.pop("_target_"))(**arguments | fetching)
    arguments = {"backbone_version": 1, "input_size": input_size, "drop_path": drop_path} | arguments
    match architecture := arguments.pop("architecture", "paan"):
        case "paan":
            return PAAN(**arguments)
        case "backbone-unet":
            return BackboneUNet(**{k: v for k, v in arguments.items() if k not in ("pfd_e", "pfd", "esa")})
        case "unet":
            return UNet2D()
        case "unet++":
            return UNetPlusPlus()
    raise InputError(f"architecture must be paan, backbone-unet, unet or unet++, got {architecture!r}")


def _find_class(name: str) -> type[nn.Module]:
    path = name if "." in name else f"{nets.__name__}.{name}"
    trusted = name in os.environ.get("PAAN_TRUST", "").split(",")
    found: Any = pydoc.locate(path) if trusted or path.startswith(TRUSTED_PACKAGES) else None
    is_network = isinstance(found, type) and issubclass(found, nn.Module)
    if not (is_network and (trusted or found.__module__.startswith(TRUSTED_PACKAGES))):
        raise InputError(
            f"the network {name!r} is not one of MONAI's or ours, and building it would run its author's code. If you "
            "trust that class, make it importable and name it in the environment variable PAAN_TRUST."
        )
    return found
