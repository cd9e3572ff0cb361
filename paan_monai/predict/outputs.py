"""Which files a run writes for each frame, and writing them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.clips import AddMask
from paan_monai.imaging.formats import format_of
from paan_monai.imaging.masks import write_map, write_mask
from paan_monai.imaging.pictures import draw_label, draw_polygons
from paan_monai.predict.output_folder import Drafts
from paan_monai.segmentation.result import Result
from paan_monai.segmentation.tissue import tissue_only


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """What to write besides the findings.

    Attributes:
        masks: a PNG for each still image, and for NIfTI, NRRD and DICOM a mask in the source's own format.
        overlays: an outlined picture or video of the field of view, and each event's best frame.
        frame_masks: a PNG for each frame of a clip.
        probabilities: a probability map for each still image and each frame of a clip.
        uncertainty: an entropy map, likewise.
        coco: the polyps as COCO JSON.
    """

    masks: bool = True
    overlays: bool = True
    frame_masks: bool = False
    probabilities: bool = False
    uncertainty: bool = False
    coco: bool = False


def draw_overlay(rgb: np.ndarray, result: Result, shape: np.ndarray | None = None) -> np.ndarray:
    """The tissue alone, outlined. A clip's frames bring their ``shape``, which is steadier than each one's own."""
    picture = tissue_only(result.field_of_view.crop(rgb), shape)
    left, top = corner = np.array(result.field_of_view[:2], np.int32)
    draw_polygons(picture, [ring - corner for polyp in result.polyps for ring in (polyp.outline, *polyp.holes)])
    for polyp in result.polyps:
        if polyp.class_name:
            draw_label(picture, polyp.class_name, int(polyp.box.left - left), int(polyp.box.bottom - top))
    return picture


def write_maps(result: Result, outputs: Outputs, place: Callable[[str], Path], *, mask: bool) -> None:
    """Write a frame's full-size PNG files, each where ``place`` puts its kind."""
    if mask:
        write_mask(place("masks"), result.mask)
    if outputs.probabilities:
        write_map(place("probabilities"), result.probabilities)
    if outputs.uncertainty:
        write_map(place("uncertainty"), result.uncertainty)


def write_frame_maps(result: Result, outputs: Outputs, drafts: Drafts, name: str, frame: int) -> None:
    """The same for a frame of the clip called ``name``."""
    folder = f"frames/{name}"
    write_maps(result, outputs, lambda kind: drafts.path(f"{folder}/{kind}/{frame:06d}.png"), mask=outputs.frame_masks)


@contextmanager
def source_format_mask(
    source: Path, name: str, drafts: Drafts, errors: list[str], classes: Sequence[str] = ()
) -> Iterator[AddMask]:
    """Yield a function that takes each frame's class map, for a source whose format has masks of its own.

    If that mask cannot be made, the cause joins ``errors`` and the source's other outputs go on. Nor is it made if
    the source adds an error of its own, since the frames that it left out would shift the others.
    """
    store: AddMask | None = None
    failures: list[str] = []

    def add(mask: np.ndarray) -> None:
        try:
            if store and not failures:
                store(mask)
        except InputError as error:
            failures.append(str(error))

    with ExitStack() as stack:
        try:
            if writer := _source_format_writer(source, name, drafts, classes):
                store = stack.enter_context(writer)
        except InputError as error:
            failures.append(str(error))
        yield add
        try:
            with stack.pop_all():
                if errors or failures:
                    raise InputError((errors or failures)[0])  # which makes the writer discard its file
        except InputError as error:
            errors[:] = [str(error)]


def _source_format_writer(
    source: Path, name: str, drafts: Drafts, classes: Sequence[str]
) -> AbstractContextManager[AddMask] | None:
    match format_of(source):
        case "DICOM":
            from paan_monai.imaging.dicom_seg import seg_writer

            return seg_writer(source, drafts.path(f"seg/{name}.dcm"), classes=classes)
        case "NIfTI" | "NRRD":
            from paan_monai.imaging.volumes import mask_suffix, mask_writer

            return mask_writer(source, drafts.path(f"volumes/{name}{mask_suffix(source)}"))
    return None
