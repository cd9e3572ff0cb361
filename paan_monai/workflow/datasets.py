"""From a DATA argument to items and batches: the split, the test sets, the cache and the order of drawing."""

import json
import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.data import Dataset
from torch.utils.data import DistributedSampler

from paan_monai.data.check import quick_check
from paan_monai.data.folds import hold_out
from paan_monai.data.layouts import find_data, find_test_sets, find_validation
from paan_monai.data.samples import Data, Sample
from paan_monai.data.splits import fingerprint, split_data
from paan_monai.errors import InputError, at_least
from paan_monai.segmentation.settings import Model
from paan_monai.workflow.configs import folders, names, required
from paan_monai.workflow.hardware import free_memory, own_share, rank_and_count

logger = logging.getLogger(__name__)
Items = list[dict[str, str]]
CACHE_SHARE = 0.3  # of the memory that is free
SMALL_POLYP = 0.02  # of the field of view


def training_items(
    dataset_dir: Any,
    polyp_free: Any,
    val_dir: Any,
    val_fraction: float,
    polyp_free_val_fraction: float,
    categories: Any = (),
    fold: int | None = None,
    folds: int = 0,
    fold_by: str = "group",
) -> dict[str, Any]:
    """Check the data, and give the items for "training" and "validation". Test sets are in neither.

    Nor is a ``fold``, and "held_out" is its fingerprint.
    The split does not follow the run's seed, so that runs with different seeds can be compared.
    """
    if dataset_dir is None:  # a host such as MONAI Label brings its own items
        return {"training": [], "validation": []}
    data = find_data(required("dataset_dir", dataset_dir), folders(polyp_free), names(categories))
    if not data.training:
        raise InputError(f"{dataset_dir} holds no training frames, and test sets are never trained on")
    data = hold_out(data, fold, folds, fold_by)
    extra = find_validation(folders(val_dir), names(categories))
    for note in quick_check(replace(data, validation=data.validation + extra)):
        logger.info(note)
    training, validation = split_data(data, val_fraction, polyp_free_val_fraction, extra)
    logger.info("%d frames for training, %d for validation", len(training), len(validation))
    if not validation:
        logger.info("With nothing to validate on, the last weights are kept")
    items = {"training": [s.as_item() for s in training], "validation": [s.as_item() for s in validation]}
    return items if fold is None else {**items, "held_out": fingerprint(**data.tests)}


def split_fingerprint(training: Items, validation: Items) -> str:
    samples = [[Sample.from_item({"name": "", **item}) for item in items] for items in (training, validation)]
    return fingerprint(training=samples[0], validation=samples[1])


class TestFrames:
    """Every test set under ``dataset_dir``, or one ``fold`` of its training frames, checked before the network runs:
    this process's ``items``, and the ``fingerprint`` of them all."""

    def __init__(
        self,
        dataset_dir: Any,
        polyp_free: Any,
        categories: Any = (),
        fold: int | None = None,
        folds: int = 0,
        fold_by: str = "group",
        model: Model | None = None,
    ) -> None:
        data = Data()
        if dataset_dir is not None:
            given = required("dataset_dir", dataset_dir), folders(polyp_free), names(categories)
            data = hold_out(
                Data(tests=find_test_sets(*given)) if fold is None else find_data(*given), fold, folds, fold_by
            )
        sets = data.tests
        quick_check(Data(tests=sets))
        self.fingerprint = fingerprint(**sets)
        if model and fold is not None:
            _check_held_out(model, self.fingerprint)
        self.items = own_share([each.as_item() | {"test_set": name} for name in sets for each in sets[name]])


def _check_held_out(model: Model, held_out: str) -> None:
    """Refuse to score a fold's model on another fold, which it has learnt from."""
    for record in (member.weights.with_name("config.json") for member in getattr(model, "members", [model])):
        if record.is_file() and (run := json.loads(record.read_bytes())).get("held_out", held_out) != held_out:
            raise InputError(
                f"{record.parent} held out other frames than these. Give the data, --polyp-free and --categories that "
                f"it was trained with, and --fold {run['fold']} --folds {run['folds']} --fold-by {run['fold_by']}."
            )


def validation_share(dataset: Dataset) -> list[int]:
    """This process's frames. MONAI's metrics wait for every process, so with too few frames each takes them all."""
    frames = list(range(len(dataset)))
    return own_share(frames) if len(frames) >= rank_and_count()[1] else frames


def frames_that_fit(size: int, device: str | torch.device) -> int:
    """A ``CacheDataset``'s ``cache_num``: how many frames with their masks fit in a share of the free memory."""
    return int(CACHE_SHARE * free_memory(torch.device(device)) / rank_and_count()[1] / (4 * size * size))


class FullBatchSampler(DistributedSampler):
    """Each frame once an epoch, those with a small polyp more often, and a few to fill every batch of ``batch_size``.

    The order follows from the seed and the epoch alone, so a resumed run draws what an unbroken one does.
    """

    def __init__(self, dataset: Dataset, batch_size: int, seed: int, small_polyp_repeats: int = 0) -> None:
        at_least(1, whole=True, batch_size=batch_size)
        at_least(0, whole=True, seed=seed, small_polyp_repeats=small_polyp_repeats)
        rank, count = rank_and_count()
        super().__init__(dataset, count, rank, seed=seed)
        self.frames, self.batch_size = list(range(len(dataset))), min(batch_size, max(2, len(dataset)))
        if small_polyp_repeats:
            shares = [float(dataset[index]["label"][0].mean()) for index in self.frames]
            self.frames += [i for i, share in enumerate(shares) if 0 < share < SMALL_POLYP] * small_polyp_repeats
        self.num_samples = math.ceil(len(self.frames) / (count * self.batch_size)) * self.batch_size

    def __iter__(self) -> Iterator[int]:
        order = np.random.default_rng([self.seed, self.epoch]).permutation(self.frames)
        yield from np.resize(order, self.num_samples * self.num_replicas)[self.rank :: self.num_replicas].tolist()
