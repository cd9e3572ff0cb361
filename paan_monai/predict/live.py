"""From a live source to findings and events that are on the disk as they happen."""

import csv
import io
import itertools
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.addresses import Address
from paan_monai.imaging.feed import Feed
from paan_monai.imaging.video_writer import write_video
from paan_monai.ledger import GrowingFile
from paan_monai.predict.examination import Examination, Step
from paan_monai.predict.findings import Totals, describe_frame, draft_event, event_rows, frame_rows, write_tables
from paan_monai.predict.job import open_results
from paan_monai.predict.output_folder import Drafts, OutputFolder, compact_json, frames_file
from paan_monai.predict.outputs import Outputs, write_frame_maps
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.events import RULE_VERSION, Tracker

SAVE_EVERY = 0.75  # seconds, for an event that is still in view; a new one is saved at once
NOT_ENDED = "the live run was killed or failed; its findings up to then are kept"


def predict_live(
    address: Address,
    output: str | Path,
    segmenter: Segmenter,
    outputs: Outputs | None = None,
    progress: Callable[[str], None] | None = None,
    *,
    show: Callable[[np.ndarray], None] | None = None,
    timeout: float = 10.0,
    overwrite: bool = False,
) -> Totals:
    """Follow a source until it ends or Ctrl-C is pressed, and add it to ``output`` under the name ``live-DATE-TIME``.

    ``show`` is given each overlay. A source that gives no frame at all raises InputError; one that breaks off or
    stalls later is listed in the totals' failures. The other arguments are those of ``predict_files``.
    """
    feed, outputs = Feed(address, timeout), outputs or Outputs()
    examination = Examination(segmenter, overlays=outputs.overlays or show is not None)
    segmenter(np.zeros((64, 64, 3), np.uint8), (0, 0, 64, 64))  # the first call is slow

    def follow(folder: OutputFolder) -> None:
        write_tables(folder, complete=False)  # which the rows are then added to
        with ExitStack() as stack:
            stack.callback(feed.stop)
            recording, failure, count = None, None, 0
            try:
                for count, (frame, decoded) in enumerate(feed, 1):
                    step = examination.add(frame.rgb, frame.time, frame.index)
                    if show and step.overlay is not None:
                        show(step.overlay)
                    recording = recording or _Recording(folder, address, feed, outputs, examination.tracker, stack)
                    recording.add(step, decoded)
                    if progress:
                        progress(f"frames: {count}, dropped: {step.frame + 1 - count}, events: {recording.events}")
            except InputError as error:
                if not recording:
                    raise
                failure = str(error)
            if recording:
                recording.save(error=failure)

    with open_results(Path(output), {}, segmenter, outputs, overwrite=overwrite) as folder:
        try:
            with ThreadPoolExecutor(1) as pool:  # on a thread that Ctrl-C cannot catch in the middle of a write
                running = pool.submit(follow, folder)
                try:
                    running.result()
                except KeyboardInterrupt:
                    feed.stop()
                    running.result()
        finally:
            totals = write_tables(folder)
    return totals


class _Recording:
    """A live source's files in the output folder, which are whole after each frame."""

    def __init__(
        self, folder: OutputFolder, address: Address, feed: Feed, outputs: Outputs, tracker: Tracker, stack: ExitStack
    ) -> None:
        self._folder, self._feed, self._outputs, self._tracker = folder, feed, outputs, tracker
        stamp = time.strftime("live-%Y%m%d-%H%M%S")
        names = itertools.chain([stamp], (f"{stamp}-{number}" for number in itertools.count(2)))
        self._name = name = next(name for name in names if name not in folder.records)
        files = [frames_file(name), *([f"overlays/{name}.mp4"] if outputs.overlays else [])]
        folder.ledger.check(files, overwrite=False)
        record = {"name": name, "file": address.label, "path": "", "content": None, "live": True, "files": files}
        self._record = folder.start(record | {"events": [], "event_rule": RULE_VERSION, "error": NOT_ENDED})
        self._lines, self._rows, *overlay = (
            stack.enter_context(closing(GrowingFile(folder.ledger, file)))
            for file in (files[0], "findings.csv", *files[1:])
        )
        self._video = stack.enter_context(write_video(overlay[0], feed)) if overlay else None
        self._earlier_events = (folder.root / "events.csv").read_bytes()
        self._drafts, self._due = Drafts(folder.scratch), 0.0

    @property
    def events(self) -> int:
        return len(self._record["events"])

    def add(self, step: Step, decoded: float) -> None:
        frame = describe_frame(step.result, step.frame, step.time, step.tracks)
        self._rows.write(_csv(frame_rows(self._record, frame)))
        self._lines.write(f"{compact_json(frame | {'delay': round(time.monotonic() - decoded, 4)})}\n".encode())
        write_frame_maps(step.result, self._outputs, self._drafts, self._name, step.frame)
        if time.monotonic() >= self._due or any(track and track.raised_time == step.time for track in step.tracks):
            self.save()
        if self._video and step.overlay is not None:
            self._video.write(step.overlay, step.time, float(1 / self._feed.rate))

    def save(self, **changes: Any) -> None:
        """Store the events as they stand, the frames' maps, and these changes to the record."""
        drafts, self._drafts = self._drafts, Drafts(self._folder.scratch)
        if tracks := self._tracker.take_events() + self._tracker.events:
            changes["events"] = [draft_event(track, self._name, drafts if self._video else None) for track in tracks]
        if changes or drafts:
            self._folder.extend(self._name, drafts, changes)
        if tracks:
            table = Drafts(self._folder.scratch)
            table.path("events.csv").write_bytes(self._earlier_events + _csv(event_rows(self._record)))
            self._folder.ledger.publish(table)
        self._due = time.monotonic() + SAVE_EVERY


def _csv(rows: Iterable[Iterable[Any]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")
