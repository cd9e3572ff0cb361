"""Drawing outlines, and writing pictures without any metadata."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from paan_monai.errors import InputError
from paan_monai.files import atomic_write

# In every picture a model's mask is green, the colour furthest from mucosa, and the truth is blue.
MASK_COLOUR, TRUTH_COLOUR = (0, 255, 0), (0, 110, 255)


def draw_outline(rgb: np.ndarray, mask: np.ndarray, colour: tuple[int, int, int] = MASK_COLOUR) -> np.ndarray:
    """A copy of (H, W, 3) uint8 RGB with the (H, W) bool mask's regions and holes outlined, thicker on large frames."""
    if mask.shape != rgb.shape[:2]:
        raise InputError(f"The mask has shape {mask.shape}, but the frame has {rgb.shape[:2]}.")
    picture = rgb.copy()
    contours, _ = cv2.findContours(np.asarray(mask, bool).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    draw_polygons(picture, contours, colour)
    return picture


def draw_polygons(rgb: np.ndarray, polygons: Sequence[np.ndarray], colour: tuple[int, ...] = MASK_COLOUR) -> None:
    """The same in place, from the outlines' int32 x, y corners."""
    cv2.drawContours(rgb, polygons, -1, colour, max(1, round(min(rgb.shape[:2]) / 300)))


def draw_label(rgb: np.ndarray, text: str, left: int, bottom: int, colour: tuple[int, ...] = MASK_COLOUR) -> None:
    """Write on a picture, in place, on a black ground that is moved inside it if need be. The size follows its own."""
    scale = max(0.3, min(rgb.shape[:2]) / 900)
    thickness, margin = max(1, round(1.5 * scale)), round(5 * scale)
    width, height = np.add(cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, thickness)[0], 2 * margin).tolist()
    left, top = max(0, min(left, rgb.shape[1] - width)), max(0, min(bottom, len(rgb)) - height)
    rgb[top : top + height, left : left + width] = 0
    corner = left + margin, top + height - margin
    cv2.putText(rgb, text, corner, cv2.FONT_HERSHEY_SIMPLEX, scale, colour, thickness, cv2.LINE_AA)


def draw_comparison(rgb: np.ndarray, truth: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Outline the truth in blue and a model's mask in green, a pixel wider, or on a thumbnail they are lost."""
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    for regions, colour in ((truth, TRUTH_COLOUR), (mask, MASK_COLOUR)):
        grown = cv2.dilate(regions.view(np.uint8), cross).view(bool)
        rgb = draw_outline(draw_outline(rgb, regions, colour), grown, colour)
    return rgb


def write_picture(path: str | Path, pixels: np.ndarray) -> None:
    """Write uint8 (H, W, 3) RGB or (H, W) grey, whole or not at all, in the extension's format. JPEG is quickest."""
    path = Path(path)
    if not cv2.haveImageWriter(f"picture{path.suffix}"):
        raise InputError(f"{path}: cannot write a picture with this extension. Use .png or .jpg.")
    with atomic_write(path) as partial:
        partial.write_bytes(encode_picture(pixels, path.suffix))


def encode_picture(pixels: np.ndarray, suffix: str) -> bytes:
    return cv2.imencode(suffix, pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()
