"""Frames and masks for viewers that place a mask by its physical position, as 3D Slicer does.

Arrays are always upright. A header puts them where ITK puts the frame's file, which reads a DPI tag as the spacing and
leaves an EXIF rotation undone.
"""

import hashlib
import shutil
import string
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK

from paan_monai.files import atomic_write, hash_file
from paan_monai.imaging.discovery import stem, suffix
from paan_monai.imaging.formats import VOLUME_SUFFIXES, format_of
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import write_mask
from paan_monai.imaging.readers.picture import upright
from paan_monai.imaging.source import open_source
from paan_monai.imaging.volumes import mask_suffix, write_mask_like

KEPT_COPIES = 64
_SLICER_READS = {"PNG": (".png",), "JPEG": (".jpg", ".jpeg"), "TIFF": (".tif", ".tiff"), "BMP": (".bmp",)}
_LEFT_OF_TIFF_TURN = {5: 5, 6: 7, 7: 5, 8: 7}  # ITK applies a TIFF's flips, but does not transpose it
_LETTERS = str.maketrans(string.digits, "ghijklmnop")


def write_result(mask: np.ndarray, source: Path, path: Path) -> None:
    """Write the (H, W) bool mask of the frame in ``source``. PNG is 0/255, and the others hold the label 1."""
    if suffix(path) == ".png":
        write_mask(path, mask)
    elif suffix(source) not in VOLUME_SUFFIXES:
        SimpleITK.WriteImage(_placed(mask.view(np.uint8), source), str(path), useCompression=True)
    elif (mask_suffix(source) == ".nrrd") == (suffix(path) == ".nrrd"):
        write_mask_like(source, [mask], path)
    else:
        with tempfile.TemporaryDirectory() as folder:
            native = Path(folder, f"mask{mask_suffix(source)}")
            write_mask_like(source, [mask], native)
            SimpleITK.WriteImage(SimpleITK.ReadImage(str(native)), str(path), useCompression=True)


def viewers_copy(source: Path, folder: Path) -> Path:
    """The frame in a file under ``folder``: as it is if Slicer reads it as we do, and otherwise as an upright NRRD.

    Slicer stacks the files of a folder whose names differ in a number, and it caches downloads by name. So the copy
    lies alone, and its name ends in letters that stand for its path and content.
    """
    mark = hashlib.sha256(f"{source}{hash_file(source)}".encode(errors="replace")).hexdigest()[:12].translate(_LETTERS)
    as_it_is = suffix(source) in VOLUME_SUFFIXES or (
        suffix(source) in _SLICER_READS.get(format_of(source), ()) and open_source(source).turn == 1
    )
    copy = folder / mark / f"{stem(source)[-40:]}-{mark}{suffix(source) if as_it_is else '.nrrd'}"
    with atomic_write(copy) as partial:
        if as_it_is:
            shutil.copyfile(source, partial)
        else:
            SimpleITK.WriteImage(_placed(read_frame(source), source), str(partial))
    for old in sorted(folder.iterdir(), key=lambda each: each.stat().st_mtime_ns)[:-KEPT_COPIES]:
        shutil.rmtree(old)
    return copy


def _placed(pixels: np.ndarray, source: Path) -> SimpleITK.Image:
    """Upright (H, W) or (H, W, 3) pixels as a 2D image that covers the picture in ``source``."""
    image = SimpleITK.GetImageFromArray(pixels, isVector=pixels.ndim == 3)
    kind, reader = format_of(source), SimpleITK.ImageFileReader()
    if kind not in _SLICER_READS:
        return image
    reader.SetFileName(str(source))
    reader.SetImageIO(f"{kind}ImageIO")
    try:
        reader.ReadImageInformation()
    except RuntimeError:  # a variant that ITK does not read has no place in its space
        return image
    turn = open_source(source).turn
    turn = _LEFT_OF_TIFF_TURN.get(turn, 1) if kind == "TIFF" else turn
    width, height = reader.GetSize()[:2]
    rows, columns = np.broadcast_arrays(*np.indices((height, width), sparse=True))
    (first, across), (down, _) = np.dstack([upright(index, turn)[:2, :2] for index in (columns, rows)])
    spacing, direction = np.array(reader.GetSpacing()[:2]), np.array([across - first, down - first], float).T
    image.SetOrigin((first * spacing).tolist())
    image.SetSpacing((spacing @ np.abs(direction)).tolist())
    image.SetDirection(direction.ravel().tolist())
    return image
