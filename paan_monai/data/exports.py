"""Annotation tools' exports in a tree: where they lie, and which of their categories are polyps."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from paan_monai.data.places import EXTRAS, MASKS, POLYP_FREE, Place, common_folder, list_folder, role_of
from paan_monai.data.samples import Data, Role
from paan_monai.errors import InputError, shortened
from paan_monai.imaging.annotations.exports import BACKGROUND, Export, format_of_export, is_studies, own_files
from paan_monai.imaging.annotations.labels import (
    NoOutlineError,
    address,
    category_key,
    draw_classes,
    open_export,
    outlines_of,
)
from paan_monai.threads import in_threads

_POLYP = re.compile(r"((polyps?|adenoma(s|tous)?|hyperplastic|(non[ _-]?)?neoplastic|sessile|serrated)[ _-]*)+")
_NAMELESS = re.compile(r"(class[ _]?)?\d+|#[0-9a-f]{6}|object|item|lesion|foreground")
_BOXES = (
    "A box does not say which pixels are polyp. Outline these polyps and export for segmentation (`paan label` and "
    "`paan predict --coco` draw first outlines), remove these frames, or leave the category out of --categories."
)
MOST_CATEGORIES = 255
Labels = dict[tuple[Path, Path], Path | None]  # by export and frame; None for a polyp-free frame


def with_exports(root: Path, places: Sequence[Place], start: tuple[str, ...] = ()) -> list[Place]:
    """The places below ``root``, with the exports in place of the folders that seemed to have no masks."""
    bare = _holders(place for place in places if not (place.masks or place.polyp_free))
    found = list(_find(root, (), _holders(place for place in places if place.masks), bare))
    exported = export_places(found, start)
    homes = {source if source.is_dir() else source.parent for _, source in found}
    listed = {image.parent for place in exported for image in place.listed}
    around = homes | {home.parent for home in homes if MASKS.fullmatch(home.name)}

    def replaced(place: Place) -> bool:
        if place.polyp_free:
            return any(folder.is_relative_to(place.frames) for folder in listed)
        way = (place.frames, *place.frames.parents)
        return not homes.isdisjoint(way) if place.masks else place.frames in listed or not around.isdisjoint(way)

    return [place for place in places if not replaced(place)] + exported


def _holders(places: Iterable[Place]) -> set[Path]:
    return {folder for place in places for folder in (place.frames, *place.frames.parents)}


def _find(
    folder: Path, parts: tuple[str, ...], paired: set[Path], bare: set[Path], above: frozenset[Path] = frozenset()
) -> Iterator[tuple[tuple[str, ...], Path]]:
    """Masks come first: an export is sought only where frames have none. Our own folders merely look ``paired``."""
    if (real := folder.resolve()) in above:
        return
    if is_studies(folder):
        yield parts, folder
    elif not above and all((folder / name).is_file() for name in ("coco.json", "findings.json")):
        yield parts, folder / "coco.json"
    elif folder not in paired and (sources := _sources(folder)):
        yield from ((parts, source) for source in sources)
    else:
        for path in list_folder(folder).folders:
            skipped = POLYP_FREE.fullmatch(path.name) or EXTRAS.fullmatch(path.name)
            if not skipped and (folder not in paired or path in bare or is_studies(path)):
                way = parts if MASKS.fullmatch(path.name) else (*parts, path.name)
                yield from _find(path, way, paired, bare, above | {real})


def _sources(folder: Path) -> list[Path]:
    if settings := list(filter(format_of_export, own_files(folder, ".yaml", ".yml"))):
        return [file for file in settings if file.stem == "data"] or settings
    if format_of_export(folder):
        return [folder]
    files = list(filter(format_of_export, own_files(folder, ".json")))
    return [file for file in files if file.name.startswith("instances")] or files


def export_places(found: Sequence[tuple[tuple[str, ...], Path]], start: tuple[str, ...] = ()) -> list[Place]:
    """A place for each part of each export. Tools call a whole data set ``train``, so one part alone is no split."""
    exports = [(parts, open_export(source, afresh=True)) for parts, source in found]
    divided = [(parts, export, _parts(export)) for parts, export in exports]
    names = {name for *_, own in divided for name in own}
    whole = len(names) == 1 and Role.TEST not in map(role_of, names)
    return [
        Place((*start, *parts, *([name] if name and not whole else [])), export.source, None, False, export, images)
        for parts, export, own in divided
        for name, images in own.items()
    ]


def _parts(export: Export) -> dict[str, list[Path]]:
    """The frames by the part that the export, or else their folder, puts them in. A training frame is in no other."""
    named = {name: images for name, images in export.parts.items() if role_of(name)}
    trained = {image for name, images in named.items() if role_of(name) == Role.TRAINING for image in images}
    parts: dict[str, list[Path]] = defaultdict(list)
    for name, images in named.items():
        parts[name] = [
            image for image in dict.fromkeys(images) if role_of(name) == Role.TRAINING or image not in trained
        ]
        if repeated := len(set(images)) - len(parts[name]):
            export.notes.append(
                f"{export.source}: {repeated} frames of {name} are also trained on, and left out of it."
            )
    placed = {image for images in parts.values() for image in images}
    others = [image for image in export.frames if image not in placed]
    depth = len(common_folder(others).parts) if others else 0
    for image in others:
        parts[next(filter(role_of, image.parts[depth:-1]), "")].append(image)
    return {name: images for name, images in parts.items() if images} or {"": []}


def find_labels(places: Sequence[Place], categories: Sequence[str], data: Data) -> Labels:
    """The label of each usable frame that the places' exports list. Faults and remarks go to ``data``."""
    exports = list(dict.fromkeys(place.export for place in places if place.export))
    frames = list(dict.fromkeys((place.export, image) for place in places if place.export for image in place.listed))
    for export in exports:
        data.problems += dict.fromkeys(export.problems)
        data.notes += export.notes
    if not exports:
        if categories:
            data.notes.append("--categories has no effect on plain masks, in which every class is polyp.")
        return {}

    def survey(frame: tuple[Export, Path]) -> list[tuple[str, bool]] | str:
        try:
            return [(category_key(outline.category), outline.box) for outline in outlines_of(*frame)]
        except InputError as error:
            return str(error)

    surveyed = dict(zip(frames, in_threads(survey, frames), strict=True))
    data.problems += [fault for fault in surveyed.values() if isinstance(fault, str)]
    marks = {frame: found for frame, found in surveyed.items() if not isinstance(found, str)}
    used = Counter(name for found in marks.values() for name in {name for name, _ in found} - {BACKGROUND})
    if not used and data.problems:
        return {}
    names = _choose(exports, used, categories, data)
    boxed = [frame for frame, found in marks.items() if any(box and name in names for name, box in found)]
    if faults := list(filter(None, in_threads(lambda frame: _box_fault(*frame, names), boxed))):
        raise InputError("\n".join([*shortened(faults, 3), _BOXES]))
    return {
        (export.source, image): address(export.source, image, names) if any(n in names for n, _ in found) else None
        for (export, image), found in marks.items()
    }


