"""What every reader gives, and which reader a file or folder calls for."""

import importlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.discovery import is_junk, natural_key

Shape = tuple[int, int]  # a frame's (H, W)
BACKGROUND = "_background_"  # LabelMe's name for a shape that cuts a hole into those before it


class Outline(NamedTuple):
    """A labelled area of a frame. ``draw`` gives it as (H, W) bool. A ``box`` only tells where something lies."""

    category: str
    draw: Callable[[], np.ndarray]
    box: bool = False


@dataclass(eq=False)
class Export:
    """The content of the file or folder ``source``.

    Attributes:
        frames: for each frame that it lists, a function from the frame's shape to its outlines.
        parts: the frames of each part that it names, such as ``train``.
        categories: the names that it declares, used or not.
        problems: what makes it unusable.
        notes: what was passed over.
    """

    source: Path
    frames: dict[Path, Callable[[Shape], list[Outline]]] = field(default_factory=dict)
    parts: dict[str, list[Path]] = field(default_factory=dict)
    categories: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, image: Path, outlines: Callable[[Shape], list[Outline]]) -> None:
        if self.frames.setdefault(image, outlines) is not outlines:
            self.problems.append(f"{self.source} has two entries for {image}. Keep one of them.")

    def leave_out(self, images: list[Path]) -> None:
        """A frame that nobody has looked at is not polyp-free."""
        if images:
            self.notes.append(f"Frames that are not labelled yet are left out: {len(images)}, such as {images[0]}.")


def read_export(source: Path) -> Export:
    """Read a file or folder that ``format_of_export`` knows. Its faults are left in ``problems``."""
    export = Export(source)
    try:
        if not (kind := format_of_export(source)):
            raise InputError(f"{source}: holds no annotations any more. Put them back, or run the command again.")
        module, reader = _READERS[kind]
        with parsing(source, kind):
            getattr(importlib.import_module(f"paan_monai.imaging.annotations.{module}"), reader)(export)
    except InputError as error:
        export.problems.append(str(error))
    return export


_READERS = {
    "COCO": ("coco", "read_coco"),
    "YOLO": ("yolo", "read_yolo"),
    "LabelMe": ("labelme", "read_labelme"),
    "VOC": ("painted", "read_voc"),
    "nnU-Net": ("painted", "read_nnunet"),
    "MONAI Label": ("painted", "read_studies"),
}


def format_of_export(source: Path) -> str | None:
    """The format of the export that this file or folder is, if it is one."""
    if source.is_file():
        if source.suffix.lower() in (".yaml", ".yml"):
            return "YOLO" if _mentions(source, b"train") and _mentions(source, b"names", b"nc:") else None
        coco = source.suffix.lower() == ".json" and all(_mentions(source, key) for key in (b'"images"', b'"file_name"'))
        return "COCO" if coco and _mentions(source, b'"annotations"') else None
    if is_studies(source):
        return "MONAI Label"
    if (source / "JPEGImages").is_dir() and (source / "SegmentationClass").is_dir():
        return "VOC"
    if (source / "imagesTr").is_dir() and (source / "labelsTr").is_dir():
        return "nnU-Net"
    if (source / "images").is_dir() and any((source / "labels").rglob("*.txt")):
        return "YOLO"
    return "LabelMe" if any(_mentions(file, b'"imagePath"') for file in own_files(source, ".json")) else None


def is_studies(folder: Path) -> bool:
    """Whether ``paan label`` has filled this folder. In ``labels/final`` beside ``images/final``, it has not."""
    return (folder / "labels" / "final").is_dir() and (
        (folder / "datastore_v2.json").is_file() or len(list(folder.glob("*/final"))) == 1
    )


def own_files(folder: Path, *suffixes: str) -> list[Path]:
    """The folder's own files with these extensions, in natural order."""
    files = [path for path in folder.glob("*") if path.suffix.lower() in suffixes and not is_junk(path.name)]
    return sorted(filter(Path.is_file, files), key=lambda path: natural_key(path.name))


def _mentions(file: Path, *words: bytes) -> bool:
    content = file.read_bytes().replace(b"\0", b"")
    return any(word in content for word in words)


@contextmanager
def parsing(where: object, kind: str) -> Iterator[None]:
    """Turn whatever a malformed file makes its reader raise into an InputError that names it."""
    try:
        yield
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{where}: is not UTF-8 text. Save it as UTF-8.") from None
    except Exception as error:  # neither pycocotools nor PyYAML has a single type
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{where}: cannot be read as {kind} ({cause}). Correct it, or export it again.") from None


def read_json(file: Path) -> Any:
    return json.loads(file.read_bytes())


def read_lines(file: Path) -> dict[int, str]:
    """The lines that are neither blank nor comments, by their number."""
    with parsing(file, "text"):
        lines = enumerate(map(str.strip, file.read_text("utf-8-sig").splitlines()), 1)
    return {number: line for number, line in lines if line and not line.startswith("#")}


def as_points(numbers: Any, shape: Shape) -> np.ndarray:
    """(N, 2) x, y. A point may lie outside the frame, as tools allow, but not so far that drawing takes for ever."""
    points = np.asarray(numbers, float).reshape(-1, 2)
    if not (np.abs(points) <= 3 * max(shape)).all():
        raise ValueError(f"a point lies far outside the frame of {shape[1]}x{shape[0]}")
    return points


def box_around(category: str, points: np.ndarray, shape: Shape) -> Outline:
    """The box that holds (N, 2) x, y points."""

    def draw() -> np.ndarray:
        (left, top), (right, bottom) = (corner.clip(0).astype(int) for corner in (points.min(0), points.max(0) + 1))
        area = np.zeros(shape, bool)
        area[top:bottom, left:right] = True
        return area

    return Outline(category, draw, box=True)


def check_shape(where: object, height: Any, width: Any, shape: Shape) -> None:
    """Refuse outlines that were drawn on a frame of another size. Some tools state none."""
    if height and width and (int(height), int(width)) != shape:
        raise InputError(
            f"{where}: was drawn on {width}x{height} pixels, but its frame is {shape[1]}x{shape[0]}. "
            "Use the frames that were annotated, not resized or rotated copies."
        )
