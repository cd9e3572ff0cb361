"""Reading and writing masks and maps. Polyp is every class that stands out from the ground at a mask's border."""

from pathlib import Path

import cv2
import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.annotations.labels import is_address, read_classes
from paan_monai.imaging.pictures import write_picture
from paan_monai.imaging.source import only_frame, open_source

NOISE = 31  # compression leaves up to this much on a black background
_SMALLEST = 17  # a narrower picture has too little border to judge by


def read_mask(path: str | Path) -> np.ndarray:
    """Read a mask, however it was saved, as (H, W) bool. One that is ambiguous raises InputError.

    ``path`` may also be the address of a label in an annotation tool's export.
    """
    if is_address(path):
        return read_classes(path).indices > 0
    source = open_source(path)
    return to_mask(only_frame(source), path, lossy=source.lossy)


def read_map(path: str | Path) -> np.ndarray:
    """Read a saved prediction as (H, W) uint8, where 255 is certain. Labels and coloured masks become 0/255."""
    source = open_source(path)
    samples = only_frame(source)
    level, coloured = _brightness(_without_alpha(_bytes(samples, path, labels=False)))
    fractions = samples.dtype.kind == "f" and samples.max() <= 1
    labels = not fractions and _looks_like_labels(level)
    if labels and not coloured and not between(level, 1, NOISE).any():
        raise _unclear(path, f"is flat and at most {level.max()}, which may be a label or a low probability")
    return to_mask(samples, path, lossy=source.lossy).view(np.uint8) * np.uint8(255) if coloured or labels else level


def write_mask(path: str | Path, mask: np.ndarray) -> None:
    """Write an (H, W) bool mask as 8-bit grey, 0 and 255."""
    write_picture(path, np.asarray(mask, bool).view(np.uint8) * np.uint8(255))


def write_map(path: str | Path, probabilities: np.ndarray) -> None:
    """Write (H, W) floats in 0..1 as 8-bit grey; 0.5 and more become 128 and more."""
    levels = np.rint(probabilities.clip(0, 1) * np.float32(255)).astype(np.uint8)
    if _looks_like_labels(levels):  # it would be read back as a mask, so it moves by one level
        levels = np.maximum(levels, 1) if levels.max() > 1 else np.zeros_like(levels)
    write_picture(path, levels)


def check_same_size(name: object, shape: tuple[int, ...], other: object, other_shape: tuple[int, ...]) -> None:
    """Refuse a mask or map of (H, W) ``shape`` that is not the size of what it belongs to. Nothing is resized."""
    if shape != other_shape:
        turned = " One may be rotated by its EXIF tag." if shape == other_shape[::-1] else ""
        raise InputError(
            f"{name} is {shape[1]}x{shape[0]}, but {other} is {other_shape[1]}x{other_shape[0]}.{turned} "
            "Save masks and maps at their frame's size."
        )


