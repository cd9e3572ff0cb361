"""From frames to masks and polyps, on the fastest back end at hand."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from paan_monai.devices import choose_device
from paan_monai.errors import InputError
from paan_monai.imaging.frames import as_frame, read_frame
from paan_monai.runtime.ensemble import EnsembleBackend
from paan_monai.runtime.pipeline import map_in_order
from paan_monai.runtime.refiner import Refiner
from paan_monai.segmentation.ensemble import Ensemble, ModelName, find_models
from paan_monai.segmentation.field_of_view import Box, find_field_of_view
from paan_monai.segmentation.prompts import as_clicks, as_mask, as_polyp_box
from paan_monai.segmentation.result import Result, restore
from paan_monai.segmentation.settings import Model

Frame = np.ndarray | str | os.PathLike


class Backend(Protocol):
    """Resizes a frame's field of view and runs the network on it, from any thread."""

    precision: str

    @property
    def workers(self) -> int: ...

    def logits(self, rgb: np.ndarray, box: Box, *, many: bool) -> np.ndarray: ...


class Segmenter:
    """Finds polyps in colonoscopy frames. One instance may be shared between threads.

    Args:
        model: ``accurate``, ``fast``, a training run's folder, a bundle's folder or a weights file. A list
            of them is averaged.
        device: ``auto`` (a GPU where there is one), ``cpu``, ``cuda`` or ``cuda:N``.
        precision: ``auto`` (float16 on a GPU, bfloat16 on a CPU that has it, else float32), or one of those.
        field_of_view: (left, top, right, bottom) of the endoscope's picture in every frame, in pixels. By default it
            is found in each frame.
        min_confidence: regions with less are dropped. By default it is the model's own floor, and 0 keeps all.
        tta: also average over three mirrored views of each frame.
    """

    def __init__(
        self,
        model: ModelName | Sequence[ModelName] = "accurate",
        *,
        device: str = "auto",
        precision: str = "auto",
        field_of_view: Sequence[int] | None = None,
        min_confidence: float | None = None,
        tta: bool = False,
    ) -> None:
        self.model = find_models(model, tta=tta)
        self.settings = self.model.settings.with_floor(min_confidence)
        self.field_of_view = None if field_of_view is None else _as_box(field_of_view)
        self.device = choose_device(str(device))
        self.backend = _load_backend(self.model, self.device, precision)
        self.requested_precision, self.precision = precision, self.backend.precision
        on_cpu = "float32" if self.precision == "float32" else "auto"
        self._refiner = Refiner(replace(self.model, settings=self.settings), on_cpu, self.field_of_view)

    def __repr__(self) -> str:
        return f"Segmenter({str(self.model.weights)!r}, device={self.device!r}, precision={self.precision!r})"

    @property
    def workers(self) -> int:
        """How many frames ``stream`` and ``map`` work on at once."""
        return self.backend.workers

    def __call__(self, frame: Frame, field_of_view: Sequence[int] | None = None) -> Result:
        """Segment one frame as soon as possible: (H, W, 3) uint8 RGB, or the path of an image."""
        return self._segment(frame, field_of_view, many=False)

    def refine(
        self,
        frame: Frame,
        *,
        foreground: Sequence[Sequence[float]] | np.ndarray = (),
        background: Sequence[Sequence[float]] | np.ndarray = (),
        box: Sequence[float] | np.ndarray | None = None,
        mask: np.ndarray | None = None,
    ) -> Result:
        """Correct a frame's mask. Each clicked pixel is obeyed, and what lies far from the corrections stays as it is.

        The last few frames' features are kept, so further calls for a frame are quick. They change no answer.

        Args:
            foreground: (x, y) of pixels that are polyp.
            background: (x, y) of pixels that are not.
            box: (left, top, right, bottom) around one polyp, which is outlined anew before the clicks are applied.
            mask: the (H, W) bool mask to correct. By default it is the model's own.
        """
        rgb = _read(frame)
        clicks = as_clicks(foreground, background, rgb.shape)
        start = self if mask is None else as_mask(mask, rgb.shape)
        corrected = self._refiner(rgb, start, None if box is None else as_polyp_box(box, rgb.shape), clicks)
        corrected.classifier = self(rgb) if self.settings.classes else None
        return corrected

    def stream(self, frames: Iterable[Frame | tuple[Frame, Sequence[int] | None]]) -> Iterator[Result]:
        """Segment many frames, or (frame, field of view) pairs, and yield each result, in order, once it is ready.

        ``frames`` is read on another thread, a few frames ahead. It may wait for a camera, and may reuse its buffer.
        """
        if isinstance(frames, str | os.PathLike) or (isinstance(frames, np.ndarray) and frames.ndim < 4):
            raise InputError("stream() takes an iterable of frames. For one frame, call the Segmenter itself.")
        pairs = (item if isinstance(item, tuple) and len(item) == 2 else (item, None) for item in frames)
        copies = ((frame.copy() if isinstance(frame, np.ndarray) else frame, box) for frame, box in pairs)
        return self.map(lambda pair, segment: segment(*pair), copies)

    def map[Item, Output](
        self, work: Callable[[Item, Callable[..., Result]], Output], items: Iterable[Item]
    ) -> Iterator[Output]:
        """Yield ``work(item, segment)`` for each item, in order, from several threads.

        ``segment`` is called like the Segmenter. This puts reading and writing on the same threads as the network.
        """
        segment = partial(self._segment, many=True)
        return map_in_order(lambda item: work(item, segment), items, self.workers)

    def _segment(self, frame: Frame, field_of_view: Sequence[int] | None = None, *, many: bool) -> Result:
        rgb = _read(frame)
        box = (self.field_of_view or find_field_of_view(rgb)) if field_of_view is None else _as_box(field_of_view)
        box.check_inside(rgb.shape)
        return restore(self.backend.logits(rgb, box, many=many), box, rgb.shape[:2], self.settings)


def _read(frame: Frame) -> np.ndarray:
    return read_frame(Path(frame)) if isinstance(frame, str | os.PathLike) else as_frame(frame)


def _as_box(edges: Sequence[int]) -> Box:
    try:
        return Box(*map(operator.index, edges))
    except TypeError:
        raise InputError(
            f"field_of_view must be four whole numbers of pixels (left, top, right, bottom), got {edges!r}"
        ) from None


def _load_backend(model: Model, device: str, precision: str) -> Backend:
    if isinstance(model, Ensemble):
        return EnsembleBackend(model, [_load_backend(member, device, precision) for member in model.members])
    if device == "cpu":
        from paan_monai.runtime.cpu import CpuBackend

        return CpuBackend(model, precision)
    from paan_monai.runtime.gpu import GpuBackend

    return GpuBackend(model, device, precision)
