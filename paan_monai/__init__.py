"""Polyp segmentation for colonoscopy with the PAAN network."""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paan_monai.predict.examination import Examination
    from paan_monai.runtime.segmenter import Segmenter

__version__ = "0.4.0"
__all__ = ["Examination", "Segmenter"]

# MONAI imports MLflow wherever it is installed, and MLflow reports its use unless it finds this.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def __getattr__(name: str) -> Any:
    if name == "Segmenter":
        from paan_monai.runtime.segmenter import Segmenter

        return Segmenter
    if name == "Examination":
        from paan_monai.predict.examination import Examination

        return Examination
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
