"""Finding the clips in a DATA argument, as videos or as folders of frames, each with its masks or boxes."""

import logging
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from glob import escape
from itertools import groupby
from pathlib import Path

import numpy as np

from paan_monai.data.boxes import read_csv, read_voc
from paan_monai.data.exports import are_polyps
from paan_monai.data.layouts import find_test_sets
from paan_monai.data.pairing import MASK_MARK
from paan_monai.data.places import EXTRAS, IMAGES, MASKS, POLYP_FREE, role_of, sequences_of
from paan_monai.data.samples import Role, Sample
from paan_monai.data.splits import fingerprint
from paan_monai.errors import InputError, refuse
from paan_monai.imaging.annotations.labels import category_key
from paan_monai.imaging.clips import is_clip, open_clip
from paan_monai.imaging.discovery import find_files, natural_key, output_names, shared_depth, stem, suffix
from paan_monai.imaging.formats import DICOM_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import check_same_size, read_mask
from paan_monai.imaging.source import Frame
from paan_monai.metrics.video import Label
from paan_monai.segmentation.field_of_view import Box

logger = logging.getLogger(__name__)
_KINDS = re.compile(r"videos?|clips?|b?boxes", re.IGNORECASE)
_LABELS = re.compile(r"[_-](masks?|gt|seg|labels?|annotations?|boxes)$", re.IGNORECASE)
_FRAMES = re.compile(r"[_-](frames|images)$", re.IGNORECASE)
_LAYOUT = "For exam.mp4, give masks/exam/000000.png and so on, or exam.csv with boxes, or give it with --polyp-free."
_SPARSE = "If the others have no polyp, give --sparse-labels. A video's frames then count from 0."
_OVERHANG = 0.02  # of the frame, by which a box may pass its edge
Key = tuple[str, ...]


@dataclass(frozen=True)
class Clip:
    """A video, or a folder's ``pictures`` at ``rate`` frames a second. Frames with no mask or box have no polyp.

    Attributes:
        labels: the files that ``masks`` and ``boxes`` came from.
        count: how many frames the labels say that it has, if they say.
    """

    name: str
    path: Path
    group: str | None = None
    pictures: Sequence[Path] = ()
    rate: float | None = None
    labels: Sequence[Path] = ()
    masks: Mapping[int, Path] = field(default_factory=dict)
    boxes: Mapping[int, Sequence[Label]] = field(default_factory=dict)
    count: int | None = None

    def frames(self) -> Iterator[Frame]:
        """Decode it. A video's number of frames is certain only at its end."""
        count, shape = 0, None
        for count, frame in enumerate(self._read_pictures(self.rate) if self.rate else open_clip(self.path), 1):
            shape = shape or frame.rgb.shape
            if frame.rgb.shape != shape:
                raise InputError(f"{self.pictures[count - 1]}: is not the size of the frames before it, as in a clip.")
            yield frame
        self.check_count(count)

    def _read_pictures(self, rate: float) -> Iterator[Frame]:
        return (Frame(index, index / rate, 1 / rate, read_frame(path)) for index, path in enumerate(self.pictures))

    def check_count(self, frames: int, slack: int = 0) -> None:
        if (last := max((*self.masks, *self.boxes), default=0)) >= frames + slack:
            raise InputError(f"{self.path}: has {frames} frames, counted from 0, but its labels reach frame {last}.")
        if self.count is not None and self.count < frames - slack:
            raise InputError(f"{self.path}: has {frames} frames, and only {self.count} are labelled. {_SPARSE}")

    def truth(self, frame: Frame) -> np.ndarray | list[Label]:
        """A frame's (H, W) bool mask, or its boxes."""
        height, width = frame.rgb.shape[:2]
        if path := self.masks.get(frame.index):
            mask = read_mask(path)
            check_same_size(path, mask.shape, self.path, (height, width))
            return mask
        labels = []
        for box, track, _ in self.boxes.get(frame.index, ()):
            inside = Box(*np.clip(box, 0, [width, height] * 2).tolist())
            if math.dist(box, inside) > _OVERHANG * max(width, height) or not (inside.width and inside.height):
                raise InputError(
                    f"{self.path}: the box {tuple(box)} of frame {frame.index} lies outside its {width}x{height} "
                    "pixels. Give boxes at the clip's own size."
                )
            labels.append(Label(inside, track))
        return labels


