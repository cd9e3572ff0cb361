"""Opening a file with the reader that its content calls for. Each gives the header, and frames one at a time."""

import importlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, repeat
from pathlib import Path

import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.formats import check_size, format_of

DEFAULT_RATE = Fraction(25)  # for files that record no timing
_READERS = {"DICOM": "dicom", "NIfTI": "volume", "NRRD": "volume", "video": "video"}


@dataclass(frozen=True, eq=False)
class Frame:
    """One upright frame: its number from 0, its start and duration in seconds, and its pixels.

    ``open_clip`` gives ``rgb`` as (H, W, 3) uint8. A reader gives it as stored: also grey, deeper or with alpha.
    """

    index: int
    time: float
    duration: float
    rgb: np.ndarray


@dataclass(frozen=True)
class Source:
    """An image or clip whose header has been read and found within the limits. It holds no open file.

    Iterating decodes the frames one by one. A damaged clip gives all its whole frames and then raises InputError.
    """

    path: Path
    shape: tuple[int, int]  # (H, W) of every frame
    frame_count: int | None  # a video's is an estimate, or None
    decode: Callable[[], Iterator[Frame]]
    rate: Fraction = DEFAULT_RATE  # nominal; each frame has its own time
    pixel_aspect: Fraction = Fraction(1)  # a pixel's width over its height; frames are not resampled
    turn: int = 1  # the EXIF orientation that is applied to a picture
    lossy: bool = False
    video: bool = False
    not_endoscopy: str = ""  # what the file is, if it can hold a mask but no frame

    def __post_init__(self) -> None:
        check_size(self.path, *self.shape, 1 if self.frame_count is None else self.frame_count)

    @property
    def is_clip(self) -> bool:
        return self.video or self.frame_count != 1

    def __iter__(self) -> Iterator[Frame]:
        for frame in self.decode():
            if frame.rgb.shape[:2] != self.shape or frame.rgb.ndim > 3:
                raise InputError(
                    f"{self.path}: frame {frame.index} is not of the size in the header. "
                    "Export the file again, with frames of one size."
                )
            yield frame


def timed(
    frames: Iterable[np.ndarray], rate: Fraction = DEFAULT_RATE, durations: Iterable[float] = ()
) -> Iterator[Frame]:
    """Give each frame its time: from ``durations`` while they last, then from ``rate``."""
    time = 0.0
    for number, (samples, duration) in enumerate(zip(frames, chain(durations, repeat(float(1 / rate))), strict=False)):
        yield Frame(number, time, duration, samples)
        time += duration


def open_source(path: str | Path) -> Source:
    """Read the header of a file in any supported format."""
    path = Path(path)
    kind = format_of(path)
    reader = importlib.import_module(f"paan_monai.imaging.readers.{_READERS.get(kind, 'picture')}")
    return reader.open_source(path, kind)


def open_endoscopy(path: str | Path) -> Source:
    """The same, but refusing scans and masks, on which the network would give a meaningless answer."""
    source = open_source(path)
    if source.not_endoscopy:
        raise InputError(f"{path}: is {source.not_endoscopy}, not an endoscopy image. Give colour colonoscopy frames.")
    return source


def only_frame(source: Source) -> np.ndarray:
    """The samples of a still image."""
    if source.is_clip:
        raise InputError(f"{source.path}: holds many frames, where one image is needed. Export its frames as PNG.")
    (frame,) = source
    return frame.rgb
