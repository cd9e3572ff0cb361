"""How well a frame shows a polyp, by which an event's best frame is chosen."""

import cv2
import numpy as np

from paan_monai.segmentation.field_of_view import Box

SIDE = 96  # samples across the polyp: a distant one has too few pixels to look sharp at this size
DARK, GLARE = 60, 235  # grey levels between which tissue is well lit
RIM = 0.02  # of the view's side: a polyp that comes this near to its edge may be cut off
CUT_OFF = 0.25  # what is left of such a polyp's clarity


def clarity(rgb: np.ndarray, polyp: Box, view: Box) -> float:
    """Sharpness, times the share that is well lit, and less if cut off by the edge of the ``view``. From 0 up.

    ``rgb`` is the (H, W, 3) uint8 frame. The figure only ranks one polyp's frames.
    """
    grey = cv2.cvtColor(cv2.resize(polyp.crop(rgb), (SIDE, SIDE), interpolation=cv2.INTER_LINEAR), cv2.COLOR_RGB2GRAY)
    detail = np.abs(cv2.Laplacian(cv2.GaussianBlur(grey.astype(np.float32), (5, 5), 0), -1))
    sharpness = float(np.sqrt(detail).mean()) ** 2  # by roots, or a few spots of glare would decide
    lit = cv2.countNonZero(cv2.inRange(grey, np.array(DARK), np.array(GLARE))) / grey.size
    across = min(polyp.left - view.left, view.right - polyp.right) / view.width
    down = min(polyp.top - view.top, view.bottom - polyp.bottom) / view.height
    return sharpness * lit * (1 if min(across, down) > RIM else CUT_OFF)
