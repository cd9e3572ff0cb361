"""Taking sharp, distinct frames from the videos and other clips in the user's folder."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby, takewhile
from pathlib import Path

import numpy as np

from paan_monai.data.near_duplicates import SIDE, describe, has_near_duplicate
from paan_monai.errors import InputError
from paan_monai.files import versioned_json, write_json
from paan_monai.imaging.clips import is_clip, open_clip
from paan_monai.imaging.pictures import write_picture
from paan_monai.imaging.source import Frame
from paan_monai.segmentation.clarity import clarity
from paan_monai.segmentation.field_of_view import Box, find_field_of_view

FRAMES = ".frames"  # added to a clip's whole name, it names the folder of its frames
RECORD = ".taken.json"
FORMAT_VERSION = 1
MOST_FRAMES = 300
SHORTEST_SPAN = 0.5  # seconds
LEAST_CLARITY = 0.6  # about 97% of the training sets' frames have more, and the bowel's wall against the lens less
logger = logging.getLogger(__name__)


def pick_frames(frames: Iterable[Frame], span: float) -> Iterator[Frame]:
    """The clearest frame of each ``span`` of seconds, unless it is blurred, blank or like one picked before."""
    picked = np.empty((0, 2, SIDE, SIDE), np.float32)
    for _, members in groupby(frames, lambda frame: frame.time // span):
        score, best = max(_scored(members), key=lambda pair: pair[0])
        patterns = describe(best.rgb).patterns[None]
        if score >= LEAST_CLARITY and patterns.any() and not has_near_duplicate(patterns, picked)[0]:
            picked = np.concatenate([picked, patterns])
            yield best


def _scored(frames: Iterable[Frame]) -> Iterator[tuple[float, Frame]]:
    """By the middle of the view, which holds no text or rim to look sharp."""
    view = None
    for frame in frames:
        view = view or find_field_of_view(frame.rgb)
        across, down = view.width // 5, view.height // 5
        middle = Box(view.left + across, view.top + down, view.right - across, view.bottom - down)
        yield clarity(frame.rgb, middle, view), frame


def group_of(image_id: str) -> str | None:
    """A frame's subfolder. A clip's frames belong to the clip's subfolder, or are a group of their own."""
    folder = image_id.rpartition("/")[0]
    return (folder.rpartition("/")[0] if folder.endswith(FRAMES) else "") or folder or None


class Videos:
    """Reads clips on a thread of its own, each once. ``notes`` says, by name, which is being read and which failed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.notes: dict[str, str] = {}
        self._sizes: dict[Path, int] = {}
        self._thread = threading.Thread()
        self._written = threading.Event()
        self._closed = False

    @property
    def busy(self) -> bool:
        return self._thread.is_alive()

    def start(self, files: Iterable[Path]) -> None:
        """Look at those of the files that are new, or have grown since they were last looked at."""
        if not self.busy:
            self._thread = threading.Thread(target=self._work, args=[list(files)], name="paan-videos")
            self._thread.start()

    def wait(self, seconds: float) -> None:
        """Until another frame has been written, or no more will be."""
        deadline = time.monotonic() + seconds
        self._written.clear()
        while self.busy and time.monotonic() < deadline and not self._written.wait(0.02):
            pass

    def close(self) -> None:
        self._closed = True
        if self.busy:
            self._thread.join()

    def _work(self, files: list[Path]) -> None:
        for file in takewhile(lambda _: not self._closed, files):
            name = file.relative_to(self.folder).as_posix()
            try:
                if (size := file.stat().st_size) != self._sizes.get(file):
                    self._sizes[file] = size
                    self.notes.pop(name, None)
                    if _taken_size(file) != size and is_clip(file):
                        self._take(file, name, size)
            except (InputError, OSError) as error:
                self.notes[name] = str(error).replace(f"{file}: ", "")
                logger.warning("%s", error)

    def _take(self, file: Path, name: str, size: int) -> None:
        """A frame that is there is never replaced: it may have a label, and a stopped server goes on where it was."""
        self.notes[name] = "frames are being taken from it"
        clip, target, count = open_clip(file), Path(f"{file}{FRAMES}"), 0
        seconds = float(clip.frame_count / clip.rate) if clip.frame_count else 2.0 * MOST_FRAMES
        frames = takewhile(lambda _: not self._closed, clip)
        for frame in pick_frames(frames, max(SHORTEST_SPAN, seconds / MOST_FRAMES)):
            if not (self._closed or (path := target / f"{frame.index:06d}.png").exists()):
                write_picture(path, frame.rgb)
                self._written.set()
            count += 1
        if not count and not self._closed:
            raise InputError(f"{file}: none of its frames shows tissue sharply. Export those to label as PNG.")
        if not self._closed:
            write_json(target / RECORD, {"format_version": FORMAT_VERSION, "size": size, "frames": count})
            logger.info("Took %d frames from %s", count, name)
        del self.notes[name]


def _taken_size(file: Path) -> int | None:
    """The size that the clip had when its frames were taken."""
    with suppress(InputError), versioned_json(Path(f"{file}{FRAMES}", RECORD), FORMAT_VERSION, "", "") as record:
        return int(record["size"])
    return None
