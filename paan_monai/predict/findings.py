"""Findings: a line of JSON for each frame, and the tables that are made from a whole folder's lines."""

import csv
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, repeat
from pathlib import Path
from typing import Any, TextIO

import cv2
import numpy as np

from paan_monai import __version__
from paan_monai.imaging.pictures import write_picture
from paan_monai.predict.output_folder import TABLES_WRITTEN, Drafts, OutputFolder, Record, compact_json, frames_file
from paan_monai.reports.review import PAGE, Review
from paan_monai.reports.tables import Cell, inert
from paan_monai.segmentation.events import Track
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.polyps import Polyp
from paan_monai.segmentation.result import Result

FORMAT_VERSION = 1
EVENT_PICTURE = "events/{name}/{event}.jpg"
NOT_PROCESSED = "not processed: the run was stopped"
MASK_ONLY = "no findings: only its mask was made. `paan predict` adds them"
CLASS_FIELDS = ("class", "class_probability")
FINDINGS_COLUMNS = (
    *("file", "name", "frame", "time", "polyps", "polyp", "track", "left", "top", "right", "bottom"),
    *("area", "diameter", "confidence", "outline", "error", "format_version"),
)
EVENT_FIELDS = (
    *("event", "track", "first_time", "last_time", "first_frame", "last_frame", "frames"),
    *("best_time", "best_frame", "area", "diameter", "confidence", "picture"),
)


@dataclass
class Totals:
    """The totals of a run's inputs, with the ``skipped`` ones, which were done before.

    ``polyps`` counts each frame's anew, ``failures`` has a message for each input that failed, ``dropped`` counts a
    live source's frames that were left out, and ``passed_over`` the other things in the input folders, by kind.
    """

    files: int = 0
    frames: int = 0
    polyps: int = 0
    events: int = 0
    failures: list[str] = field(default_factory=list)
    skipped: int = 0
    dropped: int = 0
    passed_over: Counter[str] = field(default_factory=Counter)
    page: Path | None = None  # for review; None where the user's own file has its name


def describe_frame(
    result: Result, frame: int | None = None, time: float | None = None, tracks: Sequence[Track | None] = ()
) -> dict[str, Any]:
    """A frame as ``findings.json`` has it. A still image has no number, time or tracks."""
    polyps = []
    for polyp, track in zip(result.polyps, chain(tracks, repeat(None)), strict=False):
        number = track.number if track else None
        polyps.append({"box": polyp.box, **_measures(polyp), "track": number, "outline": polyp.outline.tolist()})
        polyps[-1] |= _class_of(polyp)
        if polyp.holes:
            polyps[-1]["holes"] = [hole.tolist() for hole in polyp.holes]
    size = {"width": result.shape[1], "height": result.shape[0], "field_of_view": result.field_of_view}
    return {"frame": frame, "time": None if time is None else round(time, 4), **size, "polyps": polyps}


def draft_event(track: Track, name: str, drafts: Drafts | None) -> dict[str, Any]:
    """An event of the clip called ``name`` as the tables have it. Its picture, if it has one, joins ``drafts``."""
    best, picture = track.best, EVENT_PICTURE.format(name=name, event=track.event)
    if best.picture is not None and drafts is not None:
        write_picture(drafts.path(picture), best.picture)
    span = (round(track.first_time, 4), round(track.last_time, 4), track.first_frame, track.last_frame, track.frames)
    values = (track.event, track.number, *span, round(best.time, 4), best.frame, *_measures(best.polyp).values())
    return dict(zip(EVENT_FIELDS, (*values, picture), strict=True)) | _class_of(best.polyp)


def explain(source: Path, error: BaseException) -> str:
    """An error's message, starting with the input that it concerns."""
    if isinstance(error, MemoryError):
        return f"{source}: there is not enough memory for it. Free some, or reduce the file."
    if isinstance(error, OSError):
        return f"{source}: its results cannot be written ({error.strerror}). Check its name and the output folder."
    return str(error) if str(error).startswith(f"{source}:") else f"{source}: {error}"


def _measures(polyp: Polyp) -> dict[str, float]:
    return {"area": polyp.area, "diameter": round(polyp.diameter, 1), "confidence": round(polyp.confidence, 6)}


