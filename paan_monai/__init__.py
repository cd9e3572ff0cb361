"""Polyp segmentation for colonoscopy with the PAAN network."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from paan_monai.runtime.segmenter import Segmenter

__version__ = "0.2.1"
__all__ = ["Segmenter"]


def __getattr__(name: str) -> Any:
    if name == "Segmenter":
        from paan_monai.runtime.segmenter import Segmenter

        return Segmenter
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
