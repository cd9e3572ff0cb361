"""The tissue's own shape, which is all that a picture of a frame may show: the rest often holds the patient's name.

A screen's ground, panels and insets are flat colours once their text is removed. The tissue is the largest body of
other colours. A view is convex, so the body's hull is shown too, but only where it is dark and has no text.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from paan_monai.segmentation.field_of_view import (
    FLAT,
    GRAPHIC,
    REDDISH,
    SAMPLES,
    SMALLEST_SIDE,
    TEXT_KERNEL,
    corner_colour,
)

GLARE = 225  # the red from which tissue may be flat and have no colour
MIDDLE = slice(SAMPLES * 2 // 5, SAMPLES * 3 // 5)


def tissue_only(view: np.ndarray, shape: np.ndarray | None = None) -> np.ndarray:
    """A copy of a frame's field of view, (H, W, 3) uint8 RGB at any scale, in which all but the tissue is black.

    Every picture of a frame is made through this. ``shape`` is from ``find_tissue``, and is found here unless given.
    """
    blank = np.pad(~(find_tissue(view) if shape is None else shape), 1, "edge")
    outlines, _ = cv2.findContours(blank.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    scale = np.divide(view.shape[1::-1], SAMPLES)
    corners = [np.floor((points - 0.5) * scale).astype(np.int32) for points in outlines]
    return cv2.fillPoly(view.copy(), corners, (0, 0, 0))


def find_tissue(view: np.ndarray, before: np.ndarray | None = None) -> np.ndarray:
    """What may be shown of a field of view, as (SAMPLES, SAMPLES) bool; nothing if no tissue can be seen.

    ``before`` is the shape in a clip's previous frame. Its parts that have turned dark stay, so it does not flicker.
    """
    sampled = cv2.resize(view, (SAMPLES, SAMPLES), interpolation=cv2.INTER_NEAREST_EXACT)
    solid = cv2.morphologyEx(sampled, cv2.MORPH_OPEN, TEXT_KERNEL)
    grey, level = _brightest(sampled), _brightest(solid)
    marks = _brightest(cv2.subtract(sampled, solid))
    lines = _dense(marks > GRAPHIC)
    screen = lines & (level < np.where(level - solid[..., 1] < FLAT / 2, GRAPHIC, 3 * FLAT))  # on black, warm or not
    if (ground := corner_colour(solid)) is not None and ground.max() < GRAPHIC:
        screen |= cv2.inRange(solid, np.zeros(3), ground + FLAT / 2) > 0  # a codec leaves darker specks around text
    screen |= _panels(sampled, screen)
    for side, shades in zip(_sides(screen), _sides(grey), strict=True):
        side[:, : _bar_width(side, shades)] = True

    body = _body(~screen)
    if np.count_nonzero(level < 3 * FLAT) > level.size / 2:  # in so dim a view, bright marks may all be text
        body &= cv2.dilate((marks > 2 * GRAPHIC).view(np.uint8), np.ones((7, 7), np.uint8)) == 0
    hull = np.zeros(body.shape, np.uint8) if before is None else before.astype(np.uint8)
    if outlines := _outlines(body):
        cv2.fillConvexPoly(hull, cv2.convexHull(np.vstack(outlines)), 1)
    text = cv2.dilate(((marks > 2 * FLAT) & ~body).view(np.uint8), np.ones((7, 7), np.uint8))
    # The outline runs up to a sample outside the body, so it gives way to the lines of text that touch it.
    body &= cv2.dilate((lines & (marks > 2 * GRAPHIC) & ~body).view(np.uint8), np.ones((3, 3), np.uint8)) == 0
    return body | ((hull > text) & (level < GRAPHIC))


def _brightest(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(rgb)
    return np.maximum(np.maximum(red, green), blue)


def _sides(array: np.ndarray) -> list[np.ndarray]:
    """Four views of an array, whose first columns are its left, right, top and bottom."""
    return [array, array[:, ::-1], array.T, array.T[:, ::-1]]


def _outlines(flags: np.ndarray) -> Sequence[np.ndarray]:
    return cv2.findContours(flags.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]


def _near(rgb: np.ndarray, colour: Sequence[float] | np.ndarray, by: float) -> np.ndarray:
    return (cv2.inRange(rgb, np.subtract(colour, by), np.add(colour, by)) > 0).view(np.uint8)


def _dense(marks: np.ndarray) -> np.ndarray:
    """Where there are as many marks as in a line of text."""
    return cv2.boxFilter(marks.view(np.uint8), -1, (11, 5), normalize=False) >= 6


def _panels(sampled: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Where the picture has a flat colour that bears text, light or dark, or that is unlike any tissue's."""
    plain = cv2.medianBlur(sampled, 5)
    marks = _brightest(cv2.absdiff(sampled, plain)) > GRAPHIC
    even = _brightest(cv2.morphologyEx(plain, cv2.MORPH_GRADIENT, TEXT_KERNEL)) <= 3 * FLAT
    change = cv2.morphologyEx(cv2.cvtColor(plain, cv2.COLOR_RGB2GRAY), cv2.MORPH_GRADIENT, TEXT_KERNEL)
    flat = (even & (change <= FLAT / 2) & ~known).view(np.uint8)
    large = [outline for outline in _outlines(flat) if cv2.contourArea(outline) > 30]
    patches = [(cv2.fillPoly(np.zeros_like(flat), [outline], 1) & flat, 20) for outline in large]
    panels, black = np.zeros_like(flat), np.zeros_like(flat)
    if (corners := corner_colour(plain)) is not None and corners.max() < GRAPHIC:
        black = _near(plain, corners, FLAT / 2)
    elif corners is not None:
        patches.append((_near(plain, corners, FLAT / 2), 3))  # in a colour that the corners share, a few marks will do

    cores = (_dense(marks) & even & (plain[..., 0] < plain[..., 2] // 2)).view(np.uint8)  # on blue
    for patch, few in patches:
        red, *others = colour = cv2.mean(plain, patch)[:3]
        written = np.count_nonzero(patch & marks) > max(few, np.count_nonzero(patch) * few / 1000)
        if (red - max(others) >= REDDISH or red >= GLARE) and not (written and red >= GRAPHIC):
            continue
        same = _near(plain, colour, FLAT / 2)
        # Dyed or unlit tissue can be flat too, but it shades off into what is around it.
        sharp = np.count_nonzero(same) > 0.7 * np.count_nonzero(_near(plain, colour, 2 * FLAT))
        if max(colour) < 3 * FLAT:
            black |= same
        elif written or sharp:
            panels |= _near(sampled, colour, FLAT) & cv2.dilate(same, TEXT_KERNEL)
            cores |= patch & flat
    panels |= cv2.dilate(cores, TEXT_KERNEL)
    panels |= (cv2.dilate(panels, TEXT_KERNEL) > 0) & marks
    return (black | cv2.morphologyEx(panels, cv2.MORPH_CLOSE, TEXT_KERNEL)).view(bool)


def _bar_width(screen: np.ndarray, grey: np.ndarray) -> int:
    """How many of the first columns are a bar: both its ends step down at once to the screen's ground."""
    ranked = np.sort(np.array([grey[:12, :30], grey[-12:, :30]], np.int16), axis=1)
    ends, even = ranked[:, 3], ranked[:, 7] - ranked[:, 2] <= 2 * FLAT  # a bar may bear text, but text is no bar
    steps = (even[:, :-2] & (ends[:, :-2] - ends[:, 2:] > FLAT) & (ends[:, 2:] < GRAPHIC)).all(axis=0)
    steps &= screen[[6, 11, -12, -7], 4:32].all(axis=0)
    return int(np.flatnonzero(steps)[-1]) + 2 if steps.any() else 0


def _body(lit: np.ndarray) -> np.ndarray:
    """The largest region that spans the picture's middle, without holes, and without the insets that it touches."""
    thick = cv2.morphologyEx(lit.view(np.uint8), cv2.MORPH_OPEN, TEXT_KERNEL, borderValue=0)
    for outline in sorted(_outlines(thick), key=cv2.contourArea, reverse=True):
        start, stop = outline.min(axis=(0, 1)), outline.max(axis=(0, 1))
        if start.max() < MIDDLE.stop and stop.min() > MIDDLE.start and min(stop - start) > SMALLEST_SIDE * SAMPLES:
            body = cv2.fillPoly(np.zeros_like(thick), [outline], 1).view(bool)
            for side in _sides(body):
                side[:, : _inset_width(side)] = False
            return body
    return np.zeros_like(lit)


def _inset_width(body: np.ndarray) -> int:
    """How many of the first columns are insets: they miss the middle rows, and most of them are alike."""
    width = int(body[MIDDLE].any(axis=0).argmax())
    columns = body.T[:width][body.T[:width].any(axis=1)]
    alike = (columns[1:] == columns[:-1]).all(axis=1)
    return width if alike.sum() >= max(6, len(alike) / 2) else 0