def _class_of(polyp: Polyp) -> dict[str, Any]:
    if polyp.class_probability is None:
        return {}
    return dict(zip(CLASS_FIELDS, (polyp.class_name, round(polyp.class_probability, 4)), strict=True))


def _class_columns(run: Record) -> tuple[str, ...]:
    return CLASS_FIELDS if "classes" in run.get("model", ()) else ()


def _ending(run: Record, described: dict[str, Any]) -> tuple[Cell, ...]:
    """The last cells of a polyp's or an event's row."""
    return FORMAT_VERSION, *(inert(described.get(name)) for name in _class_columns(run))


def frame_rows(record: Record, frame: dict[str, Any]) -> Iterator[tuple[Cell, ...]]:
    """A described frame's rows of ``findings.csv``."""
    start = (*_label(record["file"], record["name"]), frame["frame"], frame["time"], len(frame["polyps"]))
    for number, polyp in enumerate(frame["polyps"], 1):
        points = " ".join([f"{x},{y}" for x, y in polyp["outline"]])
        measures = polyp["area"], polyp["diameter"], polyp["confidence"]
        yield *start, number, polyp["track"], *polyp["box"], *measures, points, None, *_ending(record, polyp)
    if not frame["polyps"]:
        yield *start, *[None] * 11, *_ending(record, {})


def event_rows(record: Record) -> Iterator[tuple[Cell, ...]]:
    """An input's rows of ``events.csv``."""
    label = _label(record["file"], record["name"])
    return (
        (*label, *(inert(event[name]) for name in EVENT_FIELDS), *_ending(record, event)) for event in _events(record)
    )


@lru_cache(1)
def _label(file: str, name: str) -> tuple[Cell, Cell]:
    return inert(file), inert(name)


def _events(record: Record) -> list[dict[str, Any]]:
    files = set(record["files"])
    return [event if event["picture"] in files else event | {"picture": None} for event in record.get("events", ())]


def write_tables(folder: OutputFolder, unprocessed: Sequence[Path] = (), *, complete: bool = True) -> Totals:
    """Write the tables of all that the folder holds, a frame at a time, and total this run's inputs."""
    records = dict(folder.records)
    for source in unprocessed:
        name = folder.names[source]
        records.setdefault(name, {"name": name, "file": str(source), "files": [], "error": NOT_PROCESSED})
    precisions = sorted({record["precision"] for record in records.values() if "precision" in record})
    about: dict[str, Any] = {"format_version": FORMAT_VERSION, "software": f"paan-monai {__version__}"}
    about["model"] = folder.run["model"] | {"precision": ", ".join(precisions)}
    drafts, summary, given = Drafts(folder.scratch), Totals(), set(folder.names.values())
    with ExitStack() as stack:

        def create(path: Path) -> TextIO:
            return stack.enter_context(path.open("w+", encoding="utf-8", errors="backslashreplace", newline=""))

        streams = {name: create(drafts.path(name)) for name in folder.tables}
        tables = _Tables(streams, create(folder.scratch / "annotations"), about)
        for name, record in records.items():
            tables.add(record, folder.root / frames_file(name), summary if name in given else Totals())
        tables.finish(complete=complete and not unprocessed)
        if folder.ledger.wrote(PAGE) or not os.path.lexists(folder.root / PAGE):
            create(drafts.path(PAGE)).write(tables.review.html(folder.run["model"]))
            summary.page = folder.root / PAGE
    folder.ledger.publish(drafts, [TABLES_WRITTEN])
    return summary


class _JsonList:
    """Writes ``head``, an object whose last entry is an empty list, so that items can follow in that list."""

    def __init__(self, stream: TextIO, head: dict[str, Any] | None = None) -> None:
        self.stream, self.count = stream, 0
        stream.write(compact_json(head)[:-2] if head else "")

    def add(self, item: str = "") -> None:
        self.stream.write((",\n" if self.count else "\n") + item)
        self.count += 1


