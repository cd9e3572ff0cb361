"""What a file is, by its first bytes rather than its name, how large it may be, and how a failure is reported."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL.Image import DecompressionBombError

from paan_monai.errors import InputError, PaanError

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp", ".gif")
DICOM_SUFFIXES = (".dcm", ".dicom")
VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd")
IMAGE_SUFFIXES = PICTURE_SUFFIXES + DICOM_SUFFIXES + VOLUME_SUFFIXES
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".f4v", ".mxf", ".ogv", ".dv"),
    *(".mpg", ".mpeg", ".vob", ".m2v", ".ts", ".mts", ".m2t", ".m2ts", ".h264", ".h265", ".hevc"),
)

# DICOM comes first because its 128-byte preamble may hold a TIFF header.
_SIGNATURES = {
    "DICOM": rb".{128}DICM",
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "WEBP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "BMP": rb"BM.{12}[\x0c-\x7c]\x00\x00\x00",
    "GIF": rb"GIF8[79]a",
    "NRRD": rb"NRRD000",
    "NIfTI": rb".{344}n\+1\x00|....n\+2\x00|\x1f\x8b",
    "video": rb"....(ftyp(?!hei|mif1|avif)|moov|mdat|wide|free|skip)|RIFF....AVI |\x1a\x45\xdf\xa3|\x30\x26\xb2\x75"
    rb"|FLV\x01|OggS|\x06\x0e\x2b\x34|\x1f\x07\x00|\x00{2,}\x01[^\x00]|G.{187}G.{187}G|....G.{191}G.{191}G",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%b>%b)" % (k.encode(), v) for k, v in _SIGNATURES.items()), re.DOTALL)

# Readers check a file's header against these before they decode it.
MAX_PIXELS = 36_000_000  # 8K video has 33.2 million
MAX_FRAMES = 1_000_000  # 4.6 hours at 60 frames a second


def format_of(path: Path) -> str:
    """One of PNG, JPEG, WEBP, TIFF, BMP, GIF, DICOM, NIfTI, NRRD and video; anything else raises InputError."""
    try:
        with path.open("rb") as stream:
            start = stream.read(512)
    except OSError as error:
        raise InputError(f"{path}: cannot be opened ({error.strerror}). Check the path and permissions.") from None
    if not start:
        raise InputError(f"{path}: the file is empty. Copy or export it again.")
    match = _SIGNATURE.match(start)
    if match:
        return str(match.lastgroup)
    if path.suffix.lower() in DICOM_SUFFIXES and start[:2] in (b"\x02\x00", b"\x08\x00"):
        return "DICOM"  # saved without the preamble
    raise InputError(
        f"{path}: its content is not an image or video of a supported format, whatever its name says. "
        "Export it again as PNG, JPEG, DICOM or MP4."
    )


@contextmanager
def decoding(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a decoder raises into an InputError that names the file.

    Decoders of medical formats quote header values in their errors, so those are reduced to the error's class.
    """
    try:
        yield
    except PaanError:
        raise
    except DecompressionBombError:
        raise too_large(path) from None
    except MemoryError:
        raise InputError(f"{path}: there is not enough memory to decode it. Free some, or reduce the file.") from None
    except Exception as error:
        private = kind in ("DICOM", "NIfTI", "NRRD")
        cause = type(error).__name__ if private else getattr(error, "strerror", None) or error
        raise damaged(path, kind, cause) from None


def damaged(path: Path, kind: str, cause: object) -> InputError:
    """The error for a file of a known format that cannot be decoded in full."""
    return InputError(f"{path}: the {kind} file is truncated or damaged ({cause}). Copy or export it again.")


def check_size(source: object, height: int, width: int, frames: int = 1) -> None:
    """Refuse an empty or oversized frame or clip, naming ``source``."""
    if min(height, width, frames) < 1:
        raise InputError(f"{source}: holds no pixels ({frames} frames of {width}x{height}).")
    if height * width > MAX_PIXELS:
        raise too_large(source, f"{width}x{height}")
    if frames > MAX_FRAMES:
        raise InputError(f"{source}: is over the limit of {MAX_FRAMES:,} frames. Cut it into shorter clips.")


def too_large(source: object, size: str = "its size") -> InputError:
    """The error for a frame of more than ``MAX_PIXELS``."""
    return InputError(f"{source}: {size} is over the limit of {MAX_PIXELS:,} pixels a frame. Reduce it first.")
