"""From files and folders to masks, overlays and findings. A bad input is named, and the rest are done."""

import errno
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from paan_monai.errors import InputError, PaanError
from paan_monai.imaging.clips import is_clip, open_clip
from paan_monai.imaging.discovery import find_inputs
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.pictures import write_picture
from paan_monai.imaging.source import Frame
from paan_monai.imaging.video_writer import write_video
from paan_monai.predict.examination import Examination, Step
from paan_monai.predict.findings import EVENT_PICTURE, Totals, describe_frame, draft_event, explain, write_tables
from paan_monai.predict.output_folder import TABLES, Drafts, OutputFolder, compact_json, frames_file, open_output
from paan_monai.predict.outputs import Outputs, draw_overlay, source_format_mask, write_frame_maps, write_maps
from paan_monai.runtime.pipeline import map_in_order
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.events import RULE_VERSION, Track
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.result import Result
from paan_monai.segmentation.steady import with_steady_view

FILE_ERRORS = (PaanError, OSError, MemoryError)
DISK_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)  # which every other input would meet too
READ_AHEAD = 3  # frames; decoding is the longest step that cannot be shared out, so its thread does nothing else


class _Job(NamedTuple):
    """What all the inputs of a run share."""

    segmenter: Segmenter
    outputs: Outputs
    folder: OutputFolder


def predict_files(
    inputs: Iterable[str | Path] | Mapping[Path, Path],
    output: str | Path,
    segmenter: Segmenter,
    outputs: Outputs | None = None,
    progress: Callable[[str], None] | None = None,
    *,
    overwrite: bool = False,
) -> Totals:
    """Segment every image and clip in ``inputs`` that is not done yet, and add the results to those in ``output``.

    ``inputs`` are files and folders, or files with their names as ``discovery.output_names`` gives them.
    Inputs that fail are listed in the summary and in the findings. A run that is stopped keeps the inputs that it
    has finished, and its findings list the others as not processed. ``progress`` is given a line of text at each frame.
    ``overwrite`` first removes the results of these inputs, and those of any other model.
    """
    output, outputs, passed_over = Path(output), outputs or Outputs(), Counter[str]()
    names = inputs if isinstance(inputs, Mapping) else find_inputs(inputs, output, passed_over=passed_over)
    with open_results(output, names, segmenter, outputs, overwrite=overwrite) as folder:
        errors: dict[Path, str | None] = {}
        try:
            _predict_all(_Job(segmenter, outputs, folder), errors, progress or (lambda _: None))
        except BaseException:
            with suppress(OSError):
                write_tables(folder, [source for source in folder.todo if source not in errors])
            raise
        summary = write_tables(folder)
    failures = list(dict.fromkeys([*summary.failures, *filter(None, errors.values())]))
    return replace(summary, failures=failures, skipped=len(names) - len(folder.todo), passed_over=passed_over)


@contextmanager
def open_results(
    output: Path, names: Mapping[Path, Path], segmenter: Segmenter, outputs: Outputs, *, overwrite: bool
) -> Iterator[OutputFolder]:
    """``open_output`` for this model and these outputs, with a message for a disk that fails."""
    kinds = {"findings", *(kind for kind, wanted in asdict(outputs).items() if wanted)} - {"coco"}
    tables = [table for table in TABLES if table != "coco.json" or outputs.coco]
    settings = {"field_of_view": segmenter.field_of_view, "precision": segmenter.requested_precision}
    try:
        with open_output(output, names, segmenter.settings, kinds, settings, tables, overwrite=overwrite) as folder:
            yield folder
    except OSError as error:
        raise PaanError(
            f"{output}: cannot write the results ({error.strerror}). Free some space or choose another folder, and "
            "run again. The files that are there are whole."
        ) from error


def _predict_all(job: _Job, errors: dict[Path, str | None], progress: Callable[[str], None]) -> None:
    """Still images are done several at once, and recorded here in order. A clip then has all the workers.

    Each input that is dealt with is entered in ``errors``, with None if it did not fail.
    """
    segmenter, _, folder = job
    sources, work = list(folder.todo), partial(_try_still, job=job)
    outcomes: Iterator[Drafts | BaseException | None]
    outcomes = segmenter.map(work, sources) if len(sources) > 1 else (work(source, segmenter) for source in sources)
    with closing(outcomes):  # type: ignore[type-var]
        for number, (source, outcome) in enumerate(zip(sources, outcomes, strict=True), 1):
            position = f"file {number} of {len(sources)}"
            progress(position)
            try:
                if isinstance(outcome, BaseException):
                    raise outcome
                drafts = outcome or _predict_clip(source, job, lambda text: progress(f"{position}, {text}"))  # noqa: B023
                drafts.record["precision"] = segmenter.precision
                folder.publish(drafts)
                errors[source] = None
            except FILE_ERRORS as error:
                if isinstance(error, OSError) and error.errno in DISK_FAILURES:
                    raise
                errors[source] = message = explain(source, error)
                folder.record_failure(source, message)


