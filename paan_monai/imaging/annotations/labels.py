"""A frame's label inside an export, and the map of classes that is drawn from it.

Such a label has an address that passes wherever a mask's path does: ``EXPORT#FRAME?categories=A,B``.
"""

import os
import re
import threading
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from paan_monai.errors import InputError, refuse
from paan_monai.imaging.annotations.exports import BACKGROUND, Export, Outline, parsing, read_export
from paan_monai.imaging.frames import read_shape

_ADDRESS = re.compile(r"(.+)#([^#]+)\?categories=([^#]+)", re.DOTALL)
_opened: dict[Path, Export] = {}
_opening = threading.Lock()


class Classes(NamedTuple):
    """``indices`` is (H, W) uint8: 0 for the background, and ``i + 1`` for a polyp of the class ``names[i]``."""

    indices: np.ndarray
    names: tuple[str, ...]


def address(source: Path, image: Path, categories: Sequence[str]) -> Path:
    """The label of one of an export's frames, in which these ``categories`` are the polyps."""
    frame, *names = (quote(os.fsencode(part), " ") for part in (os.path.relpath(image, source.parent), *categories))
    return Path(f"{source}#{frame}?categories={','.join(names)}")


def is_address(label: str | Path) -> bool:
    return bool(_ADDRESS.fullmatch(str(label)))


def open_export(source: Path, *, afresh: bool = False) -> Export:
    """Read an export once for all of its labels. Whoever lists its frames reads it ``afresh``."""
    with _opening:
        if afresh or source not in _opened:
            _opened[source] = read_export(source)
        return _opened[source]


def read_classes(label: str | Path) -> Classes:
    """Draw the label at an address. Its mask is ``indices > 0``."""
    match = _ADDRESS.fullmatch(str(label))
    assert match
    source = Path(match[1])
    frame, *names = (unquote(part, errors="surrogateescape") for part in (match[2], *match[3].split(",")))
    export, image = open_export(source), Path(os.path.normpath(source.parent / frame))
    if image not in export.frames:
        refuse([*export.problems, f"{source} does not list {image} any more."], "Put it back, or start again.")
    return Classes(draw_classes(export, image, names), tuple(names))


def outlines_of(export: Export, image: Path) -> list[Outline]:
    shape = read_shape(image)
    with parsing(f"{export.source}, for {image.name}", "outlines"):
        return export.frames[image](shape)


def draw_classes(export: Export, image: Path, names: Sequence[str]) -> np.ndarray:
    """``Classes.indices`` for a frame. Where polyps overlap, the later one lies on top."""
    numbers = {category_key(name): number for number, name in enumerate(names, 1)} | {BACKGROUND: 0}
    indices, boxes = np.zeros(read_shape(image), np.uint8), []
    with parsing(f"{export.source}, for {image.name}", "outlines"):
        for outline in outlines_of(export, image):
            if (number := numbers.get(category_key(outline.category))) is not None:
                if outline.box and number:
                    boxes.append(outline)
                else:
                    indices[outline.draw()] = number
        for box in boxes:  # one that was drawn around an outline adds nothing
            if 4 * np.count_nonzero(inside := indices[box.draw()]) <= inside.size:
                raise NoOutlineError(f"{image} has a box, line or point for '{box.category}', but no outline.")
    return indices


class NoOutlineError(InputError):
    """A polyp is marked, but not outlined."""


def category_key(name: str) -> str:
    """One spelling for a name that was typed in several."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
