"""Finding the endoscope's field of view among a recording's borders, text panel and insets.

Brightness cannot tell a border from dark tissue, so a row or column counts as border only if, with thin text removed,
it is one flat colour that is no redder than the frame's corners. The field of view is the largest block of the others.
"""

import math
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np

from paan_monai.errors import InputError

SAMPLES = 120  # lines examined across the frame's shorter side; edges are then placed to the pixel
TEXT_KERNEL = np.ones((5, 5), np.uint8)  # in samples: anything bright and thinner than this is text
FLAT = 8  # grey levels by which a border may vary
REDDISH = 2  # grey levels by which red exceeds both green and blue in tissue that is otherwise flat
GRAPHIC = 48  # grey levels by which text and insets stand out from the border
SMALLEST_SIDE = 0.2  # a field of view is at least this share of the frame's shorter side


class Box(NamedTuple):
    """A rectangle of pixels; ``right`` and ``bottom`` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def corners(self) -> list[list[int]]:
        """The x, y of each, clockwise from the top left."""
        return [[self.left, self.top], [self.right, self.top], [self.right, self.bottom], [self.left, self.bottom]]

    def crop(self, array: np.ndarray) -> np.ndarray:
        """A view of this part of an (H, W, ...) array."""
        return array[self.top : self.bottom, self.left : self.right]

    def union(self, other: "Box") -> "Box":
        return Box(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def check_inside(self, shape: tuple[int, ...]) -> None:
        """Refuse a box that is empty or reaches outside a frame of this (H, W, ...) shape."""
        if not (0 <= self.left < self.right <= shape[1] and 0 <= self.top < self.bottom <= shape[0]):
            raise InputError(
                f"the field of view {tuple(self)} does not lie inside the {shape[1]}x{shape[0]} frame. "
                "Give it as left, top, right, bottom in pixels."
            )


def find_field_of_view(rgb: np.ndarray) -> Box:
    """The box around the tissue in an (H, W, 3) uint8 RGB frame, and wider wherever its edge is unclear."""
    height, width = rgb.shape[:2]
    whole = Box(0, 0, width, height)
    step = max(1, round(min(height, width) / SAMPLES))
    if min(height, width) < 32:
        return whole
    sampled = cv2.resize(rgb, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_NEAREST)
    solid = cv2.morphologyEx(sampled, cv2.MORPH_OPEN, TEXT_KERNEL)
    if (ground := corner_colour(solid)) is not None and ground[0] - ground[1:].max() >= REDDISH / 2:
        sampled, solid = (cv2.subtract(each, (ground - ground.min()).round()[None]) for each in (sampled, solid))
    turned = cv2.transpose(solid)

    # Each pass looks only inside the last, so a border within a border of another shade goes too.
    rows, columns = slice(0, solid.shape[0]), slice(0, solid.shape[1])
    smallest = SMALLEST_SIDE * min(solid.shape[:2])
    for _ in range(4):
        before = rows, columns
        columns = _without_insets(solid[rows], _tissue_lines(solid[rows], columns))
        if columns.stop - columns.start >= smallest:
            rows = _tissue_lines(turned[columns], rows)
        if min(rows.stop - rows.start, columns.stop - columns.start) < smallest:
            return _clear_of_text(sampled, solid, step, whole)
        if (rows, columns) == before:
            break

    # No endoscope has a view this narrow or this flat, so part of it is too dark to see.
    aspect = (columns.stop - columns.start) / (rows.stop - rows.start)
    left, right = _edges(rgb, sampled, solid, rows, columns, step, unseen=aspect < 0.7)
    top, bottom = _edges(rgb.swapaxes(0, 1), sampled.swapaxes(0, 1), turned, columns, rows, step, unseen=aspect > 2)
    return Box(left, top, right, bottom)


def corner_colour(solid: np.ndarray) -> np.ndarray | None:
    """The darkest RGB colour that two corners of a picture without text share, which is that of the screen itself."""
    ends = slice(4), slice(-4, None)
    corners = sorted((cv2.mean(solid[rows, columns])[:3] for rows in ends for columns in ends), key=sum)
    shared = next((pair for pair in combinations(corners, 2) if math.dist(*pair) <= FLAT / 2), None)
    return np.add(*shared) / 2 if shared else None


def _clear_of_text(sampled: np.ndarray, solid: np.ndarray, step: int, whole: Box) -> Box:
    """For a frame with no view to be seen, as when the lamp is off: the widest band of columns without text."""
    text = ((sampled - solid > 2 * GRAPHIC) & (solid < GRAPHIC)).any(axis=2).sum(axis=0) > 1
    bands = _runs(np.convolve(text, np.ones(7), "same") == 0)
    if not len(bands) or np.diff(bands).max() < len(text) / 3:
        return whole
    start, stop = bands[np.diff(bands).argmax()].tolist()
    return whole._replace(left=start * step, right=whole.right if stop == len(text) else stop * step)


def _runs(flags: np.ndarray) -> np.ndarray:
    """The (N, 2) starts and stops of the stretches of True."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _tissue_lines(solid: np.ndarray, within: slice) -> slice:
    """The widest run of columns that are not border; an empty one if all are."""
    part = solid[:, within]
    mean = part.sum(axis=0, dtype=np.int32) / len(part)
    # A codec leaves dark specks around text, so a border may stray further below its mean than above it.
    shaded = (part.max(axis=0) - mean > FLAT / 2) | (mean - part.min(axis=0) > 2 * FLAT)
    tissue = shaded.any(axis=1) | (mean[:, 0] - mean[:, 1:].max(axis=1) >= REDDISH)
    runs = _runs(tissue)
    if not len(runs):
        return slice(0, 0)
    start, stop = runs[np.diff(runs).argmax()].tolist()
    red = part[[0, len(part) // 2, -1], :, 0].astype(np.int16)
    start, stop = start - _unlit_width(red[:, :start][:, ::-1]), stop + _unlit_width(red[:, stop:])
    return slice(within.start + start, within.start + stop)


def _unlit_width(red: np.ndarray) -> int:
    """How many of the first columns are an unlit part of the view: flat grey, up to where its darker corners show."""
    top, middle, bottom = red
    level = np.logical_and.accumulate(np.abs(middle - middle[:1]) <= FLAT)
    corners = np.flatnonzero(level & (middle - np.maximum(top, bottom) > FLAT) & (middle < GRAPHIC))
    return int(corners[-1]) + 1 if len(corners) else 0


def _without_insets(solid: np.ndarray, columns: slice) -> slice:
    """Drop the columns of an inset that touches the view's left or right side, if a whole view is left."""
    part = solid[:, columns]
    left, right = _inset_width(part), _inset_width(part[:, ::-1])
    if part.shape[1] - left - right < 0.75 * len(part):
        return columns
    return slice(columns.start + left, columns.stop - right)


def _inset_width(solid: np.ndarray) -> int:
    """How many of the first columns hold one low rectangle and little else. Tissue has no such straight outline."""
    if solid.shape[1] < 16:
        return 0
    column = solid[:, 2].max(axis=1)  # clear of the rectangle's blurred side
    lit = int(np.partition(column, len(column) // 4)[len(column) // 4]) + 3 * FLAT
    runs = _runs(column > lit)
    if not len(runs):
        return 0
    top, bottom = runs[np.diff(runs).argmax()].tolist()
    if not 8 <= bottom - top <= 0.6 * len(column):
        return 0
    shown = np.maximum.reduce([solid[..., channel] for channel in range(3)]) > lit - 2 * FLAT
    above, below = shown[: max(0, top - 2)], shown[bottom + 2 :]
    busy = above[-1:].any(axis=0) | below[:1].any(axis=0) | (above.sum(axis=0) + below.sum(axis=0) > len(column) / 8)
    filled = shown[top:bottom].mean(axis=0) > 0.5
    width = 2 + int((busy | ~filled)[2:].argmax())
    if width < 16 or shown[[top + 1, bottom - 2], :width].mean() < 0.8:
        return 0
    red, green, _ = solid[top:bottom, :width].mean(axis=(0, 1))
    return 0 if red > green and top < len(column) / 2 < bottom else width  # the view's own tip, between blanked text


def _edges(
    rgb: np.ndarray, sampled: np.ndarray, solid: np.ndarray, rows: slice, columns: slice, step: int, *, unseen: bool
) -> tuple[int, int]:
    """The left and right edge, in pixels, of a block of samples."""
    lines = rgb[rows.start * step : rows.stop * step : step]
    sampled, solid = sampled[rows], solid[rows]
    width, count = rgb.shape[1], solid.shape[1]

    def inset_from(direction: int, first: int, offset: int) -> int:
        """The distance from one side of the frame to the edge; the samples lie at ``offset + i * step`` from it."""
        raw, opened = sampled[:, ::direction], solid[:, ::direction]
        if first and (unseen or _fades(opened, first) or _goes_on(opened, first)):
            # Where the tissue ends is not seen, so keep all up to the next text or inset.
            graphics = raw[:, :first].max(axis=0).max(axis=1) > int(opened[:, first - 1].min()) + GRAPHIC
            if not graphics.any():
                return 0
            first = min(first, int(np.flatnonzero(graphics)[-1]) + 4)
            return offset + (first - 1) * step
        start = offset + (first - 1) * step if first else 0
        red = lines[:, ::direction][:, start : offset + (first + 2) * step + 1, 0].astype(np.int16)
        if not first and red[:, 0].max() > 2 * FLAT + red[:, 0].min():
            return 0
        # The edge is the first column in which many rows change a little, or a few by more than any noise.
        change = np.abs(red - red[:, :1])
        begun = ((change > FLAT).mean(axis=0) > 1 / 8) | ((change > 3 * FLAT).mean(axis=0) > 1 / 32)
        return start + int(begun.argmax())

    last_offset = width - 1 - (count - 1) * step
    return inset_from(1, columns.start, 0), width - inset_from(-1, count - columns.stop, last_offset)


def _fades(solid: np.ndarray, first: int) -> bool:
    """Whether the tissue that starts at column ``first`` comes in with no step."""
    near = solid[:, first - 1 : first + 6].astype(np.int16)
    return bool(np.abs(near[:, 2:] - near[:, :-2]).max() <= 2 * FLAT)


def _goes_on(solid: np.ndarray, first: int) -> bool:
    """Whether each of the columns just before ``first`` is shaded and warm in colour, however faintly."""
    outside = solid[:, max(0, first - 6) : first].astype(np.int16)
    red, blue = outside[..., 0], outside[..., 2]
    return bool(first >= 4 and np.ptp(red, axis=0).min() >= 3 and (red - blue).mean(axis=0).min() >= 1)
