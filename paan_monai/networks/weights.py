"""Saving and loading a network as a model: a bare state dict with its settings beside it."""

import io
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from paan_monai.errors import InputError
from paan_monai.files import atomic_write, hash_file
from paan_monai.networks.factory import build_network
from paan_monai.segmentation.settings import Model, ModelSettings


def load_network(model: Model) -> nn.Module:
    """The model's network on the CPU, in float32 and evaluation mode. Every weight must fit; no pickled code runs.

    Its ``weights_sha256`` says which weights it holds, until others are loaded.
    """
    network: Any = load_weights(build_network(model.settings.network, model.settings.input_size), model)
    network.weights_sha256 = model.settings.weights_sha256
    network.register_load_state_dict_post_hook(_forget_hash)
    return network.eval()


def _forget_hash(network: Any, _: Any) -> None:
    network.weights_sha256 = ""


def load_weights(network: nn.Module, model: Model, new_parts: tuple[str, ...] = ()) -> nn.Module:
    """Give ``network`` the model's weights. Only those whose names start with one of ``new_parts`` may be missing."""
    if getattr(network, "weights_sha256", None) == model.settings.weights_sha256:
        return network
    try:
        new = {name: tensor for name, tensor in network.state_dict().items() if name.startswith(new_parts)}
        network.load_state_dict(new | torch.load(model.weights, map_location="cpu", weights_only=True))
    except Exception as error:  # torch has no single type for an unreadable or unfitting file
        raise InputError(
            f"{model.weights}: not plain weights of this {type(network).__name__} ({' '.join(str(error).split())[:200]}"
            "). Use the two files that training wrote, with the network that they describe."
        ) from error
    return network


def compact(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A copy on the CPU with the kernels in float16. Vectors stay float32: a variance can pass float16's range."""
    return {
        name: tensor.to("cpu", torch.float16 if tensor.ndim > 1 else tensor.dtype, copy=True).contiguous()
        for name, tensor in state.items()
    }


def write_tensors(content: Any, path: Path) -> None:
    """``torch.save`` through memory, so that a full disk is an ``OSError`` and the bytes do not depend on the name."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    path.write_bytes(buffer.getbuffer())


def save_model(state: Mapping[str, Tensor], settings: ModelSettings, path: Path) -> None:
    """Write the weights to ``path`` and the settings beside them. Neither gets its name until both are whole."""
    with atomic_write(path.with_suffix(".json"), durable=True) as beside, atomic_write(path, durable=True) as weights:
        write_tensors(compact(state), weights)
        replace(settings, weights_sha256=hash_file(weights)).write(beside)
