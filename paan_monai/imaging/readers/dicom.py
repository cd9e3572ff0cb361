"""DICOM stills, multi-frame images and encapsulated video, a frame at a time, on pydicom 2 and 3 alike."""

import io
import struct
import threading
import warnings
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate, islice
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate

from paan_monai.errors import InputError
from paan_monai.imaging.formats import damaged, decoding
from paan_monai.imaging.readers.picture import open_picture, samples_of
from paan_monai.imaging.source import DEFAULT_RATE, Source, timed

_OTHER_MODALITIES = ("CT", "MR", "PT", "NM", "US", "IVUS", "CR", "DX", "MG", "XA", "RF", "OCT", "OPT", "OP", "SM")
_JPEG = tuple(f"1.2.840.10008.1.2.4.{number}" for number in (50, 51, 57, 70))  # two lossy, then two lossless
_VIDEO = tuple(f"1.2.840.10008.1.2.4.{number}" for number in range(100, 109))
_UNCOMPRESSED = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, "1.2.840.10008.1.2.1.98")
_FRAME_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\x00\x00\x00\x0cjP")
_PIXEL_DATA, _ITEM = b"\xe0\x7f\x10\x00", b"\xfe\xff\x00\xe0"
_PIXEL_FORMAT = ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "PixelRepresentation")
_settings = threading.RLock()


@contextmanager
def private_tags(path: Path) -> Iterator[None]:
    """Work on a file's tags without pydicom's errors and warnings, which quote their values."""
    logger = pydicom.config.logger
    with _settings, warnings.catch_warnings(), pydicom.config.disable_value_validation(), decoding(path, "DICOM"):
        warnings.filterwarnings("ignore", module="pydicom")
        was_disabled, logger.disabled = logger.disabled, True
        try:
            yield
        finally:
            logger.disabled = was_disabled


def read_header(path: Path) -> tuple[Any, int]:
    """The tags before the pixels, and where the pixels' value starts. Use the tags under ``private_tags``."""
    with private_tags(path), path.open("rb") as file:
        if uid.DeflatedExplicitVRLittleEndian.encode() in file.read(1024):  # pydicom would inflate all of it at once
            raise _unsupported(path, "deflated")
        file.seek(0)
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        if _syntax(header) == uid.ExplicitVRBigEndian:
            raise _unsupported(path, "big-endian")
        offset, element = file.tell(), file.read(6)
        if not element.startswith(_PIXEL_DATA):
            raise InputError(f"{path}: the DICOM file has no pixels. It is truncated, or is a report, not an image.")
        return header, offset + (12 if element[4:] in (b"OB", b"OW", b"UN") else 8)


def open_source(path: Path, kind: str) -> Source:
    """Read a DICOM header."""
    header, offset = read_header(path)
    with private_tags(path):
        count, other = int(header.get("NumberOfFrames") or 1), _not_endoscopy(header)
        vertical, horizontal = header.get("PixelAspectRatio") or header.get("PixelSpacing") or (1, 1)
        aspect = Fraction(float(horizontal or 1) / float(vertical or 1)).limit_denominator(1000)
        rate, durations = _timing(header)
        syntax = _syntax(header)
        source = Source(
            path,
            (header.Rows, header.Columns),
            count,
            lambda: timed(_decode(path, header, offset, count), rate, durations),
            rate,
            aspect,
            lossy=syntax in _JPEG[:2],
            not_endoscopy=other,
        )
    if not syntax.startswith(_VIDEO):
        return source
    from paan_monai.imaging.readers import video

    clip = video.open_source(path, kind, lambda: io.BufferedReader(_Fragments(path, offset)))
    return replace(clip, frame_count=count if count > 1 else clip.frame_count, not_endoscopy=other)


def _syntax(header: Any) -> str:
    return str(header.file_meta.get("TransferSyntaxUID", uid.ImplicitVRLittleEndian))


def _unsupported(path: Path, what: str) -> InputError:
    return InputError(f"{path}: {what} DICOM is not supported. Convert it to uncompressed, little-endian RGB.")


