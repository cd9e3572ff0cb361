"""How masks are stored, so that the check can point out those that are not plain 0 and 255."""

import cv2
import numpy as np

from paan_monai.imaging.mask_values import NOISE


def mask_style(samples: np.ndarray, *, lossy: bool) -> str:
    """What a mask's stored samples hold besides 0 and 255, or "" if nothing."""
    if samples.dtype != np.uint8:
        return f"{samples.dtype} values"
    channels = list(cv2.split(samples))
    if len(channels) in (2, 4) and channels.pop().min() < 255:
        return "transparency"
    if any(cv2.norm(channels[0], other, cv2.NORM_INF) > NOISE for other in channels[1:]):
        return "colours"
    values = np.flatnonzero(cv2.calcHist(channels, [0], None, [256], [0, 256])).tolist()
    between = [value for value in values if 0 < value < 255]
    if not between:
        return ""
    if lossy:
        return "JPEG noise" if all(min(value, 255 - value) <= NOISE for value in between) else "JPEG noise and grey"
    return (
        f"the values {', '.join(map(str, values))}" if len(values) <= 3 and values[-1] < 255 else "grey edges or levels"
    )
