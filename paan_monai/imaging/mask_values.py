"""Which pixels of a saved mask mean "polyp": the one rule behind every way that people store them."""

import cv2
import numpy as np

from paan_monai.errors import InputError

NOISE = 31  # compression leaves up to this much on a black background
_SOLID = 17  # a patch this wide is larger than any JPEG block, so it was drawn


def to_mask(samples: np.ndarray, source: object, *, lossy: bool = False) -> np.ndarray:
    """(H, W) bool from grey, RGB or RGBA samples of any depth; ``lossy`` says that they came from a JPEG."""
    mask = _cut(_without_alpha(_bytes(samples, source, labels=True)), source, lossy)
    if min(mask.shape) >= _SOLID and mask[:: mask.shape[0] - 1, :: mask.shape[1] - 1].all():
        border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
        if border.mean() > 0.75 and _has_solid_patch(~mask, 5):
            raise InputError(
                f"{source}: the mask is bright in all four corners and dark inside, so it looks inverted. "
                "Save the polyp bright on a black background."
            )
    return mask


def to_map(samples: np.ndarray, source: object, *, lossy: bool = False) -> np.ndarray:
    """(H, W) uint8 confidence. Grey levels are kept; 0/1 and coloured masks become 0/255."""
    pixels = _without_alpha(_bytes(samples, source, labels=False))
    level, coloured = _brightness(pixels)
    if coloured or level.max() == 1:
        return _cut(pixels, source, lossy).view(np.uint8) * np.uint8(255)
    return level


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
    return np.rint(samples * np.float32(255 / white)).astype(np.uint8)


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


def _cut(pixels: np.ndarray, source: object, lossy: bool) -> np.ndarray:
    """Cut halfway between the background and the darkest class."""
    level, coloured = _brightness(pixels)
    peak = int(level.max())
    if peak <= NOISE:
        return _cut_faint(level, peak, source, lossy)
    if np.count_nonzero(level == peak) == np.count_nonzero(level) < level.size:
        return level > 0
    if not lossy and _has_solid_patch(level == 1) and _has_solid_patch(level == 0):
        raise InputError(
            f"{source}: the mask has areas of 0, 1 and {peak}, and it is unclear which are polyp. "
            "Save 0 for the background and one value for the polyp."
        )
    if not cv2.countNonZero(cv2.inRange(level, np.array(NOISE + 1), np.array(254 - NOISE))):
        return level > 128
    _refuse_photograph(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if coloured else level, source)
    low = int(level.min())
    if peak - low <= NOISE:
        raise InputError(
            f"{source}: the mask is one shade all over, neither black nor white. Save an empty mask as black."
        )
    background = low if low > NOISE // 2 else 0
    classes = [value for value in _flat_levels(level) if value > low + NOISE]
    darkest = min(classes, default=peak)
    cut = 128 if darkest >= 248 and background == 0 else (background + darkest + 1) // 2
    mask = level > cut
    if coloured:
        # Where two colours meet, each pixel holds half of both and falls under the cut.
        closed = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        mask |= closed.view(bool) & (level > (background + cut) // 2)
    return mask


def _cut_faint(level: np.ndarray, peak: int, source: object, lossy: bool) -> np.ndarray:
    """A picture that looks black holds labels (0, 1, 2...) or the compression noise of an empty mask."""
    mask = level > 0
    if peak <= 1 and not lossy:
        return mask
    area = np.count_nonzero(mask)
    changes = np.count_nonzero(level[1:] != level[:-1]) + np.count_nonzero(level[:, 1:] != level[:, :-1])
    if not lossy:
        drawn = area < level.size and (changes < area or np.count_nonzero(level == peak) == area)
        return mask if drawn else np.zeros_like(mask)
    if changes < area / 2 and _has_solid_patch(mask) and _has_solid_patch(~mask):
        raise InputError(
            f"{source}: the mask's values are at most {peak} and it is a JPEG, which blurs such small labels. "
            "Save it as PNG, or with 255 for the polyp."
        )
    return np.zeros_like(mask)


def _refuse_photograph(grey: np.ndarray, source: object) -> None:
    """A mask is flat away from its outlines; a photograph is shaded."""
    inside = _eroded(grey > NOISE // 2, 7)
    white = _eroded(grey >= 255 - NOISE, 5)
    soft_edges = cv2.dilate(white, np.ones((25, 25), np.uint8))
    total, counts = np.count_nonzero(inside), _histogram(grey, cv2.subtract(inside, soft_edges))
    for value in _flat_levels(grey):
        counts[max(value - 3, 0) : value + 4] = 0
    if counts.sum() > max(total / 4, grey.size / 20):
        raise InputError(
            f"{source}: is shaded like a photograph, not flat like a mask. Check that images and masks are not swapped."
        )


def _flat_levels(level: np.ndarray) -> list[int]:
    """The values that fill an area and are far more common than their neighbours: classes, not shading or edges."""
    counts = _histogram(level)
    nearby = np.convolve(counts, np.array([1, 1, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1, 1]) / 8, mode="same")
    spikes = np.flatnonzero(counts > 4 * nearby).tolist()
    return [value for value in spikes if value > NOISE // 2 and _has_solid_patch(_near(level, value), 5)]


def _near(level: np.ndarray, value: int) -> np.ndarray:
    return (level >= max(value - 2, 0)) & (level <= min(value + 2, 255))


def _histogram(level: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
    return cv2.calcHist([level], [0], where, [256], [0, 256]).ravel()


def _has_solid_patch(mask: np.ndarray, side: int = _SOLID) -> bool:
    return bool(np.count_nonzero(mask) >= side * side and _eroded(mask, side).any())


def _eroded(mask: np.ndarray, side: int) -> np.ndarray:
    return cv2.erode(mask.view(np.uint8), np.ones((side, side), np.uint8), borderValue=[0])
