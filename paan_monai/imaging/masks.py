"""Reading and writing masks and probability maps."""

from pathlib import Path

import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.mask_values import looks_like_labels, to_map, to_mask
from paan_monai.imaging.pictures import write_encoded
from paan_monai.imaging.source import only_frame, open_source


def read_mask(path: str | Path) -> np.ndarray:
    """Read a mask, however it was saved, as (H, W) bool. One that is ambiguous raises InputError."""
    source = open_source(path)
    return to_mask(only_frame(source), path, lossy=source.lossy)


def read_map(path: str | Path) -> np.ndarray:
    """Read a saved prediction as (H, W) uint8, where 255 is certain. Labels and coloured masks become 0/255."""
    source = open_source(path)
    return to_map(only_frame(source), path, lossy=source.lossy)


def write_mask(path: str | Path, mask: np.ndarray) -> None:
    """Write an (H, W) bool mask as 8-bit grey, 0 and 255."""
    write_encoded(Path(path), np.asarray(mask, bool).view(np.uint8) * np.uint8(255))


def write_map(path: str | Path, probabilities: np.ndarray) -> None:
    """Write (H, W) floats in 0..1 as 8-bit grey; 0.5 and more become 128 and more."""
    levels = np.rint(probabilities.clip(0, 1) * np.float32(255)).astype(np.uint8)
    if looks_like_labels(levels):  # it would be read back as a mask, so it moves by one level
        levels = np.maximum(levels, 1) if levels.max() > 1 else np.zeros_like(levels)
    write_encoded(Path(path), levels)


def check_same_size(name: object, shape: tuple[int, ...], other: object, other_shape: tuple[int, ...]) -> None:
    """Refuse a mask or map of (H, W) ``shape`` that is not the size of what it belongs to. Nothing is resized."""
    if shape != other_shape:
        turned = " One may be rotated by its EXIF tag." if shape == other_shape[::-1] else ""
        raise InputError(
            f"{name} is {shape[1]}x{shape[0]}, but {other} is {other_shape[1]}x{other_shape[0]}.{turned} "
            "Save masks and maps at their frame's size."
        )
