"""A field of view that holds still over a clip, and yet follows a change of the screen's layout at once."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

import cv2
import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.source import Frame
from paan_monai.segmentation.field_of_view import SAMPLES, Box, find_field_of_view
from paan_monai.segmentation.tissue import find_tissue

LOOK_AHEAD = 6  # frames; a box that lasts for fewer is a flash or a shadow
TOLERANCE = 0.015  # of the box's longer side


class SteadyView:
    """Gives each frame of a clip its box, found here unless given, and with ``shapes`` the tissue's shape in it."""

    def __init__(self, field_of_view: Box | None = None, *, shapes: bool = False) -> None:
        self._given, self._shapes = field_of_view, shapes
        self._recent: deque[Box] = deque(maxlen=LOOK_AHEAD)
        self._box: Box | None = None
        self._shape: np.ndarray | None = None

    def add(self, rgb: np.ndarray, ahead: Sequence[Box] = ()) -> tuple[Box, np.ndarray | None]:
        """``ahead`` has the own boxes of this frame and the next few. Without them, the last few stand in."""
        if not (self._given or ahead):
            self._recent.appendleft(find_field_of_view(rgb))
        box = self._given or self._steady(rgb, ahead or self._recent)
        box.check_inside(rgb.shape)
        if self._shapes:
            self._shape = find_tissue(box.crop(rgb), self._shape if box == self._box else None)
        self._box = box
        return box, self._shape

    def _steady(self, rgb: np.ndarray, boxes: Sequence[Box]) -> Box:
        """The box changes only when none of these agrees with it, and grows only over tissue."""
        own, current = boxes[0], self._box
        if current is None:
            own = max(boxes, key=lambda box: sum(_agree(box, other) for other in boxes))
        elif any(_agree(current, box) for box in boxes) or _adds_no_tissue(rgb, current, own):
            return current
        return reduce(Box.union, (box for box in boxes if _agree(own, box)))


def with_steady_view(
    frames: Iterable[Frame], field_of_view: Box | None = None, *, shapes: bool = False
) -> Iterator[tuple[Frame, Box, np.ndarray | None]]:
    """Each frame of a recording with its ``SteadyView``, which can look ahead."""
    view = SteadyView(field_of_view, shapes=shapes)
    if field_of_view:
        return ((frame, *view.add(frame.rgb)) for frame in frames)
    return ((seen[0][0], *view.add(seen[0][0].rgb, [box for _, box in seen])) for seen in _windows(frames))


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
