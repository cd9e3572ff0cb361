"""The user's folder of frames and labels, as a MONAI Label datastore."""

import json
import logging
import re
import shutil
import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monailabel.datastore.local import DataModel, ImageLabelModel, LocalDatastore

from paan_monai.apps.label.fine_tuning import FOLDER
from paan_monai.apps.label.videos import FRAMES
from paan_monai.errors import InputError
from paan_monai.files import atomic_write
from paan_monai.imaging.discovery import find_files, is_junk, stem, suffix
from paan_monai.imaging.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from paan_monai.imaging.frames import read_frame, read_shape
from paan_monai.imaging.masks import check_same_size, read_mask

LABELS = "labels"
logger = logging.getLogger(__name__)


class Studies(LocalDatastore):
    """Label's own layout and index, with subfolders, every still format, checked uploads and whole writes.

    A frame's id is its path in the folder without the extension; its labels are ``labels/<tag>/<id>.<extension>``.
    The files are the truth: the index only adds what clients note about them.

    Attributes:
        files: every image and video outside the labels and the rounds, any of which may be a clip.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: list[Path] = []
        self._in_bulk = False
        try:
            super().__init__(str(folder))
        except ValueError as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"{self._datastore_config_path}: this index is damaged. Delete it; it is rebuilt from the files."
            ) from error

    def frame(self, image_id: str) -> Path:
        """The file of a frame, which may have been put in the folder a moment ago."""
        if image_id not in self._datastore.objects:
            self.refresh()
        if image_id not in self._datastore.objects:
            raise InputError(f"{self.folder} has no frame '{image_id}'. An id is a file's path without its extension.")
        return self.folder / (image_id + self._datastore.objects[image_id].image.ext)

    def label(self, image_id: str, tag: str) -> Path | None:
        entry = self._datastore.label(image_id, tag)
        return self.folder / LABELS / tag / (image_id + entry.ext) if entry else None

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        if not self.label(label_id, label_tag):
            self.refresh()  # batch inference writes labels from another process
        return str(self.label(label_id, label_tag) or "")

    def json(self) -> dict[str, Any]:
        self.refresh()
        return super().json()

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        """Store an uploaded frame. One that would replace another, or take over a label, is refused."""
        upload = Path(image_filename)
        _check_name(image_id, reserved=(LABELS, FOLDER))
        with named(upload, f"the upload '{image_id}'"):
            read_frame(upload)
            target = self.folder / (image_id + _extension(upload))
        self.refresh()
        if image_id in self._datastore.objects or target.exists():
            raise InputError(f"{self.folder} already has a frame '{image_id}'. Upload this one under another id.")
        _copy(upload, target)
        self._datastore.objects[image_id] = ImageLabelModel(image=_entry(image_id, target.name, image_info))
        self._update_datastore_file()
        return image_id

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        """Store a label as it came, once it is known to be a mask of this frame. Until then the old one stays."""
        upload, tag = Path(label_filename), getattr(label_tag, "value", label_tag)
        _check_name(tag, folders=False)
        shape = read_shape(self.frame(image_id))
        with named(upload, f"the label for '{image_id}'"):
            check_same_size(upload, read_mask(upload).shape, "its frame", shape)
            target = self.folder / LABELS / tag / (image_id + _extension(upload))
        earlier = self.label(image_id, tag)
        _copy(upload, target)
        if earlier and earlier.exists() and not earlier.samefile(target):
            earlier.unlink()
        self._datastore.objects[image_id].labels[tag] = _entry(image_id, target.name, label_info)
        self._update_datastore_file()
        return image_id

    def remove_image(self, image_id: str) -> None:
        """Delete a frame and its labels. Of a link, only the link goes."""
        frame = self.frame(image_id)
        for tag in list(self._datastore.objects[image_id].labels):
            self.remove_label(image_id, tag)
        frame.unlink()
        self.refresh()

    @contextmanager
    def in_bulk(self) -> Iterator[None]:
        """Write the index once, at the end, and not for each label."""
        self._in_bulk = True
        try:
            yield
        finally:
            self._in_bulk = False
            self.refresh()

    def _reconcile_datastore(self) -> None:
        self._init_from_datastore_file()
        earlier = self._datastore.objects
        known = {image_id + entry.image.ext: image_id for image_id, entry in earlier.items()}
        names = _names(self.folder, IMAGE_SUFFIXES + VIDEO_SUFFIXES, self.folder / LABELS)
        names = [name for name in names if not name.startswith(f"{FOLDER}/")]
        self.files = [self.folder / name for name in names]
        folders = {name.rpartition("/")[0] for name in names}
        names = [name for name in names if suffix(name) not in VIDEO_SUFFIXES and name + FRAMES not in folders]
        uses = Counter(_without_extension(name).casefold() for name in names)
        found = {}
        for name in names:
            short = _without_extension(name)
            image_id = known.get(name) or (short if uses[short.casefold()] == 1 else name)
            image = earlier[image_id].image if name in known else _entry(image_id, name)
            found[image_id] = ImageLabelModel(image=image)
        for name in _names(self.folder / LABELS, IMAGE_SUFFIXES):
            tag, _, file = name.partition("/")
            image_id = _without_extension(file)
            if image_id not in found:
                logger.warning("%s is not used: no frame has the id '%s'.", self.folder / LABELS / name, image_id)
                continue
            entry, labels = self._datastore.label(image_id, tag), found[image_id].labels
            if entry and image_id + entry.ext == file:
                labels[tag] = entry
            else:
                labels.setdefault(tag, _entry(image_id, file))
        if found != earlier:
            self._datastore.objects = found
            self._update_datastore_file()

    def _update_datastore_file(self, lock: bool = True) -> None:
        if not self._in_bulk:
            index = Path(self._datastore_config_path)
            with atomic_write(index) as partial:
                partial.write_text(json.dumps(super().json()))
            self._config_ts = index.stat().st_mtime


@contextmanager
def named(upload: Path, name: str) -> Iterator[None]:
    """Errors speak of an upload by ``name``, since its temporary file means nothing to the user."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace(str(upload), name)) from None


