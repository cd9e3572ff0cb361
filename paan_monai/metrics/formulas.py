"""The scores' formulas. All but the weighted F-measure, which is worked out near the mask, need only histograms."""

from typing import NamedTuple

import cv2
import numpy as np

from paan_monai.metrics.protocols import Reading

EPSILON = float(np.spacing(1))
_BLUR_RADIUS, _BLUR_SIGMA = 3, 5
_REACH = 100  # Further from the polyp, a pixel's weight is 2 to within 1e-6.
_NEARNESS = np.append(0.5 ** (np.sqrt(np.arange(_REACH**2)) / 5), 0)  # by squared distance
_STEPS = range(-4, 5)  # The blur reaches pixels up to 3 * sqrt(2) from the polyp.
_BAND = 256  # Rows worked on at once, which bounds memory when specks cover a large frame.


class Counts(NamedTuple):
    """Pixels that are marked and polyp (``hits``), marked, polyp, and all."""

    hits: np.ndarray
    marked: np.ndarray
    polyp: float
    total: float


def sweep(histogram: np.ndarray, values: np.ndarray) -> Counts:
    """The counts at each threshold t of 0..255, a pixel being marked where its 8-bit value is at least t.

    Args:
        histogram: (2, 256) pixels of background and polyp, by code.
        values: (256,) the probability that each code stands for.
    """
    first_marked = np.searchsorted((values * 255).astype(np.uint8), np.arange(256))
    at_least = np.zeros((2, 257))
    at_least[:, :256] = histogram[:, ::-1].cumsum(axis=1)[:, ::-1]
    false_hits, hits = at_least[:, first_marked]
    return Counts(hits, hits + false_hits, hits[0], hits[0] + false_hits[0])


def dice(counts: Counts) -> np.ndarray:
    """2 |A ∩ B| / (|A| + |B|), and 0 where both are empty."""
    return 2 * counts.hits / np.maximum(counts.marked + counts.polyp, 1)


def iou(counts: Counts) -> np.ndarray:
    """|A ∩ B| / |A or B|, and 0 where both are empty."""
    return counts.hits / np.maximum(counts.marked + counts.polyp - counts.hits, 1)


def e_measure(counts: Counts) -> np.ndarray:
    """The enhanced-alignment measure (Fan et al., 2018). It divides by N - 1, so a perfect mask scores just over 1."""
    hits, marked, polyp, total = counts
    if polyp in (0, total):
        return (marked if polyp else total - marked) / max(total - 1, 1)
    pixels = np.array([[total - marked - polyp + hits, polyp - hits], [marked - hits, hits]])
    predicted = np.arange(2).reshape(2, 1, 1) - marked / total
    true = np.arange(2).reshape(1, 2, 1) - polyp / total
    alignment = 2 * predicted * true / (predicted**2 + true**2 + EPSILON)
    return (pixels * (alignment + 1) ** 2).sum(axis=(0, 1)) / 4 / (total - 1)


