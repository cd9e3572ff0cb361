"""Video containers, decoded by FFmpeg through PyAV."""

import io
import math
import struct
from collections.abc import Callable, Iterable, Iterator, MutableSequence
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import av
import av.filter
import cv2
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

from paan_monai.errors import InputError
from paan_monai.imaging.formats import MAX_PIXELS, check_size, damaged, decoding
from paan_monai.imaging.readers.picture import upright
from paan_monai.imaging.source import DEFAULT_RATE, Frame, Source

# No playlist format is listed, so a file cannot make FFmpeg open another file or an address.
FORMATS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,flv,mxf,ogg,dv,h264,hevc"
LIMIT = {"max_pixels": str(MAX_PIXELS + MAX_PIXELS // 50)}  # FFmpeg counts its padding too
_COMBED_FRAMES = 50  # slow movement shows too little combing to be seen, so one combed frame speaks for these
# The signs of a display matrix's a, b, c and d, and the EXIF orientation that does the same.
_TURNS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
_ASF = b"\x30\x26\xb2\x75"
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


class Decoded(NamedTuple):
    number: int
    time: float
    duration: float
    frame: av.VideoFrame


def open_source(path: Path, kind: str, opener: Callable[[], IO[bytes]] | None = None) -> Source:
    """Read a video's header and first frame, which carries the rotation. ``opener`` gives one that DICOM wraps."""
    with _video_stream(path, opener) as (stream, _):
        rate = Fraction(stream.average_rate or stream.guessed_rate or DEFAULT_RATE)
        count, aspect = stream.frames or None, Fraction(stream.sample_aspect_ratio or 1)
        check_size(path, stream.codec_context.height or 1, stream.codec_context.width or 1, count or 1)
        first = next(whole_frames(stream, stream.container.demux(stream), []), None)
        if first is None:
            raise InputError(
                f"{path}: no frame can be decoded. The video is truncated or damaged, or its frames are over the limit "
                f"of {MAX_PIXELS:,} pixels. Copy or export it again."
            )
        height, width = first[1].height, first[1].width
        turn = 1 if kind == "DICOM" else orientation(first[1])  # a SEG refers to the stored rows and columns

    def decode() -> Iterator[Frame]:
        faults: list[int] = []
        whole, end = 0, 0.0
        with _video_stream(path, opener) as (stream, cut_short):
            frames = whole_frames(stream, stream.container.demux(stream), faults)
            for frame in as_frames(_until_the_next(stamped(frames, stream, rate)), turn):
                whole, end = whole + 1, frame.time + frame.duration
                check_size(path, height, width, whole)
                yield frame
        if cut_short:
            raise damaged(path, "video", f"it breaks off at {end:.2f} s, after {whole} whole frames")
        if faults:
            raise damaged(path, "video", f"frames from number {faults[0]} on were left out; {whole} are whole")

    shape = (width, height) if turn > 4 else (height, width)
    return Source(path, shape, count, decode, rate, 1 / aspect if turn > 4 else aspect, lossy=True, video=True)


@contextmanager
def _video_stream(path: Path, opener: Callable[[], IO[bytes]] | None) -> Iterator[tuple[Any, bool]]:
    """The main video stream, and whether the file is shorter than its container says."""
    with decoding(path, "video"), opener() if opener else path.open("rb") as file:
        cut_short = _is_cut_short(file)
        try:
            container = av.open(file, "r", options={"format_whitelist": FORMATS, **LIMIT})
        except av.FFmpegError:
            raise damaged(path, "video", "its header or index is missing, as when a recording breaks off") from None
        with container:
            yield main_stream(container, path), cut_short


def main_stream(container: Any, source: object) -> Any:
    """The video stream to decode; ``source`` names it in errors."""
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        raise InputError(f"{source}: holds no video that can be decoded. Export it again as H.264 in MP4.")
    stream.codec_context.thread_count = 1  # with threads, FFmpeg reports damage late or not at all
    stream.codec_context.options = dict(LIMIT)
    return stream


def _is_avi(stream: Any) -> bool:
    """AVI stores no presentation times, and FFmpeg's guesses at them are wrong where there are B-frames."""
    return stream.container.format.name == "avi"


def orientation(frame: av.VideoFrame) -> int:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    signs = tuple(round(value / (math.hypot(a, b) or 1)) for value in (a, b, c, d))
    return _TURNS.get(signs, 1)  # type: ignore[arg-type]


def _frames(stream: Any, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame | None]:
    """Decoded frames, and None for each packet that is damaged, or depends on one that is."""
    codec, started, lost = stream.codec_context, False, False
    try:
        for packet in packets:
            if not packet.size:
                continue
            started, lost = started or packet.is_keyframe, lost and not packet.is_keyframe
            if not lost and not packet.is_corrupt:
                try:
                    yield from codec.decode(packet)
                    continue
                except av.FFmpegError:
                    pass
            if started:  # a capture may begin between key frames
                if not lost:
                    held = codec.decode(None)
                    yield from () if _is_avi(stream) else held  # with a frame missing, their times are unknown
                    codec.flush_buffers()
                lost = True
                yield None
    except av.FFmpegError:
        yield from codec.decode(None)
        yield None
    else:
        yield from codec.decode(None)


def whole_frames(
    stream: Any, packets: Iterable[av.Packet], faults: MutableSequence[int], hold: int = 16
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Numbered frames, without those that the decoder patched up or that were predicted from such a frame.

    Up to ``hold`` B-frames wait for the later frame that they depend on. ``faults`` is told where each loss begins.
    """
    waiting: list[tuple[int, av.VideoFrame]] = []
    sound = True
    for number, frame in enumerate(_frames(stream, packets)):
        if frame is None or frame.is_corrupt:
            if sound:
                faults.append(number - len(waiting))
            sound = False
            waiting.clear()
        elif sound or frame.key_frame:
            sound = True
            waiting.append((number, frame))
            if frame.pict_type != PictureType.B or len(waiting) > hold:
                yield from waiting
                waiting.clear()
    yield from waiting


def stamped(frames: Iterable[tuple[int, av.VideoFrame]], stream: Any, rate: Fraction) -> Iterator[Decoded]:
    """Times from the first frame that only ever rise, even where the file's clock is absent or starts again."""
    origin, time, duration = None, 0.0, 0.0
    for number, frame in frames:
        ticks = frame.dts if _is_avi(stream) else frame.best_effort_timestamp
        stamp = None if ticks is None else float(ticks * stream.time_base)
        if stamp is not None and origin is not None and stamp - origin > time:
            time = stamp - origin
        else:
            time += duration
            origin = origin if stamp is None else stamp - time
        duration = float(frame.duration * stream.time_base) if frame.duration > 0 else float(1 / rate)
        yield Decoded(number, time, duration, frame)


def _until_the_next(frames: Iterable[Decoded]) -> Iterator[Decoded]:
    for this, following in pairwise(chain(frames, [None])):
        assert this is not None
        yield this._replace(duration=following.time - this.time) if following else this


def as_frames(frames: Iterable[Decoded], turn: int | None = None) -> Iterator[Frame]:
    """Deinterlaced, upright RGB of the first frame's size. ``turn`` takes the place of that frame's orientation."""
    converter, size = VideoReformatter(), None
    for number, time, duration, frame in _progressive(frames):
        size, turn = size or (frame.width, frame.height), turn or orientation(frame)
        rgb = converter.reformat(frame, *size, "rgb24", threads=1).to_ndarray()
        yield Frame(number, time, duration, upright(rgb, turn))


def _is_combed(frame: av.VideoFrame, converter: VideoReformatter) -> bool:
    """Whether neighbouring rows differ more than rows two apart, which they do only where two fields have moved."""
    # With one range on both sides, the luma plane is only copied.
    grey = converter.reformat(frame, format="gray", src_color_range="JPEG", dst_color_range="JPEG", threads=1)
    rows = grey.to_ndarray()
    top, middle, bottom = rows[:-2:5], rows[1:-1:5], rows[2::5]
    return (
        bool(top.size) and cv2.norm(top, middle, cv2.NORM_L1) > 1.1 * cv2.norm(top, bottom, cv2.NORM_L1) + top.size / 10
    )


def _progressive(frames: Iterable[Decoded]) -> Iterator[Decoded]:
    """Deinterlace, one frame out for each frame in. Frame grabbers often record two fields without marking them."""
    combed_until, converter = -1, VideoReformatter()

    def treatment(item: Decoded) -> tuple[bool, int, int, str]:
        nonlocal combed_until
        frame = item.frame
        if not frame.interlaced_frame and _is_combed(frame, converter):
            combed_until = item.number + _COMBED_FRAMES
        return frame.interlaced_frame or item.number <= combed_until, frame.width, frame.height, frame.format.name

    for (interlaced, width, height, layout), run in groupby(frames, treatment):
        if not interlaced:
            yield from run
            continue
        graph = av.filter.Graph()
        graph.threads = 1
        graph.link_nodes(
            graph.add_buffer(width=width, height=height, format=av.VideoFormat(layout), time_base=Fraction(1, 25)),
            graph.add("bwdif", "mode=send_frame"),
            graph.add("buffersink"),
        ).configure()
        # The filter answers one frame late, since it looks ahead.
        previous = None
        for item in chain(run, [None]):
            if item:
                item.frame.pts = item.number  # the filter drops a frame that has no time
            graph.vpush(item.frame if item else None)
            if previous:
                yield previous._replace(frame=graph.vpull())
            previous = item


def _is_cut_short(file: IO[bytes]) -> bool:
    """Whether a file is shorter than its container declares, if it does. FFmpeg takes such an end for the real one."""
    size = file.seek(0, io.SEEK_END)
    start = _read(file, 0, 1024)
    if start.startswith(b"RIFF"):
        short = _avi_end(file, size) > size
    elif start.startswith(b"\x1a\x45\xdf\xa3"):
        short = _matroska_end(start) > size
    elif start.startswith(_ASF):
        at = start.find(_ASF_FILE_PROPERTIES)
        short = at > 0 and int.from_bytes(start[at + 40 : at + 48], "little") > size
    elif start.startswith(b"\x06\x0e\x2b\x34"):  # MXF: after its key and length, the header locates the footer
        at = 41 + max(start[16] - 0x80, 0)
        short = int.from_bytes(start[at : at + 8]) > size
    elif start[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip"):
        short = _mp4_end(file, size) > size
    elif start[:377:188] == b"GGG":
        short = size % 188 > 1  # DICOM pads to an even length
    else:
        short = start[4:389:192] == b"GGG" and size % 192 > 0
    file.seek(0)
    return short


def _read(file: IO[bytes], offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)


def _avi_end(file: IO[bytes], size: int) -> int:
    end = 0
    while end < size and (head := _read(file, end + end % 2, 8)).startswith(b"RIFF"):
        end += end % 2 + 8 + int.from_bytes(head[4:], "little")
    return 0 if end == 8 + 0xFFFFFFFF else end  # written to a pipe


def _mp4_end(file: IO[bytes], size: int) -> int:
    end = 0
    while end + 8 <= size:
        head = _read(file, end, 16)
        length = int.from_bytes(head[:4])
        length = int.from_bytes(head[8:]) if length == 1 else length
        if length < 8 or (end + length > size and head[4:8] not in (b"mdat", b"moov", b"moof")):
            break  # a box that runs to the end, or a recorder's own trailer
        end += length
    return end


def _matroska_end(start: bytes) -> int:
    at = start.find(b"\x18\x53\x80\x67") + 4
    if not 4 <= at < len(start):
        return 0
    width = 9 - start[at].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(start[at : at + width]) & unknown
    return 0 if length == unknown else at + width + length
