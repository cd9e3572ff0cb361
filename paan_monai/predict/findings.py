"""A run's findings as JSON, CSV and COCO, streamed to the disk so that memory does not grow with their number."""

import csv
import io
import json
import shutil
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from paan_monai import __version__
from paan_monai.predict.output_folder import OutputFolder
from paan_monai.reports.tables import inert
from paan_monai.segmentation.events import Track
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.polyps import Polyp

FORMAT_VERSION = 1
NOT_PROCESSED = "not processed: the run was stopped"
FINDINGS_COLUMNS = (
    *("file", "name", "frame", "time", "polyps", "polyp", "track", "left", "top", "right", "bottom"),
    *("area", "diameter", "confidence", "outline", "error", "format_version"),
)
EVENT_FIELDS = (
    *("event", "track", "first_time", "last_time", "first_frame", "last_frame", "frames"),
    *("best_time", "best_frame", "area", "diameter", "confidence", "picture"),
)


class Seen(NamedTuple):
    """What the tables need of one frame; a still image has no number, time or tracks."""

    shape: tuple[int, int]
    field_of_view: Box
    polyps: list[Polyp]
    frame: int | None = None
    time: float | None = None
    tracks: Sequence[int | None] = ()


@dataclass
class Summary:
    """A run's totals. ``polyps`` counts each frame's anew; ``failures`` has a message for each input that failed."""

    files: int = 0
    frames: int = 0
    polyps: int = 0
    events: int = 0
    failures: list[str] = field(default_factory=list)


def describe_event(track: Track, picture: str | None) -> dict[str, Any]:
    best = track.best
    span = (round(track.first_time, 4), round(track.last_time, 4), track.first_frame, track.last_frame, track.frames)
    values = (track.event, track.number, *span, round(best.time, 4), best.frame, *_measures(best.polyp), picture)
    return dict(zip(EVENT_FIELDS, values, strict=True))


def explain(source: Path, error: BaseException) -> str:
    """An error's message, starting with the input that it concerns."""
    if isinstance(error, MemoryError):
        return f"{source}: there is not enough memory for it. Free some, or reduce the file."
    if isinstance(error, OSError):
        return f"{source}: its results cannot be written ({error.strerror}). Check its name and the output folder."
    return str(error) if str(error).startswith(f"{source}:") else f"{source}: {error}"


def _measures(polyp: Polyp) -> tuple[int, float, float]:
    return polyp.area, round(polyp.diameter, 1), round(polyp.confidence, 6)


