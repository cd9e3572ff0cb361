"""Decoding each file once, in threads, and remembering what the check, the grouping and the fingerprint need."""

import functools
import hashlib
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from paan_monai.data.near_duplicates import FrameFacts, describe
from paan_monai.data.samples import Sample
from paan_monai.errors import InputError
from paan_monai.files import hash_file
from paan_monai.imaging.annotations.labels import is_address
from paan_monai.imaging.frames import as_frame
from paan_monai.imaging.masks import NOISE, between, check_same_size, histogram, read_mask, to_mask
from paan_monai.imaging.source import only_frame, open_endoscopy, open_source
from paan_monai.threads import in_threads


class MaskFacts(NamedTuple):
    """A mask's (H, W), a hash of its pixels, the share of them that is polyp, and how it is stored."""

    shape: tuple[int, ...]
    pixels: bytes
    share: float
    style: str
    turn: int | None  # tools draw outlines on the upright frame


class Inspected(NamedTuple):
    """A sample whose files can be read."""

    sample: Sample
    frame: FrameFacts
    mask: MaskFacts | None


def inspect(samples: Sequence[Sample]) -> tuple[list[Inspected], list[str]]:
    """The readable samples, and a message for each file that is unreadable or of another size than its frame."""
    # Once glibc has freed a block this large, it reuses the frames' memory rather than mapping it anew for each.
    np.empty(30 << 20, np.uint8)
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(1)  # the files keep every core busy already
    try:
        outcomes = in_threads(_inspect, samples)
    finally:
        cv2.setNumThreads(opencv_threads)
    return [found for found, _ in outcomes if found], [problem for _, problems in outcomes for problem in problems]


def _until_changed[Value](read: Callable[[Path], Value]) -> Callable[[Path], Value]:
    """Remember a file's value for as long as its size and times stay the same."""
    known: dict[str, tuple[tuple[int, ...], Value]] = {}

    @functools.wraps(read)
    def remembered(path: Path) -> Value:
        try:
            status = path.stat()
            version = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if (entry := known.get(str(path))) is None or entry[0] != version:
                entry = known[str(path)] = version, read(path)
        except OSError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror}). Check the path and permissions.") from None
        return entry[1]

    return remembered


@_until_changed
def file_hash(path: Path) -> bytes:
    """SHA-256 of a file's bytes, which no decoder's version can change."""
    return bytes.fromhex(hash_file(path))


@_until_changed
def _frame_facts(path: Path) -> FrameFacts:
    source = open_endoscopy(path)
    frame = as_frame(only_frame(source), path)
    appearance = describe(frame)
    # A checksum is several times quicker than a hash, and need only tell apart frames with the very same patterns.
    pixels = _hash(appearance.patterns) + f"{frame.shape} {zlib.crc32(frame.data)}".encode()
    return FrameFacts(frame.shape[:2], pixels, appearance, source.turn)


def mask_facts(label: Path) -> MaskFacts:
    return _facts(read_mask(label), "", turn=None) if is_address(label) else _file_facts(label)


def label_hash(label: Path) -> bytes:
    """That of a mask's file, or of the mask that an export's outlines give, however they were written."""
    return hashlib.sha256(mask_facts(label).pixels).digest() if is_address(label) else file_hash(label)


@_until_changed
def _file_facts(path: Path) -> MaskFacts:
    source = open_source(path)
    samples = only_frame(source)
    mask = to_mask(samples, path, lossy=source.lossy)
    return _facts(mask, _mask_style(samples, lossy=source.lossy), source.turn)


def _facts(mask: np.ndarray, style: str, turn: int | None) -> MaskFacts:
    return MaskFacts(mask.shape, _hash(np.packbits(mask)), np.count_nonzero(mask) / mask.size, style, turn)


def _mask_style(samples: np.ndarray, *, lossy: bool) -> str:
    """What a mask's stored samples hold besides 0 and 255, or "" if nothing."""
    if samples.dtype != np.uint8:
        return f"{samples.dtype} values"
    channels = list(cv2.split(samples))
    if len(channels) in (2, 4) and channels.pop().min() < 255:
        return "transparency"
    if any(cv2.norm(channels[0], other, cv2.NORM_INF) > NOISE for other in channels[1:]):
        return "colours"
    if not between(channels[0], 1, 254).any():
        return ""
    if lossy:
        return "JPEG noise and grey" if between(channels[0], NOISE + 1, 254 - NOISE).any() else "JPEG noise"
    values = np.flatnonzero(histogram(channels[0])).tolist()
    return (
        f"the values {', '.join(map(str, values))}" if len(values) <= 3 and values[-1] < 255 else "grey edges or levels"
    )


def _hash(pixels: np.ndarray) -> bytes:
    return hashlib.sha256(pixels.data).digest() + str(pixels.shape).encode()


def _inspect(sample: Sample) -> tuple[Inspected | None, list[str]]:
    problems = []

    def attempt[Value](read: Callable[[Path], Value], path: Path | None) -> Value | None:
        try:
            return read(path) if path else None
        except InputError as error:
            problems.append(str(error))
            return None

    frame, mask = attempt(_frame_facts, sample.image), attempt(mask_facts, sample.mask)
    if frame and mask:
        attempt(lambda path: check_same_size(path, mask.shape, sample.image, frame.shape), sample.mask)
    return frame and Inspected(sample, frame, mask), problems
