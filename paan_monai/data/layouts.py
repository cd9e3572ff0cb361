"""Finding the samples in a DATA argument, laid out as the public data sets are distributed."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from paan_monai.data.datalist import read_datalist
from paan_monai.data.exports import Labels, export_places, find_labels, with_exports
from paan_monai.data.pairing import pair_folders, unique_names
from paan_monai.data.places import MASKS, Place, common_folder, find_places, role_of, sequences_of
from paan_monai.data.samples import Data, Role, Sample, original_of
from paan_monai.errors import InputError, refuse
from paan_monai.imaging.annotations.exports import format_of_export
from paan_monai.imaging.discovery import find_files, shared_depth

POLYP_FREE_SET = "polyp-free"
_LAYOUTS = (
    "Give a folder with images/ and masks/, a tree of TrainDataset/ and TestDataset/<name>/, a datalist JSON, or an "
    "export as COCO, YOLO, LabelMe, VOC or nnU-Net."
)
_PICCOLO = re.compile(r"(\d+)_VP\d+_frame\d+_Corrected")
_ADVICE = "Add what is missing or remove what is left over; `paan check` lists all faults."

Location = str | os.PathLike[str]


def find_data(path: Location, polyp_free: Sequence[Location] = (), categories: Sequence[str] = ()) -> Data:
    """The samples in a folder, a tree or a datalist, with the ``polyp_free`` folders added to training.

    ``categories`` are those of an export's that are polyps. Raises InputError if a file is unpaired.
    """
    data = scan_data(path, polyp_free, categories)
    refuse(data.problems, _ADVICE)
    return data


def find_validation(paths: Sequence[Location], categories: Sequence[str] = ()) -> list[Sample]:
    """The frames of further data sets that are given for validation. Their test sets stay out."""
    return [sample for path in paths for sample in find_data(path, (), categories).training]


def find_test_sets(
    path: Location, polyp_free: Sequence[Location] = (), categories: Sequence[str] = ()
) -> dict[str, list[Sample]]:
    """The test sets of a tree or datalist. A plain folder is one set, and a folder of data sets gives one for each.

    The ``polyp_free`` folders together form one more.
    """
    data = _scan(path, categories, tests_only=True)
    refuse(data.problems, _ADVICE)
    if not data.tests:
        advice = 'Add TestDataset/<name>/ or a "test" list, or give the folder of one set\'s images/ and masks/.'
        raise InputError(" ".join([f"{path} holds no test set with masks.", *data.notes, advice]))
    return data.tests | ({POLYP_FREE_SET: _polyp_free(polyp_free)} if polyp_free else {})


def scan_data(path: Location, polyp_free: Sequence[Location] = (), categories: Sequence[str] = ()) -> Data:
    """Like ``find_data``, but unpaired files are left in ``problems``."""
    data = _scan(path, categories, tests_only=False)
    if not (data.training or data.validation or data.tests or data.problems):
        raise InputError(f"{path} holds no frames with masks. {_LAYOUTS}")
    known = {sample.image for sample in data.training}
    data.training += [sample for sample in _polyp_free(polyp_free) if sample.image not in known]
    return data


def _existing(location: Location) -> Path:
    path = Path(location).expanduser()
    if not str(location) or not path.exists():
        raise InputError(f"'{location}': no such file or folder.")
    return path.resolve()


def has_frames(folder: Path) -> bool:
    """Whether the labels in a folder come with their frames, so that it is a DATA argument."""
    return any(place.masks or place.listed for place in with_exports(folder, list(find_places(folder))))


def _scan(location: Location, categories: Sequence[str], *, tests_only: bool) -> Data:
    root = _existing(location)
    if (
        root.name == "dataset.json"
        and format_of_export(root.parent) == "nnU-Net"
        and b'"image"' not in root.read_bytes()
    ):
        root = root.parent
    if root.is_dir():
        start = (root.name,) if root.name.lower() == "testdataset" else ()
        places = with_exports(root, list(find_places(root, start)), start)
    elif format_of_export(root):
        places, root = export_places([((), root)]), root.parents[1 if MASKS.fullmatch(root.parent.name) else 0]
    elif root.suffix.lower() == ".json":
        return read_datalist(root, tests_only=tests_only)
    else:
        raise InputError(f"{root} is neither a folder, a datalist nor an export; unpack an archive first. {_LAYOUTS}")
    return _scan_places(root.name, places, categories, tests_only=tests_only)


def _scan_places(title: str, places: Sequence[Place], categories: Sequence[str], *, tests_only: bool) -> Data:
    data = Data()
    roles = defaultdict(list)
    for place in places:
        role = next(filter(None, map(role_of, place.parts)), None)
        if role == Role.TEST and role_of(place.parts[-1]) and not (place.masks or place.polyp_free or place.export):
            data.notes.append(f"{place.frames} has no masks, so it is not used as a test set.")
        else:
            roles[role].append(place)
    unnamed = roles.pop(None, [])
    tests = defaultdict(list)
    for place in roles[Role.TEST]:
        tests[_test_name(place.parts)].append(place)
    if tests_only and not any(roles.values()):
        depth = shared_depth([place.parts for place in unnamed])
        for place in unnamed:
            tests[(title, *place.parts[: depth + 1])[-1]].append(place)
    training, validation = [], []
    if not tests_only:
        unused = [place for place in unnamed if roles[Role.TRAINING] and place.parts and not place.polyp_free]
        if divided := {place.frames for place in roles[Role.TRAINING] if place.export}:  # all.json beside train.json
            unused += [place for place in unnamed if place.export and not place.parts and place.frames not in divided]
        data.notes += [f"{place.frames} is not used: it lies outside the training folder." for place in unused]
        training = roles[Role.TRAINING] + [place for place in unnamed if place not in unused]
        validation = roles[Role.VALIDATION]
    used = [*training, *validation, *(place for own in tests.values() for place in own)]
    labels = find_labels(used, categories, data)
    data.tests = {name: samples for name, own in tests.items() if (samples := _samples(own, labels, data))}
    data.training, data.validation = _samples(training, labels, data), _samples(validation, labels, data)
    _keep_copies_apart(data, {image for _, image in labels})
    return data


def _keep_copies_apart(data: Data, exported: set[Path]) -> None:
    """Roboflow's split may put copies of a frame on both sides. Those that a model would learn from are left out."""
    held = [sample for samples in data.tests.values() for sample in samples]
    for role in (Role.VALIDATION, Role.TRAINING):
        taken = {original_of(sample.image.stem) or sample.image for sample in held if sample.image in exported}
        samples = getattr(data, role)
        kept = [sample for sample in samples if (original_of(sample.image.stem) or sample.image) not in taken]
        if len(kept) < len(samples):
            data.notes.append(f"{role}: {len(samples) - len(kept)} copies of held-out frames are left out.")
        setattr(data, role, kept)
        held += kept


