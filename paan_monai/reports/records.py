"""What is scored (cases) and what scoring gives (records).

An evaluation can save its cases in ``maps/``, from which a report is made without running the model again.
"""

import math
import re
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from paan_monai.data.places import sequences_of
from paan_monai.errors import InputError, refuse
from paan_monai.files import versioned_json, write_json
from paan_monai.imaging.discovery import natural_key
from paan_monai.imaging.frames import read_shape
from paan_monai.imaging.masks import check_same_size, read_map, read_mask, write_map, write_mask
from paan_monai.imaging.pictures import write_picture
from paan_monai.metrics.classes import ClassScores
from paan_monai.metrics.operating_point import Candidates
from paan_monai.metrics.protocols import to_codes
from paan_monai.metrics.regions import RegionScores, match_regions
from paan_monai.metrics.scores import ImageScores, score_image
from paan_monai.reports.groups import name_groups
from paan_monai.reports.published import table_order
from paan_monai.segmentation.settings import ModelSettings
from paan_monai.threads import in_threads

LARGE_PIXELS = 2_500_000  # more than full HD
# To bound memory, frames over 4K are scored one at a time, and other large ones three at a time.
_GATES = {9_000_000: threading.Semaphore(1), LARGE_PIXELS: threading.Semaphore(3)}
FORMAT_VERSION = 1
MAPS, INDEX = "maps", "paan-maps.json"
KINDS = {"probabilities": "probabilities", "mask": "masks", "rescaled": "rescaled"}  # the folder of each Case field


@dataclass(frozen=True, slots=True)
class Case:
    """The files of one frame of a test set.

    Attributes:
        truth: its mask, or None for a polyp-free frame.
        image: the frame itself, if it is known. Only pictures need it.
        probabilities: the saved prediction.
        mask: the mask that the product gave, if it was saved beside the probabilities.
        rescaled: the probabilities as rescaled before they were rounded to 8 bits, if they were saved.
        candidates: its regions before the confidence floor, if they were saved.
        group: as its ``Record`` will have it.
    """

    test_set: str
    name: str
    truth: Path | None
    image: Path | None
    probabilities: Path
    mask: Path | None = None
    rescaled: Path | None = None
    candidates: Candidates | None = None
    group: str | None = None

    def read_masks(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (H, W) bool mask and truth that go with this case's uint8 ``probabilities``."""
        mask = (read_map(self.mask) if self.mask else probabilities) >= 128
        truth = read_mask(self.truth) if self.truth else np.zeros(probabilities.shape, bool)
        for path, array in ((self.mask, mask), (self.truth, truth)):
            check_same_size(self.probabilities, probabilities.shape, path, array.shape)
        return mask, truth


@dataclass(frozen=True, slots=True)
class Record:
    """One frame's scores by protocol. If it has ``regions``, ``fixed`` is among them, and it has a ``group``."""

    test_set: str
    name: str
    scores: dict[str, ImageScores]
    regions: RegionScores | None
    group: str | None = None
    classes: ClassScores | None = None


@dataclass(kw_only=True)
class MapSource:
    """One model's predictions on the test sets.

    Attributes:
        fingerprint: that of the data which it is scored on.
        settings: the model's, if its cases have candidates.
        skipped: masks that have no prediction, as ``test set/name``.
        unmatched: predictions that have no mask.
        failed: a message for each case that could not be scored.
    """

    name: str
    fingerprint: str
    settings: ModelSettings | None = None
    cases: list[Case] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)

    def by_set(self) -> dict[str, list[Record]]:
        """The records of each test set, in an order that does not depend on how they were gathered."""
        sets = defaultdict(list)
        for record in sorted(self.records, key=lambda record: natural_key(record.name)):
            sets[record.test_set].append(record)
        return {name: sets[name] for name in sorted(sets, key=table_order)}


def score_frame(
    probabilities: np.ndarray, rescaled: np.ndarray, mask: np.ndarray, truth: np.ndarray, protocols: Sequence[str]
) -> dict[str, ImageScores]:
    """A frame's scores under each protocol, ``rescaled`` being the map for those that rescale."""
    return {
        protocol: score_image(probabilities if protocol == "fixed" else rescaled, truth, protocol, mask)
        for protocol in dict.fromkeys(protocols)
    }


