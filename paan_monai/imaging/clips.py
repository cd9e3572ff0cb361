"""Clips (video, and other files of more than one frame), and the masks that are written for their frames."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.formats import format_of
from paan_monai.imaging.frames import as_frame
from paan_monai.imaging.source import Source, open_endoscopy, open_source

AddMask = Callable[[np.ndarray], None]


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


@contextmanager
def one_mask_a_frame(source: Source, path: Path, store: Callable[[int, np.ndarray], None]) -> Iterator[AddMask]:
    """Yield a function that checks each mask and hands it to ``store`` with its frame's number, from 0."""
    if path.exists() and path.samefile(source.path):
        raise InputError(f"{path}: the mask would overwrite its source. Choose another output path.")
    count = 0

    def add(mask: np.ndarray) -> None:
        nonlocal count
        if mask.shape != source.shape:
            raise InputError(f"{source.path}: its frames have shape {source.shape}, but the mask has {mask.shape}.")
        store(count, np.ascontiguousarray(mask, bool))
        count += 1

    yield add
    expected = source.frame_count or count
    slack = max(2, expected // 100) if source.video else 0  # recorders work out a video's count from its duration
    if not count or abs(count - expected) > slack:
        raise InputError(
            f"{source.path}: has {expected} frames, but there are {count} masks, so {path} is not written."
        )


def write_all(writer: AbstractContextManager[AddMask], masks: np.ndarray | Iterable[np.ndarray]) -> None:
    """Give a writer one (H, W) mask, or each mask of an iterable."""
    with writer as add:
        for mask in [masks] if isinstance(masks, np.ndarray) and masks.ndim == 2 else masks:
            add(mask)
