"""Finding the masks that a MASKS argument names, and pairing folders of predictions with them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from paan_monai.data.check import shapeless_masks
from paan_monai.data.layouts import find_test_sets, has_frames
from paan_monai.data.pairing import MASK_MARK, by_name, named_files, pair_folders
from paan_monai.data.places import IMAGES, MASKS, TEST, list_folder, sequences_of
from paan_monai.data.samples import Sample
from paan_monai.data.splits import fingerprint
from paan_monai.data.videos import Key, clip_key, number_frames, owner
from paan_monai.errors import InputError, refuse
from paan_monai.imaging.discovery import find_files
from paan_monai.reports.groups import name_groups
from paan_monai.reports.published import paper_name
from paan_monai.reports.records import INDEX, KINDS, MAPS, Case, MapSource, file_name

_OF_CLIPS = ("frames", "events", "overlays")  # in the output of `paan predict`


class Truth(NamedTuple):
    """A frame's mask (None if it is polyp-free), the frame itself (None if only the mask is at hand), its group."""

    mask: Path | None
    image: Path | None
    group: str | None


Truths = dict[str, dict[str, Truth]]  # by test set, then by name


def find_truths(path: Path, categories: Sequence[str] = ()) -> tuple[Truths, str]:
    """The test sets in any DATA that evaluation takes, or in folders of masks alone, and their fingerprint."""
    if not path.exists():
        raise InputError(f"{path}: no such folder. Give a folder of masks, or a data set with images/ and masks/.")
    path = path.resolve()
    if path.is_file() or has_frames(path):
        samples = find_test_sets(path, (), categories)
        truths = {
            name: {one.name: Truth(one.mask, one.image, one.group) for one in own} for name, own in samples.items()
        }
    else:
        truths = {name: own for name, folder in _mask_folders(path).items() if (own := _masks(folder))}
        if not truths:
            raise InputError(f"{path} holds no masks. Give a folder of mask images, such as PNG files.")
        samples = {  # The masks stand in for the frames.
            name: [Sample(mask, None, None, "") for mask, *_ in own.values() if mask and mask.is_file()]
            for name, own in truths.items()
        }
    for name, own in truths.items():
        refuse(shapeless_masks(name, (mask for mask, *_ in own.values())), "Nothing was scored.")
    return truths, fingerprint(**samples)


def with_groups(truths: Truths) -> Truths:
    """Join the groups that the data names by its frames' looks, which takes reading every frame."""
    groups = name_groups({(key, name): (one.image, one.group) for key in truths for name, one in truths[key].items()})
    return {key: {name: one._replace(group=groups[key, name]) for name, one in truths[key].items()} for key in truths}


def _mask_folders(path: Path) -> dict[str, Path]:
    """Subfolders are test sets if one has a paper's set's name or a ``masks`` folder; else they are one set's parts."""
    folders = list_folder(path).folders
    if tests := [folder for folder in folders if TEST.fullmatch(folder.name) and list_folder(folder).folders]:
        return {name: masks for folder in tests for name, masks in _mask_folders(folder).items()}
    nested = any(paper_name(folder.name) or _mask_folder(folder) != folder for folder in folders)
    if nested and not any(file.parent == path for file in find_files(path)):
        return {folder.name: _mask_folder(folder) for folder in folders}
    return {(path.parent if MASKS.fullmatch(path.name) else path).name: _mask_folder(path)}


def _mask_folder(folder: Path) -> Path:
    inside = list_folder(folder).folders
    only = len(inside) == 1 and MASKS.fullmatch(inside[0].name)
    return inside[0] if only and all(inside[0] in path.parents for path in find_files(folder)) else folder


def _masks(folder: Path) -> dict[str, Truth]:
    """The masks in a folder, with the frames in an ``images`` folder beside it if there is one."""
    beside = list_folder(folder.parent).folders if MASKS.fullmatch(folder.name) else []
    frames = [part for part in beside if IMAGES.fullmatch(part.name)]
    images = {pair.mask: pair.file for pair in pair_folders(frames[0], folder).pairs} if len(frames) == 1 else {}
    masks = _by_name(folder)
    groups = dict(zip(masks, sequences_of(list(masks)), strict=True))
    return {name: Truth(path, images.get(path), groups[name]) for name, path in masks.items()}


def _by_name(folder: Path) -> dict[str, Path]:
    files, clashes = by_name(named_files(folder) if folder.is_dir() else {})
    refuse(clashes, "Each frame has one file.")
    return files


def name_folders(folders: Sequence[Path]) -> dict[str, Path]:
    """Name each folder by as much of the end of its path as tells it from the others."""
    paths = [folder.resolve() for folder in folders]
    refuse([f"{path} is given twice." for path, count in Counter(paths).items() if count > 1], "Give each folder once.")
    names = {}
    for folder, path in zip(folders, paths, strict=True):
        depth = 2 if paper_name(path.name) or MASKS.fullmatch(path.name) else 1
        while sum(other.parts[-depth:] == path.parts[-depth:] for other in paths) > 1:
            depth += 1
        names[Path(*path.parts[-depth:]).as_posix()] = folder
    return names


