"""The back end of an ensemble: its members' back ends, one after another."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from paan_monai.segmentation.ensemble import Ensemble
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.prepare import prepare_frame


class EnsembleBackend:
    def __init__(self, ensemble: Ensemble, backends: Sequence[Any]) -> None:
        self._ensemble, self._backends, self.precision = ensemble, backends, backends[0].precision

    @property
    def workers(self) -> int:
        return self._backends[0].workers

    def logits(self, rgb: np.ndarray, box: Box, *, many: bool) -> np.ndarray:
        def run(backend: Any, square: np.ndarray) -> np.ndarray:
            return backend.logits(square, Box(0, 0, len(square), len(square)), many=many)

        pixels = prepare_frame(rgb, self._ensemble.settings.input_size, box).pixels
        return self._ensemble.logits([partial(run, backend) for backend in self._backends], pixels)
