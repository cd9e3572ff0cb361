"""One clip, with decoding, inference and encoding each on threads of their own."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.clips import open_clip
from paan_monai.imaging.pictures import write_picture
from paan_monai.imaging.source import Frame
from paan_monai.imaging.video_writer import write_video
from paan_monai.predict.findings import Seen, describe_event, explain, frame_line
from paan_monai.predict.output_folder import Drafts, OutputFolder, frames_file
from paan_monai.predict.outputs import Outputs, draw_overlay, source_format_mask, write_maps
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.events import Track, Tracker
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.result import Result
from paan_monai.segmentation.steady import with_steady_view

MAX_OVERLAY_PIXELS = 2_500_000  # more than 1080p; encoding 4K would take most of the time and memory


class Job(NamedTuple):
    """What all the inputs of a run share."""

    segmenter: Segmenter
    outputs: Outputs
    folder: OutputFolder


class _Step(NamedTuple):
    seen: Seen
    mask: np.ndarray
    overlay: np.ndarray | None
    frame: int
    time: float
    duration: float
    drafts: Drafts


def predict_clip(source: Path, job: Job, progress: Callable[[str], None]) -> Drafts:
    """Draft a clip's outputs and findings. One that breaks off keeps its whole frames, and is marked with the cause."""
    segmenter, outputs, folder = job
    name, drafts = folder.names[source], folder.begin(source)
    clip = open_clip(source)
    if manual := segmenter.field_of_view:
        manual.check_inside(clip.shape)

    def work(item: tuple[Frame, Box, np.ndarray | None], segment: Callable[..., Result]) -> _Step:
        frame, box, shape = item
        result, drafts = segment(frame.rgb, box), Drafts(folder.scratch)
        write_maps(
            result,
            outputs,
            lambda kind: drafts.path(f"frames/{name}/{kind}/{frame.index:06d}.png"),
            mask=outputs.frame_masks,
        )
        overlay = _reduced(draw_overlay(frame.rgb, result, shape)) if outputs.overlays else None
        seen = Seen(result.shape, box, result.polyps, frame.index, frame.time)
        return _Step(seen, result.mask, overlay, frame.index, frame.time, frame.duration, drafts)

    def keep(tracks: list[Track]) -> None:
        for track in tracks:
            picture = f"events/{name}/{track.event}.jpg"
            if outputs.overlays:
                write_picture(drafts.path(picture), track.best.picture)
            events.append(describe_event(track, picture))

    tracker, count = Tracker(), 0
    events: list[dict[str, Any]] = []
    errors: list[str] = []
    with ExitStack() as stack:
        lines = stack.enter_context(drafts.path(frames_file(name)).open("w"))
        video = stack.enter_context(write_video(drafts.path(f"overlays/{name}.mp4"), clip))
        add_mask = stack.enter_context(source_format_mask(source, name, drafts, errors)) if outputs.masks else None
        frames = with_steady_view(clip, manual, shapes=outputs.overlays)
        steps = stack.enter_context(closing(segmenter.map(work, frames)))  # type: ignore[type-var]
        try:
            for count, step in enumerate(steps, 1):
                tracks = tracker.add(step.seen.polyps, step.frame, step.time, step.duration, step.overlay)
                drafts.update(step.drafts)
                lines.write(frame_line(step.seen._replace(tracks=tracks)))
                keep(tracker.take_events())
                if step.overlay is not None:
                    video.write(step.overlay, step.time, step.duration)
                if add_mask:
                    add_mask(step.mask)
                progress(f"frame {count}" + (f" of {clip.frame_count}" if clip.frame_count else ""))
        except InputError as error:
            if not count:
                raise
            errors.append(explain(source, error))
    keep(tracker.take_events(final=True))
    drafts.record["events"] = sorted(events, key=lambda event: event["event"])
    drafts.record["error"] = errors[0] if errors else None
    return drafts


def _reduced(picture: np.ndarray) -> np.ndarray:
    while picture.shape[0] * picture.shape[1] > MAX_OVERLAY_PIXELS:
        picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_LINEAR)
    return picture
