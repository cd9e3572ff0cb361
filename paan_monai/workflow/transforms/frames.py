"""MONAI transforms over the steps that every interface shares: read a frame, prepare it, and restore the mask."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, RandomizableTrait, Transform

from paan_monai.imaging.frames import as_frame, read_frame
from paan_monai.imaging.masks import check_same_size, read_mask
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.prepare import prepare_frame, prepare_mask
from paan_monai.segmentation.result import restore
from paan_monai.segmentation.settings import ModelSettings

Item = Mapping[Any, Any]


class LoadImageFramed(MapTransform):
    """Read the first key's path as (H, W, 3) uint8 RGB, and a second's as an (H, W) bool mask, empty if it has none.

    The paths stay as ``image_path`` and ``label_path``. An array passes, and MONAI Deploy drops this step by its name.
    """

    def __call__(self, data: Item) -> dict[Any, Any]:
        image, *labels = self.keys
        if not isinstance(data[image], str | Path):
            return dict(data)
        frame = read_frame(data[image])
        loaded: dict[Any, Any] = {
            image: frame,
            "image_path": str(data[image]),
            "label_path": str(data.get("label") or ""),
        }
        for label in labels:
            loaded[label] = read_mask(data[label]) if data.get(label) else np.zeros(frame.shape[:2], bool)
            check_same_size(data.get(label), loaded[label].shape, data[image], frame.shape[:2])
        return {key: value for key, value in data.items() if key != "label"} | loaded


class PrepareFramed(MapTransform):
    """Squash the field of view of the first key's frame to (3, S, S), and of a second's mask to (1, S, S), in 0..1."""

    def __init__(self, keys: KeysCollection, size: int, field_of_view: Box | None = None) -> None:
        super().__init__(keys)
        self.size, self.field_of_view = size, field_of_view

    def __call__(self, data: Item) -> dict[Any, Any]:
        image, *labels = self.keys
        frame = prepare_frame(as_frame(np.asarray(data[image])), self.size, self.field_of_view)
        arrays = {image: frame.pixels.transpose(2, 0, 1)}
        arrays |= {label: prepare_mask(data[label], frame.box, self.size)[None] for label in labels}
        tensors = {key: MetaTensor(torch.from_numpy(array / np.float32(255))) for key, array in arrays.items()}
        return {**data, **tensors, "field_of_view": np.array(frame.box), "frame_shape": np.array(frame.shape)}


class Packd(MapTransform):
    """The last cached step: keep plain tensors on ``device``, in 8 bits where that loses nothing."""

    def __init__(self, keys: KeysCollection, device: str | torch.device = "cpu") -> None:
        super().__init__(keys)
        self.device = device

    def __call__(self, data: Item) -> dict[Any, Any]:
        packed = dict(data)
        for key in self.keys:
            tensor = torch.as_tensor(data[key]).as_subclass(torch.Tensor).float()
            levels = (tensor * 255).round().byte()
            packed[key] = (levels if torch.equal(levels / 255, tensor) else tensor).to(self.device)
        return packed


class Unpackd(MapTransform, RandomizableTrait):
    """Undo ``Packd`` in new float32 tensors. It counts as random, so a ``CacheDataset`` caches what precedes it."""

    def __call__(self, data: Item) -> dict[Any, Any]:
        return {**data, **{key: data[key] / (255 if data[key].dtype == torch.uint8 else 1) for key in self.keys}}


class RestoreMaskd(MapTransform):
    """Turn the key's (channels, S, S) logits into the frame's mask, and add the whole Result as ``segmentation``.

    The mask is (W, H) uint8 0/1, the order in which MONAI's writers take a 2D image.
    """

    def __init__(self, keys: KeysCollection, settings: ModelSettings) -> None:
        super().__init__(keys)
        self.settings = settings

    def __call__(self, data: Item) -> dict[Any, Any]:
        logits = torch.as_tensor(data[self.keys[0]]).detach().as_subclass(torch.Tensor).float().cpu().numpy()
        box, (height, width) = Box(*map(int, data["field_of_view"])), data["frame_shape"]
        result = restore(logits, box, (height, width), self.settings)
        return {**data, "segmentation": result, self.keys[0]: result.mask.T.view(np.uint8)}


class LoadTruthd(Transform):
    """Add the ``truth``, (H, W) bool, and give ``pred`` and ``label`` as MONAI's metrics take them: (1, H, W) 0/1."""

    def __init__(self, cache_num: int = 0) -> None:
        self._read = lru_cache(cache_num)(_read_bits)

    def __call__(self, data: Item) -> dict[Any, Any]:
        result, truth = data["segmentation"], np.zeros(data["segmentation"].shape, bool)
        if data["label_path"]:
            bits, shape = self._read(data["label_path"])
            check_same_size(data["label_path"], shape, data["image_path"], result.shape)
            truth = np.unpackbits(bits, axis=1, count=shape[1]).view(bool)
        mask = np.asarray(data["pred"]).T.reshape(result.shape)
        masks = {key: torch.from_numpy(each)[None].byte() for key, each in (("pred", mask), ("label", truth))}
        return {**data, **masks, "truth": truth, "truth_path": data["label_path"]}


def _read_bits(path: str) -> tuple[np.ndarray, tuple[int, ...]]:
    mask = read_mask(path)
    return np.packbits(mask, axis=1), mask.shape