def pair_predictions(name: str, folder: Path, truths: Truths, data_fingerprint: str) -> MapSource:
    """Pair a folder of predictions with the test sets, noting what is left over on either side.

    It has a subfolder for each test set, which one set alone can do without. A set's folder holds the maps, or is the
    output of ``paan predict``; an evaluation folder with saved maps works too.
    """
    if not folder.is_dir():
        raise InputError(f"{folder}: no such folder. Give a folder of saved predictions.")
    root = folder / MAPS if (folder / MAPS / INDEX).is_file() else folder
    source, clips = MapSource(name=name, fingerprint=data_fingerprint), _predicted_clips(root)
    truths = _pair_clips(source, clips, truths) if clips else truths
    subfolders = [path for path in list_folder(root).folders if not (clips and path.name in _OF_CLIPS)]
    homes = {test_set: _home(test_set, subfolders) for test_set in truths}
    if len(homes) == 1 and not any(homes.values()):
        homes = dict.fromkeys(homes, root)
    elif len(homes) > 1:
        source.unmatched += [str(path) for path in find_files(root) if path.parent == root]
        source.unmatched += [f"{path}/" for path in subfolders if path not in homes.values() and find_files(path)]
    for test_set, home in homes.items():
        if home:
            _pair_set(source, test_set, home, truths[test_set])
        else:
            source.skipped += [f"{test_set}/{name}" for name in truths[test_set]]
    if not source.cases:
        layout = "<test set>/<name>.png" if len(truths) > 1 else "<name>.png"
        example = source.skipped[0] if len(truths) > 1 else next(iter(*truths.values()))
        raise InputError(
            f"{folder}: no prediction matches a mask. Save them as {layout}, for example {folder / example}.png."
        )
    return source


def _predicted_clips(root: Path) -> dict[Key, tuple[dict[str, Path], dict[str, Path]]]:
    """For each clip whose frames ``paan predict`` saved, its maps, and its masks if the maps are probabilities."""
    clips = {}
    for folder in sorted({file.parents[1] for file in root.glob("frames/**/000000.png")}):
        probabilities, masks, _ = (_by_name(folder / kind) for kind in KINDS.values())
        if probabilities or masks:
            clips[clip_key(folder.relative_to(root).parts)] = (probabilities, masks) if probabilities else (masks, {})
    return clips


def _pair_clips(source: MapSource, clips: Mapping[Key, tuple[dict[str, Path], ...]], truths: Truths) -> Truths:
    """Pair each folder of masks that is named for a clip with its frames by number, and return the other truths."""
    rest = {test_set: dict(own) for test_set, own in truths.items()}
    folders: dict[tuple[str, str], dict[Path, str]] = defaultdict(dict)
    for test_set, own in truths.items():
        for name, truth in own.items():
            if truth.mask and not truth.image:
                folders[test_set, name.rpartition("/")[0]][truth.mask] = name
    for (test_set, folder), names in folders.items():
        keys = (owner(clip_key(way.split("/")), clips) for way in (f"{test_set}/{folder}", folder))
        if (key := next((key for key in keys if key is not None), None)) is None:
            continue
        maps, masks = clips[key]
        groups = {truths[test_set][name].group for name in names.values()}
        group = (len(groups) == 1 and groups.pop()) or f"{test_set}/{folder}"
        for number, truth_file in number_frames(names, in_order=len(names) == len(maps)).items():
            if path := maps.pop(f"{number:06d}", None):
                name = names[truth_file]
                source.cases.append(Case(test_set, name, truth_file, None, path, masks.get(path.stem), group=group))
                del rest[test_set][name]
    source.unmatched += [str(path) for maps, _ in clips.values() for path in maps.values()]
    return rest


def _home(test_set: str, folders: Sequence[Path]) -> Path | None:
    """The folder with a test set's name, else the one that spells it in another case or as the paper does."""
    exact = [folder for folder in folders if folder.name in (test_set, file_name(test_set))]
    key = paper_name(test_set) or test_set.casefold()
    alike = exact or [folder for folder in folders if (paper_name(folder.name) or folder.name.casefold()) == key]
    if len(alike) > 1:
        raise InputError(f"{alike[0]} and {alike[1]} both stand for the test set {test_set}. Keep one of them.")
    return alike[0] if alike else None


def _pair_set(source: MapSource, test_set: str, home: Path, truths: Mapping[str, Truth]) -> None:
    # Beside loose maps, a folder called "masks" is more likely the truth than a prediction.
    loose = any(path.parent == home for path in find_files(home))
    predictions, masks, rescaled = ({} if loose else _by_name(home / kind) for kind in KINDS.values())
    if not predictions:
        predictions, masks = masks or ({} if (home / "findings.json").is_file() else _by_name(home)), {}
    # Without a mask's mark, so that X pairs with X_mask either way round.
    free = {MASK_MARK.sub("", name): name for name in predictions if name not in truths}
    for name, truth in truths.items():
        found = name if name in predictions else free.pop(MASK_MARK.sub("", name), None)
        found = found or free.pop(name.removesuffix("_0000"), None)  # nnU-Net drops the channel's number
        if found is None:
            source.skipped.append(f"{test_set}/{name}")
            continue
        maps = predictions.pop(found), masks.get(found), rescaled.get(found)
        source.cases.append(Case(test_set, name, truth.mask, truth.image, *maps, group=truth.group))
    source.unmatched += map(str, predictions.values())