def to_mask(samples: np.ndarray, source: object, *, lossy: bool = False) -> np.ndarray:
    """(H, W) bool from grey, RGB or RGBA samples of any depth; ``lossy`` says that they came from a JPEG."""
    pixels = _without_alpha(_bytes(samples, source, labels=True))
    level, coloured = _brightness(pixels)
    low, peak = int(level.min()), int(level.max())
    if not coloured and (low >= 255 - NOISE or (low == peak == 1 and not lossy)):
        return np.ones(level.shape, bool)
    if peak <= NOISE and (low == peak or not _is_drawn(level)):
        return np.zeros(level.shape, bool)
    shaded = between(level, NOISE + 1, 254 - NOISE).any()
    if shaded:
        _refuse_photograph(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if coloured else level, source)
    level = _above_ground(pixels, level, source)
    darkest = _darkest_class(level, lossy)
    if lossy and darkest <= NOISE:
        raise _unclear(source, f"has a class as faint as {darkest} and is a JPEG, which blurs such small labels")
    if darkest == 1 and peak == 255:
        raise _unclear(source, "has areas of 0, 1 and 255, and it is unclear which are polyp")
    cut = 128 if darkest >= 248 else darkest // 2
    mask = level > cut
    if coloured and shaded:
        # Where two colours meet, each pixel holds half of both and falls under the cut.
        closed = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        mask |= closed.view(bool) & (level > cut // 2)
    return mask


def _looks_like_labels(level: np.ndarray) -> bool:
    """Whether (H, W) uint8 levels under 128 rise straight from 0, where probabilities would climb step by step."""
    peak = level.max()
    if not 1 < peak < 128:
        return bool(peak == 1)
    beside_ground = cv2.erode(level, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) == 0
    return _is_drawn(level) and 2 * _steps(level > 0) > _steps(level) and level[beside_ground].max(initial=0) == peak


def _unclear(source: object, fault: str) -> InputError:
    return InputError(f"{source}: {fault}. Save a mask as PNG, with 0 for the background and 255 for the polyp.")


def _bytes(samples: np.ndarray, source: object, *, labels: bool) -> np.ndarray:
    """Bring any depth to uint8. Small whole numbers are kept, since they are labels or 8-bit levels."""
    if samples.dtype == np.uint8:
        return samples
    if samples.ndim == 3 and samples.shape[2] in (2, 4):
        parts = (samples[..., :-1], samples[..., -1:])
        return np.dstack([_bytes(part, source, labels=labels) for part in parts])
    low, high = float(samples.min()), float(samples.max())
    if not (low >= 0 and high <= 65535):
        raise InputError(
            f"{source}: values from {low:.4g} to {high:.4g} are neither a mask nor probabilities. "
            "Save 0 for the background and 1 or 255 for the polyp; apply the sigmoid to logits."
        )
    white = 1.0 if samples.dtype.kind == "f" and high <= 1 else 255.0
    if high > 255:
        white = high if labels else 65535.0
    scaled = np.rint(samples * np.float32(255 / white)).astype(np.uint8)
    return np.maximum(scaled, samples >= 1) if labels else scaled


def _without_alpha(pixels: np.ndarray) -> np.ndarray:
    """Grey or RGB that holds the shape, whether it was drawn in the colours or in the alpha channel."""
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] in (1, 3):
        return pixels[..., 0] if pixels.shape[2] == 1 else pixels
    alpha = np.ascontiguousarray(pixels[..., -1])
    colour = np.ascontiguousarray(pixels[..., :3] if pixels.shape[2] == 4 else pixels[..., 0])
    if alpha.min() == alpha.max():
        # A wholly transparent layer is an empty mask, whatever paint it was filled with.
        return alpha if alpha.max() == 0 and (colour == colour[0, 0]).all() else colour
    visible = alpha > alpha.max() // 2
    shown = _brightness(colour)[0][visible]
    on_black = shown.max() > 0 and (shown <= shown.max() // 8).mean() >= 0.1
    # Alpha that covers most of a picture only trims it, if there is a drawing in what it shows.
    if (on_black and visible.mean() > 0.5) or (visible.mean() > 0.7 and np.ptp(shown) > NOISE):
        return colour * (visible if colour.ndim == 2 else visible[..., None])
    return alpha


def _brightness(pixels: np.ndarray) -> tuple[np.ndarray, bool]:
    """The brightest channel, in which red counts as much as white, and whether the channels differ."""
    if pixels.ndim == 2:
        return pixels, False
    red, green, blue = cv2.split(pixels)
    level = cv2.max(cv2.max(red, green), blue)
    return level, cv2.norm(level, cv2.min(cv2.min(red, green), blue), cv2.NORM_INF) > NOISE


def _above_ground(pixels: np.ndarray, level: np.ndarray, source: object) -> np.ndarray:
    """How far each pixel is from the ground: black if a corner is, else the border's own dark colour.

    White and the label 1 are never the ground, since an empty mask on them could not be told from a full one.
    """
    if min(level.shape) < _SMALLEST:
        return level
    ground, distance = np.zeros(1, np.uint8), level
    if level[:: level.shape[0] - 1, :: level.shape[1] - 1].all():
        shades = _border(level)
        ground = np.median(_border(pixels)[shades <= int(shades.min()) + NOISE], axis=0).astype(np.uint8)
        distance = _brightness(cv2.absdiff(pixels, np.full_like(pixels, ground)))[0]
    peak = int(distance.max())
    noise = NOISE if peak > NOISE else 0  # faint labels have none
    share = np.mean(_border(distance) <= noise)
    if ground.max() <= NOISE:
        found = share >= 0.5 or _is_convex(distance > noise)
    else:
        found = share >= 0.75 and ground.max() < 255 - NOISE and not _has_solid_patch(level < ground.max() // 2)
    if not found or (ground.any() and peak <= NOISE):
        raise _unclear(source, "has no black background: it looks inverted, is one shade, or has labels from 1 up")
    return distance


def _is_convex(mask: np.ndarray) -> bool:
    """Whether its hull takes in under a tenth of the rest, as a large polyp's does. The ground around one is hollow."""
    hull = cv2.convexHull(np.argwhere(mask)[:, ::-1].astype(np.int32))
    covered = cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), hull, [1])
    return bool(10 * np.count_nonzero(covered[~mask]) < np.count_nonzero(~mask))