def quadrant_histograms(codes: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Count pixels by quadrant around the mask's centroid, by background or polyp, and by code: (4, 2, 256) float64.

    Args:
        codes: (H, W) uint8.
        truth: (H, W) uint8, 0 or 1.
    """
    x, y, width, height = cv2.boundingRect(truth)
    row = column = 0
    if width:
        moments = cv2.moments(truth[y : y + height, x : x + width])
        row = round(y + moments["m01"] / moments["m00"]) + 1
        column = round(x + moments["m10"] / moments["m00"]) + 1
    histograms = np.zeros((4, 2, 256))
    quadrants = np.s_[:row, :column], np.s_[:row, column:], np.s_[row:, :column], np.s_[row:, column:]
    for histogram, quadrant in zip(histograms, quadrants, strict=True):
        part, inside = codes[quadrant], truth[quadrant]
        if part.size:
            x, y, width, height = cv2.boundingRect(part | inside)  # Most of a frame is 0 in both.
            if width:
                pair = [array[y : y + height, x : x + width] for array in (inside, part)]
                histogram[:] = cv2.calcHist(pair, [0, 1], None, [2, 256], [0, 2, 0, 256])
            histogram[0, 0] += part.size - width * height
    return histograms


def mae(histogram: np.ndarray, values: np.ndarray) -> float:
    """The mean absolute error, from a (2, 256) histogram and the probability that each code stands for."""
    return float((histogram[0] @ values + histogram[1] @ (1 - values)) / histogram.sum())


def s_measure(histograms: np.ndarray, values: np.ndarray) -> float:
    """The structure measure (Fan et al., 2017) with alpha = 0.5, from ``quadrant_histograms``."""
    histogram = histograms.sum(axis=0)
    background, polyp = histogram
    if not (background.any() and polyp.any()):
        return 1 - mae(histogram, values)
    objects = _object_score(polyp, values) + _object_score(background, 1 - values)
    regions = sum(_region_score(quadrant, values) for quadrant in histograms if quadrant.any())
    return max(0.0, float((objects + regions) / 2 / histogram.sum()))


def _mean_and_variance(counts: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    """Taken around the commonest value, so that a flat region's variance is exactly 0."""
    size, origin = counts.sum(), values[counts.argmax()]
    mean = origin + counts @ (values - origin) / size
    return mean, counts @ (values - mean) ** 2 / max(size - 1, 1)


def _object_score(counts: np.ndarray, values: np.ndarray) -> float:
    mean, variance = _mean_and_variance(counts, values)
    return counts.sum() * 2 * mean / (mean**2 + 1 + variance**0.5 + EPSILON)


def _region_score(histogram: np.ndarray, values: np.ndarray) -> float:
    """A quadrant's structural similarity, times its area."""
    size, polyp = histogram.sum(), histogram[1]
    mean, variance = _mean_and_variance(histogram.sum(axis=0), values)
    share, freedom = polyp.sum() / size, max(size - 1, 1)
    covariance = polyp @ (values - mean) / freedom if share < 1 else 0
    agreement = 4 * mean * share * covariance
    spread = (mean**2 + share**2) * (variance + size * share * (1 - share) / freedom)
    return size * (agreement / (spread + EPSILON) if spread else 1)


def weighted_f(reading: Reading, truth: np.ndarray, background: np.ndarray) -> float:
    """The weighted F-measure with beta² = 1, and 0 for an empty mask.

    Args:
        reading: the prediction.
        truth: (H, W) uint8, 0 or 1.
        background: (256,) the histogram of the prediction's codes outside the mask.
    """
    box = cv2.boundingRect(truth)
    if not box[2]:
        return 0.0
    codes, values = reading
    around = _grow(box, _BLUR_RADIUS)
    polyp = np.count_nonzero(truth[around])
    hits = polyp - _polyp_error(Reading(codes[around], values), truth[around])
    around = _grow(box, _REACH)
    false_hits = 2 * background @ values - _discount(Reading(codes[around], values), truth[around])
    recall, precision = hits / polyp, hits / (hits + false_hits + EPSILON)
    return float(2 * recall * precision / (recall + precision + EPSILON))


def _grow(box: cv2.typing.Rect, margin: int) -> tuple[slice, slice]:
    x, y, width, height = box
    return np.s_[max(y - margin, 0) : y + height + margin, max(x - margin, 0) : x + width + margin]


def _polyp_error(reading: Reading, truth: np.ndarray) -> float:
    """The error summed over the polyp, each pixel's being its own or its neighbourhood's, whichever is less."""
    size, margin, total = 2 * _BLUR_RADIUS + 1, _BLUR_RADIUS + _STEPS[-1], 0.0
    for top in range(0, len(truth), _BAND):
        start = max(top - margin, 0)
        rows, own_rows = np.s_[start : top + _BAND + margin], np.s_[top - start : top - start + _BAND]
        error, inside = cv2.LUT(reading.codes[rows], 1 - reading.values), truth[rows].view(bool)
        rim = np.flatnonzero(cv2.dilate(truth[rows], np.ones((size, size), np.uint8)) > truth[rows])
        error.ravel()[rim] = error.ravel()[_nearest_inside(inside, rim)]
        blurred = cv2.GaussianBlur(error, (size, size), _BLUR_SIGMA, borderType=cv2.BORDER_CONSTANT)
        total += np.minimum(error, blurred, out=blurred)[own_rows].sum(where=inside[own_rows])
    return float(total)


def _nearest_inside(inside: np.ndarray, rim: np.ndarray) -> np.ndarray:
    """For flat indices close to the mask, that of the nearest mask pixel: of several, the leftmost, then the topmost.

    A step of (dy, dx) costs 256 (dy² + dx²) + 16 (dx + 4) + (dy + 4). That splits into a pass for each axis, and the
    low bits of the least cost spell the step.
    """
    height, width = inside.shape
    far, reach = 2**14, _STEPS[-1]
    costs = np.full((height + 2 * reach, width + 2 * reach), far, np.uint16)
    costs[reach:-reach, reach:-reach][inside] = 0
    columns = np.full_like(costs[:height], far)
    for index, step in enumerate(_STEPS):
        np.minimum(columns, costs[index : index + height] + (256 * step**2 + index), out=columns)
    least = np.full(inside.shape, far, np.uint16)
    for index, step in enumerate(_STEPS):
        np.minimum(least, columns[:, index : index + width] + (256 * step**2 + 16 * index), out=least)
    low_bits = np.arange(256)
    offsets = (low_bits % 16 - reach) * width + (low_bits // 16 - reach)
    return rim + offsets.take(least.take(rim).astype(np.uint8))


def _discount(reading: Reading, truth: np.ndarray) -> float:
    """What the background's error is let off for lying near the polyp: the sum of error * 0.5^(distance / 5)."""
    codes, values = reading
    wrong = (codes >= np.searchsorted(values, 0, side="right")) > truth.view(bool)
    around = _grow(cv2.boundingRect(wrong.view(np.uint8) | truth), 0)
    codes, wrong, total = codes[around], wrong[around], 0.0
    distances = distances_to(truth[around])
    for top in range(0, len(codes), _BAND):
        rows = np.s_[top : top + _BAND]
        weights = _NEARNESS.take(squared(distances[rows][wrong[rows]]), mode="clip")
        total += np.bincount(codes[rows][wrong[rows]], weights, 256) @ values
    return float(total)


def distances_to(mask: np.ndarray) -> np.ndarray:
    """(H, W) float32: how far each pixel is from an (H, W) uint8 0/1 mask. Read the values through ``squared``."""
    return cv2.distanceTransform(mask ^ 1, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def squared(distances: np.ndarray) -> np.ndarray:
    """The squares, which are whole numbers. OpenCV's last bit varies with where the array lies in memory."""
    return (distances * distances + 0.5).astype(np.intp)
