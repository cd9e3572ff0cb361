"""Writing H.264 video with a source clip's timing and pixel shape, and none of its metadata."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np

from paan_monai.files import atomic_write
from paan_monai.ledger import GrowingFile

_TICKS = 120_000  # a second; every common rate, 24000/1001 included, is a whole number of them
_BT601 = 6  # FFmpeg's number for the matrix that OpenCV converts with
_FRAGMENTS = {"movflags": "empty_moov+default_base_moof+frag_keyframe", "frag_duration": "400000", "flush_packets": "1"}


class Timing(Protocol):
    """What the video takes from its source."""

    @property
    def rate(self) -> Fraction: ...

    @property
    def pixel_aspect(self) -> Fraction: ...


class VideoWriter:
    """Encodes pictures in the order given. Get one from ``write_video``."""

    def __init__(self, target: str | Path | GrowingFile, clip: Timing, stack: ExitStack) -> None:
        self._target, self._clip, self._stack = target, clip, stack
        self._stream: Any = None
        self._shape = (0, 0)
        self._durations: dict[int, int] = {}
        self._last = -1

    def write(self, rgb: np.ndarray, time: float, duration: float) -> None:
        """Show (H, W, 3) uint8 RGB from ``time`` for ``duration`` seconds. The first picture sets the size."""
        import av

        if self._stream is None:
            self._open(rgb.shape[0], rgb.shape[1])
        planes: Any = cv2.cvtColor(self._fitted(rgb), cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(planes, format="yuv420p")
        frame.pts = self._last = max(round(time * _TICKS), self._last + 1)
        frame.time_base = Fraction(1, _TICKS)
        self._durations[self._last] = max(round(duration * _TICKS), 1)
        self._encode(frame)

    def _open(self, height: int, width: int) -> None:
        import av

        file: Any = self._target
        muxer = _FRAGMENTS
        if not isinstance(file, GrowingFile):
            file, muxer = str(self._stack.enter_context(atomic_write(Path(file))).absolute()), {"movflags": "faststart"}
        self._stack.enter_context(_first_error())
        container = self._stack.enter_context(av.open(file, "w", "mp4", muxer))
        options = {"preset": "ultrafast", "qp": "25"}  # a third of the time of the next preset, at about its size
        stream = container.add_stream("libx264", self._clip.rate.limit_denominator(1001), options)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width + width % 2, height + height % 2, "yuv420p"
        stream.time_base = codec.time_base = Fraction(1, _TICKS)
        codec.sample_aspect_ratio = self._clip.pixel_aspect
        codec.colorspace = _BT601
        codec.thread_count = 1  # threads cost more time in all, and hold frames back
        self._stream, self._shape = stream, (height, width)

    def _fitted(self, rgb: np.ndarray) -> np.ndarray:
        """Scale a picture of another size to fit, and pad to the even size that H.264 needs."""
        if rgb.shape[:2] != self._shape:
            scale = min(self._shape[0] / rgb.shape[0], self._shape[1] / rgb.shape[1])
            rgb = cv2.resize(rgb, (max(round(rgb.shape[1] * scale), 1), max(round(rgb.shape[0] * scale), 1)))
        codec = self._stream.codec_context
        rows, columns = codec.height - rgb.shape[0], codec.width - rgb.shape[1]
        if not rows and not columns:
            return rgb
        top, left = rows // 2, columns // 2
        return cv2.copyMakeBorder(rgb, top, rows - top, left, columns - left, cv2.BORDER_CONSTANT)

    def _encode(self, frame: Any) -> None:
        """Encode a frame, or with None those that the encoder still holds."""
        for packet in self._stream.encode(frame) if self._stream else ():
            packet.duration = self._durations.pop(packet.pts)
            self._stream.container.mux(packet)


@contextmanager
def _first_error() -> Iterator[None]:
    """After a growing file has refused a write, closing the video fails too, and would hide the cause."""
    import av

    try:
        yield
    except av.error.PyAVCallbackError as error:
        raise error.__context__ or error from None


@contextmanager
def write_video(path: str | Path | GrowingFile, clip: Timing) -> Iterator[VideoWriter]:
    """Write an MP4 file, which appears only if the block succeeds and has written a frame.

    A growing file is written in fragments instead, so it plays wherever it is cut off.
    """
    with ExitStack() as stack:
        writer = VideoWriter(path, clip, stack)
        yield writer
        writer._encode(None)