def score_source(source: MapSource, protocols: Sequence[str], *, details: bool) -> None:
    """Read and score a source's cases on several threads, filling its ``records`` and ``failed``.

    ``details`` adds what a report needs: the ``fixed`` scores and the regions.
    """
    if details:
        protocols = [*protocols, "fixed"]

    def work(case: Case) -> Record | str:
        try:
            pixels = math.prod(read_shape(case.probabilities))
            with next((gate for least, gate in _GATES.items() if pixels > least), nullcontext()):
                probabilities = read_map(case.probabilities)
                mask, truth = case.read_masks(probabilities)
                rescaled = read_map(case.rescaled) if case.rescaled and {*protocols} != {"fixed"} else probabilities
                scores = score_frame(probabilities, rescaled, mask, truth, protocols)
                regions = match_regions(mask, truth) if details else None
                return Record(case.test_set, case.name, scores, regions, case.group)
        except InputError as error:
            return str(error)

    outcomes = in_threads(work, source.cases)
    source.records = [outcome for outcome in outcomes if isinstance(outcome, Record)]
    source.failed = [outcome for outcome in outcomes if isinstance(outcome, str)]
    if not source.records:
        refuse(source.failed, f"No frame of {source.name} could be scored.")


def file_name(text: str) -> str:
    """A name as one visible part of a path, with what a file system would take amiss written as ``%2F``."""
    return re.sub(r'^\.|[%/\\:*?"<>|\x00-\x1f]', lambda match: f"%{ord(match[0]):02X}", text)


def _files(maps: Path, test_set: str, name: str) -> dict[str, Path]:
    folder = maps / file_name(test_set)
    file = "/".join(file_name(part) if part == ".." else part for part in f"{name}.png".split("/") if part)
    return {field: folder / kind / file for field, kind in KINDS.items()}


def save_maps(maps: Path, test_set: str, name: str, probabilities: np.ndarray, mask: np.ndarray) -> None:
    """Save a frame's (H, W) float probabilities, as they are and rescaled, and its bool mask."""
    files = _files(maps, test_set, name)
    write_map(files["probabilities"], probabilities)
    write_picture(files["rescaled"], to_codes(probabilities, rescale=True))
    write_mask(files["mask"], mask)


def write_index(maps: Path, frames: Sequence[dict[str, Any]], **about: Any) -> None:
    """List the saved frames, with ``test_set``, ``name``, ``group``, ``image``, ``truth`` (or "") and ``candidates``.

    ``about`` holds the data's ``fingerprint``, the ``protocols`` and the model's ``settings``.
    """
    write_json(maps / INDEX, {"format_version": FORMAT_VERSION, **about, "frames": frames})


def read_evaluation(name: str, folder: Path) -> tuple[MapSource, list[str]]:
    """An evaluation folder as a source that is ready to be scored, and the protocols that it was evaluated under."""
    advice = "Evaluate again with --report or save_maps."
    with versioned_json(folder / MAPS / INDEX, FORMAT_VERSION, "the list of saved maps", advice) as index:
        settings = ModelSettings(**index["settings"]) if "settings" in index else None  # release 0.2.1 kept none
        source = MapSource(name=name, fingerprint=index["fingerprint"], settings=settings)
        for frame in index["frames"]:
            truth, image = (Path(frame[key]) if frame[key] else None for key in ("truth", "image"))
            candidates = _candidates(**frame["candidates"]) if settings else None
            files = _files(folder / MAPS, frame["test_set"], frame["name"])
            known = {"candidates": candidates, "group": frame.get("group"), **files}
            source.cases.append(Case(frame["test_set"], frame["name"], truth, image, **known))
        if not all(case.group for case in source.cases):  # releases up to 0.3.0 kept none
            cases = zip(source.cases, sequences_of([case.name for case in source.cases]), strict=True)
            groups = name_groups({(case.test_set, case.name): (case.image, folder) for case, folder in cases})
            source.cases = [replace(case, group=groups[case.test_set, case.name]) for case in source.cases]
        return source, index["protocols"]


def _candidates(logits: list[float], marked: list[int], hits: list[int], polyp: int) -> Candidates:
    return Candidates(np.array(logits, np.float32), np.array(marked), np.array(hits), polyp)
