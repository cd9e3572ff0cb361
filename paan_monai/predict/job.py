"""From files and folders to masks, overlays and findings. A bad input is named, and the rest are done."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from paan_monai.errors import InputError, PaanError
from paan_monai.imaging.clips import is_clip
from paan_monai.imaging.discovery import output_names
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.pictures import write_picture
from paan_monai.predict.clip import Job, predict_clip
from paan_monai.predict.findings import NOT_PROCESSED, Findings, Seen, Summary, explain
from paan_monai.predict.output_folder import Drafts, OutputFolder, earlier_results, is_disk_failure, open_output
from paan_monai.predict.outputs import Outputs, draw_overlay, source_format_mask, write_maps
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.result import Result

FILE_ERRORS = (PaanError, OSError, MemoryError)


class _Still(NamedTuple):
    seen: Seen
    drafts: Drafts
    errors: list[str]


def predict_files(
    inputs: Iterable[str | Path] | Mapping[Path, Path],
    output: str | Path,
    segmenter: Segmenter,
    outputs: Outputs | None = None,
    progress: Callable[[str], None] | None = None,
) -> Summary:
    """Segment every image and clip in ``inputs``, and replace the last run's results in ``output`` with these.

    ``inputs`` are files and folders, or files with their names as ``discovery.output_names`` gives them.
    Inputs that fail are listed in the summary and in the findings. A run that is stopped keeps the inputs that it
    has finished, and its findings list the others as not processed. ``progress`` is given a line of text at each frame.
    """
    output, outputs = Path(output), outputs or Outputs()
    names = inputs if isinstance(inputs, Mapping) else _find_inputs([Path(path) for path in inputs], output)
    items = [(source, name.as_posix()) for source, name in names.items()]
    try:
        with open_output(output, names) as folder, ExitStack() as stack:
            findings = Findings(folder, stack, _describe_model(segmenter), coco=outputs.coco)
            try:
                _predict_all(items, Job(segmenter, outputs, folder, findings), progress or (lambda _: None))
            except BaseException:
                with suppress(OSError):
                    _publish_unfinished(findings, items)
                raise
            findings.publish(complete=True)
    except OSError as error:
        raise PaanError(
            f"{output}: cannot write the results ({error.strerror}). Free some space or choose another folder, and "
            "run again. The files that are there are whole."
        ) from error
    return findings.summary


def _find_inputs(inputs: list[Path], output: Path) -> dict[Path, Path]:
    names = output_names(inputs, exclude=output)
    for folder in inputs:
        if folder.resolve() == output.resolve():  # its results of last time are no inputs
            results = earlier_results(folder)
            names = {source: name for source, name in names.items() if source not in results}
    if not names:
        raise InputError(
            f"{', '.join(map(str, inputs))}: no images or videos found outside the output folder. Check the path, or "
            "name the files themselves if their extensions are unusual."
        )
    return names


def _describe_model(segmenter: Segmenter) -> dict[str, Any]:
    keys = ("weights_sha256", "input_size", "threshold", "confidence_floor")
    return {key: getattr(segmenter.settings, key) for key in keys} | {"precision": segmenter.precision}


def _predict_all(items: list[tuple[Path, str]], job: Job, progress: Callable[[str], None]) -> None:
    """Still images are done several at once, and recorded here in order. A clip then has all the workers."""
    segmenter, outputs, folder, findings = job
    work = partial(_try_still, outputs=outputs, folder=folder)
    outcomes: Iterator[_Still | BaseException | None]
    outcomes = segmenter.map(work, items) if len(items) > 1 else (work(item, segmenter) for item in items)
    with closing(outcomes):  # type: ignore[type-var]
        for number, ((source, name), outcome) in enumerate(zip(items, outcomes, strict=True), 1):
            position = f"file {number} of {len(items)}"
            progress(position)
            try:
                if outcome is None:
                    predict_clip(source, name, job, lambda text: progress(f"{position}, {text}"))  # noqa: B023
                elif isinstance(outcome, BaseException):
                    raise outcome
                else:
                    folder.publish(outcome.drafts)
                    findings.begin(source, name)
                    findings.add(outcome.seen)
                    findings.end((), *outcome.errors)
            except FILE_ERRORS as error:
                if is_disk_failure(error):
                    raise
                findings.undo()
                findings.begin(source, name)
                findings.end(error=explain(source, error))


def _try_still(
    item: tuple[Path, str], segment: Callable[..., Result], *, outputs: Outputs, folder: OutputFolder
) -> _Still | BaseException | None:
    """A still image's drafts, or its error; None for a clip."""
    source, name = item
    try:
        if is_clip(source):
            return None
        rgb = read_frame(source)
        result, drafts, errors = segment(rgb), folder.drafts(), list[str]()
        write_maps(result, outputs, lambda kind: drafts.path(f"{kind}/{name}.png"), mask=outputs.masks)
        if outputs.overlays:
            write_picture(drafts.path(f"overlays/{name}.jpg"), draw_overlay(rgb, result))
        if outputs.masks:
            with source_format_mask(source, name, drafts, errors) as add_mask:
                add_mask(result.mask)
        return _Still(Seen(result.shape, result.field_of_view, result.polyps), drafts, errors)
    except FILE_ERRORS as error:
        return error


def _publish_unfinished(findings: Findings, items: list[tuple[Path, str]]) -> None:
    findings.undo()
    for source, name in items[findings.summary.files :]:
        findings.begin(source, name)
        findings.end(error=NOT_PROCESSED)
    findings.publish(complete=False)