def clip_key(parts: Iterable[str]) -> Key:
    """What a clip's path has in common with its labels': ``videos/a``, ``masks/a`` and ``a_masks`` all give ``a``."""
    names = []
    for part in parts:
        match = IMAGES.fullmatch(part) or MASKS.fullmatch(part)
        names.append(match[1] if match else "" if _KINDS.fullmatch(part) else _FRAMES.sub("", _LABELS.sub("", part)))
    return tuple(unicodedata.normalize("NFC", name) for name, _ in groupby(filter(None, names)))


def owner(key: Key, clips: Collection[Key]) -> Key | None:
    """The clip of the same key, or else the only one in the labels' own folder."""
    inside = [clip for clip in clips if clip[: len(key)] == key]
    return key if key in clips else inside[0] if len(inside) == 1 and len(inside[0]) == len(key) + 1 else None


def number_frames(files: Iterable[Path], *, in_order: bool) -> dict[int, Path]:
    """A video's label files by frame: by the last number in their names, less the first of them if ``in_order``."""
    numbered: dict[int, Path] = {}
    for path in files:
        if not (digits := re.findall(r"\d+", stem(path))):
            raise InputError(f"{path}: has no frame's number in its name. Name it as in 000012.png.")
        if (first := numbered.setdefault(int(digits[-1]), path)) != path:
            raise InputError(f"{first} and {path} both stand for frame {int(digits[-1])}. Keep one of them.")
    start = min(numbered) if in_order else 0
    return {number - start: path for number, path in numbered.items()}


def find_clips(
    data: Path | None,
    polyp_free: Sequence[Path],
    rate: float | None,
    *,
    sparse: bool = False,
    categories: Sequence[str] = (),
) -> list[Clip]:
    """The clips of ``data`` and of the ``polyp_free`` files and folders, or none if this is a set of still images.

    With a ``rate``, each folder of frames is a clip. ``sparse`` takes a frame without a label file for polyp-free.
    ``categories`` are those of the labels that are polyps.
    """
    if rate is not None and not 0 < rate < math.inf:
        raise InputError(f"--frame-rate must be a number above 0, got {rate}")
    data, polyp_free = data and data.expanduser(), [path.expanduser() for path in polyp_free]
    if absent := [path for path in (data, *polyp_free) if path and not path.exists()]:
        raise InputError(f"'{absent[0]}': no such file or folder.")
    clips = _labelled(data.resolve(), rate, sparse, categories) if data else []
    if data and not clips:
        return []
    for number, path in enumerate(dict.fromkeys(path.resolve() for path in polyp_free), 1):
        found, labels = _survey(path, rate)
        if not found or any(suffix(file) != ".csv" for files in labels.values() for file in files):
            raise InputError(f"{path} was given as polyp-free, so it must hold videos or frames, and no labels.")
        alone = len(polyp_free) == 1 and not any(clip.name.startswith("polyp-free/") for clip in clips)
        prefix = "polyp-free" if alone else f"polyp-free-{number}"
        known = {clip.path for clip in clips}
        own = _grouped([clip for clip in found.values() if clip.path not in known])
        clips += [replace(clip, name=f"{prefix}/{clip.name}", group=f"{prefix}/{clip.group}") for clip in own]
    needs_rate = [f"{clip.path} is a folder of frames." for clip in clips if clip.pictures and not rate]
    refuse(needs_rate, "Give their --frame-rate to score them as clips, beside the videos.")
    return clips