def _test_name(parts: tuple[str, ...]) -> str:
    """``Kvasir`` for both ``TestDataset/Kvasir`` and ``Kvasir/test``."""
    index = [role_of(part) for part in parts].index(Role.TEST)
    if parts[index].lower() in ("test", "tests", "testing", "testdataset"):
        return next(iter(parts[index + 1 :] or parts[:index][::-1]), parts[index])
    return parts[index]


def _samples(places: Sequence[Place], labels: Labels, data: Data) -> list[Sample]:
    """One set's samples. Files that do not pair go to ``data.problems``."""
    depth = shared_depth([place.parts for place in places])
    found: list[tuple[str, Path, Path | None]] = []
    listed_by: dict[Path, Path] = {}
    for parts, frames, masks, polyp_free, export, listed in places:
        prefix = "".join(f"{part}/" for part in parts[depth:])
        if export:
            names = unique_names(listed, common_folder(listed)) if listed else []
            for name, image in zip(names, listed, strict=True):
                if (first := listed_by.setdefault(image, frames)) != frames:
                    data.problems.append(f"{first} and {frames} both list {image}. Give the one that you mean.")
                elif (frames, image) in labels:
                    found.append((prefix + name, image, labels[frames, image]))
        elif masks:
            pairing = pair_folders(frames, masks)
            found += [(prefix + name, frame, mask) for name, frame, mask in pairing.pairs]
            data.problems += pairing.clashes
            data.problems += [f"{path} has no mask in {masks}." for path in pairing.lone_files]
            data.problems += [f"{path} is a mask with no frame in {frames}." for path in pairing.lone_masks]
        elif polyp_free:
            files = find_files(frames)
            names = unique_names(files, frames)
            found += [(prefix + name, path, None) for name, path in zip(names, files, strict=True)]
        else:
            data.problems.append(f"{frames} holds pictures, but no masks were found for them. {_LAYOUTS}")
    groups = sequences_of([name for name, *_ in found])
    return [
        Sample(frame, mask, group or _piccolo_case(mask), name)
        for (name, frame, mask), group in zip(found, groups, strict=True)
    ]


def _piccolo_case(mask: Path | None) -> str | None:
    return match[1] if mask and (match := _PICCOLO.fullmatch(mask.stem)) else None


def _polyp_free(locations: Sequence[Location]) -> list[Sample]:
    """Each subfolder is a sequence, and so is each of several folders that have none."""
    given = [locations] if isinstance(locations, str | os.PathLike) else locations
    folders = list(dict.fromkeys(map(_existing, given)))
    samples: dict[Path, Sample] = {}
    for number, folder in enumerate(folders, 1):
        if not folder.is_dir() or not (files := find_files(folder)):
            raise InputError(f"{folder} holds no frames. Give a folder of polyp-free images.")
        for place in find_places(folder):
            if place.masks:
                raise InputError(f"{place.masks} holds masks, but {folder} was given as polyp-free. Give frames only.")
            if Role.TEST in map(role_of, place.parts):
                raise InputError(f"{folder} has a test part, {place.frames}. Give the one part that you mean.")
        prefix = POLYP_FREE_SET if len(folders) == 1 else f"{POLYP_FREE_SET}-{number}"
        names = unique_names(files, folder)
        for path, name, sequence in zip(files, names, sequences_of(names), strict=True):
            group = f"{prefix}/{sequence}" if sequence else prefix if len(folders) > 1 else None
            samples.setdefault(path, Sample(path, None, group, f"{prefix}/{name}"))
    return list(samples.values())
