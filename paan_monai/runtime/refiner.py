"""What ``Segmenter.refine`` runs: the click head, and what it remembers of the last few frames."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache

import cv2
import numpy as np

from paan_monai.runtime.cpu import CompiledModel
from paan_monai.segmentation.corrections import Corrector
from paan_monai.segmentation.ensemble import Ensemble
from paan_monai.segmentation.field_of_view import Box, find_field_of_view
from paan_monai.segmentation.prepare import resize_square
from paan_monai.segmentation.prompts import GRID, Click
from paan_monai.segmentation.result import CorrectedResult, Result
from paan_monai.segmentation.settings import Model, find_model

FRAMES = 4  # that are remembered
WINDOWS = 16  # of each frame, whose features are remembered


class ClickEngine:
    """The encoder and the head on the CPU, for one thread at a time.

    A head reads the backbone that it was trained on. A model without a head of its own borrows both from ``accurate``,
    so any network's masks can be corrected, and no fine-tuning can spoil the clicks.
    """

    def __init__(self, model: Model, precision: str) -> None:
        members = model.members if isinstance(model, Ensemble) else [model]
        model = next((each for each in members if each.click_head.is_file()), None) or find_model("accurate")
        parts = CompiledModel(model, precision, clicks=True).load(many=False)
        self._head, self._encoder = (part.create_infer_request() for part in parts)

    def for_frame(self, rgb: np.ndarray) -> Callable[[Box, np.ndarray], np.ndarray]:
        """A function from a window of the frame and its prompts to (GRID, GRID) logits: the mean of two views."""

        @lru_cache(2 * WINDOWS)
        def encode(window: Box, mirror: int) -> tuple[np.ndarray, np.ndarray]:
            pixels = resize_square(window.crop(rgb), self._encoder.get_input_tensor().shape[1])[:, ::mirror].copy()
            small = cv2.resize(pixels, (2 * GRID, 2 * GRID), interpolation=cv2.INTER_LINEAR)
            return self._encoder.infer(pixels[None])[0], small.transpose(2, 0, 1)[None] / np.float32(255)

        def view(window: Box, prompts: np.ndarray, mirror: int) -> np.ndarray:
            inputs = [*encode(window, mirror), prompts[None, ..., ::mirror].copy()]
            return self._head.infer(inputs)[0][0, 0, :, ::mirror]

        return lambda window, prompts: (view(window, prompts, 1) + view(window, prompts, -1)) / 2


class Seen:
    """A frame that is being corrected, with the model's own result once that was needed."""

    def __init__(self, rgb: np.ndarray, field_of_view: Box, engine: ClickEngine) -> None:
        self.rgb = rgb.copy()
        self.corrector = Corrector(engine.for_frame(self.rgb), field_of_view)
        self.proposal: Result | None = None


class Refiner:
    """Corrects the masks of a model for any number of threads, one after another. It loads at its first use."""

    def __init__(self, model: Model, precision: str, field_of_view: Box | None) -> None:
        self._model, self._precision, self._field_of_view = model, precision, field_of_view
        self._engine: ClickEngine | None = None
        self._seen: deque[Seen] = deque(maxlen=FRAMES)
        self._lock = threading.Lock()

    def __call__(
        self, rgb: np.ndarray, start: np.ndarray | Callable[..., Result], box: Box | None, clicks: Sequence[Click]
    ) -> CorrectedResult:
        """Correct ``start``: a mask, or what a function gives for the frame and its field of view."""
        with self._lock:
            seen, proposal = self._recall(rgb), None
            field_of_view = seen.corrector.field_of_view
            if callable(start):
                proposal = seen.proposal = seen.proposal or start(rgb, field_of_view)
                start = proposal.mask
            return CorrectedResult(seen.corrector(start, box, clicks), proposal, field_of_view, self._model.settings)

    def _recall(self, rgb: np.ndarray) -> Seen:
        """Frames are known by their pixels, since a caller may reuse a buffer or a file's name."""
        seen = next((each for each in self._seen if np.array_equal(each.rgb, rgb)), None)
        if seen:
            self._seen.remove(seen)
        else:
            field_of_view = self._field_of_view or find_field_of_view(rgb)
            field_of_view.check_inside(rgb.shape)
            self._engine = self._engine or ClickEngine(self._model, self._precision)
            seen = Seen(rgb, field_of_view, self._engine)
        self._seen.appendleft(seen)
        return seen
