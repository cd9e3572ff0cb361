"""A live source's frames, decoded on a thread of their own, and dropped when their reader falls behind."""

import errno
import ssl
import threading
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from time import monotonic
from typing import Any

import av

from paan_monai.errors import InputError, at_least
from paan_monai.imaging.addresses import Address
from paan_monai.imaging.formats import check_size
from paan_monai.imaging.readers import video
from paan_monai.imaging.source import DEFAULT_RATE, Frame

LONGEST_DELAY = 0.15  # seconds from a frame's decoding to the end of the work on it, beyond which it is dropped
CATCH_UP = 1.5  # times its own pace: a burst, or a file through a pipe, comes no faster unless the reader is free
MAX_WAITING = 16  # frames, which bounds memory while the reader hangs
_UNTIMED = ("mpjpeg", "mjpeg", "jpeg_pipe")  # FFmpeg makes up 25 frames a second for these
_FORMATS = ",".join((video.FORMATS, *_UNTIMED, "rtsp", "nut", "yuv4mpegpipe"))
_OPTIONS = {
    "analyzeduration": "1",  # start at the first frame, not after seconds of looking at the stream
    "fpsprobesize": "0",
    "rtsp_flags": "prefer_tcp",
    "overrun_nonfatal": "1",
    "tls_verify": "1",
}


class Feed:
    """Iterate once, for each frame and the ``monotonic()`` time of its decoding. Dropped frames keep their numbers.

    Iterating raises InputError if the source cannot be opened, breaks off, or gives no frame for ``timeout`` seconds.
    ``rate`` and ``pixel_aspect`` are known from the first frame on.
    """

    def __init__(self, address: Address, timeout: float) -> None:
        at_least(0.1, timeout=timeout)
        self.rate, self.pixel_aspect = DEFAULT_RATE, Fraction(1)
        self._address, self._timeout = address, timeout
        self._waiting: deque[tuple[Frame, float]] = deque(maxlen=MAX_WAITING)
        self._changed = threading.Condition()
        self._started = self._ended = self._stopped = False
        self._error: BaseException | None = None

    def __iter__(self) -> Iterator[tuple[Frame, float]]:
        reader = threading.Thread(target=self._read, name="paan-feed", daemon=True)  # a pipe cannot be interrupted
        reader.start()
        busy = 0.0  # the usual time that a frame takes
        try:
            while item := self._next(LONGEST_DELAY - busy):
                start = monotonic()
                yield item
                busy += (monotonic() - start - busy) / 8
        finally:
            self.stop()
            reader.join(0.5)

    def stop(self) -> None:
        """End the iteration, from any thread."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def _next(self, patience: float) -> tuple[Frame, float] | None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._waiting or self._ended or self._stopped, self._timeout):
                raise InputError(
                    f"{self._address.label}: no frame has come for {self._timeout:g} s. Check that the source is "
                    "sending, or give a longer --timeout."
                )
            if self._stopped:
                return None
            if not self._waiting:
                if self._error:
                    raise self._error
                return None
            if monotonic() - self._waiting[0][1] > patience:
                self._waiting = deque([self._waiting[-1]], MAX_WAITING)
            self._changed.notify_all()
            return self._waiting.popleft()

    def _read(self) -> None:
        try:
            before, due = 0.0, monotonic()
            for frame, decoded in self._decode():
                with self._changed:
                    self._started = True
                    self._waiting.append((frame, decoded))
                    self._changed.notify_all()
                    # The pace runs on from frame to frame, so that decoding takes its time out of the pause.
                    due = max(due, monotonic() - LONGEST_DELAY / 2) + min(frame.time - before, 0.2) / CATCH_UP
                    self._changed.wait_for(lambda: self._stopped or not self._waiting, due - monotonic())
                    if self._stopped:
                        return
                before, due = frame.time, min(due, monotonic())
            if not self._started:
                self._error = self._failure("it ended before its first whole frame")
        except av.FFmpegError as error:  # whose own text holds the whole address
            self._error = self._failure(error.strerror)
        except BaseException as error:
            self._error, error.__suppress_context__ = error, True  # FFmpeg's error may lie behind it
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def _decode(self) -> Iterator[tuple[Frame, float]]:
        address = self._address
        if address.format and not any(address.format in each.split(",") for each in av.formats_available):
            raise self._failure(f"this system has no {address.format}")
        options = _OPTIONS | video.LIMIT | address.options | {"format_whitelist": address.format or _FORMATS}
        if trusted := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = trusted
        broken: list[av.FFmpegError] = []
        times: dict[int, float] = {}

        def packets(stream: Any) -> Iterator[av.Packet]:
            try:
                yield from stream.container.demux(stream)
            except av.FFmpegError as error:
                # HTTP of no stated length ends by closing, which FFmpeg takes for a fault.
                if not (error.errno == errno.EIO and address.url.startswith("http") and not stream.container.size):
                    broken.append(error)

        def timed(stream: Any) -> Iterator[video.Decoded]:
            origin = None
            frames = video.whole_frames(stream, packets(stream), deque(maxlen=1), hold=0)
            for item in video.stamped(frames, stream, self.rate):
                times[item.number] = now = monotonic()
                if origin is None:
                    origin = now
                    check_size(address.label, item.frame.height, item.frame.width)
                    aspect = Fraction(stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or 1)
                    self.pixel_aspect = 1 / aspect if video.orientation(item.frame) > 4 else aspect
                yield item._replace(time=now - origin) if stream.container.format.name in _UNTIMED else item

        with av.open(address.url, "r", address.format, options, timeout=self._timeout + 1) as source:
            stream = video.main_stream(source, address.label)
            if 1 <= (rate := stream.average_rate or stream.guessed_rate or 0) <= 240:
                self.rate = Fraction(rate)
            for frame in video.as_frames(timed(stream)):
                yield frame, times.pop(frame.index)
        if broken:
            raise broken[0]

    def _failure(self, cause: object) -> InputError:
        if self._started:
            return InputError(f"{self._address.label}: the source broke off ({cause}). Its frames so far are kept.")
        return InputError(
            f"{self._address.label}: cannot be read ({cause}). Check the address and any password, and that it "
            "sends video in a form that can be streamed, such as MPEG-TS. Playlists are not followed."
        )
