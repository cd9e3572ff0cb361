"""Clips (video, and other files of more than one frame), and the masks that are written for their frames."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.formats import format_of
from paan_monai.imaging.frames import as_frame
from paan_monai.imaging.source import Source, open_endoscopy, open_source

AddMask = Callable[[np.ndarray], None]


def is_clip(path: str | Path) -> bool:
    """Whether the file is a video or has more than one frame, by its header."""
    kind = format_of(Path(path))
    return kind == "video" or (kind not in ("JPEG", "BMP") and open_source(path).is_clip)


def open_clip(path: str | Path) -> Source:
    """Read a clip's header. Its frames are upright, deinterlaced (H, W, 3) uint8 RGB; a still is a clip of one."""
    source = open_endoscopy(path)
    return replace(source, decode=lambda: (replace(frame, rgb=as_frame(frame.rgb, path)) for frame in source))


@contextmanager
def one_mask_a_frame(source: Source, path: Path, store: Callable[[int, np.ndarray], object]) -> Iterator[AddMask]:
    """Yield a function that checks each mask and hands it to ``store`` with its frame's number, from 0."""
    if path.exists() and path.samefile(source.path):
        raise InputError(f"{path}: the mask would overwrite its source. Choose another output path.")
    count = 0

    def add(mask: np.ndarray) -> None:
        nonlocal count
        if mask.shape != source.shape:
            raise InputError(f"{source.path}: its frames have shape {source.shape}, but the mask has {mask.shape}.")
        store(count, mask)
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
