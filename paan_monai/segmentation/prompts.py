"""Clicks and boxes: checking them, and drawing them for the click head. Training and ``refine`` share the drawing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from paan_monai.errors import InputError
from paan_monai.segmentation.field_of_view import Box

GRID = 64  # cells on a side of the head's prompts and logits
CHANNELS = 8
MAX_CLICKS = 200


class Click(NamedTuple):
    """A pixel, and whether it is polyp."""

    x: int
    y: int
    polyp: bool


def draw_prompts(mask: np.ndarray, window: Box, clicks: Sequence[Click], box: Sequence[float] | None) -> np.ndarray:
    """(CHANNELS, GRID, GRID) float32 for a window of the frame. The last click is the one to answer.

    ``mask`` is the window's mask so far, (GRID, GRID) in 0..1. The clicks and the box are in the frame's pixels.
    """
    maps = np.zeros((CHANNELS, GRID, GRID), np.float32)
    maps[0] = mask
    centres = (np.arange(GRID, dtype=np.float32) + 0.5) / GRID
    xs, ys = window.left + centres * window.width, (window.top + centres * window.height)[:, None]
    step_x, step_y = window.width / GRID, window.height / GRID
    for number, click in enumerate(clicks, 1):
        cells = np.hypot((xs - click.x - 0.5) / step_x, (ys - click.y - 0.5) / step_y)
        if number == len(clicks):
            maps[1], maps[2 + click.polyp] = np.exp(-cells / 2), np.exp(-cells / 12)
        maps[4 + click.polyp] = np.maximum(maps[4 + click.polyp], np.exp(-cells / 3))
    if box is not None:
        left, top, right, bottom = box
        across, down = np.minimum(xs - left, right - xs), np.minimum(ys - top, bottom - ys)
        maps[6] = np.clip(np.minimum(across / step_x, down / step_y) / 2 + 0.5, 0, 1)
        maps[7] = np.exp(-((1 - 2 * across / (right - left)) ** 2) - (1 - 2 * down / (bottom - top)) ** 2)
    return maps


def as_clicks(foreground: Any, background: Any, shape: tuple[int, ...]) -> list[Click]:
    """The distinct clicks in a frame of (H, W, ...) ``shape``. A fraction belongs to the pixel that it lies in."""
    clicks: dict[tuple[int, int], bool] = {}
    for name, given, polyp in (("foreground", foreground, True), ("background", background, False)):
        points = _numbers(() if given is None else given)
        if points is None or (len(points) and points.shape[1:] != (2,)):
            raise InputError(f"{name} must be a list of (x, y) points, such as [(120, 80)], got {given!r:.80}")
        if len(clicks) + len(points) > MAX_CLICKS:
            raise InputError(f"more than {MAX_CLICKS} clicks. Pass the mask so far as mask, and only the new clicks.")
        for x, y in points.tolist():
            if not (0 <= x < shape[1] and 0 <= y < shape[0]):
                raise InputError(
                    f"the {name} click ({x:g}, {y:g}) lies outside the {shape[1]}x{shape[0]} frame. "
                    "Give it as (x, y) in pixels, from the top left."
                )
            if clicks.setdefault((int(x), int(y)), polyp) != polyp:
                raise InputError(f"the pixel ({int(x)}, {int(y)}) is both a foreground and a background click")
    return [Click(*point, polyp) for point, polyp in clicks.items()]


def as_polyp_box(box: Any, shape: tuple[int, ...]) -> Box:
    """The part of a box that lies in a frame of (H, W, ...) ``shape``, to the nearest pixels."""
    edges = _numbers(box)
    if edges is None or edges.shape != (4,):
        raise InputError(f"box must be four numbers of pixels (left, top, right, bottom), got {box!r:.80}")
    inside = Box(*np.rint(edges).clip(0, [shape[1], shape[0]] * 2).astype(int).tolist())
    if inside.width <= 0 or inside.height <= 0:
        raise InputError(
            f"the box {box!r} holds no pixel of the {shape[1]}x{shape[0]} frame. Give it as (left, top, right, bottom)."
        )
    return inside


def as_mask(mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    """An (H, W) bool copy of a mask of bools, or of 0 and one other whole number."""
    given = np.asarray(mask)
    if given.shape != shape[:2]:
        raise InputError(f"mask must have the frame's shape {shape[:2]}, got {given.shape}")
    if given.dtype != bool and not (given.dtype.kind in "uif" and np.isin(given, (0, max(1, given.max()))).all()):
        raise InputError(f"mask must be bool, or hold 0 and one other value, got other {given.dtype} values")
    return given.astype(bool, order="C")


def _numbers(given: Any) -> np.ndarray | None:
    try:
        numbers = np.asarray(given)
    except ValueError:  # rows of different lengths
        return None
    return (
        numbers.astype(float) if numbers.ndim and numbers.dtype.kind in "uif" and np.isfinite(numbers).all() else None
    )