def _not_endoscopy(header: Any) -> str:
    modality = header.get("Modality")
    if modality in (*_OTHER_MODALITIES, "SEG", "RTDOSE"):
        return f"a DICOM image of modality {modality}"
    grey = str(header.PhotometricInterpretation).startswith("MONOCHROME")
    return "a grey scan" if grey and header.BitsAllocated != 8 and modality != "ES" else ""


def _timing(header: Any) -> tuple[Fraction, list[float]]:
    """The nominal rate, and each frame's duration where the file lists them."""
    listed = header.get("FrameTimeVector")
    durations = [float(step) / 1000 for step in np.atleast_1d(listed)[1:]] if listed else []
    if durations and min(durations) > 0:
        return Fraction(len(durations) / sum(durations)).limit_denominator(1001), durations
    step = float(header.get("FrameTime") or 0)
    rate = 1000 / step if step > 0 else float(header.get("CineRate") or header.get("RecommendedDisplayFrameRate") or 0)
    return Fraction(max(rate, 0)).limit_denominator(1001) or DEFAULT_RATE, []


def _decode(path: Path, header: Any, offset: int, count: int) -> Iterator[np.ndarray]:
    done = 0
    with decoding(path, "DICOM"), path.open("rb") as file:
        file.seek(offset)
        native = _syntax(header) in _UNCOMPRESSED
        frames = _native_frames(file, header, count) if native else _compressed_frames(path, file, header)
        for samples, colours in islice(frames, count):
            yield _displayed(path, samples, colours, header)
            done += 1
    if done < count:
        raise damaged(path, "DICOM", f"it breaks off after {done} of {count} frames")


