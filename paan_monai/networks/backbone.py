"""Any timm network as a source of three feature maps."""

from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import is_model_in_modules
from torch import Tensor, nn
from torch.nn import functional as F

from paan_monai.errors import InputError
from paan_monai.networks.layers import Normalise


class TransformerFeatures(nn.Module):
    """A transformer's tokens at a half, three quarters and all of its depth, the first upsampled twice."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.taps = [len(model.feature_info) * quarters // 4 - 1 for quarters in (2, 3, 4)]

    def forward(self, image: Tensor) -> list[Tensor]:
        maps = self.tap(image)
        maps[0] = F.interpolate(maps[0], scale_factor=2.0, mode="bilinear", align_corners=False)
        return maps

    def tap(self, image: Tensor) -> list[Tensor]:
        return self.model.forward_intermediates(image, indices=self.taps, norm=True, intermediates_only=True)


class PlainViTFeatures(TransformerFeatures):
    """The same for timm's ``VisionTransformer``, in a form that TorchScript takes."""

    def tap(self, image: Tensor) -> list[Tensor]:
        tokens = self.model.norm_pre(self.model._pos_embed(self.model.patch_embed(image)))
        maps: list[Tensor] = []
        for index, block in enumerate(self.model.blocks):
            tokens = block(tokens)
            if index in self.taps:
                patches = self.model.norm(tokens[:, self.model.num_prefix_tokens :])
                maps.append(patches.unflatten(1, self.model.patch_embed.grid_size).permute(0, 3, 1, 2))
        return maps


class Backbone(nn.Module):
    """(B, 3, S, S) RGB in 0..1 to three maps, fine to coarse, with ``channels`` channels.

    Args:
        name: a timm model. Nothing is downloaded until ``load_pretrained`` is called.
        input_size: S. Only transformers, whose position embedding depends on it, are bound to it.
        drop_path: the stochastic depth rate in training.
        version: 1 is how models of format 1 were trained: with ImageNet's mean and deviation whatever the backbone's,
            and on the last three blocks of any transformer but a plain ViT.
    """

    def __init__(self, name: str, input_size: int, drop_path: float = 0.0, version: int = 2) -> None:
        super().__init__()
        if not timm.is_model(name):
            raise InputError(f"backbone {name!r} is not a timm model; timm.list_models() gives the names")
        self.name, self.input_size, self.drop_path, self.version = name, input_size, drop_path, version
        config = timm.models.get_pretrained_cfg(name)
        self.normalise = Normalise(config.mean, config.std) if config and version > 1 else Normalise()
        self.fixed_size = bool(config and config.fixed_input_size)
        self.features = self._create()
        if isinstance(self.features, TransformerFeatures):
            self.channels = [self.features.model.feature_info[-1]["num_chs"]] * 3
        else:
            self.channels = [level["num_chs"] for level in self.features.feature_info.info[-3:]]
        self.channels_last = getattr(self.features, "output_fmt", None) == "NHWC"

    def _create(self, **options: Any) -> Any:
        if self.fixed_size:
            options["img_size"] = self.input_size
        if self.drop_path:
            options["drop_path_rate"] = self.drop_path
        plain_vit = is_model_in_modules(self.name, ["vision_transformer"])
        if not plain_vit:
            features: Any = timm.create_model(self.name, features_only=True, **options)
            if self.version == 1 or len({level["reduction"] for level in features.feature_info.info}) > 1:
                return features
        model: Any = timm.create_model(self.name, num_classes=0, **options)
        if self.input_size % (patch := model.feature_info[-1]["reduction"]):
            raise InputError(f"input_size must be a multiple of {patch} for {self.name}, got {self.input_size}")
        if self.version > 1:
            model.prune_intermediate_layers(prune_head=True)
        return PlainViTFeatures(model) if plain_vit else TransformerFeatures(model)

    def load_pretrained(self, file: Path | None = None) -> None:
        """Take the weights from ``file`` (timm's layout, .safetensors or a bare .pth), or else from the hub."""
        overlay = None if file is None else {"file": str(file), "custom_load": False}
        try:
            pretrained = self._seeded_state(pretrained=True, pretrained_cfg_overlay=overlay)
            # timm passes over the layers that a file lacks. Those still equal a random network of the same seed.
            for name, random in self._seeded_state().items():
                if name.endswith("weight") and random.ndim > 1 and torch.equal(random, pretrained[name]):
                    raise ValueError(f"nothing there fits its layer {name}")
        except Exception as error:  # the hub, safetensors and torch each have their own
            reason = next(iter(str(error).splitlines()), type(error).__name__)[:200]
            raise InputError(
                f"cannot get pretrained weights for {self.name} from {file or 'the hub'} ({reason}). Name a file "
                "with --pretrained FILE, choose another --backbone, or start from random weights with "
                "--pretrained false."
            ) from error
        self.features.load_state_dict(pretrained)

    def _seeded_state(self, **options: Any) -> dict[str, Tensor]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return self._create(**options).state_dict()

    def forward(self, image: Tensor) -> list[Tensor]:
        maps = self.features(self.normalise(image))[-3:]
        return [level.permute(0, 3, 1, 2) for level in maps] if self.channels_last else maps
