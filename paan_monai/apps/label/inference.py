"""Label's inference task: a frame, and any clicks or box, to a mask and polygons."""

import tempfile
import uuid
from pathlib import Path
from typing import Any

import numpy as np
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from paan_monai.apps.label.fine_tuning import ServedModel
from paan_monai.apps.label.geometry import write_result
from paan_monai.apps.label.shapes import polygon, read_prompts
from paan_monai.apps.label.studies import named
from paan_monai.errors import InputError
from paan_monai.imaging.discovery import suffix
from paan_monai.imaging.formats import VOLUME_SUFFIXES
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import check_same_size, read_mask

LABEL_NAMES = {"polyp": 1}
MASK_SUFFIXES = (".png", *VOLUME_SUFFIXES, ".seg.nrrd")


class PolypInference(InferTask):
    """A frame's mask as a file, and its polyps as CVAT's polygons. Clients sort their panels by ``kind``.

    It names no weights file, so Label's routes that overwrite or delete a model have nothing to reach.
    """

    def __init__(self, served: ServedModel, kind: InferType, description: str) -> None:
        super().__init__(kind, LABEL_NAMES, 2, f"{description} For research only.")
        self._served = served

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
        source = Path(request["image"])
        extension = request.get("result_extension") or (suffix(source) if suffix(source) in VOLUME_SUFFIXES else ".png")
        if extension not in MASK_SUFFIXES:
            raise InputError(f"result_extension must be one of {' '.join(MASK_SUFFIXES)}, got {extension!r}.")
        segmenter, frame, prompts = self._served.segmenter(), read_frame(source), read_prompts(request)
        result = segmenter.refine(frame, **prompts, mask=_mask_so_far(request, frame)) if prompts else segmenter(frame)
        contours: dict[str, list[Any]] = {}
        for polyp in result.polyps:
            contours.setdefault(polyp.class_name or "polyp", []).append(polygon(polyp))
        elements = [{"label": name, "contours": own} for name, own in contours.items()]
        findings = {
            "label_names": LABEL_NAMES,
            "weights_sha256": segmenter.settings.weights_sha256,
            "confidences": [polyp.confidence for polyp in result.polyps],
            "classes": [polyp.class_name for polyp in result.polyps],
            "annotations": [{"annotation": {"location": [0, 0], "size": result.shape[::-1], "elements": elements}}],
        }
        if request.get("output") == "json":
            return None, findings
        path = Path(tempfile.gettempdir(), uuid.uuid4().hex + extension)  # Label deletes it once it is sent
        write_result(result.mask, source, path)
        return str(path), findings


def _mask_so_far(request: dict[str, Any], frame: np.ndarray) -> np.ndarray | None:
    """What the prompts correct: an uploaded mask, nothing for CVAT, which draws one object at a time, or the model's.

    Label gives an upload's path as ``label``, where Slicer names its segment.
    """
    upload = Path(str(request.get("label", "")))
    if upload.is_absolute():
        with named(upload, "the uploaded mask"):
            mask = read_mask(upload)
            check_same_size(upload, mask.shape, "its frame", frame.shape[:2])
        return mask
    return np.zeros(frame.shape[:2], bool) if request.get("output") == "mask" else None
