"""YOLO's segmentation text, found and filled as Ultralytics does, with or without a ``data.yaml``."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from paan_monai.errors import InputError
from paan_monai.imaging.annotations import exports
from paan_monai.imaging.annotations.exports import Export, Outline, Shape
from paan_monai.imaging.discovery import find_files, locate

Row = tuple[str, np.ndarray]  # a category, and (N, 2) x, y in 0..1, where two points are a box's corners
_PARTS = ("train", "val", "validation", "test")


def read_yolo(export: Export) -> None:
    source = export.source
    if source.is_dir():
        names, images = _nearest_names(source), _in_folder(source / "images", export)
    else:
        settings = _read_yaml(source)
        names = _names(settings)
        export.parts = {part: found for part in _PARTS if (found := _part(part, settings, export))}
        images = [image for part in export.parts.values() for image in part]
    export.categories = list(names.values())
    rows = {image: _rows(_text_of(image), names, export) for image in dict.fromkeys(images)}
    # Oriented boxes are written as polygons are, and only their shape tells.
    turned = all(len(xy) == 4 and np.abs([1, -1, 1, -1] @ xy).max() < 2e-3 for own in rows.values() for _, xy in own)
    for image, own in rows.items():
        export.add(image, partial(_outlines, own, turned))


def _read_yaml(file: Path) -> dict[str, Any]:
    with exports.parsing(file, "YOLO"):
        settings = yaml.safe_load(file.read_bytes())
        if "kpt_shape" in settings:
            raise InputError(f"{file}: describes key points, not outlines. Export the data for segmentation.")
    return dict(settings)


def _names(settings: dict[str, Any]) -> dict[int, str]:
    if isinstance(names := settings.get("names") or {}, str):
        raise ValueError("names must be a list, such as [polyp]")
    return {int(number): str(name) for number, name in (names.items() if isinstance(names, dict) else enumerate(names))}


def _nearest_names(folder: Path) -> dict[int, str]:
    """For one part of an export, or for an export that has no ``data.yaml``."""
    for file in (folder / "classes.txt", folder / "labels" / "classes.txt"):
        if file.is_file():
            return dict(enumerate(exports.read_lines(file).values()))
    files = filter(exports.format_of_export, exports.own_files(folder.parent, ".yaml", ".yml"))
    return next((_names(_read_yaml(file)) for file in files), {})


def _part(part: str, settings: dict[str, Any], export: Export) -> list[Path]:
    """Each entry is a folder or a list of files. ``path`` is often another machine's, and Roboflow adds a ``../``."""
    file, entries = export.source, settings.get(part) or []
    root = locate(str(settings.get("path") or "."), [file.parent], loosely=True, exists=os.path.isdir)
    roots, images = [root, file.parent] if root else [file.parent], []
    for entry in map(str, entries if isinstance(entries, list) else [entries]):
        texts = (entry.replace("\\", "/").removeprefix("../"), entry)
        listed = entry.lower().endswith(".txt")
        found = next(filter(None, (locate(t, roots, loosely=listed, exists=os.path.exists) for t in texts)), None)
        if found:
            images += _in_folder(found, export) if found.is_dir() else _in_list(found, roots, export)
        else:
            fault = f"{file}: its {part} part, {entry}, is missing"
            (export.problems if part == "train" else export.notes).append(f"{fault}. Paths start at {roots[0]}.")
    if images and not any(_text_of(image).is_file() for image in images):
        fault = f"{file}: its {part} part has no labels, such as {_text_of(images[0])}"
        (export.notes if part == "test" else export.problems).append(f"{fault}, so it cannot be used.")
        return []
    return images


def _in_folder(folder: Path, export: Export) -> list[Path]:
    """A label that has lost its frame may belong to one that would pass for polyp-free."""
    images, labels = find_files(folder), _text_of(folder / "x").parent
    known = set(map(_text_of, images))
    lone = [path for path in find_files(labels, [".txt"]) if path not in known] if labels.is_dir() else []
    export.problems += [f"{path} is a label with no frame in {folder}." for path in lone if path.stem != "classes"]
    return images


def _in_list(file: Path, roots: list[Path], export: Export) -> list[Path]:
    images = []
    for number, line in exports.read_lines(file).items():
        texts = (line, line.replace("\\", "/").removeprefix("data/"))  # CVAT writes a folder that it does not make
        if image := next(filter(None, (locate(text, [file.parent, *roots], loosely=True) for text in texts)), None):
            images.append(image)
        else:
            export.problems.append(f"{file}, line {number}: names {line!r}, which is missing. Export the frames too.")
    return images


def _text_of(image: Path) -> Path:
    """Under ``labels`` in place of the last ``images``, or else beside the frame."""
    above, found, below = image.as_posix().rpartition("/images/")
    return (Path(f"{above}/labels/{below}") if found else image).with_suffix(".txt")


def _rows(file: Path, names: dict[int, str], export: Export) -> list[Row]:
    rows = []
    try:
        for number, line in exports.read_lines(file).items() if file.is_file() else ():
            with exports.parsing(f"{file}, line {number}", "YOLO"):
                rows.append(_row(line, names))
    except InputError as error:
        export.problems.append(str(error))
    return rows


def _row(line: str, names: dict[int, str]) -> Row:
    number, *values = map(float, line.split())
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"expected a class and pairs of x and y, got {len(values) + 1} numbers")
    if number % 1 or (names and number not in names):
        raise ValueError(f"the class {number:g} is not among the names")
    points = np.reshape(values, (-1, 2))
    if not (np.abs(points - 0.5) < 0.6).all():
        raise ValueError("x and y must be shares of the frame's width and height, from 0 to 1")
    corners = points[0] + [[-0.5], [0.5]] * points[1]
    return names.get(int(number), f"{number:g}"), corners if len(points) == 2 else points


def _outlines(rows: list[Row], boxes: bool, shape: Shape) -> list[Outline]:
    # Points are cut to whole pixels. The hundredth keeps one that was rounded down in the text on its own pixel.
    scaled = [(category, (points * shape[::-1] + 0.01).astype(np.int32)) for category, points in rows]
    return [
        exports.box_around(name, xy, shape) if boxes or len(xy) == 2 else Outline(name, partial(_draw, xy, shape))
        for name, xy in scaled
    ]


def _draw(points: np.ndarray, shape: Shape) -> np.ndarray:
    return cv2.fillPoly(np.zeros(shape, np.uint8), [points], (1,)) > 0
