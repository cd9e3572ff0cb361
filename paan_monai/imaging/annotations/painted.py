"""Exports whose labels are pictures: VOC and CVAT's colours, nnU-Net's numbers, and the masks of ``paan label``."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from paan_monai.errors import InputError
from paan_monai.imaging.annotations import exports
from paan_monai.imaging.annotations.exports import Export, Outline, Shape
from paan_monai.imaging.discovery import find_files, relative_name
from paan_monai.imaging.masks import check_same_size, read_mask
from paan_monai.imaging.source import only_frame, open_source

Legend = Mapping[int, str]  # each class's name by its colour, 0xRRGGBB. The number N is the grey N, N, N
_GREY = 0x010101
_GROUND = "background"
_VOC_VOID = {0xE0E0C0: _GROUND, 255 * _GREY: _GROUND}  # the unlabelled band along an outline


def read_voc(export: Export) -> None:
    """``JPEGImages/`` with ``SegmentationClass/``. A frame that ``ImageSets/`` lists without a mask is polyp-free."""
    root, legend = export.source, _voc_legend(export.source)
    images = _by_name(root / "JPEGImages", export)
    for file in exports.own_files(root / "ImageSets" / "Segmentation", ".txt"):
        names = [relative_name(Path(f"{_unquoted(line)}.png"), Path()) for line in exports.read_lines(file).values()]
        export.problems += [f"{file} names {name!r}, which JPEGImages lacks." for name in names if name not in images]
        export.parts[file.stem] = [images[name] for name in names if name in images]
    export.categories = list(legend.values())
    _pair(export, images, root / "SegmentationClass", partial(_painted, legend=legend))
    for image in (image for part in export.parts.values() for image in part):
        export.frames.setdefault(image, lambda _: [])
    export.leave_out([image for image in images.values() if image not in export.frames])


def _unquoted(line: str) -> str:
    return line.strip('"').replace("\\", "/")


def _voc_legend(root: Path) -> Legend:
    """From CVAT's ``labelmap.txt``, whose lines are ``name:R,G,B::``, or from LabelMe's ``class_names.txt``."""
    file = next(filter(Path.is_file, (root / "labelmap.txt", root / "class_names.txt")), None)
    if not file:
        return {}
    names: list[str] = []
    colours: dict[int, str] = {}
    for number, line in exports.read_lines(file).items():
        name, colour, *_ = (*map(str.strip, line.split(":")), "")
        names.append(name)
        with exports.parsing(f"{file}, line {number}", "name:R,G,B::"):
            if colour:
                red, green, blue = bytes(map(int, colour.split(",")))
                if (other := colours.setdefault(red << 16 | green << 8 | blue, name)) != name:
                    raise ValueError(f"'{other}' has the same colour")
    numbered = list(enumerate([name for name in names if name.strip("_").lower() != _GROUND], 1))
    greys = {number * _GREY: name for number, name in numbered}
    return _VOC_VOID | greys | (colours or {_voc_colour(number): name for number, name in numbered})


def _voc_colour(number: int) -> int:
    """The number's bits are dealt to red, green and blue in turn, from their highest bit down."""
    return sum((number >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8))


def read_nnunet(export: Export) -> None:
    """``imagesTr/X_0000.png`` with ``labelsTr/X.png``, and the same with ``Ts`` for a test set."""
    root, legend = export.source, {}
    if (file := root / "dataset.json").is_file():
        with exports.parsing(file, "nnU-Net"):
            for key, value in exports.read_json(file)["labels"].items():
                name, numbers = (value, key) if str(key).isdecimal() and isinstance(value, str) else (key, value)
                for number in map(int, np.ravel(numbers)):  # a region has several, and its parts come later
                    legend[number * _GREY] = name
    export.categories = list(legend.values())
    for part, ending in (("train", "Tr"), ("test", "Ts")):
        if (masks := root / f"labels{ending}").is_dir():
            images = {
                name.removesuffix("_0000"): path for name, path in _by_name(root / f"images{ending}", export).items()
            }
            if second := [
                path for name, path in images.items() if re.sub("_0001$", "", name) in images.keys() - {name}
            ]:
                raise InputError(f"{second[0]} is a second channel. Save each frame as one RGB picture, X_0000.png.")
            _pair(export, images, masks, partial(_painted, legend=legend))
            export.parts[part] = [image for image in images.values() if image in export.frames]
            export.problems += [
                f"{path} has no mask in {masks}." for path in images.values() if path not in export.frames
            ]


def read_studies(export: Export) -> None:
    """The frames that have a submitted label. Other tags hold predictions that nobody has checked."""
    root = export.source
    files = [path for path in find_files(root, exclude=root / "labels") if root / "fine-tuning" not in path.parents]
    names: dict[str, list[Path]] = {}
    for path in files:  # frames that share a stem keep their extensions in their ids
        for name in (short := relative_name(path, root), short + path.suffix):
            names.setdefault(name, []).append(path)
    _pair(export, {name: paths[0] for name, paths in names.items() if len(paths) == 1}, root / "labels/final", _plain)
    export.leave_out([path for path in files if path not in export.frames])


def _by_name(folder: Path, export: Export) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in find_files(folder):
        if (first := found.setdefault(relative_name(path, folder), path)) != path:
            export.problems.append(f"{first} and {path} have one stem. Keep one of them.")
    return found


def _pair(export: Export, images: dict[str, Path], masks: Path, read: Callable[..., list[Outline]]) -> None:
    for mask in find_files(masks):
        if image := images.get(relative_name(mask, masks)):
            export.add(image, partial(read, mask))
        else:
            export.problems.append(f"{mask} is a mask with no frame.")


def _plain(file: Path, shape: Shape) -> list[Outline]:
    mask = read_mask(file)
    check_same_size(file, mask.shape, "its frame", shape)
    return [Outline("polyp", lambda: mask)] if mask.any() else []


def _painted(file: Path, shape: Shape, *, legend: Legend) -> list[Outline]:
    """An outline for each colour. Without a legend, a class goes by its number or its colour."""
    source = open_source(file)
    if source.lossy and not legend:
        return _plain(file, shape)
    check_same_size(file, source.shape, "its frame", shape)
    samples = np.atleast_3d(only_frame(source)).astype(np.uint32)
    colours = (
        samples[..., 0] * _GREY
        if samples.shape[2] < 3
        else samples[..., 0] << 16 | samples[..., 1] << 8 | samples[..., 2]
    )
    flat, outlines = colours.ravel(), []
    for colour in np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0])).tolist():
        number = str(colour // _GREY) if colour % _GREY == 0 else f"#{colour:06x}"
        name = legend.get(colour) or (_GROUND if colour in (0, 0xE0E0C0) else None if legend else number)
        if name is None:
            raise InputError(f"{file}: has the value {number}, which is no class of the export's. Add it to the list.")
        if name.strip("_").lower() != _GROUND:
            outlines.append(Outline(name, partial(np.equal, colours, colour)))
    return outlines
