"""Scores of a mask as a set of regions: which polyps are found, which marks are right, and how far off the edge is."""

from dataclasses import dataclass

import cv2
import numpy as np

from paan_monai.metrics.formulas import distances_to, squared
from paan_monai.metrics.scores import as_binary

MIN_OVERLAP = 0.25
SPECK_SHARE = 1e-4


@dataclass(frozen=True, kw_only=True, slots=True)
class RegionScores:
    """One image's 8-connected regions.

    Attributes:
        polyps: regions of the truth. One under 0.01% of the frame is a speck of the drawing, unless it is the largest.
        found: polyps of which at least a quarter is marked.
        marks: regions of the mask, however small.
        correct: marks of which at least a quarter lies on polyp.
        hd95: the 95th-percentile Hausdorff distance in pixels, or None where either mask is empty.
    """

    polyps: int
    found: int
    marks: int
    correct: int
    hd95: float | None


def match_regions(mask: np.ndarray, truth: np.ndarray) -> RegionScores:
    """Compare two (H, W) bool masks region by region, in time that does not grow with the number of regions."""
    mask, truth = as_binary(mask, mask.shape, "mask"), as_binary(truth, mask.shape, "truth")
    speck = SPECK_SHARE * truth.size
    x, y, width, height = cv2.boundingRect(mask | truth)
    mask, truth = (array[y : y + max(height, 1), x : x + max(width, 1)] for array in (mask, truth))
    areas, found = _overlaps(truth, mask)
    polyps = areas >= min(speck, areas.max(initial=0))
    _, correct = _overlaps(mask, truth)
    return RegionScores(
        polyps=int(polyps.sum()),
        found=int(found[polyps].sum()),
        marks=len(correct),
        correct=int(correct.sum()),
        hd95=_hd95(mask, truth) if len(areas) and len(correct) else None,
    )


def _overlaps(regions: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each region's area, and whether enough of it lies in the other mask."""
    from skimage.measure import label  # slow to load, and plain `paan score` has no use for it

    labels, count = label(regions.view(bool), return_num=True, connectivity=2)
    areas, shared = (
        np.bincount(labels[part.view(bool)], minlength=count + 1)[1:] for part in (regions, regions & other)
    )
    return areas, shared >= MIN_OVERLAP * areas


def _hd95(mask: np.ndarray, truth: np.ndarray) -> float:
    """The larger of the two directed percentiles between the masks' edge pixels, as MONAI defines it."""
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    edges = [part > cv2.erode(part, cross, borderType=cv2.BORDER_CONSTANT, borderValue=[0]) for part in (mask, truth)]
    directed = (squared(distances_to(to.view(np.uint8))[of]) ** 0.5 for of, to in (edges, edges[::-1]))
    return max(float(np.percentile(distances, 95)) for distances in directed)
