"""What folders' names say, and walking a tree to the folders that hold frames and to those that hold their masks."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from paan_monai.data.pairing import MASK_MARK
from paan_monai.data.samples import Role
from paan_monai.imaging.annotations.exports import Export
from paan_monai.imaging.discovery import find_files, is_junk, natural_key, shared_depth, stem, suffix
from paan_monai.imaging.formats import IMAGE_SUFFIXES

IMAGES = re.compile(r"(?:images?|imgs?|originals?|frames?)(?:_(.+))?", re.IGNORECASE)
MASKS = re.compile(r"(?:masks?|ground[ _-]?truths?|gts?|labels?|annotations?)(?:_(.+))?", re.IGNORECASE)
POLYP_FREE = re.compile(r"negativeOnly|polyp[ _-]?free", re.IGNORECASE)
# PolypGen ships its frames again, pooled and with boxes drawn on them.
EXTRAS = re.compile(r"imagesAll_positive|bbox.*|codes|dataDetails.*", re.IGNORECASE)
# Public data sets and their parts, which hold many cases and so are not sequences.
_COLLECTION = re.compile(r"(?:kvasir|cvc|etis|bkai|polypgen).*|data_C\d|sequenceData|positive|png|tif", re.IGNORECASE)
_SET = r"[ _-]?(?:data)?(?:sets?)?"
TEST = re.compile(rf"test(?:ing|s)?(?:{_SET}|[ _\d-].*|.*dataset)", re.IGNORECASE)
_ROLES = {
    Role.TRAINING: re.compile(rf"train(?:ing)?{_SET}", re.IGNORECASE),
    Role.VALIDATION: re.compile(rf"val(?:id|idation)?{_SET}", re.IGNORECASE),
    Role.TEST: TEST,
}


class Place(NamedTuple):
    """A folder of frames. ``parts`` is the way to it without the likes of ``images``: ``("TestDataset", "Kvasir")``.

    ``masks`` is ``frames`` if masks lie beside their frames, and None if there are none. For a part of an
    ``export``, ``frames`` is the export's file or folder, and ``listed`` are the part's frames.
    """

    parts: tuple[str, ...]
    frames: Path
    masks: Path | None
    polyp_free: bool = False
    export: Export | None = None
    listed: Sequence[Path] = ()


class Listing(NamedTuple):
    """A folder's subfolders in natural order, and the stems of its own pictures."""

    folders: list[Path]
    stems: set[str]


def role_of(name: str) -> str | None:
    """The role that the name of a folder, or of a datalist's list, gives it."""
    return next((role for role, pattern in _ROLES.items() if pattern.fullmatch(name)), None)


def common_folder(images: Sequence[Path]) -> Path:
    return Path(os.path.commonpath({image.parent for image in images}))


def sequences_of(names: Sequence[str]) -> list[str | None]:
    """Each name's sequence: the outermost folder that sets it apart from others, or else the one that all share.

    Folders such as ``images``, ``train`` and ``Kvasir-SEG`` are passed over.
    """
    folders = [tuple(name.split("/")[:-1]) for name in names]
    distinct = list(set(folders))
    shared = shared_depth(distinct)

    def sequence(parts: tuple[str, ...]) -> str | None:
        depths = (*range(shared, len(parts)), *([shared - 1] if len(distinct) == 1 and parts else []))
        return next(("/".join(parts[: depth + 1]) for depth in depths if _is_sequence(parts[depth])), None)

    found = {parts: sequence(parts) for parts in distinct}
    return [found[parts] for parts in folders]


def _is_sequence(name: str) -> bool:
    plain_images = (match := IMAGES.fullmatch(name)) and not match[1]
    return not (plain_images or role_of(name) or _COLLECTION.fullmatch(name) or POLYP_FREE.fullmatch(name))


def find_places(folder: Path, parts: tuple[str, ...] = (), above: frozenset[Path] = frozenset()) -> Iterator[Place]:
    """Every place below ``folder``, in natural order. Beside frames and masks, only the named parts are entered."""
    if (real := folder.resolve()) in above:
        return
    listing = list_folder(folder)
    places = list(_paired(folder, listing, parts))
    if not places and POLYP_FREE.fullmatch(folder.name) and not any(map(_is_paired, listing.folders)):
        places = [Place(parts, folder, None, polyp_free=True)]
    for place in places:
        yield from _by_role(place)
    used = {path for place in places for path in (place.frames, place.masks)}
    if folder in used:
        return
    named = [path for path in listing.folders if not places or role_of(path.name) or POLYP_FREE.fullmatch(path.name)]
    inner = [path for path in named if path not in used and not EXTRAS.fullmatch(path.name)]
    below = [place for path in inner for place in find_places(path, (*parts, path.name), above | {real})]
    yield from below
    if listing.stems and not places and not any(place.masks for place in below):
        yield Place(tuple(part for part in parts if not IMAGES.fullmatch(part)), folder, None)


