"""Frames: (H, W, 3) uint8 RGB, upright, from a file or an array."""

from pathlib import Path

import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.formats import check_size
from paan_monai.imaging.source import only_frame, open_endoscopy, open_source


def read_frame(path: str | Path) -> np.ndarray:
    """Read a still image of any supported format as upright (H, W, 3) uint8 RGB."""
    return as_frame(only_frame(open_endoscopy(path)), path)


def read_shape(path: str | Path) -> tuple[int, int]:
    """The upright (H, W) of a frame or mask, from its header alone."""
    return open_source(path).shape


def as_frame(array: object, source: object = "The frame") -> np.ndarray:
    """Check a grey, RGB or RGBA array and return it as contiguous (H, W, 3) uint8 RGB; ``source`` names it in errors.

    Floats may span 0..1 or 0..255, and wider integers 8, 10, 12 or 16 bits. Alpha is dropped.
    """
    if hasattr(array, "convert") and getattr(array, "mode", "") in ("1", "P", "PA", "CMYK", "YCbCr", "HSV"):
        array = array.convert("RGB")  # a Pillow image whose samples are not colours
    pixels = np.asarray(array)
    if pixels.dtype.kind not in "uif":
        raise InputError(f"{source}: expected (H, W, 3) uint8 RGB, got {type(array).__name__} of {pixels.dtype}.")
    if pixels.ndim == 3 and pixels.shape[0] in (1, 3, 4) and pixels.shape[2] > 4:
        raise InputError(
            f"{source}: shape {pixels.shape} has its channels first. Pass (H, W, 3): array.transpose(1, 2, 0)."
        )
    if pixels.ndim != 2 and (pixels.ndim != 3 or not 1 <= pixels.shape[2] <= 4):
        raise InputError(f"{source}: expected one frame of shape (H, W, 3), got {pixels.shape}.")
    check_size(source, *pixels.shape[:2])
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] < 3:
        return np.repeat(_eight_bits(pixels[..., :1], source), 3, axis=2)
    return np.ascontiguousarray(_eight_bits(pixels[..., :3], source))


def _eight_bits(pixels: np.ndarray, source: object) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    low, high = float(pixels.min()), float(pixels.max())
    # Cameras put 10 and 12 bits into 16-bit files; read as 16 bits, those frames would be black.
    scales = (1, 255) if pixels.dtype.kind == "f" else (255, 1023, 4095, 65535)
    slack = 0.25 if pixels.dtype.kind == "f" else 0  # cubic resizing overshoots
    white = next((scale for scale in scales if high <= scale * (1 + slack)), None)
    if white is None or not low >= -white * slack or (white == 255 and high < 8 and low < 0):
        raise InputError(
            f"{source}: values from {low:.4g} to {high:.4g} are not colours; they may be normalised, or a CT or MR "
            "scan. Give an endoscopy frame as uint8 in 0..255 or float in 0..1."
        )
    return np.rint(pixels * np.float32(255 / white)).clip(0, 255).astype(np.uint8)
