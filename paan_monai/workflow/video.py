"""Evaluating a model on clips: one pass over each, cropped as `paan predict` crops it."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

import numpy as np
from tqdm import tqdm

from paan_monai.data.videos import Clip
from paan_monai.errors import InputError, refuse
from paan_monai.imaging.source import Frame
from paan_monai.metrics.video import FLOORS, Seen, compare_frame, score_clip
from paan_monai.reports.tables import printable
from paan_monai.reports.video import VideoScores
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.result import Result
from paan_monai.segmentation.steady import with_steady_view


def evaluate_clips(name: str, segmenter: Segmenter, clips: Sequence[Clip], floor: float) -> VideoScores:
    """Score at ``floor``, and along the curve. ``segmenter`` has ``min_confidence=0``, so that it keeps every region.

    A clip that cannot be scored is left out whole, and named in ``failed``.
    """
    scores = VideoScores(name=name, floor=floor, groups={clip.name: clip.group for clip in clips})
    for clip in clips:
        try:
            frames = with_steady_view(clip.frames(), segmenter.field_of_view)
            with closing(segmenter.map(partial(_look, clip), frames)) as steps:  # type: ignore[type-var]
                seen = list(tqdm(steps, printable(clip.name), clip.count, leave=False, disable=None, unit=" frames"))
            scores.clips[clip.name] = score_clip(seen, sorted({*FLOORS, floor}))
        except InputError as error:
            scores.failed.append(str(error))
    if not scores.clips:
        refuse(scores.failed, "No clip could be scored.")
    return scores


def _look(clip: Clip, item: tuple[Frame, Box, np.ndarray | None], segment: Callable[..., Result]) -> Seen:
    frame, view, _ = item
    result = segment(frame.rgb, view)
    return compare_frame(frame, result.mask, result.polyps, clip.truth(frame))
