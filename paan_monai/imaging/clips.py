"""Clips: video, and DICOM, NIfTI, NRRD, TIFF and animated pictures of more than one frame."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paan_monai.imaging.formats import format_of
from paan_monai.imaging.frames import as_frame
from paan_monai.imaging.source import open_endoscopy, open_source


@dataclass(frozen=True, eq=False)
class Frame:
    """One frame of a clip: its number from 0, its start and duration in seconds, and (H, W, 3) uint8 RGB."""

    index: int
    time: float
    duration: float
    rgb: np.ndarray


class Clip:
    """A file's frames, upright and deinterlaced, decoded as they are asked for.

    A damaged clip gives all its whole frames and then raises InputError.

    Attributes:
        path: the file.
        shape: (H, W) of every frame.
        frame_count: as the header gives it, or None. A video's is an estimate.
        rate: the nominal frames a second. Each frame has its own time.
        pixel_aspect: a pixel's width over its height. Frames are not resampled.
    """

    def __init__(self, path: str | Path) -> None:
        source = open_endoscopy(path)
        self.path, self.shape, self.frame_count = source.path, source.shape, source.frame_count
        self.rate, self.pixel_aspect = source.rate, source.pixel_aspect
        self._source = source

    def __iter__(self) -> Iterator[Frame]:
        for index, time, duration, samples in self._source:
            yield Frame(index, time, duration, as_frame(samples, self.path))


def is_clip(path: str | Path) -> bool:
    """Whether the file is a video or has more than one frame, by its header."""
    kind = format_of(Path(path))
    return kind == "video" or (kind not in ("JPEG", "BMP") and open_source(path).is_clip)


def open_clip(path: str | Path) -> Clip:
    """Read a clip's header. A still image is a clip of one frame."""
    return Clip(path)