def _box_fault(export: Export, image: Path, names: Sequence[str]) -> str | None:
    try:
        draw_classes(export, image, names)
    except NoOutlineError as error:
        return str(error)
    return None


def are_polyps(names: Collection[str]) -> bool:
    """Whether categories are surely all polyps: by their names, or as the only one, whose name says nothing else."""
    return all(map(_POLYP.fullmatch, names)) or (len(names) == 1 and bool(_NAMELESS.fullmatch(min(names))))


def _choose(exports: Sequence[Export], used: Counter[str], categories: Sequence[str], data: Data) -> list[str]:
    """The categories that are polyps: those given, or else all, if none of them may be something else."""
    source, given = exports[0].source, list(dict.fromkeys(map(category_key, categories)))
    if not used:
        raise InputError(f"{source} has no outline at all. If its frames show no polyp, give them with --polyp-free.")
    choices = ", ".join(f"'{name}' ({count} frames)" for name, count in used.most_common(20))
    if not given:
        if not are_polyps(used):
            raise InputError(
                f"{source} has categories that may not be polyps. Name those that are with --categories, and the "
                f"others count as background. It has {choices}."
            )
        given = sorted(used)
    declared = {category_key(name) for export in exports for name in export.categories} | used.keys()
    if others := sorted(used.keys() - set(given)):
        if unknown := [name for name in given if name not in declared]:
            raise InputError(f"{source} has no category '{unknown[0]}'. For --categories, choose from {choices}.")
        data.notes.append(f"These categories count as background: {', '.join(others)}.")
    if len(given) > MOST_CATEGORIES:
        raise InputError(f"{source}: at most {MOST_CATEGORIES} categories can be polyps, got {len(given)}.")
    return given