def _labelled(data: Path, rate: float | None, sparse: bool, categories: Sequence[str]) -> list[Clip]:
    """A data set of stills stays one though videos lie in it."""
    videos = any(map(_is_video, find_files(data, VIDEO_SUFFIXES + DICOM_SUFFIXES) if data.is_dir() else [data]))
    if not (rate or videos):
        return []
    sets, refusal = {}, None
    try:
        sets = find_test_sets(data, (), categories)
    except InputError as error:
        refusal = error
    if sets and (data.is_file() or any(sample.mask for samples in sets.values() for sample in samples)):
        if not rate:
            logger.info("%s is scored as still images. With --frame-rate, its videos are scored too.", data)
            return []
        if not videos:
            return _sequences(sets, rate)
    clips, labels = _survey(data, rate) if videos or data.is_dir() else ({}, {})
    own: dict[Key | None, list[Path]] = defaultdict(list)
    for key, files in labels.items():
        own[owner(key, clips)] += files
    if refusal and not (videos or any(own[key] for key in clips)):
        raise refusal
    if not rate and {bool(clip.pictures) for key, clip in clips.items() if own[key]} == {True}:
        return []  # only pictures have labels, so the fault is one of still images
    found, problems = [], []
    for key, clip in clips.items():
        try:
            polyp_free = any(map(POLYP_FREE.fullmatch, (data.name, *clip.path.parts[len(data.parts) :])))
            found.append(clip if polyp_free and not own[key] else _with_labels(clip, own[key], sparse))
        except InputError as error:
            problems.append(str(error))
    strays = dict.fromkeys(file.parent for file in own[None] if suffix(file) != ".csv" and data.is_dir())
    refuse([*problems, *(f"{folder} holds labels with no clip." for folder in strays)], "Nothing was scored.")
    return _grouped(_only_polyps(found, {*map(category_key, categories)}))


def _only_polyps(clips: Sequence[Clip], given: set[str]) -> list[Clip]:
    """Keep the boxes of the ``given`` categories, which are needed if any may be something else than a polyp."""
    used = {label.category for clip in clips for own in clip.boxes.values() for label in own} - {""}
    if used and (used.isdisjoint(given) if given else not are_polyps(used)):
        raise InputError(f"The boxes have the categories {sorted(used)}. Name those that are polyps with --categories.")
    kept = {"", *(given or used)}
    return [
        replace(clip, boxes={key: [one for one in own if one.category in kept] for key, own in clip.boxes.items()})
        for clip in clips
    ]


def _is_video(path: Path) -> bool:
    with suppress(InputError):  # its reader will say why
        return suffix(path) in VIDEO_SUFFIXES or (suffix(path) in (*DICOM_SUFFIXES, "") and is_clip(path))
    return False


def _survey(path: Path, rate: float | None) -> tuple[dict[Key, Clip], dict[Key, list[Path]]]:
    """The clips and label files in a folder, less its training parts; or a video, and the labels near it."""
    root, places = (path, [path]) if path.is_dir() else (path.parent, [path])
    if path.is_file():
        near = (place for way in ("", "*/") for place in root.glob(f"{way}{escape(stem(path))}*"))
        places += [place for place in near if place.is_dir() or suffix(place) == ".csv"]
    files = output_names(places, (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".csv", ".xml"))  # without earlier results
    ways = {folder: folder.relative_to(root).parts for folder in {file.parent for file in files}}
    if any(role_of(part) == Role.TEST for way in ways.values() for part in way):
        ways = {folder: way for folder, way in ways.items() if {*map(role_of, way)} <= {Role.TEST, None}}
    keys = {folder: clip_key(way) for folder, way in ways.items() if not any(map(EXTRAS.fullmatch, way))}
    clips: dict[Key, Clip] = {}
    labels, pictures = defaultdict(list), defaultdict(list)

    def add(key: Key, clip: Clip) -> None:
        if (first := clips.setdefault(key, clip)) is not clip:
            raise InputError(f"{first.path} and {clip.path} both stand for the clip '{clip.name}'. Rename one.")

    recordings = {file.parent for file in files if suffix(file) in VIDEO_SUFFIXES}  # XML there is the recorder's
    for file in files:
        if file.parent not in keys or (suffix(file) == ".xml" and file.parent in recordings):
            continue
        way = ways[file.parent]
        if suffix(file) == ".csv":
            labels[clip_key((*way, stem(file)))].append(file)
        elif _is_video(file):
            add(key := clip_key((*way, stem(file))), Clip("/".join(key) or stem(file), file))
        elif suffix(file) == ".xml" or MASK_MARK.search(stem(file)):
            labels[keys[file.parent]].append(file)
        else:
            pictures[file.parent].append(file)
    videos = set(clips)
    for folder, own in pictures.items():
        key, way = keys[folder], ways[folder]
        if any(MASKS.fullmatch(part) or _LABELS.search(part) for part in way):
            labels[key] += own
        elif key not in videos:
            add(key, Clip("/".join(key) or root.name, folder, pictures=own, rate=rate))
        elif any(IMAGES.fullmatch(part) or _FRAMES.search(part) for part in way):
            clips[key] = Clip(clips[key].name, folder, pictures=own, rate=rate)  # the video's frames, taken out
        else:
            labels[key] += own
    if path.is_file():
        clips = {key: clip for key, clip in clips.items() if clip.path == path}
        labels = defaultdict(list, {key: labels[key] for key in clips})
    return clips, labels