def _native_frames(file: IO[bytes], header: Any, count: int) -> Iterator[tuple[np.ndarray, str]]:
    """Frames as stored, each with its photometric interpretation."""
    rows, columns, channels, bits = (header.get(keyword) for keyword in _PIXEL_FORMAT[:4])
    colours = header.PhotometricInterpretation
    if channels not in (1, 3) or bits not in (1, 8, 16):
        raise ValueError
    file.seek(-4, io.SEEK_CUR)
    (total,) = struct.unpack("<I", file.read(4))
    # Encapsulated, the pixels have no total length, and each frame is a fragment.
    parts = ((length, 1) for _, length in _fragments(file)) if total == 0xFFFFFFFF else [(total, count)]
    for length, frames in parts:
        # Decompressors often leave the label of 4:2:2 on pixels that they have expanded.
        halved = colours.endswith("_422") and length < rows * columns * 3 * frames
        values = rows * columns * (2 if halved else channels)
        size = -(-values * bits // 8)
        for _ in range(min(frames, length // size)):
            if len(content := bytearray(file.read(size))) < size:
                return
            flat = np.frombuffer(content, f"<{'i' if header.PixelRepresentation else 'u'}{max(bits // 8, 1)}")
            if bits == 1:
                yield np.unpackbits(flat, count=values, bitorder="little").reshape(rows, columns), colours
            elif halved:
                yield flat.reshape(-1, 4)[:, [0, 2, 3, 1, 2, 3]].reshape(rows, columns, 3), colours
            elif header.get("PlanarConfiguration") and channels == 3:
                yield cv2.merge(list(flat.reshape(3, rows, columns))), colours
            else:
                yield flat.reshape((rows, columns, 3) if channels == 3 else (rows, columns)), colours


def _fragments(file: IO[bytes]) -> Iterator[tuple[int, int]]:
    """The offset and length of each item, after the first, which is the offset table."""
    offset, first = file.tell(), True
    while len(item := file.read(8)) == 8 and item.startswith(_ITEM):
        offset, length = offset + 8, int.from_bytes(item[4:], "little")
        if not first:
            yield offset, length
        offset, first = file.seek(offset + length), False


def _compressed_frames(path: Path, file: IO[bytes], header: Any) -> Iterator[tuple[np.ndarray, str]]:
    parts: list[bytes] = []
    size = path.stat().st_size
    for offset, length in _fragments(file):
        fragment = file.read(min(length, size - offset))
        if parts and (_syntax(header) == uid.RLELossless or fragment.startswith(_FRAME_STARTS)):
            yield _decompress(path, b"".join(parts), header)
            parts = []
        if len(fragment) < length:
            return
        parts.append(fragment)
    if parts:
        yield _decompress(path, b"".join(parts), header)


def _decompress(path: Path, content: bytes, header: Any) -> tuple[np.ndarray, str]:
    colours, syntax = header.PhotometricInterpretation, uid.UID(_syntax(header))
    if syntax in _JPEG and header.BitsAllocated == 8:
        image = open_picture(io.BytesIO(content), "JPEG")
        if image.mode != "RGB":
            return samples_of(image, path), colours
        # A JFIF or whole Adobe segment names the components, and only chroma is ever subsampled.
        named = {"jfif", "adobe_transform"} & image.info.keys() or len({layer[1:3] for layer in image.layer}) > 1
        if syntax in _JPEG[2:] or (colours == "RGB" and not named):
            # Only the DICOM header says what the components are, so the decoder must leave them alone.
            image.tile = [image.tile[0]._replace(args=("RGB", "RGB"))]
            return samples_of(image, path), colours
        return samples_of(image, path), "RGB"
    frame = pydicom.Dataset()
    frame.file_meta = pydicom.dataset.FileMetaDataset()
    frame.file_meta.TransferSyntaxUID = syntax
    for keyword in _PIXEL_FORMAT:
        frame.add(header[keyword])
    # Told that it is RGB, no version of pydicom converts YBR; JPEG 2000 undoes its own transform.
    frame.PhotometricInterpretation = "RGB" if header.SamplesPerPixel == 3 else "MONOCHROME2"
    frame.PlanarConfiguration, frame.PixelData = 0, encapsulate([content])
    try:
        return frame.pixel_array, "RGB" if colours in ("YBR_ICT", "YBR_RCT") else colours
    except (RuntimeError, NotImplementedError):
        name = "its compression" if syntax.name == syntax else syntax.name
        raise InputError(
            f"{path}: the DICOM pixels are damaged, or pydicom has no plugin for {name}. "
            "Install one (pyjpegls, pylibjpeg), or decompress the file."
        ) from None


def _displayed(path: Path, samples: np.ndarray, colours: str, header: Any) -> np.ndarray:
    """Grey or RGB, from the stored colour model and depth."""
    if colours == "PALETTE COLOR":
        pixels = getattr(pydicom, "pixels", None) or pydicom.pixel_data_handlers  # pydicom 3 or 2
        samples = pixels.apply_color_lut(samples, header)
    elif samples.itemsize == 2 and not _not_endoscopy(header):
        samples = cv2.convertScaleAbs(samples, alpha=255 / (2**header.BitsStored - 1))
    if colours in ("YBR_FULL", "YBR_FULL_422"):
        return cv2.cvtColor(np.ascontiguousarray(samples[..., [0, 2, 1]]), cv2.COLOR_YCrCb2RGB)
    if colours not in ("RGB", "PALETTE COLOR", "MONOCHROME1", "MONOCHROME2"):
        raise _unsupported(path, "this colour model of")
    return ~samples if colours == "MONOCHROME1" else samples


class _Fragments(io.RawIOBase):
    """The fragments of encapsulated video, as one seekable file."""

    def __init__(self, path: Path, offset: int) -> None:
        self._file = path.open("rb")
        self._file.seek(offset)
        size = path.stat().st_size
        self._parts = [(start, min(length, size - start)) for start, length in _fragments(self._file)]
        self._starts = [0, *accumulate(length for _, length in self._parts)]
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._starts[-1])[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        part = bisect_right(self._starts, self._position) - 1
        if part == len(self._parts):
            return 0
        self._file.seek(self._parts[part][0] + self._position - self._starts[part])
        count = self._file.readinto(memoryview(buffer)[: self._starts[part + 1] - self._position])
        self._position += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()
