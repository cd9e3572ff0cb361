"""Reading each polyp's class from a label: an export's category, or a mask's colour or number."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ImageColor

from paan_monai.imaging.annotations.labels import category_key, is_address, read_classes
from paan_monai.imaging.masks import NOISE, to_mask
from paan_monai.imaging.source import only_frame, open_source


def read_class_map(label: str | Path, classes: Sequence[str], shape: tuple[int, ...] = (0, 0)) -> np.ndarray:
    """(H, W) uint8 with i + 1 on the polyps of ``classes[i]``, and 0 elsewhere. No label gives zeros of ``shape``.

    A class is an export's category, NAME=CATEGORY, or for masks NAME=COLOUR or NAME=NUMBER.
    """
    if not label:
        return np.zeros(shape, np.uint8)
    marks = [each.split("=", 1)[-1].strip() for each in classes]
    if is_address(label):
        drawn, numbers = read_classes(label), {category_key(mark): number for number, mark in enumerate(marks, 1)}
        return np.array([0, *(numbers.get(category_key(name), 0) for name in drawn.names)], np.uint8)[drawn.indices]
    source = open_source(label)
    samples = only_frame(source)
    mask = to_mask(samples, label, lossy=source.lossy)
    pixels = np.atleast_3d(samples)[mask].astype(np.float32)
    pixels = pixels[:, : 3 if pixels.shape[1] > 2 else 1]
    none = np.full(len(pixels), np.inf)
    distances = [_distances(pixels, mark) if "=" in given else none for given, mark in zip(classes, marks, strict=True)]
    indices = np.zeros(mask.shape, np.uint8)
    indices[mask] = np.argmin([none, *distances], axis=0)
    return indices


def _distances(pixels: np.ndarray, mark: str) -> np.ndarray:
    """How far (N, 1 or 3) pixels are from a mark, or infinity. Any shade of a colour counts, as tools differ in it."""
    if mark.isdecimal():
        return np.where((pixels == int(mark)).all(axis=1), 0, np.inf)
    try:
        colour = np.array(ImageColor.getrgb(mark)[:3], np.float32)
    except ValueError:  # it can only be a category
        return np.full(len(pixels), np.inf)
    hues, hue = (255 * each / each.max(axis=-1, keepdims=True).clip(1) for each in (pixels, colour))
    return np.where(np.abs(hues - hue).max(axis=1) <= NOISE, np.abs(pixels - colour).max(axis=1), np.inf)
