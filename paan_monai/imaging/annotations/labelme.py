"""A folder of LabelMe's JSON files, one for each frame. Shapes are filled by Pillow, as LabelMe fills them."""

import base64
import io
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from paan_monai.errors import InputError
from paan_monai.imaging.annotations import exports
from paan_monai.imaging.annotations.exports import Export, Outline, Shape
from paan_monai.imaging.discovery import locate, stem
from paan_monai.imaging.formats import PICTURE_SUFFIXES

_MARKS = ("rectangle", "oriented_rectangle", "point", "points", "line", "linestrip", "polygon")


def read_labelme(export: Export) -> None:
    folder = export.source
    pictures = exports.own_files(folder, *PICTURE_SUFFIXES)
    namesakes = {stem(picture): picture for picture in pictures}
    for file in exports.own_files(folder, ".json"):
        try:
            with exports.parsing(file, "LabelMe"):
                if "shapes" not in (content := exports.read_json(file)):
                    continue
                content.pop("imageData", None)
                image = locate(content["imagePath"], [folder, folder.parent / "images"], loosely=True)
                if not image or stem(image) != file.stem:  # the pair was renamed
                    image = namesakes.get(file.stem, image)
                if not image:
                    raise InputError(f"{file}: names {content['imagePath']!r}, which is missing. Put it beside it.")
                export.add(image, partial(_outlines, file, content))
        except InputError as error:
            export.problems.append(str(error))
    homes = dict.fromkeys(image.parent for image in export.frames)
    export.leave_out(
        [p for home in homes for p in exports.own_files(home, *PICTURE_SUFFIXES) if p not in export.frames]
    )


def _outlines(file: Path, content: dict[str, Any], shape: Shape) -> list[Outline]:
    exports.check_shape(file, content.get("imageHeight"), content.get("imageWidth"), shape)
    outlines = []
    for entry in content["shapes"]:
        category, points = str(entry["label"]), exports.as_points(entry["points"], shape)
        kind = (entry.get("shape_type") or "polygon").strip().lower()
        if kind in ("circle", "mask") or (kind == "polygon" and len(points) > 2):
            outlines.append(Outline(category, partial(_draw, kind, points, entry.get("mask"), shape)))
        elif kind in _MARKS:
            outlines.append(exports.box_around(category, points, shape))
        else:
            raise ValueError(f"there is no shape_type {kind!r}")
    return outlines


def _draw(kind: str, points: np.ndarray, patch: str, shape: Shape) -> np.ndarray:
    canvas = Image.new("L", shape[::-1])
    if kind == "mask":  # a PNG of its box
        canvas.paste(Image.open(io.BytesIO(base64.b64decode(patch))).convert("L"), tuple(points[0].astype(int)))
    elif kind == "circle":
        radius = math.dist(*points)
        ImageDraw.Draw(canvas).ellipse([*(points[0] - radius), *(points[0] + radius)], fill=1, outline=1)
    else:
        ImageDraw.Draw(canvas).polygon(points.ravel().tolist(), fill=1, outline=1)
    return np.asarray(canvas) > 0
