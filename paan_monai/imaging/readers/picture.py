"""PNG, JPEG, WebP, BMP, GIF and TIFF, with their pages and animations."""

import importlib
import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np
from PIL import Image

from paan_monai.errors import InputError
from paan_monai.imaging.formats import check_size, damaged, decoding
from paan_monai.imaging.source import DEFAULT_RATE, Frame, Source, timed

_PLUGINS = {"PNG": "Png", "JPEG": "Jpeg", "WEBP": "WebP", "BMP": "Bmp", "GIF": "Gif", "TIFF": "Tiff"}
_ORIENTATION, _BITS, _SUBFILE_TYPE, _PLANAR, _SOFTWARE = 274, 258, 254, 284, 305


def open_source(path: Path, kind: str) -> Source:
    """Read a picture file's header."""
    with decoding(path, kind), path.open("rb") as stream:
        if kind == "WEBP" and (source := _open_plain_webp(path, stream)):
            return source
        try:
            image = open_picture(stream, kind)
        except SyntaxError:
            if kind != "TIFF":
                raise
            return _open_scientific_tiff(path)
        if kind == "TIFF" and _is_misread_by_pillow(image):
            return _open_scientific_tiff(path)
        width, height = image.size
        turn = _orientation(image, stream)
        to_apply = 1 if kind == "TIFF" else turn  # the TIFF decoders turn a picture themselves
        pages = _pages(image, path)
        scan = len(pages) > 1 and image.mode[0] in "IF"
    return Source(
        path,
        (width, height) if to_apply > 4 else (height, width),
        len(pages),
        lambda: _decode(path, kind, pages, to_apply),
        turn=turn,
        lossy=kind == "JPEG" or image.info.get("compression") == "jpeg",
        not_endoscopy="a stack of grey slices" if scan else "",
    )


def open_picture(stream: IO[bytes], kind: str) -> Any:
    """A Pillow image, not yet decoded. ``Image.open`` would load other plugins, and warn of large images."""
    plugin = importlib.import_module(f"PIL.{_PLUGINS[kind]}ImagePlugin")
    return getattr(plugin, f"{_PLUGINS[kind]}ImageFile")(stream)


