"""The model in service."""

from pathlib import Path

from paan_monai.apps.label.rounds import Record
from paan_monai.runtime.segmenter import Segmenter


class ServedModel:
    """Keeps one Segmenter, and replaces it when the record, which the training process writes, names another model."""

    def __init__(self, studies: Path, base: str, device: str, min_confidence: float | None = None) -> None:
        self.studies, self.base, self.device, self.min_confidence = studies, base, device, min_confidence
        self._loaded: tuple[str, Segmenter] | None = None

    def segmenter(self) -> Segmenter:
        model = Record.read(self.studies).served(self.base)
        if self._loaded is None or self._loaded[0] != model:
            self._loaded = model, Segmenter(model, device=self.device, min_confidence=self.min_confidence)
        return self._loaded[1]
