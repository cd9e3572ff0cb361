"""A field of view that holds still over a clip, and yet follows a change of the screen's layout at once."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import reduce

import cv2
import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.source import Frame
from paan_monai.segmentation.field_of_view import SAMPLES, Box, find_field_of_view
from paan_monai.segmentation.tissue import find_tissue

LOOK_AHEAD = 6  # frames; a box that lasts for fewer is a flash or a shadow
TOLERANCE = 0.015  # of the box's longer side


def with_steady_view(
    frames: Iterable[Frame], field_of_view: Box | None = None, *, shapes: bool = False
) -> Iterator[tuple[Frame, Box, np.ndarray | None]]:
    """Each frame with its box, found here unless given, and with ``shapes`` the tissue's shape in that box."""
    last, shape = None, None
    for frame, box in ((frame, field_of_view) for frame in frames) if field_of_view else _steady_boxes(frames):
        if shapes:
            last, shape = box, find_tissue(box.crop(frame.rgb), shape if box == last else None)
        yield frame, box, shape


def _steady_boxes(frames: Iterable[Frame]) -> Iterator[tuple[Frame, Box]]:
    """The box changes only when none of the next few frames agrees with it, and grows only over tissue."""
    current: Box | None = None
    for window in _windows(frames):
        frame, own = window[0]
        boxes = [box for _, box in window]
        if current is None:
            own = max(boxes, key=lambda box: sum(_agree(box, other) for other in boxes))
        elif any(_agree(current, box) for box in boxes) or _adds_no_tissue(frame.rgb, current, own):
            yield frame, current
            continue
        current = reduce(Box.union, (box for box in boxes if _agree(own, box)))
        yield frame, current


def _windows(frames: Iterable[Frame]) -> Iterator[deque[tuple[Frame, Box]]]:
    """Each frame and its successors, with their own boxes. A clip that breaks off gives its good frames first."""
    window: deque[tuple[Frame, Box]] = deque()
    failure = None
    try:
        for frame in frames:
            window.append((frame, find_field_of_view(frame.rgb)))
            if len(window) == LOOK_AHEAD:
                yield window
                window.popleft()
    except InputError as error:
        failure = error
    while window:
        yield window
        window.popleft()
    if failure:
        raise failure


def _agree(box: Box, other: Box) -> bool:
    return max(abs(a - b) for a, b in zip(box, other, strict=True)) <= TOLERANCE * max(box.width, box.height)


def _adds_no_tissue(rgb: np.ndarray, current: Box, new: Box) -> bool:
    """A frame too dark to show its view's edge gets a wide box, where the earlier frames have shown the right one."""
    if _agree(current, current.union(new)):
        return False
    added = np.ones(rgb.shape[:2], np.uint8)
    current.crop(added)[:] = 0
    sampled = cv2.resize(new.crop(added), (SAMPLES, SAMPLES), interpolation=cv2.INTER_NEAREST_EXACT) > 0
    return bool((find_tissue(new.crop(rgb)) & sampled).sum() <= sampled.sum() / 4)
