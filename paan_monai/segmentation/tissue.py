"""The tissue's own shape, which is all that a picture of a frame may show: the rest often holds the patient's name.

A screen's ground, panels and insets are flat colours once their text is removed. The tissue is the largest body of
other colours. A view is convex, so the body's hull is shown too, but only where it is dark and has no text.
"""

import cv2
import numpy as np

from paan_monai.segmentation.field_of_view import FLAT, GRAPHIC, REDDISH, SAMPLES, TEXT_KERNEL, corner_colour

GLARE = 225  # the red from which tissue may be flat and have no colour
FLAT_KERNEL = np.ones((7, 7), np.uint8)  # in samples: the least patch of one colour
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
    black = (level < GRAPHIC) & (level - solid[..., 1] < REDDISH)
    screen = black & (cv2.boxFilter((marks > GRAPHIC).view(np.uint8), -1, (11, 5), normalize=False) >= 6)
    if (ground := corner_colour(solid)) is not None and ground[0] < GLARE:
        # A codec leaves dark specks around text, so all that is darker than a dark ground is ground too.
        screen |= cv2.inRange(solid, ground - (GRAPHIC if ground.max() < GRAPHIC else FLAT), ground + FLAT / 2) > 0
    for plain in solid, cv2.morphologyEx(sampled, cv2.MORPH_CLOSE, TEXT_KERNEL):  # without light text, then dark
        screen |= _panels(plain, grey, screen)
    for side, shades in zip(_sides(screen), _sides(grey), strict=True):
        side[:, : _bar_width(side, shades)] = True

    body = _body(~screen)
    hull = np.zeros(body.shape, np.uint8) if before is None else before.astype(np.uint8)
    if body.any():
        cv2.fillConvexPoly(hull, cv2.convexHull(cv2.findNonZero(body.view(np.uint8))), 1)
    text = cv2.dilate(((marks > 2 * FLAT) & ~body).view(np.uint8), TEXT_KERNEL)
    return body | ((hull > text) & (level < GRAPHIC))


def _brightest(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(rgb)
    return np.maximum(np.maximum(red, green), blue)


def _sides(array: np.ndarray) -> list[np.ndarray]:
    """Four views of an array, whose first columns are its left, right, top and bottom."""
    return [array, array[:, ::-1], array.T, array.T[:, ::-1]]


def _panels(plain: np.ndarray, grey: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Where ``plain``, the picture without text, has a flat colour that bears text or is unlike any tissue's."""

    def near(colour: tuple[float, ...], by: float) -> np.ndarray:
        return cv2.inRange(plain, np.subtract(colour, by), np.add(colour, by)) > 0

    level, panels = _brightest(plain), np.zeros_like(known)
    change = cv2.morphologyEx(cv2.cvtColor(plain, cv2.COLOR_RGB2GRAY), cv2.MORPH_GRADIENT, FLAT_KERNEL)
    flat = ((change < FLAT / 2) & ~known).view(np.uint8)
    strokes = cv2.absdiff(grey, level)[3:-3, 3:-3] > GRAPHIC
    for outline in cv2.findContours(flat, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if cv2.contourArea(outline) < 20:
            continue
        patch = cv2.fillPoly(np.zeros_like(flat), [outline], 1) & flat
        red, *others = colour = cv2.mean(plain, patch)[:3]
        if np.count_nonzero(patch[3:-3, 3:-3] & strokes) > 20:
            panels |= near(colour, FLAT / 2)
        elif red - max(others) < REDDISH and red < GLARE:
            same = near(colour, FLAT / 2)  # dyed tissue can be flat too, but it shades off into what is around it
            if max(colour) < 3 * FLAT or np.count_nonzero(same) > 0.7 * np.count_nonzero(near(colour, 2 * FLAT)):
                panels |= same
    return panels


def _bar_width(screen: np.ndarray, grey: np.ndarray) -> int:
    """How many of the first columns are a bar: both its ends step down at once to the screen's ground."""
    ends = np.sort(np.stack([grey[:12, :30], grey[-12:, :30]]), axis=1)[:, 3].astype(np.int16)
    steps = (ends[:, :-2] - ends[:, 2:] > FLAT).all(axis=0) & screen[[6, -7], 4:32].all(axis=0)
    return int(np.flatnonzero(steps)[-1]) + 2 if steps.any() else 0


def _body(lit: np.ndarray) -> np.ndarray:
    """The largest region that reaches the picture's middle, without holes, and without the insets that it touches."""
    thick = cv2.morphologyEx(lit.view(np.uint8), cv2.MORPH_OPEN, TEXT_KERNEL, borderValue=0)
    outlines, _ = cv2.findContours(thick, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for outline in sorted(outlines, key=cv2.contourArea, reverse=True):
        body = cv2.fillPoly(np.zeros_like(thick), [outline], 1).view(bool)
        if body[MIDDLE, MIDDLE].any():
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
