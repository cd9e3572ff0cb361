"""Datalists: JSON files that list frames, masks and groups."""

import json
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from paan_monai.data.pairing import unique_names
from paan_monai.data.places import common_folder, role_of, sequences_of
from paan_monai.data.samples import Data, Role, Sample
from paan_monai.errors import InputError
from paan_monai.files import write_json
from paan_monai.imaging.discovery import locate

_KEYS = {"image", "label", "group", "name", "fold", "clinic"}
_FORM = 'The form is {"training": [{"image": "images/1.jpg", "label": "masks/1.png", "group": "case 1"}]}.'


def read_datalist(path: Path, *, tests_only: bool = False) -> Data:
    """Read the lists ``training``, ``validation`` and ``test``, of which the last may be a mapping of named lists.

    Relative paths start at the file's folder. A file that is one bare list is the training set, or the test set.
    """
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        advice = "Save it as UTF-8, with no comments or trailing commas, and write a backslash as \\\\ or /."
        raise InputError(f"{path} is not valid JSON: {error}. {advice}") from None
    if isinstance(content, list):
        content = {Role.TEST if tests_only else Role.TRAINING: content}
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a datalist. {_FORM}")
    data = Data()
    for key, value in content.items():
        role = role_of(key)
        if role is None and any(_KEYS & item.keys() for item in _objects(value)):
            raise InputError(f'{path} lists frames under "{key}". Name the list training, validation or test.')
        if role == Role.TEST:
            for name, items in (value if isinstance(value, dict) else {key: value}).items():
                _add_test_set(path, name, items, data)
        elif role and not tests_only:
            if getattr(data, role):
                raise InputError(f'{path} has two lists for {role}. Join "{key}" to the other.')
            setattr(data, role, _samples(path, key, value, data))
    return data


def write_datalist(path: Path, **lists: Sequence[Sample]) -> None:
    """Write samples under the names ``training``, ``validation`` and ``test``."""
    write_json(path, {name: [sample.as_item() for sample in samples] for name, samples in lists.items()})


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = dict(pairs)
    if len(content) < len(pairs):
        raise ValueError(f'the key "{Counter(key for key, _ in pairs).most_common(1)[0][0]}" is given twice')
    return content


def _objects(items: Any) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _add_test_set(path: Path, name: str, items: Any, data: Data) -> None:
    """A challenge's test list has no labels. That does not make its frames polyp-free; ``"label": null`` does."""
    if isinstance(items, list) and items and not any("label" in _lower(item) for item in _objects(items)):
        data.notes.append(f'{path}: "{name}" has no "label" entries, so it is not used as a test set.')
    elif samples := _samples(path, name, items, data):
        data.tests[name] = samples


def _samples(path: Path, section: str, items: Any, data: Data) -> list[Sample]:
    if not isinstance(items, list | None):
        raise InputError(f'{path}: "{section}" must be a list. {_FORM}')
    entries: dict[Path, Sample] = {}
    unknown: set[str] = set()
    for number, item in enumerate(items or [], 1):
        try:
            entry = _entry(item, path.parent)
            if entries.setdefault(entry.image, entry) is not entry:
                raise InputError(f"lists {entry.image} again. Keep one entry.")
            unknown |= _lower(item).keys() - _KEYS
        except InputError as error:
            data.problems.append(f'{path}: entry {number} of "{section}" {error}')
    if unknown:
        data.notes.append(f'{path}: "{section}" has keys that are ignored: {sorted(unknown)}. Cases go in "group".')
    return _named(list(entries.values())) if entries else []


def _named(entries: list[Sample]) -> list[Sample]:
    """Name the frames from their common folder. Where no group is given, a sequence's subfolder is one."""
    folder = common_folder([entry.image for entry in entries])
    names = unique_names([entry.image for entry in entries], folder)
    # The one folder that holds every labelled frame is the data set's, whatever its name.
    labelled = {entry.image.parent for entry in entries if entry.mask}
    samples = []
    for entry, name, sequence in zip(entries, names, sequences_of(names), strict=True):
        subfolder = f"{folder.name}/{sequence}" if sequence and labelled != {entry.image.parent} else None
        samples.append(replace(entry, group=entry.group or subfolder, name=name))
    return samples


def _lower(item: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in item.items()}


def _entry(item: Any, folder: Path) -> Sample:
    if not isinstance(item, dict) or "image" not in (item := _lower(item)):
        raise InputError(f'has no "image". {_FORM}')
    # A label under another key must not teach the model that its polyp is mucosa.
    if "label" not in item and item.keys() - _KEYS:
        raise InputError(
            f'has {sorted(item)} but no "label". Give the mask as "label", or null for a polyp-free frame.'
        )
    mask = None if item.get("label") is None else _file(item["label"], folder)
    group, fold, clinic = (_group(item.get(key)) for key in ("group", "fold", "clinic"))
    return Sample(_file(item["image"], folder), mask, group, "", fold, clinic)


def _group(value: Any) -> str | None:
    """One spelling for a name that was typed or exported in several, so that its frames are not parted."""
    words = unicodedata.normalize("NFKC", "" if value is None else str(value)).casefold().split()
    return "".join(filter(str.isprintable, " ".join(words))) or None


def _file(text: Any, folder: Path) -> Path:
    if not isinstance(text, str) or not text:
        raise InputError(f"has {json.dumps(text)} where the path of a file belongs.")
    if file := locate(text, [folder]):
        return file
    raise InputError(f"names {text!r}, which is not a file. Relative paths start at {folder}.")