def samples_of(image: Any, path: Path) -> np.ndarray:
    """Decode a Pillow image to grey, RGB or either with alpha."""
    check_size(path, image.height, image.width)
    if image.mode in ("P", "PA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    elif image.mode not in ("L", "LA", "RGB", "RGBA", "F") and image.mode[0] != "I":
        image = image.convert("L" if image.mode == "1" else "RGB")
    samples = np.array(image)
    # Where a JPEG's data end early, its decoder only warns, and fills the rest with mid-grey.
    if image.format == "JPEG" and (samples[-1] == 128).all() and np.median(np.abs(samples[0] - 128.0)) > 8:
        raise damaged(path, "JPEG", "its last rows are missing")
    return samples


def upright(samples: np.ndarray, turn: int) -> np.ndarray:
    """Apply an EXIF orientation, 1 to 8. OpenCV is the faster, but takes few types besides uint8."""
    fast = samples.dtype == np.uint8
    if turn > 4:
        samples = cv2.transpose(samples) if fast else samples.swapaxes(0, 1)
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(turn)
    if flip is None:
        return samples
    return cv2.flip(samples, flip) if fast else np.flip(samples, (0, 1) if flip < 0 else flip)


def _orientation(image: Any, stream: IO[bytes]) -> int:
    """Without decoding, as a PNG's own ``getexif`` would in order to reach an eXIf chunk after the pixels."""
    if image.format == "PNG":
        stream.seek(8)
        while (head := stream.read(8))[4:].isalpha() and head[4:] != b"eXIf":
            stream.seek(int.from_bytes(head[:4], "big") + 4, io.SEEK_CUR)
        if head[4:] == b"eXIf":
            image.info["exif"] = stream.read(int.from_bytes(head[:4], "big"))
    if image.format != "TIFF" and "exif" not in image.info:
        return 1
    try:
        return _valid_turn(Image.Image.getexif(image).get(_ORIENTATION))
    except SyntaxError:  # viewers, too, show a picture with unreadable EXIF as it is stored
        return 1


def _valid_turn(turn: object) -> int:
    return int(turn) if isinstance(turn, int) and 1 <= turn <= 8 else 1


def _pages(image: Any, path: Path) -> list[int]:
    """The numbers of the frames, without a TIFF's thumbnails."""
    count, size = getattr(image, "n_frames", 1), image.size
    check_size(path, image.height, image.width, count)
    if image.format != "TIFF":
        return list(range(count))
    pages = [0]
    for page in range(1, count):
        image.seek(page)
        if not image.tag_v2.get(_SUBFILE_TYPE, 0) & 1 and image.width * image.height * 4 > size[0] * size[1]:
            pages.append(page)
    return pages


def _decode(path: Path, kind: str, pages: list[int], turn: int) -> Iterator[Frame]:
    time = 0.0
    with decoding(path, kind), path.open("rb") as stream:
        _check_whole(path, kind, stream)
        image = open_picture(stream, kind)
        for number, page in enumerate(pages):
            image.seek(page)
            # OpenCV decodes WebP in 60% of the time, and keeps the low byte of 16-bit colour, which Pillow drops.
            by_opencv = _is_deep_colour(image) or (kind == "WEBP" and len(pages) == 1)
            samples = _opencv_samples(path, kind, page) if by_opencv else samples_of(image, path)
            duration = (image.info.get("duration") or 0) / 1000 or float(1 / DEFAULT_RATE)
            yield Frame(number, time, duration, upright(samples, turn))
            time += duration


def _check_whole(path: Path, kind: str, stream: IO[bytes]) -> None:
    """Find the damage that decoding passes over: a PNG's wrong checksum, and a JPEG whose copy stopped in zeros."""
    if kind == "PNG":
        open_picture(stream, kind).verify()
    elif kind == "JPEG":
        content = stream.read()
        if content.endswith(bytes(16)) and content.rfind(b"\xff\xd9") < content.rfind(b"\xff\xda"):
            raise damaged(path, kind, "it ends in zeros")
    stream.seek(0)


def _is_deep_colour(image: Any) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return bool(np.max(image.tag_v2.get(_BITS, 8)) > 8)
    return image.format == "PNG" and any(";16" in str(tile[3]) for tile in image.tile)


def _is_misread_by_pillow(tiff: Any) -> bool:
    """Planes of 16-bit colour; and a bool array saved by tifffile, which marks True as black."""
    if tiff.mode == "1":
        return tiff.tag_v2.get(_SOFTWARE) == "tifffile.py"
    return _is_deep_colour(tiff) and tiff.tag_v2.get(_PLANAR) == 2


def _opencv_samples(path: Path, kind: str, page: int) -> np.ndarray:
    with decoding(path, kind):
        content = np.memmap(path, np.uint8, "r") if kind == "TIFF" else np.fromfile(path, np.uint8)
        _, decoded = cv2.imdecodemulti(content, cv2.IMREAD_UNCHANGED, range=(page, page + 1))
    if not decoded:
        raise damaged(path, kind, "its pixels cannot be decoded")
    return cv2.cvtColor(decoded[0], cv2.COLOR_BGRA2RGBA if decoded[0].shape[2] == 4 else cv2.COLOR_BGR2RGB)


def _open_plain_webp(path: Path, stream: IO[bytes]) -> Source | None:
    """A WebP without EXIF or animation. Any WebP's size is checked here, since Pillow allocates it on opening."""
    head = stream.read(30)
    stream.seek(0)
    if head[12:16] == b"VP8X":
        check_size(path, *(int.from_bytes(head[at : at + 3], "little") + 1 for at in (27, 24)))
        return None
    if head[12:16] == b"VP8L":
        bits = int.from_bytes(head[21:25], "little")
        shape = (bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1
    else:
        shape = struct.unpack("<H", head[28:30])[0] & 0x3FFF, struct.unpack("<H", head[26:28])[0] & 0x3FFF
    return Source(path, shape, 1, lambda: timed([_opencv_samples(path, "WEBP", 0)]), lossy=head[12:16] == b"VP8 ")


def _open_scientific_tiff(path: Path) -> Source:
    """What Pillow cannot read: float colour, 16-bit colour planes, 64-bit masks, and colour labelled as grey."""
    import tifffile

    def decode() -> Iterator[np.ndarray]:
        with decoding(path, "TIFF"), tifffile.TiffFile(path) as tiff:
            for page in tiff.pages:
                if page.shape != first.shape:
                    raise InputError(f"{path}: its pages differ in size. Save them apart.")
                yield upright(np.moveaxis(page.asarray(), 0, -1) if page.axes[0] == "S" else page.asarray(), turn)

    with tifffile.TiffFile(path) as tiff:
        if not len(tiff.pages):
            raise damaged(path, "TIFF", "it has no pages")
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if tiff.filehandle.read(4) != bytes(4):  # tifffile only logs this
            raise damaged(path, "TIFF", "its last pages are missing")
        first, count = tiff.pages.first, len(tiff.pages)
        if first.samplesperpixel > 4 or first.imagedepth > 1:
            raise InputError(f"{path}: its pages have shape {first.shape}, not that of a frame. Give colour frames.")
        scan = "a stack of grey slices" if count > 1 and first.samplesperpixel == 1 else ""
        turn = _valid_turn(first.tags.valueof(_ORIENTATION))
        shape = (first.imagewidth, first.imagelength) if turn > 4 else (first.imagelength, first.imagewidth)
        return Source(path, shape, count, lambda: timed(decode()), turn=turn, not_endoscopy=scan)
