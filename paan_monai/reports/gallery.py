"""The pictures of a report: the worst cases, and a grid like the paper's Figure 3."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_map
from paan_monai.imaging.pictures import draw_comparison
from paan_monai.reports.records import Case, MapSource, Record
from paan_monai.reports.sections import Sets, common_frames
from paan_monai.segmentation.field_of_view import Box, find_field_of_view
from paan_monai.segmentation.tissue import tissue_only

SIDE = 256
WORST = 5
SIZE_QUANTILES = (0.1, 0.5)


def example_ranks(count: int) -> list[int]:
    """Which of ``count`` frames, in order of polyp size, show a small and a middling one."""
    return sorted({int(quantile * count) for quantile in SIZE_QUANTILES if count})


class Picture(NamedTuple):
    """A JPEG with no metadata, its frame's name and what it shows."""

    jpeg: bytes
    name: str
    caption: str


class _View(NamedTuple):
    """A case's field of view, at most ``SIDE`` pixels wide and high."""

    rgb: np.ndarray
    mask: np.ndarray
    truth: np.ndarray
    remark: str


class Gallery:
    """Draws the records of scored sources. Where a frame is not at hand, the prediction stands in for it."""

    def __init__(self, sources: Sequence[MapSource]) -> None:
        self._cases = {(source.name, case.test_set, case.name): case for source in sources for case in source.cases}

    def worst_cases(self, model: str, records: Sequence[Record]) -> list[Picture]:
        """The frames with the lowest Dice, then the largest false alarms."""
        scored = [(record.scores["fixed"], record) for record in records]
        polyps = sorted((pair for pair in scored if pair[0].counted), key=lambda pair: pair[0].dice)
        alarms = [pair for pair in scored if not pair[0].counted and pair[0].marked_share]
        pictures = []
        for scores, record in polyps[:WORST] + sorted(alarms, key=lambda pair: -pair[0].marked_share)[:WORST]:
            view = _view(self._cases[model, record.test_set, record.name])
            drawn = draw_comparison(view.rgb, view.truth, view.mask)
            caption = f"Dice {scores.dice:.3f}" if scores.counted else f"false alarm on {scores.marked_share:.2%}"
            pictures.append(Picture(_jpeg(drawn), record.name, caption + view.remark))
        return pictures

    def grid(self, sets: Sets, models: Sequence[str]) -> list[list[Picture | None]]:
        """Rows of frame, truth and each model's mask. Frames are chosen by polyp size, never by a score."""
        rows = []
        for test_set, present in sets.items():
            frames = [frame for frame in zip(*common_frames(present), strict=True) if frame[0].scores["fixed"].counted]
            frames.sort(key=lambda frame: frame[0].scores["fixed"].polyp_share)
            for index in example_ranks(len(frames)):
                name = frames[index][0].name
                views = {model: _view(self._cases[model, test_set, name]) for model in present}
                masks = {
                    model: Picture(_jpeg(views[model].mask), name, f"Dice {record.scores['fixed'].dice:.3f}")
                    for model, record in zip(present, frames[index], strict=True)
                }
                first = next(iter(views.values()))
                frame = Picture(_jpeg(first.rgb), name, f"{test_set}: {name}{first.remark}")
                rows.append([frame, Picture(_jpeg(first.truth), name, "truth"), *map(masks.get, models)])
        return rows


def _view(case: Case) -> _View:
    probabilities = read_map(case.probabilities)
    mask, truth = case.read_masks(probabilities)
    try:
        rgb, remark = (read_frame(case.image), "") if case.image else (None, " (no frame: the map is shown)")
    except InputError:
        rgb, remark = None, " (unreadable frame: the map is shown)"
    if rgb is not None and rgb.shape[:2] != mask.shape:
        rgb, remark = None, " (frame of another size: the map is shown)"
    box = Box(0, 0, *mask.shape[::-1]) if rgb is None else find_field_of_view(rgb)
    scale = SIDE / max(box.width, box.height)
    size = max(round(box.width * scale), 1), max(round(box.height * scale), 1)

    def small(view: np.ndarray) -> np.ndarray:
        return cv2.resize(view, size, interpolation=cv2.INTER_AREA)

    shown = small(cv2.cvtColor(probabilities, cv2.COLOR_GRAY2RGB) if rgb is None else tissue_only(box.crop(rgb)))
    mask, truth = (small(box.crop(each) * np.uint8(255)) > 0 for each in (mask, truth))
    return _View(shown, mask, truth, remark)


def _jpeg(pixels: np.ndarray) -> bytes:
    pixels = pixels * np.uint8(255) if pixels.dtype == bool else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
    options = cv2.IMWRITE_JPEG_QUALITY, 85, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
    return cv2.imencode(".jpg", pixels, options)[1].tobytes()