def list_folder(folder: Path) -> Listing:
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not is_junk(entry.name)]
    folders = sorted((entry.name for entry in entries if entry.is_dir()), key=natural_key)
    stems = {stem(entry.name) for entry in entries if suffix(entry.name) in IMAGE_SUFFIXES and not entry.is_dir()}
    return Listing([folder / name for name in folders], stems)


def _is_paired(folder: Path) -> bool:
    return any(_paired(folder, list_folder(folder), ()))


def _paired(folder: Path, listing: Listing, parts: tuple[str, ...]) -> Iterator[Place]:
    """The places that this folder itself is made of."""
    pairs = _named_pairs(listing.folders) or _two_folders(listing.folders) or _piccolo(listing.folders)
    for label, (frames, masks) in pairs.items():
        # BKAI's "train" is all that it has masks for, and serves as a test set as well as any other data set.
        plain = not label or (len(pairs) == 1 and role_of(label) in (Role.TRAINING, None))
        yield Place(parts if plain else (*parts, label), frames, masks)
    if not pairs and any(MASK_MARK.search(name) and MASK_MARK.sub("", name) in listing.stems for name in listing.stems):
        yield Place(parts, folder, folder)


def _named_pairs(folders: list[Path]) -> dict[str, tuple[Path, Path]]:
    """``images`` with ``masks``, ``images_C1`` with ``masks_C1``, and ``train`` with ``train_gt``, by their label."""
    by_name = {path.name.lower(): path for path in folders}
    pairs = {
        path.name: (path, masks)
        for name, path in by_name.items()
        if (masks := by_name.get(f"{name}_gt")) and not IMAGES.fullmatch(name)
    }
    images = {match[1] or "": path for path in reversed(folders) if (match := IMAGES.fullmatch(path.name))}
    for masks in sorted(folders, key=lambda path: not path.name.lower().startswith("mask")):
        if (match := MASKS.fullmatch(masks.name)) and (label := match[1] or "") in images and find_files(masks):
            pairs.setdefault(label, (images[label], masks))
    return pairs


def _two_folders(folders: list[Path]) -> dict[str, tuple[Path, Path]]:
    """Just two folders of pictures, of which one is known for masks by its name or by its files' names, as in ETIS."""
    filled = [path for path in folders if find_files(path)]
    if len(filled) != 2:
        return {}
    masks = [path for path in filled if MASKS.fullmatch(path.name)]
    masks = masks or [
        path for path in filled if (stems := list_folder(path).stems) and all(map(MASK_MARK.search, stems))
    ]
    return {"": (filled[1 - filled.index(masks[0])], masks[0])} if len(masks) == 1 else {}


def _piccolo(folders: list[Path]) -> dict[str, tuple[Path, Path]]:
    """``polyps`` with ``masks``. Its third folder, ``void``, marks the black surround."""
    by_name = {path.name.lower(): path for path in folders}
    return {"": (by_name["polyps"], by_name["masks"])} if {"polyps", "masks", "void"} <= by_name.keys() else {}


def _by_role(place: Place) -> Iterator[Place]:
    """Part ``images/train`` from ``images/test``, and step through an archive's wrapper such as ``train/train``."""
    frames = _unwrapped(place.frames)
    masks = place.masks and _unwrapped(place.masks)
    listing = list_folder(frames)
    if not any(role_of(path.name) for path in listing.folders):
        yield place._replace(frames=frames, masks=masks)
        return
    for path in listing.folders:
        own = masks / path.name if masks and (masks / path.name).is_dir() else None
        yield Place((*place.parts, path.name), path, own, place.polyp_free)
    if listing.stems:
        yield Place(place.parts, frames, None)


def _unwrapped(folder: Path) -> Path:
    return folder / folder.name if list_folder(folder) == ([folder / folder.name], set()) else folder