class _Tables:
    def __init__(self, streams: dict[str, TextIO], annotations: TextIO, about: dict[str, Any]) -> None:
        self._files = _JsonList(streams["findings.json"], about | {"files": []})
        self._rows, self._events = csv.writer(streams["findings.csv"]), csv.writer(streams["events.csv"])
        self._about = about
        self._rows.writerow((*FINDINGS_COLUMNS, *_class_columns(about)))
        self._events.writerow(("file", "name", *EVENT_FIELDS, "format_version", *_class_columns(about)))
        self._categories = {name: number for number, name in enumerate(about["model"].get("classes", ["polyp"]), 1)}
        categories = [{"id": number, "name": name} for name, number in self._categories.items()]
        head = {"info": about | {"version": __version__}, "licenses": [], "categories": categories}
        self._images = _JsonList(streams["coco.json"], head | {"images": []}) if "coco.json" in streams else None
        self._annotations, self.review = _JsonList(annotations), Review()

    def add(self, record: Record, lines: Path, summary: Totals) -> None:
        error, events, numbered = record.get("error"), _events(record), 0
        self._files.add()
        frames = _JsonList(self._files.stream, {"file": record["file"], "name": record["name"], "frames": []})
        for line in _read_lines(lines) if record["files"] else ():
            frame = json.loads(line)
            frames.add(line.rstrip())
            self._rows.writerows(frame_rows(record, frame))
            numbered = (frame["frame"] or 0) + 1
            if self._images:
                self._add_coco(self._images, record["file"], frame)
            self.review.add_frame(frame)
            summary.polyps += len(frame["polyps"])
        if not (frames.count or error):
            error = MASK_ONLY
        live = {"dropped": numbered - frames.count} if record.get("live") else {}
        self._files.stream.write("]," + compact_json({"events": events, **live, "error": error})[1:])
        self._events.writerows(event_rows(record))
        if error:
            label = _label(record["file"], record["name"])
            self._rows.writerow((*label, *[None] * 13, inert(error), *_ending(self._about, {})))
            summary.failures.append(error)
        self.review.add_input(record, events, error)
        summary.files += 1
        summary.frames += frames.count
        summary.events += len(events)
        summary.dropped += live.get("dropped", 0)

    def finish(self, *, complete: bool) -> None:
        self._files.stream.write("\n]," + compact_json({"complete": complete})[1:] + "\n")
        if self._images:
            self._images.stream.write('\n],"annotations":[')
            self._annotations.stream.seek(0)
            shutil.copyfileobj(self._annotations.stream, self._images.stream)
            self._images.stream.write("\n]}\n")

    def _add_coco(self, images: _JsonList, file: str, frame: dict[str, Any]) -> None:
        image = {"id": images.count + 1, "file_name": file, "height": frame["height"], "width": frame["width"]}
        images.add(compact_json(image if frame["frame"] is None else image | {"frame": frame["frame"]}))
        for polyp in frame["polyps"]:
            box = Box(*polyp["box"])
            polygon = _coco_polygon(box, [polyp["outline"], *polyp.get("holes", ())])
            annotation = {"id": self._annotations.count + 1, "image_id": image["id"], "iscrowd": 0}
            annotation["category_id"] = self._categories[polyp.get("class", "polyp")]
            annotation |= {"bbox": [box.left, box.top, box.width, box.height], "area": polyp["area"]}
            self._annotations.add(compact_json(annotation | {"score": polyp["confidence"], "segmentation": [polygon]}))


def _coco_polygon(box: Box, outlines: list[list[list[int]]]) -> list[int]:
    """One polygon along the edges of a region's pixels, since COCO's points lie between pixels.

    COCO unites a list of polygons, so each hole is joined to the first corner by a cut that has no width.
    """
    origin, region = np.array([box.left, box.top], np.int32), np.zeros((box.height, box.width), np.uint8)
    cv2.fillPoly(region, [np.array(outline, np.int32) - origin for outline in outlines], (1,))
    doubled = cv2.resize(region, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, _ = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    outer, *holes = ((contour.reshape(-1, 2) + 1) // 2 + origin for contour in contours)
    points = np.concatenate([outer, *(part for hole in holes for part in (outer[:1], hole, hole[:1]))])
    return points[(points != np.roll(points, 1, axis=0)).any(axis=1)].ravel().tolist()


def _read_lines(path: Path) -> Iterator[str]:
    if path.exists():
        with path.open(encoding="utf-8") as stream:
            yield from (line for line in stream if line.endswith("\n"))  # a crash may have cut the last one short
