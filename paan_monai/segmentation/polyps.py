"""Measuring the polyps in a mask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from paan_monai.segmentation.field_of_view import Box


@dataclass(frozen=True)
class Polyp:
    """One 8-connected region of a mask, in the frame's pixels.

    Attributes:
        box: the smallest box that holds it.
        outline: (N, 2) int32 x, y: the corners of the polygon through its outermost pixels.
        area: its number of pixels.
        diameter: the longest distance between two corners of its pixels.
        confidence: in 0..1, as ``ModelSettings.confidence`` gives it.
        holes: for each hole, the polygon through the pixels around it, like ``outline``.
        class_name: its class, if the model tells classes, and ``class_probability`` that class's share of the softmax.
    """

    box: Box
    outline: np.ndarray = field(repr=False, compare=False)
    area: int
    diameter: float
    confidence: float
    holes: Sequence[np.ndarray] = field(default=(), repr=False, compare=False)
    class_name: str | None = field(default=None, compare=False)
    class_probability: float | None = field(default=None, compare=False)


def find_polyps(mask: np.ndarray, confidence_at: Callable[[np.ndarray], np.ndarray]) -> list[Polyp]:
    """The regions of an (H, W) bool mask, the most confident first and then the largest.

    ``confidence_at`` gives the confidence of the regions that hold each of (N, 2) x, y pixels.
    """
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return []
    window = mask[y : y + height, x : x + width].view(np.uint8)
    contours, hierarchy = cv2.findContours(window, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE, offset=(x, y))
    parents = hierarchy.reshape(-1, 4)[:, 3].tolist()
    rings: dict[int, list[np.ndarray]] = {}  # a region's outline comes before its holes
    for index, (contour, parent) in enumerate(zip(contours, parents, strict=True)):
        rings.setdefault(index if parent < 0 else parent, []).append(contour.reshape(-1, 2))
    starts = np.array([outline[0] for outline, *_ in rings.values()])
    if len(rings) == 1:
        measures = [[0, 0, width, height, cv2.countNonZero(window)]]
    else:
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(window, connectivity=8)
        measures = statistics[labels[starts[:, 1] - y, starts[:, 0] - x]].tolist()
    polyps = [
        Polyp(Box(x + left, y + top, x + left + w, y + top + h), outline, area, _diameter(outline), confidence, holes)
        for (outline, *holes), (left, top, w, h, area), confidence in zip(
            rings.values(), measures, confidence_at(starts).tolist(), strict=True
        )
    ]
    return sorted(polyps, key=lambda polyp: (-polyp.confidence, -polyp.area))


def _diameter(outline: np.ndarray) -> float:
    x, y = cv2.convexHull(outline).reshape(-1, 2).T
    return float(np.sqrt(((np.abs(x - x[:, None]) + 1) ** 2 + (np.abs(y - y[:, None]) + 1) ** 2).max()))
