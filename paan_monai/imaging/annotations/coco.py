"""COCO JSON, with polygons or run lengths, decoded by pycocotools."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as run_lengths

from paan_monai.imaging.annotations.exports import Export, Outline, Shape, as_points, box_around, check_shape, read_json
from paan_monai.imaging.discovery import locate

Entry = dict[str, Any]


def read_coco(export: Export) -> None:
    file, content = export.source, read_json(export.source)
    names = {str(category["id"]): str(category["name"]) for category in content.get("categories") or ()}
    export.categories = list(names.values())
    by_image = defaultdict(list)
    for annotation in content["annotations"]:
        by_image[str(annotation["image_id"])].append(annotation)
    ids, folders = [str(entry["id"]) for entry in content["images"]], _frame_folders(file)
    if len(set(ids)) < len(ids):
        raise ValueError("two images have the same id")
    if unknown := by_image.keys() - set(ids):
        raise ValueError(f"an annotation has the image_id {min(unknown)}, which no image has")
    for entry in content["images"]:
        name = entry["file_name"]
        if "frame" in entry:
            export.problems.append(f"{file}: lists frames of the clip {name}. Save them as pictures, and use those.")
        elif image := locate(name, folders, loosely=True):
            export.add(image, partial(_outlines, file, entry, by_image[str(entry["id"])], names))
        else:
            export.problems.append(f"{file}: names {name!r}, which is not beside it or in images/. Put it there.")
    if part := re.search(r"(?<![a-z])(train(ing)?|val(id|idation)?|test(ing)?)(?![a-z])", file.stem.lower()):
        export.parts[part[1]] = list(export.frames)


def _frame_folders(file: Path) -> list[Path]:
    """Where tools put the frames of ``instances_PART.json``. Ours names them as its command line did."""
    part, here, above = file.stem.removeprefix("instances_"), file.parent, file.parent.parent
    folders = [here / part, here / "images" / part, here, here / "images", here / "data"]
    if (here / "findings.json").is_file():
        return [*here.parents, Path.cwd(), *folders]
    return list(filter(Path.is_dir, [*folders, above / "images" / part, above / part, above / "images", above]))


def _outlines(file: Path, entry: Entry, annotations: list[Entry], names: dict[str, str], shape: Shape) -> list[Outline]:
    where = f"{file}, for {entry['file_name']}"
    check_shape(where, entry.get("height"), entry.get("width"), shape)
    outlines = []
    for annotation in annotations:
        category = names.get(number := str(annotation["category_id"]), number)
        if isinstance(area := annotation.get("segmentation") or [], dict):
            check_shape(where, area["size"][0], area["size"][1], shape)
            if isinstance(area["counts"], list) and sum(area["counts"]) != shape[0] * shape[1]:
                raise ValueError("the run lengths do not add up to the frame's size")
        else:
            polygons = [area] if area and not isinstance(area[0], list) else area
            area = [points.ravel().tolist() for each in polygons if len(points := as_points(each, shape)) > 2]
        if area:
            outlines.append(Outline(category, partial(_draw, area, shape)))
        else:
            outlines.append(box_around(category, as_points(annotation["bbox"], shape).cumsum(axis=0), shape))
    return outlines


def _draw(area: Any, shape: Shape) -> np.ndarray:
    if isinstance(area, list):
        area = run_lengths.merge(run_lengths.frPyObjects(area, *shape))
    elif isinstance(area["counts"], list):
        area = run_lengths.frPyObjects(area, *shape)
    return run_lengths.decode(area) > 0
