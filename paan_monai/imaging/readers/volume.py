"""NIfTI and NRRD. Their libraries parse the header; the pixels are read here, a frame at a time."""

import bz2
import gzip
import io
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.formats import damaged, decoding
from paan_monai.imaging.source import DEFAULT_RATE, Source, timed

_NRRD_SPACE = ("domain", "space", "time", "???", "none")
_UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    "raw": lambda file: file,
    "gzip": gzip.open,
    "gz": gzip.open,
    "bzip2": bz2.open,
    "bz2": bz2.open,
}


@dataclass(frozen=True)
class Layout:
    """How the pixels lie in the file. Axes are listed fastest first: without the colour axis, width comes first."""

    header: Any
    sizes: list[int]
    dtype: np.dtype
    colour_axis: int | None
    encoding: str
    start: int = 0  # where the compressed stream begins in the file
    skip: int = 0  # where the pixels begin in that stream
    scale: tuple[float, float] = (1, 0)
    rate: Fraction = DEFAULT_RATE

    @property
    def axes(self) -> list[int]:
        """The axes of width, height and, in a clip, time."""
        others = [axis for axis in range(len(self.sizes)) if axis != self.colour_axis]
        long = [axis for axis in others if self.sizes[axis] > 1]
        return long if len(long) > 1 else others[:2]


def open_source(path: Path, kind: str) -> Source:
    """Read a NIfTI or NRRD header."""
    layout = read_layout(path, kind)
    colours = 1 if layout.colour_axis is None else layout.sizes[layout.colour_axis]
    if not 2 <= len(layout.axes) <= 3 or colours not in (1, 3, 4):
        raise InputError(f"{path}: its sizes {layout.sizes} are not those of a frame or a clip. Give colour frames.")
    width, height, count = [*(layout.sizes[axis] for axis in layout.axes), 1][:3]
    return Source(
        path,
        (height, width),
        count,
        lambda: timed(_decode(path, kind, layout, count), layout.rate),
        layout.rate,
        not_endoscopy="a grey volume, such as a CT or MR scan or a mask" if colours < 3 else "",
    )


def read_layout(path: Path, kind: str) -> Layout:
    """Parse the header."""
    with decoding(path, kind), path.open("rb") as file:
        return _nifti_layout(path, file) if kind == "NIfTI" else _nrrd_layout(path, file)


def _nifti_layout(path: Path, file: IO[bytes]) -> Layout:
    import nibabel

    encoding = "gzip" if file.read(2) == b"\x1f\x8b" else "raw"
    file.seek(0)
    start = _UNPACKERS[encoding](file).read(540)
    version = next((v for v in (nibabel.Nifti1Header, nibabel.Nifti2Header) if v.may_contain_header(start)), None)
    if version is None:
        raise InputError(f"{path}: is compressed with gzip, but is not NIfTI. Unpack it first.")
    header: Any = version(start[: version.sizeof_hdr], check=False)
    sizes, dtype = [int(size) for size in header.get_data_shape()], header.get_data_dtype()
    slope, intercept = header.get_slope_inter()
    step = float(header["pixdim"][4]) * {"sec": 1, "msec": 1e-3}.get(header.get_xyzt_units()[1], 0)
    rate = Fraction(1 / step).limit_denominator(1001) if 0 < step < 100 and sizes[3:4] > [4] else DEFAULT_RATE
    colour_axis: int | None
    if dtype.names:  # RGB24 and RGBA32, which are never scaled
        sizes, dtype, colour_axis, slope = [len(dtype.names), *sizes], np.dtype(np.uint8), 0, None
    else:
        colour_axis = 4 if len(sizes) == 5 else _unmarked_colour_axis(sizes, dtype)
    skip = max(header.get_data_offset(), header.single_vox_offset)
    scale = (1, 0) if slope is None else (slope, intercept)
    return Layout(header, sizes, dtype, colour_axis, encoding, skip=skip, scale=scale, rate=rate)


def _nrrd_layout(path: Path, file: IO[bytes]) -> Layout:
    import nrrd

    header = nrrd.read_header(file)
    apart = any(header[name] for name in header if name.replace(" ", "") in ("datafile", "lineskip", "byteskip"))
    if apart or header["encoding"] not in _UNPACKERS:
        raise InputError(f"{path}: its pixels are text, or lie apart from its header. Save it as one raw or gzip file.")
    # pynrrd knows the many names of each type, and tells the dtype only by reading a pixel.
    one_pixel = {"endian": "little", **header, "dimension": 1, "sizes": np.array([1]), "encoding": "raw"}
    dtype = nrrd.read_data(one_pixel, io.BytesIO(bytes(8))).dtype
    sizes, kinds = [int(size) for size in header["sizes"]], header.get("kinds", [])
    marked = [axis for axis, kind in enumerate(kinds) if kind not in _NRRD_SPACE and sizes[axis] <= 4]
    colour_axis = marked[0] if marked else _unmarked_colour_axis(sizes, dtype)
    return Layout(header, sizes, dtype, colour_axis, header["encoding"], start=file.tell())


def _unmarked_colour_axis(sizes: list[int], dtype: np.dtype) -> int | None:
    """An array saved as it was has its colours on an axis of 3 or 4. Wider integers are a few slices of a scan."""
    if len(sizes) < 3 or not (dtype == np.uint8 or dtype.kind == "f"):
        return None
    return next((axis for length in (3, 4) for axis in (len(sizes) - 1, 0, 2) if sizes[axis] == length), None)


def _decode(path: Path, kind: str, layout: Layout, count: int) -> Iterator[np.ndarray]:
    """Colours that lie in planes, one whole clip after another, get a stream each, so that none seeks backwards."""
    sizes = list(layout.sizes)
    time_axis = layout.axes[2] if count > 1 else len(sizes)
    block = math.prod(sizes[:time_axis]) * layout.dtype.itemsize
    planes = math.prod(sizes[time_axis + 1 :])
    sizes[time_axis : time_axis + 1] = [1]
    order = [layout.axes[1], layout.axes[0], *([] if layout.colour_axis is None else [layout.colour_axis])]
    with decoding(path, kind), ExitStack() as stack:
        streams = []
        for plane in range(planes):
            file = stack.enter_context(path.open("rb"))
            file.seek(layout.start)
            streams.append(_UNPACKERS[layout.encoding](file))
            streams[-1].seek(layout.skip + plane * block * count, io.SEEK_CUR)
        for number in range(count):
            content = bytearray().join(stream.read(block) for stream in streams)
            if len(content) < block * planes:
                raise damaged(path, kind, f"it breaks off after {number} of {count} frames")
            if number == count - 1:
                streams[-1].read(1)  # reaching the end checks the checksum
            samples = np.frombuffer(content, layout.dtype).reshape(sizes, order="F")
            samples = np.moveaxis(samples, order, range(len(order))).reshape([sizes[axis] for axis in order])
            yield samples if layout.scale == (1, 0) else samples * np.float32(layout.scale[0]) + layout.scale[1]