def _border(array: np.ndarray) -> np.ndarray:
    return np.concatenate([array[0], array[-1], array[:, 0], array[:, -1]])


def _darkest_class(level: np.ndarray, lossy: bool) -> int:
    """The lowest level that was drawn, rather than left by a soft edge or by compression."""
    lowest, peak = int((level - np.uint8(1)).min()) + 1, int(level.max())  # 0 wraps round to the top
    if lowest == peak or peak <= NOISE:
        return lowest
    if not lossy and 2 * _steps(area := level == lowest) < np.count_nonzero(area):
        return lowest
    # An eighth of the peak is still black: CVC-ClinicDB has such areas where a polyp leaves the field of view.
    if not _has_solid_patch(between(level, peak // 8 + 1, 254 - NOISE)):
        return peak
    return min((value for value in _flat_levels(level) if value > peak // 8), default=peak)


def _is_drawn(level: np.ndarray) -> bool:
    """Whether faint values are labels. Noise changes from pixel to pixel."""
    area = np.count_nonzero(level)
    return bool(np.count_nonzero(level == level.max()) == area or _steps(level) < area)


def _steps(level: np.ndarray) -> int:
    """The number of neighbouring pixels that differ."""
    return int(np.count_nonzero(level[1:] != level[:-1]) + np.count_nonzero(level[:, 1:] != level[:, :-1]))


def _refuse_photograph(grey: np.ndarray, source: object) -> None:
    """A mask is flat away from its outlines; a photograph is shaded."""
    inside = _eroded(grey > NOISE // 2, 7)
    white = _eroded(grey >= 255 - NOISE, 5)
    soft_edges = cv2.dilate(white, np.ones((25, 25), np.uint8))
    total, counts = np.count_nonzero(inside), histogram(grey, cv2.subtract(inside, soft_edges))
    for value in _flat_levels(grey):
        counts[max(value - 3, 0) : value + 4] = 0
    if counts.sum() > max(total / 4, grey.size / 20):
        raise InputError(
            f"{source}: is shaded like a photograph, not flat like a mask. Check that images and masks are not swapped."
        )


def _flat_levels(level: np.ndarray) -> list[int]:
    """The values that fill an area and are far more common than their neighbours: classes, not shading or edges."""
    counts = histogram(level)
    nearby = np.convolve(counts, np.array([1, 1, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1, 1]) / 8, mode="same")
    spikes = np.flatnonzero(counts > 4 * nearby).tolist()
    return [value for value in spikes if value > 2 and _has_solid_patch(between(level, value - 2, value + 2))]


def between(level: np.ndarray, low: int, high: int) -> np.ndarray:
    """(H, W) uint8: 255 where the level is from ``low`` to ``high``, and 0 elsewhere."""
    return cv2.inRange(level, np.array(low), np.array(high))


def histogram(level: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
    """(256,) counts of the values in (H, W) uint8."""
    return cv2.calcHist([level], [0], where, [256], [0, 256]).ravel()


def _has_solid_patch(mask: np.ndarray) -> bool:
    return bool(np.count_nonzero(mask) >= 25 and _eroded(mask, 5).any())


def _eroded(mask: np.ndarray, side: int) -> np.ndarray:
    return cv2.erode(mask.view(np.uint8), np.ones((side, side), np.uint8), borderValue=[0])
