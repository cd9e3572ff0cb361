"""Boxes around a clip's polyps: a CSV file for the clip, or a Pascal VOC file for each frame."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from paan_monai.errors import InputError
from paan_monai.imaging.annotations.labels import category_key
from paan_monai.metrics.video import Label
from paan_monai.segmentation.field_of_view import Box

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SPELLINGS = dict(zip((*_CORNERS, "x1", "y1", "x2", "y2"), Box._fields * 2, strict=True))
_COLUMNS = "The columns are frame (from 0), left, top, right and bottom (in pixels), and maybe track."


def read_csv(path: Path) -> dict[int, list[Label]]:
    """The labels by frame. A row without a box says that its frame has no polyp, as in ``findings.csv``."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
        start = next((number for number, line in enumerate(lines) if line.strip(' \t,;"')), 0)
        rows = csv.reader(lines[start:], delimiter=max(",;\t", key="".join(lines[start : start + 1]).count))
        header = [_SPELLINGS.get(name, name) for name in (cell.strip().lower() for cell in next(rows, []))]
        if wrong := [name for name in ("frame", *Box._fields) if header.count(name) != 1]:
            raise ValueError(f"its first row must name {', '.join(wrong)} once")
        table = [(start + rows.line_num, [cell.strip() for cell in row]) for row in rows]
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: cannot read the boxes ({error}). Save them as UTF-8 CSV. {_COLUMNS}") from None
    labels = defaultdict(list)
    for line, cells in table:
        row, place = dict(zip(header, cells, strict=False)), f"{path}, line {line}"
        if any(cells[len(header) :]):
            raise InputError(f"{place}: has more cells than the first row. Write decimals with a point.")
        if any(edges := [row.get(name, "") for name in Box._fields]):
            if not (frame := re.fullmatch(r"(\d+)([.,]00?)?", row.get("frame", ""))):
                raise InputError(f"{place}: {row.get('frame', '')!r} is no frame's number. {_COLUMNS}")
            labels[int(frame[1])].append(Label(_box(edges, place), " ".join(row.get("track", "").split()) or None))
    return dict(labels)


def read_voc(path: Path) -> list[Label]:
    """A frame's objects. REAL-Colon's ``unique_id`` names a polyp across frames."""
    try:
        root = ElementTree.parse(path).getroot()
        if root.tag != "annotation":
            raise ValueError(f"it starts with <{root.tag}>")
    except (ValueError, ElementTree.ParseError) as error:
        raise InputError(f"{path}: is not a Pascal VOC annotation ({error}). Export it again.") from None
    labels = []
    for each in root.findall("object"):
        box = _box([each.findtext(f"bndbox/{tag}", "") for tag in _CORNERS], path)
        labels.append(Label(box, each.findtext("unique_id"), category_key(each.findtext("name", ""))))
    return labels


def _box(edges: Sequence[str], place: object) -> Box:
    try:
        # A comma before three digits may part thousands, so only any other is a decimal comma.
        box = Box(*(round(float(re.sub(r",(?!\d{3}$)", ".", edge))) for edge in edges))
        if min(box.width, box.height) > 0 and max(box) > 1:
            return box
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{place}: {' '.join(edges)!r} is no box. Give its left, top, right and bottom in pixels.")
