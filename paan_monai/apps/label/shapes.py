"""The clients' shapes: the points and boxes that they send, and polygons that a person can edit."""

from collections.abc import Iterator, Mapping
from typing import Any

import cv2
import numpy as np

from paan_monai.errors import InputError
from paan_monai.segmentation.polyps import Polyp

POLYGON_IOU = 0.98


def read_prompts(request: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of ``Segmenter.refine`` in a request, if any.

    CVAT sends points as x, y and ``roi`` as two corners. Slicer adds the slice to each point, and its ``roi`` is the
    two outermost pixels on each axis in turn, in either order.
    """
    prompts: dict[str, Any] = {}
    for name in ("foreground", "background"):
        if request.get(name):
            prompts[name] = _numbers(request[name], 2, (2, 3), f"{name} must be a list of [x, y] points")[:, :2]
    if request.get("roi"):
        roi = _numbers(request["roi"], 1, (4, 6), "roi must be [left, top, right, bottom]")
        corners = np.sort(roi.reshape(2, 2), 0) if len(roi) == 4 else np.sort(roi.reshape(3, 2)[:2]).T + np.c_[[0, 1]]
        prompts["box"] = corners.ravel()
    return {name: numbers.tolist() for name, numbers in prompts.items()}


def polygon(polyp: Polyp) -> list[list[int]]:
    """Few of the outline's corners, which fill nearly the same pixels. Holes are filled: CVAT's polygons have none."""
    if len(polyp.outline) < 3:  # a region one pixel wide, which CVAT would refuse
        return polyp.box.corners

    corner, shape = np.array(polyp.box[:2], np.int32), (polyp.box.height, polyp.box.width)
    outline, tolerance = polyp.outline - corner, max(1.5, polyp.diameter / 80)
    whole = cv2.fillPoly(np.zeros(shape, np.uint8), [outline], [1])
    while tolerance > 0.4:
        corners = cv2.approxPolyDP(outline, tolerance, closed=True).reshape(-1, 2)
        if len(corners) > 2 and all(
            cv2.countNonZero(drawn & whole) >= POLYGON_IOU * cv2.countNonZero(drawn | whole)
            for drawn in _fillings(corners, shape)
        ):
            return (corners + corner).tolist()
        tolerance *= 0.85
    return polyp.outline.tolist()


def _fillings(corners: np.ndarray, shape: tuple[int, int]) -> Iterator[np.ndarray]:
    """Some programs fill every pixel along a polygon's edge, and others only those whose centres are not outside."""
    yield (drawn := cv2.fillPoly(np.zeros(shape, np.uint8), [corners], [1]))
    edge: Any = cv2.findNonZero(cv2.polylines(np.zeros_like(drawn), [corners], True, [1]))
    for x, y in edge.reshape(-1, 2).tolist():
        drawn[y, x] = cv2.pointPolygonTest(corners, (x, y), False) >= 0
    yield drawn


def _numbers(given: Any, dimensions: int, lengths: tuple[int, ...], rule: str) -> np.ndarray:
    try:
        numbers = np.array(given, float)
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if numbers.ndim != dimensions or numbers.shape[-1] not in lengths:
        raise InputError(f"{rule} in pixels, got {given!r:.80}.")
    return numbers
