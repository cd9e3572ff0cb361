"""The page on which a folder of predictions is reviewed. It shows no picture but the folder's own overlays."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

import numpy as np

from paan_monai.imaging.source import DEFAULT_RATE
from paan_monai.reports.page import template, whole_page
from paan_monai.reports.tables import inert, printable

PAGE = "index.html"
BINS = 1200  # of a timeline, however long its clip is
Entry = Mapping[str, Any]


class Review:
    """Gathers what the page shows: give it each frame of an input as ``findings.json`` has it, and then the input."""

    def __init__(self) -> None:
        self._content: dict[str, list[Any]] = {"clips": [], "stills": [], "errors": []}
        self._last: Entry | None = None
        self._levels: list[tuple[float, float]] = []

    def add_frame(self, frame: Entry) -> None:
        self._last = frame
        if frame["time"] is not None:
            self._levels.append((frame["time"], max((polyp["confidence"] for polyp in frame["polyps"]), default=0)))

    def add_input(self, record: Entry, events: Sequence[Entry], error: str | None) -> None:
        """``record`` is the output folder's: the input's ``name``, ``file`` and ``content``, and its ``files``."""
        name = record["name"]
        entry: dict[str, Any] = {"name": printable(name), "cells": [inert(record["file"]), inert(name)]}
        if error:
            self._content["errors"].append(printable(error if record["file"] in error else f"{name}: {error}"))
        if self._levels:
            entry |= {"video": _address(record, f"overlays/{name}.mp4"), **_timeline(self._levels)}
            self._content["clips"].append(entry | {"findings": [_event(record, event) for event in events]})
        elif self._last:
            entry |= {"id": _identity(record), "picture": _address(record, f"overlays/{name}.jpg")}
            polyps = [_polyp(record, polyp, self._last["field_of_view"]) for polyp in self._last["polyps"]]
            self._content["stills"].append(entry | {"findings": polyps})
        self._last, self._levels = None, []

    def html(self, model: Entry) -> str:
        content = {**self._content, "floor": model["confidence_floor"], "weights": model["weights_sha256"][:12]}
        text = json.dumps(content, separators=(",", ":")).replace("<", r"\u003c")  # so that no name ends the element
        body = f'{template("review.html")}<script type="application/json" id="content">{text}</script>'
        return whole_page("Review of findings", body, template("review.css"), template("review.js"))


def _address(record: Entry, file: str | None) -> str | None:
    return quote(os.fsencode(file)) if file and file in record["files"] else None


def _identity(record: Entry, *finding: object) -> str:
    """What a mark is kept under. It lasts while the folder is added to or moved, and passes to no other finding."""
    return "f" + hashlib.sha256(json.dumps([record["name"], record.get("content"), finding]).encode()).hexdigest()[:16]


def _event(record: Entry, event: Entry) -> dict[str, Any]:
    shown = {key: event[key] for key in ("event", "first_time", "last_time", "confidence", "class") if key in event}
    identity = _identity(record, *(event[key] for key in ("first_frame", "last_frame", "best_frame", "area")))
    return shown | {"id": identity, "picture": _address(record, event["picture"])}


def _polyp(record: Entry, polyp: Entry, view: Sequence[int]) -> dict[str, Any]:
    """Its ``box`` is in the pixels of the overlay, which has the ``size`` of the view."""
    (x, y, *ends), (left, top, right, bottom) = view, polyp["box"]
    place = {"box": [left - x, top - y, right - left, bottom - top], "size": [ends[0] - x, ends[1] - y]}
    shown = {key: polyp[key] for key in ("confidence", "diameter", "class") if key in polyp}
    return shown | place | {"id": _identity(record, polyp["box"], polyp["area"])}


def _timeline(frames: Sequence[tuple[float, float]]) -> dict[str, Any]:
    """The clip's ``duration``, and the highest confidence in each part of it as ``levels`` from 0 to 100."""
    times, confidences = np.array(frames).T
    duration = times[-1] + (np.diff(times[-2:]).sum() or float(1 / DEFAULT_RATE))
    bins = min(BINS, len(times))
    levels = confidences[(np.searchsorted(times, (np.arange(bins) + 0.5) * duration / bins) - 1).clip(0)]
    np.maximum.at(levels, (times * bins / duration + 0.01).astype(int).clip(0, bins - 1), confidences)
    return {"duration": round(float(duration), 4), "levels": np.ceil(levels * 100).astype(int).tolist()}