class Findings:
    """Takes one input at a time: ``begin``, ``add`` for each frame, and ``end``. An unfinished one can be undone."""

    def __init__(self, folder: OutputFolder, stack: ExitStack, model: dict[str, Any], *, coco: bool) -> None:
        self._folder, self._drafts, self._coco = folder, folder.drafts(), coco
        paths = [self._drafts.path(name) for name in ("findings.json", "findings.csv", "events.csv")]
        paths += [self._drafts.path("coco.json"), folder.scratch / "annotations"] if coco else []
        self._streams: list[BinaryIO] = [path.open("w+b") for path in paths]
        stack.callback(self._abandon)
        self._json, self._table, self._events = self._streams[:3]
        self._source = self._name = ""
        self._frames_before = 0
        self.summary = Summary()
        about = {"format_version": FORMAT_VERSION, "software": f"paan-monai {__version__}", "model": model}
        self._json.write(_opened(about, "files"))
        _write_rows(self._table, [FINDINGS_COLUMNS])
        _write_rows(self._events, [("file", "name", *EVENT_FIELDS, "format_version")])
        if coco:
            head = {
                "info": about | {"version": __version__},
                "licenses": [],
                "categories": [{"id": 1, "name": "polyp"}],
            }
            self._streams[3].write(_opened(head, "images"))
        self._mark()

    def begin(self, source: Path, name: str) -> None:
        self._source, self._name, self._frames_before = str(source), name, self.summary.frames
        self._json.write(_comma(self.summary.files) + _opened({"file": self._source, "name": name}, "frames"))

    def add(self, seen: Seen) -> None:
        time = None if seen.time is None else round(seen.time, 4)
        start = (inert(self._source), inert(self._name), seen.frame, time, len(seen.polyps))
        records, rows = [], []
        for number, (polyp, track) in enumerate(
            zip(seen.polyps, seen.tracks or [None] * len(seen.polyps), strict=True), 1
        ):
            area, diameter, confidence = _measures(polyp)
            outline = polyp.outline.tolist()
            record = {"box": polyp.box, "area": area, "diameter": diameter, "confidence": confidence, "track": track}
            records.append(record | {"outline": outline})
            points = " ".join(f"{x},{y}" for x, y in outline)
            rows.append((*start, number, track, *polyp.box, area, diameter, confidence, points, None, FORMAT_VERSION))
        height, width = seen.shape
        frame: dict[str, Any] = {"frame": seen.frame, "time": time, "width": width, "height": height}
        frame |= {"field_of_view": seen.field_of_view, "polyps": records}
        self._json.write(_comma(self.summary.frames - self._frames_before) + _compact(frame))
        _write_rows(self._table, rows or [(*start, *[None] * 11, FORMAT_VERSION)])
        if self._coco:
            self._add_coco(seen)
        self.summary.frames += 1
        self.summary.polyps += len(seen.polyps)

    def end(self, events: Sequence[dict[str, Any]] = (), error: str | None = None) -> None:
        label = inert(self._source), inert(self._name)
        self._json.write(b"]," + _compact({"events": events, "error": error})[1:])
        _write_rows(self._events, [(*label, *map(inert, event.values()), FORMAT_VERSION) for event in events])
        if error:
            _write_rows(self._table, [(*label, *[None] * 13, inert(error), FORMAT_VERSION)])
            self.summary.failures.append(error)
        self.summary.files += 1
        self.summary.events += len(events)
        self._mark()

    def undo(self) -> None:
        """Take back all that was written since the last input ended."""
        offsets, (files, frames, polyps, events, failures) = self._marked
        for stream, offset in zip(self._streams, offsets, strict=True):
            stream.seek(offset)
            stream.truncate()
        self.summary = Summary(files, frames, polyps, events, self.summary.failures[:failures])

    def publish(self, *, complete: bool) -> None:
        self._json.write(b"\n]," + _compact({"complete": complete})[1:] + b"\n")
        if self._coco:
            coco, annotations = self._streams[3:]
            coco.write(b'\n],"annotations":[')
            annotations.seek(0)
            shutil.copyfileobj(annotations, coco)
            coco.write(b"\n]}\n")
        for stream in self._streams:
            stream.close()
        self._folder.publish(self._drafts)

    def _add_coco(self, seen: Seen) -> None:
        images, annotations = self._streams[3:]
        image = {
            "id": self.summary.frames + 1,
            "file_name": self._source,
            "height": seen.shape[0],
            "width": seen.shape[1],
        }
        images.write(
            _comma(self.summary.frames) + _compact(image | ({} if seen.frame is None else {"frame": seen.frame}))
        )
        for index, polyp in enumerate(seen.polyps, self.summary.polyps):
            box = polyp.box
            # COCO's points lie between pixels, and it takes fewer than three of them for a box.
            corners = np.ravel(box.corners)
            polygon = polyp.outline.ravel() + 0.5 if min(box.width, box.height, len(polyp.outline)) > 2 else corners
            annotation = {"id": index + 1, "image_id": image["id"], "category_id": 1, "iscrowd": 0}
            annotation |= {"bbox": [box.left, box.top, box.width, box.height], "area": polyp.area}
            annotation |= {"score": round(polyp.confidence, 6), "segmentation": [polygon.tolist()]}
            annotations.write(_comma(index) + _compact(annotation))

    def _mark(self) -> None:
        """One assignment, so that Ctrl-C finds either the old mark or the new."""
        done = self.summary
        counts = done.files, done.frames, done.polyps, done.events, len(done.failures)
        self._marked = [stream.tell() for stream in self._streams], counts

    def _abandon(self) -> None:
        for stream in self._streams:
            with suppress(OSError):  # on a full disk, closing fails again
                stream.close()


def _compact(content: Any) -> bytes:
    return json.dumps(content, separators=(",", ":"), allow_nan=False).encode()


def _opened(head: dict[str, Any], key: str) -> bytes:
    """An object with these entries, and then a list that is left open."""
    return _compact(head | {key: []})[:-2]


def _comma(items_before: int) -> bytes:
    return b",\n" if items_before else b"\n"


def _write_rows(stream: BinaryIO, rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    stream.write(text.getvalue().encode())