def _with_labels(clip: Clip, files: Sequence[Path], sparse: bool) -> Clip:
    """Masks come before boxes."""
    tables, objects = ([file for file in files if suffix(file) == kind] for kind in (".csv", ".xml"))
    masks = [file for file in files if suffix(file) in IMAGE_SUFFIXES]
    if masks or objects:
        by_frame = _by_frame(clip, masks or objects, sparse)
        clip = replace(clip, labels=masks or objects, count=None if sparse else len(by_frame))
        boxes = {} if masks else {frame: read_voc(path) for frame, path in by_frame.items()}
        clip = replace(clip, masks=by_frame if masks else {}, boxes=boxes)
    elif len(tables) == 1:
        clip = replace(clip, labels=tables, boxes=read_csv(tables[0]))
    else:
        clash = " and ".join(map(str, tables)) + f" both hold the boxes of {clip.path}. Keep one of them."
        raise InputError(clash if tables else f"{clip.path} has no labels. {_LAYOUT}")
    if clip.pictures:
        clip.check_count(len(clip.pictures))
    elif estimate := open_clip(clip.path).frame_count:
        clip.check_count(estimate, slack=300 + estimate // 100)  # a trimmed file's header counts hidden frames too
    return clip


def _by_frame(clip: Clip, files: Sequence[Path], sparse: bool) -> dict[int, Path]:
    if not clip.pictures:
        numbered = number_frames(files, in_order=not sparse)
        if not sparse and len(numbered) <= max(numbered):
            raise InputError(f"{files[0].parent}: its numbers leave out some frames of {clip.path}. {_SPARSE}")
        return numbered
    frames, numbered = {stem(path): index for index, path in enumerate(clip.pictures)}, {}
    for path in files:
        if (index := frames.get(stem(path), frames.get(MASK_MARK.sub("", stem(path))))) is None:
            raise InputError(f"{path} is a label with no frame in {clip.path}.")
        if (first := numbered.setdefault(index, path)) != path:
            raise InputError(f"{first} and {path} both stand for {clip.pictures[index]}. Keep one of them.")
    return numbered


def _sequences(sets: Mapping[str, Sequence[Sample]], rate: float) -> list[Clip]:
    """A clip for the frames of each folder and group."""
    clips = []
    for test_set, samples in sets.items():
        sequences = defaultdict(list)
        for sample in sorted(samples, key=lambda sample: natural_key(sample.name)):
            sequences[sample.name.rpartition("/")[0], sample.group].append(sample)
        folders = [folder for folder, _ in sequences]
        for (folder, group), own in sequences.items():
            parts = [test_set if len(sets) > 1 else "", folder, group if folders.count(folder) > 1 else ""]
            name, masks = "/".join(filter(None, parts)) or test_set, {i: s.mask for i, s in enumerate(own) if s.mask}
            pictures, group = [sample.image for sample in own], f"{test_set}/{group or name}"
            clips.append(Clip(name, pictures[0].parent, group, pictures, rate, list(masks.values()), masks))
    return clips


def _grouped(clips: Sequence[Clip]) -> list[Clip]:
    """Clips in one folder, such as a patient's, are a group where there are several such folders."""
    ways = [clip.name.split("/") for clip in clips]
    shared = shared_depth(way[:-1] for way in ways)
    groups = sequences_of(["/".join(way[shared:]) for way in ways])
    return [replace(clip, group=group or clip.name) for clip, group in zip(clips, groups, strict=True)]


def clips_fingerprint(clips: Sequence[Clip]) -> str:
    samples = []
    for clip in clips:
        files = clip.pictures or [clip.path]
        samples += [Sample(file, None, None, "") for file in files]
        samples += [Sample(files[0], label, None, "") for label in clip.labels]
    return fingerprint(clips=samples)
