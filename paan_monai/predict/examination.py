"""From a clip's frames to tracks, events and overlays: one way for files, live sources and users' own frames."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.frames import as_frame
from paan_monai.imaging.pictures import draw_label
from paan_monai.imaging.source import DEFAULT_RATE, Frame
from paan_monai.predict.outputs import draw_overlay
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.clarity import clarity
from paan_monai.segmentation.events import MAX_TRACKS, Track, Tracker
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.polyps import Polyp
from paan_monai.segmentation.result import Result
from paan_monai.segmentation.steady import SteadyView

MAX_OVERLAY_PIXELS = 2_500_000  # more than 1080p; encoding 4K would take most of the time and memory
CLOCK_COLOUR = (255, 176, 0)


@dataclass(eq=False)
class Step:
    """What became of one frame.

    Attributes:
        frame: its number from 0. ``time`` and ``duration`` are in seconds.
        overlay: (H, W, 3) uint8 RGB: the tissue, outlined, with the time and the events' labels. None if not wanted.
        clarity: how well each polyp shows.
        tracks: one for each of ``result.polyps``, or None beyond those that are followed.
    """

    frame: int
    time: float
    duration: float
    result: Result
    overlay: np.ndarray | None
    clarity: list[float]
    tracks: list[Track | None] = field(default_factory=list)


class Examination:
    """Follows the polyps through one examination, a frame at a time.

    Args:
        segmenter: the model, with its confidence floor and field of view.
        overlays: whether to draw each frame, and to keep each event's best picture.
    """

    def __init__(self, segmenter: Segmenter, *, overlays: bool = True) -> None:
        self.tracker = Tracker(segmenter.settings.confidence_floor)
        self._segmenter, self._overlays = segmenter, overlays
        self._view = SteadyView(segmenter.field_of_view, shapes=overlays)
        self._last: tuple[int, float, tuple[int, ...]] | None = None

    @property
    def events(self) -> list[Track]:
        """The events so far, in order. One that is still in view goes on changing."""
        return self.tracker.events

    def add(self, rgb: np.ndarray, time: float, frame: int | None = None) -> Step:
        """Segment and follow the next frame, (H, W, 3) uint8 RGB, which was taken at ``time`` seconds.

        ``frame`` is its number, by default the next one. Frames may be left out, since the rule goes by time.
        """
        rgb, time = as_frame(rgb), float(time)
        number, before, shape = self._last or (-1, time - 1 / DEFAULT_RATE, rgb.shape)
        if not before < time < math.inf:
            raise InputError(f"Each frame's time must be later than the last one's, in seconds. Got {time}.")
        if rgb.shape != shape:
            raise InputError(f"An examination's frames must have one shape. Got {rgb.shape} after {shape}.")
        item = Frame(number + 1 if frame is None else frame, time, time - before, rgb)
        step = self.follow(self.look(item, *self._view.add(rgb), self._segmenter))
        self._last = item.index, time, shape
        return step

    def look(self, frame: Frame, view: Box, shape: np.ndarray | None, segment: Callable[..., Result]) -> Step:
        """The part of ``add`` that any thread may do, for frames in any order."""
        result, overlay = segment(frame.rgb, view), None
        if self._overlays:
            overlay = draw_overlay(frame.rgb, result, shape)
            while overlay.shape[0] * overlay.shape[1] > MAX_OVERLAY_PIXELS:
                overlay = cv2.resize(overlay, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_LINEAR)
            minutes, tenths = divmod(int(frame.time * 10 + 1e-6), 600)
            draw_label(overlay, f"{minutes}:{tenths / 10:04.1f}", 0, len(overlay), CLOCK_COLOUR)
        shown = [clarity(frame.rgb, polyp.box, view) for polyp in result.polyps[:MAX_TRACKS]]
        return Step(frame.index, frame.time, frame.duration, result, overlay, shown)

    def follow(self, step: Step) -> Step:
        """The rest of ``add``, in the frames' order: give the step its tracks, and label its events."""
        polyps, view = step.result.polyps, step.result.field_of_view
        picture = step.overlay
        step.tracks = self.tracker.add(polyps, step.frame, step.time, step.duration, picture, step.clarity)
        largest = sorted(zip(polyps, step.tracks, strict=True), key=lambda pair: pair[0].area)
        for track, polyp in {track: polyp for polyp, track in largest if track}.items():
            if picture is not None and track.event:
                _label(picture, view, polyp, track.event)
                if track.raised_time == step.time and track.best.frame != step.frame:
                    _label(track.best.picture, view, track.best.polyp, track.event)
        return step


def _label(overlay: np.ndarray, view: Box, polyp: Polyp, event: int) -> None:
    scale = len(overlay) / view.height
    x, y = round((polyp.box.left - view.left) * scale), round((polyp.box.top - view.top) * scale)
    draw_label(overlay, f"#{event}  {polyp.confidence:.2f}", x, y - 2)
