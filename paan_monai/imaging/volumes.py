"""Masks in the format and geometry of a NIfTI or NRRD source. No other field of its header is copied."""

import gzip
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np

from paan_monai.errors import InputError
from paan_monai.files import atomic_write
from paan_monai.imaging.clips import AddMask, one_mask_a_frame, write_all
from paan_monai.imaging.formats import format_of
from paan_monai.imaging.readers.volume import Layout, open_source, read_layout

_NIFTI_GEOMETRY = (
    *("pixdim", "xyzt_units", "toffset", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def mask_suffix(source: str | Path) -> str:
    """The extension for the mask of a NIfTI or NRRD file."""
    if format_of(Path(source)) == "NRRD":
        return ".nrrd"
    return ".nii" if str(source).lower().endswith(".nii") else ".nii.gz"


def write_mask_like(source: str | Path, masks: np.ndarray | Iterable[np.ndarray], path: str | Path) -> None:
    """Write one (H, W) bool mask for each of the source's frames, as uint8 labels 0 and 1."""
    write_all(mask_writer(source, path), masks)


@contextmanager
def mask_writer(source: str | Path, path: str | Path) -> Iterator[AddMask]:
    """Like ``write_mask_like``, but yields a function that takes the masks one at a time."""
    source, path = Path(source), Path(path)
    kind = format_of(source)
    if kind not in ("NIfTI", "NRRD"):
        raise InputError(f"{source}: is {kind}, not NIfTI or NRRD, so it has no geometry to give a mask.")
    layout = read_layout(source, kind)
    packed = kind == "NRRD" or path.suffix.lower() == ".gz"
    with atomic_write(path) as partial, partial.open("wb") as file:
        if kind == "NRRD":
            file.write(_nrrd_header(layout))
        with gzip.GzipFile("", "wb", 1, file, mtime=0) if packed else nullcontext(file) as stream:
            if kind == "NIfTI":
                stream.write(_nifti_header(layout))
            opened = open_source(source, kind)
            with one_mask_a_frame(opened, path, lambda _, mask: stream.write(np.asarray(mask, bool).tobytes())) as add:
                yield add


def _nifti_header(layout: Layout) -> bytes:
    source, header = layout.header, type(layout.header)()
    shape = list(source.get_data_shape())
    if layout.colour_axis is not None and not source.get_data_dtype().names:
        shape[layout.colour_axis] = 1  # the other axes keep their places in the affine
        while len(shape) > 2 and shape[-1] == 1:
            shape.pop()
    header.set_data_shape(shape)
    header.set_data_dtype(np.uint8)
    header.set_slope_inter(1, 0)
    header.set_data_offset(header.single_vox_offset)
    for field in _NIFTI_GEOMETRY:
        header[field] = source[field]
    return header.binaryblock.ljust(header.single_vox_offset, b"\0")


def _nrrd_header(layout: Layout) -> bytes:
    import nrrd

    def quoted(words: Iterable[str]) -> str:
        return " ".join(f'"{word}"' for word in words)

    whole = {"space": str, "space dimension": str, "space units": quoted, "space origin": nrrd.format_optional_vector}
    by_axis = {
        "sizes": nrrd.format_number_list,
        "spacings": nrrd.format_number_list,
        "axis mins": nrrd.format_number_list,
        "axis maxs": nrrd.format_number_list,
        "space directions": nrrd.format_optional_matrix,
        "kinds": " ".join,
        "centerings": " ".join,
        "units": quoted,
    }
    source = dict(layout.header)
    axes = [axis for axis in range(len(layout.sizes)) if axis != layout.colour_axis]
    directions = source.get("space directions")
    if layout.colour_axis is not None and directions is not None and np.isfinite(directions[layout.colour_axis]).all():
        # The colours were saved as slices. One slice stays, so that the space keeps its dimension.
        axes = list(range(len(layout.sizes)))
        source["sizes"] = [1 if axis == layout.colour_axis else size for axis, size in enumerate(layout.sizes)]
    lines = ["NRRD0005", "type: uint8", f"dimension: {len(axes)}", "encoding: gzip"]
    lines += [f"{name}: {text(source[name])}" for name, text in whole.items() if name in source]  # type: ignore[operator]
    lines += [f"{name}: {text(np.asarray(source[name])[axes])}" for name, text in by_axis.items() if name in source]  # type: ignore[operator]
    return ("\n".join(lines) + "\n\n").encode()
