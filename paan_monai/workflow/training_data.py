"""From a DATA argument to batches: the split, frames decoded once, and the order in which they are drawn."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.data import CacheDataset
from monai.transforms import Transform
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from paan_monai.data.check import quick_check
from paan_monai.data.layouts import find_data, find_validation
from paan_monai.data.samples import Sample
from paan_monai.data.splits import fingerprint, split_data
from paan_monai.errors import InputError, at_least
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import check_same_size, read_mask
from paan_monai.segmentation.prepare import prepare_frame, prepare_mask
from paan_monai.workflow.hardware import free_memory, rank_and_count
from paan_monai.workflow.options import folders, required

logger = logging.getLogger(__name__)
Items = list[dict[str, str]]
CACHE_SHARE = 0.3  # of the memory that is free
SMALL_POLYP = 0.02  # of the field of view


def training_items(
    dataset_dir: Any, polyp_free: Any, val_dir: Any, val_fraction: float, polyp_free_val_fraction: float
) -> dict[str, Items]:
    """Check the data, and give the items for "training" and "validation". Test sets are in neither.

    The split does not follow the run's seed, so that runs with different seeds can be compared.
    """
    data = find_data(required("dataset_dir", dataset_dir), folders(polyp_free))
    if not data.training:
        raise InputError(f"{dataset_dir} holds no training frames, and test sets are never trained on")
    extra = find_validation(folders(val_dir))
    for note in quick_check(replace(data, validation=data.validation + extra)):
        logger.info(note)
    training, validation = split_data(data, val_fraction, polyp_free_val_fraction, extra)
    logger.info("%d frames for training, %d for validation", len(training), len(validation))
    if not validation:
        logger.info("With nothing to validate on, the last weights are kept")
    return {"training": [s.as_item() for s in training], "validation": [s.as_item() for s in validation]}


def split_fingerprint(training: Items, validation: Items) -> str:
    samples = [[Sample.from_item({"name": "", **item}) for item in items] for items in (training, validation)]
    return fingerprint(training=samples[0], validation=samples[1])


class Prepare(Transform):
    """An item as one tensor. MONAI caches the results of a ``Transform``, but not those of a plain function."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.size, self.device = size, device

    def __call__(self, data: dict[str, str]) -> Tensor:
        frame = prepare_frame(read_frame(data["image"]), self.size)
        mask = np.zeros_like(frame.pixels[..., 0])
        if data.get("label"):
            truth = read_mask(data["label"])
            check_same_size(data["label"], truth.shape, data["image"], frame.shape)
            mask = prepare_mask(truth, frame.box, self.size)
        return torch.from_numpy(np.dstack([frame.pixels, mask]).transpose(2, 0, 1).copy()).to(self.device)


class PreparedFrames(CacheDataset):
    """Items as (4, size, size) uint8 tensors on ``device``: the field of view's red, green, blue and mask.

    As many as fit in a share of the free memory are decoded once. The rest are decoded whenever they are drawn.
    """

    def __init__(self, data: Items, size: int, device: str | torch.device) -> None:
        device = torch.device(device)
        fitting = int(CACHE_SHARE * free_memory(device) / rank_and_count()[1] / (4 * size * size))
        super().__init__(
            data, Prepare(size, device), cache_num=fitting, num_workers=None, progress=False, copy_cache=False
        )


class FullBatchSampler(DistributedSampler):
    """Each frame once an epoch, those with a small polyp ``repeats`` times more, and a few to fill every batch.

    The order follows from the seed and the epoch alone, so a resumed run draws what an unbroken one does.
    """

    def __init__(self, dataset: PreparedFrames, batch_size: int, seed: int, repeats: int = 0) -> None:
        rank, count = rank_and_count()
        super().__init__(dataset, count, rank, seed=seed)
        self.frames = list(range(len(dataset)))
        if repeats:
            shares = [float(dataset[index][3].float().mean()) / 255 for index in self.frames]
            self.frames += [index for index, share in enumerate(shares) if 0 < share < SMALL_POLYP] * repeats
        self.num_samples = math.ceil(len(self.frames) / (count * batch_size)) * batch_size

    def __iter__(self) -> Iterator[int]:
        order = np.random.default_rng([self.seed, self.epoch]).permutation(self.frames)
        yield from np.resize(order, self.num_samples * self.num_replicas)[self.rank :: self.num_replicas].tolist()


def training_loader(dataset: PreparedFrames, batch_size: int, seed: int, small_polyp_repeats: int = 0) -> DataLoader:
    """(B, 4, size, size) uint8 batches. Its own generator keeps it from drawing on the augmentation's numbers."""
    at_least(1, whole=True, batch_size=batch_size)
    at_least(0, whole=True, seed=seed, small_polyp_repeats=small_polyp_repeats)
    batch_size = min(batch_size, max(2, len(dataset)))
    sampler = FullBatchSampler(dataset, batch_size, seed, small_polyp_repeats)
    return DataLoader(dataset, batch_size, sampler=sampler, generator=torch.Generator())


def image_and_label(batch: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
    """An engine's ``prepare_batch``: (B, 4, S, S) uint8 to the image and the mask, float32 in 0..1."""
    batch = batch / 255
    return batch[:, :3], batch[:, 3:]
