"""From files and folders to masks, overlays and findings. A bad input is named, and the rest are done."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from paan_monai.errors import PaanError
from paan_monai.imaging.clips import is_clip
from paan_monai.imaging.discovery import find_inputs
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.pictures import write_picture
from paan_monai.predict.clip import Job, predict_clip
from paan_monai.predict.findings import Seen, Summary, explain, frame_line, write_tables
from paan_monai.predict.output_folder import TABLES, Drafts, frames_file, is_disk_failure, open_output
from paan_monai.predict.outputs import Outputs, draw_overlay, source_format_mask, write_maps
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.result import Result

FILE_ERRORS = (PaanError, OSError, MemoryError)


def predict_files(
    inputs: Iterable[str | Path] | Mapping[Path, Path],
    output: str | Path,
    segmenter: Segmenter,
    outputs: Outputs | None = None,
    progress: Callable[[str], None] | None = None,
    *,
    overwrite: bool = False,
) -> Summary:
    """Segment every image and clip in ``inputs`` that is not done yet, and add the results to those in ``output``.

    ``inputs`` are files and folders, or files with their names as ``discovery.output_names`` gives them.
    Inputs that fail are listed in the summary and in the findings. A run that is stopped keeps the inputs that it
    has finished, and its findings list the others as not processed. ``progress`` is given a line of text at each frame.
    ``overwrite`` first removes the results of these inputs, and those of any other model.
    """
    output, outputs, passed_over = Path(output), outputs or Outputs(), Counter[str]()
    names = inputs if isinstance(inputs, Mapping) else find_inputs(inputs, output, passed_over=passed_over)
    kinds = {"findings", *(kind for kind, wanted in asdict(outputs).items() if wanted)} - {"coco"}
    tables = [table for table in TABLES if table != "coco.json" or outputs.coco]
    settings = {"field_of_view": segmenter.field_of_view, "precision": segmenter.requested_precision}
    try:
        with open_output(output, names, segmenter.settings, kinds, settings, tables, overwrite=overwrite) as folder:
            errors: dict[Path, str | None] = {}
            try:
                _predict_all(Job(segmenter, outputs, folder), errors, progress or (lambda _: None))
            except BaseException:
                with suppress(OSError):
                    write_tables(folder, [source for source in folder.todo if source not in errors])
                raise
            summary = write_tables(folder)
    except OSError as error:
        raise PaanError(
            f"{output}: cannot write the results ({error.strerror}). Free some space or choose another folder, and "
            "run again. The files that are there are whole."
        ) from error
    failures = list(dict.fromkeys([*summary.failures, *filter(None, errors.values())]))
    return replace(summary, failures=failures, skipped=len(names) - len(folder.todo), passed_over=passed_over)


def _predict_all(job: Job, errors: dict[Path, str | None], progress: Callable[[str], None]) -> None:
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
                drafts = outcome or predict_clip(source, job, lambda text: progress(f"{position}, {text}"))  # noqa: B023
                drafts.record["precision"] = segmenter.precision
                folder.publish(drafts)
                errors[source] = None
            except FILE_ERRORS as error:
                if is_disk_failure(error):
                    raise
                errors[source] = message = explain(source, error)
                folder.record_failure(source, message)


def _try_still(source: Path, segment: Callable[..., Result], *, job: Job) -> Drafts | BaseException | None:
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
            with source_format_mask(source, name, drafts, errors) as add_mask:
                add_mask(result.mask)
        drafts.path(frames_file(name)).write_text(frame_line(Seen(result.shape, result.field_of_view, result.polyps)))
        drafts.record["error"] = errors[0] if errors else None
        return drafts
    except FILE_ERRORS as error:
        return error