def _try_still(source: Path, segment: Callable[..., Result], *, job: _Job) -> Drafts | BaseException | None:
    """A still image's drafts, or its error; None for a clip."""
    _, outputs, folder = job
    try:
        if is_clip(source):
            return None
        name, drafts, errors = folder.names[source], folder.begin(source), list[str]()
        rgb = read_frame(source)
        result = segment(rgb)
        write_maps(result, outputs, lambda kind: drafts.path(f"{kind}/{name}.png"), mask=outputs.masks)
        if outputs.overlays:
            write_picture(drafts.path(f"overlays/{name}.jpg"), draw_overlay(rgb, result))
        if outputs.masks:
            with source_format_mask(source, name, drafts, errors, result.settings.classes) as add_mask:
                add_mask(result.class_map)
        drafts.path(frames_file(name)).write_text(compact_json(describe_frame(result)) + "\n")
        drafts.record["error"] = errors[0] if errors else None
        return drafts
    except FILE_ERRORS as error:
        return error


def _predict_clip(source: Path, job: _Job, progress: Callable[[str], None]) -> Drafts:
    """Draft a clip's outputs and findings, with decoding, inference and encoding each on threads of their own.

    One that breaks off keeps its whole frames, and is marked with the cause. One that is done again for further
    outputs keeps the events that an earlier rule gave it, and its overlay then has no numbers of the present rule.
    """
    segmenter, outputs, folder = job
    name, drafts = folder.names[source], folder.begin(source)
    clip, examination = open_clip(source), Examination(segmenter, overlays=outputs.overlays)
    earlier = folder.records.get(name, {})
    outdated = "events" in earlier and earlier.get("event_rule") != RULE_VERSION
    kept = earlier["events"] if outdated else []
    events = [event | {"picture": EVENT_PICTURE.format(name=name, event=event["event"])} for event in kept]

    def work(item: tuple[Frame, Box, np.ndarray | None], segment: Callable[..., Result]) -> tuple[Step, Drafts]:
        step, maps = examination.look(*item, segment), Drafts(folder.scratch)
        write_frame_maps(step.result, outputs, maps, name, step.frame)
        return step, maps

    def keep(tracks: list[Track]) -> None:
        events.extend(draft_event(track, name, drafts) for track in tracks)

    count, errors = 0, list[str]()
    with ExitStack() as stack:
        lines = stack.enter_context(drafts.path(frames_file(name)).open("w"))
        video = stack.enter_context(write_video(drafts.path(f"overlays/{name}.mp4"), clip))
        own_format = source_format_mask(source, name, drafts, errors, segmenter.settings.classes)
        add_mask = stack.enter_context(own_format) if outputs.masks else None
        decoded = map_in_order(lambda frame: frame, clip, READ_AHEAD)
        frames = with_steady_view(decoded, segmenter.field_of_view, shapes=outputs.overlays)
        steps = stack.enter_context(closing(segmenter.map(work, frames)))  # type: ignore[type-var]
        try:
            for count, (step, maps) in enumerate(steps, 1):
                drafts.update(maps)
                if not outdated:
                    examination.follow(step)
                    keep(examination.tracker.take_events())
                print(compact_json(describe_frame(step.result, step.frame, step.time, step.tracks)), file=lines)
                if step.overlay is not None:
                    video.write(step.overlay, step.time, step.duration)
                    for event in events if outdated else ():
                        if event["best_frame"] == step.frame:
                            write_picture(drafts.path(event["picture"]), step.overlay)
                if add_mask:
                    add_mask(step.result.class_map)
                progress(f"frame {count}" + (f" of {clip.frame_count}" if clip.frame_count else ""))
        except InputError as error:
            if not count:
                raise
            errors.append(explain(source, error))
    if not outdated:
        keep(examination.tracker.take_events(final=True))
        drafts.record["event_rule"] = RULE_VERSION
    drafts.record["events"] = sorted(events, key=lambda event: event["event"])
    drafts.record["error"] = errors[0] if errors else None
    return drafts