def _names(folder: Path, suffixes: Collection[str], exclude: Path | None = None) -> list[str]:
    start = len(folder.as_posix().rstrip("/")) + 1
    names = []
    for path in find_files(folder, suffixes, exclude):
        name = path.as_posix()[start:]
        if re.search("[\ud800-\udfff]", name):
            logger.warning("%a is not used: MONAI Label needs a name in UTF-8. Rename it.", str(path))
        else:
            names.append(name)
    return names


def _without_extension(name: str) -> str:
    folder, slash, file = name.rpartition("/")
    return folder + slash + stem(file)


def _entry(image_id: str, name: str, info: dict[str, Any] | None = None) -> DataModel:
    file = name.rpartition("/")[2]
    extension = file.removeprefix(image_id.rpartition("/")[2])
    return DataModel(ext=extension, info={**(info or {}), "ts": int(time.time()), "name": image_id + extension})


def _extension(upload: Path) -> str:
    if suffix(upload) not in IMAGE_SUFFIXES:
        raise InputError(f"{upload}: its name must end in one of {' '.join(IMAGE_SUFFIXES)}")
    return suffix(upload)


def _check_name(name: str, *, folders: bool = True, reserved: tuple[str, ...] = ()) -> None:
    parts = name.split("/")
    inside = len(parts) == 1 or (folders and parts[0].casefold() not in reserved)
    if not inside or any(not part or is_junk(part) or set(part) & set("\\:\0") for part in parts):
        raise InputError(f"'{name}' cannot name a file in the studies folder. Use a plain name, such as frame_001.")


def _copy(source: Path, target: Path) -> None:
    with atomic_write(target, durable=True) as partial:
        shutil.copyfile(source, partial)
