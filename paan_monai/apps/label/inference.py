"""Label's inference task: a frame's mask as a file, and its polyps as CVAT's polygons."""

import tempfile
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from paan_monai.apps.label.served import ServedModel
from paan_monai.errors import InputError
from paan_monai.imaging.discovery import suffix
from paan_monai.imaging.formats import VOLUME_SUFFIXES
from paan_monai.imaging.masks import write_mask
from paan_monai.imaging.volumes import mask_suffix, write_mask_like
from paan_monai.segmentation.polyps import Polyp

LABEL_NAMES = {"polyp": 1}
MASK_SUFFIXES = (".png", *VOLUME_SUFFIXES, ".seg.nrrd")


class PolypInference(InferTask):
    """It names no weights file, so Label's routes that overwrite or delete a model have nothing to reach."""

    def __init__(self, served: ServedModel) -> None:
        super().__init__(InferType.SEGMENTATION, LABEL_NAMES, 2, "Polyps in a colonoscopy frame. For research only.")
        self._served = served

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
        source = Path(request["image"])
        extension = request.get("result_extension") or (suffix(source) if suffix(source) in VOLUME_SUFFIXES else ".png")
        if extension not in MASK_SUFFIXES:
            raise InputError(f"result_extension must be one of {' '.join(MASK_SUFFIXES)}, got {extension!r}.")
        segmenter = self._served.segmenter()
        result = segmenter(source)
        contours = [_polygon(polyp) for polyp in result.polyps]
        elements = [{"label": "polyp", "contours": contours}] if contours else []
        findings = {
            "label_names": LABEL_NAMES,
            "weights_sha256": segmenter.settings.weights_sha256,
            "confidences": [polyp.confidence for polyp in result.polyps],
            "annotations": [{"annotation": {"location": [0, 0], "size": result.shape[::-1], "elements": elements}}],
        }
        if request.get("output") == "json":
            return None, findings
        path = Path(tempfile.gettempdir(), uuid.uuid4().hex + extension)  # Label deletes it once it is sent
        _write(result.mask, source, path)
        return str(path), findings


def _polygon(polyp: Polyp) -> list[list[int]]:
    """CVAT refuses fewer than three corners, which is what a region one pixel wide has."""
    return polyp.outline.tolist() if len(polyp.outline) >= 3 else polyp.box.corners


def _write(mask: np.ndarray, source: Path, path: Path) -> None:
    """PNG is 0/255. The others hold the label 1, with the source's geometry if it has one."""
    if suffix(path) == ".png":
        write_mask(path, mask)
    elif suffix(source) not in VOLUME_SUFFIXES:
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(mask.view(np.uint8)), str(path), useCompression=True)
    elif (mask_suffix(source) == ".nrrd") == (suffix(path) == ".nrrd"):
        write_mask_like(source, [mask], path)
    else:
        with tempfile.TemporaryDirectory() as folder:
            native = Path(folder, f"mask{mask_suffix(source)}")
            write_mask_like(source, [mask], native)
            SimpleITK.WriteImage(SimpleITK.ReadImage(str(native)), str(path), useCompression=True)
