"""What is scored (cases), and what scoring gives (records)."""

import math
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from paan_monai.errors import InputError, refuse
from paan_monai.imaging.discovery import natural_key
from paan_monai.imaging.frames import read_shape
from paan_monai.imaging.masks import check_same_size, read_map, read_mask
from paan_monai.metrics.operating_point import Candidates
from paan_monai.metrics.regions import RegionScores, match_regions
from paan_monai.metrics.scores import ImageScores, score_image
from paan_monai.reports.published import table_order
from paan_monai.segmentation.settings import ModelSettings
from paan_monai.threads import in_threads

LARGE_PIXELS = 2_500_000  # more than full HD
# To bound memory, frames over 4K are scored one at a time, and other large ones three at a time.
_GATES = {9_000_000: threading.Semaphore(1), LARGE_PIXELS: threading.Semaphore(3)}


@dataclass(frozen=True, kw_only=True, slots=True)
class Case:
    """The files of one frame of a test set.

    Attributes:
        truth: its mask, or None for a polyp-free frame.
        image: the frame itself, if it is known. Only pictures need it.
        probabilities: the saved prediction.
        mask: the mask that the product gave, if it was saved beside the probabilities.
        rescaled: the probabilities as rescaled before they were rounded to 8 bits, if they were saved.
        candidates: its regions before the confidence floor, if they were saved.
    """

    test_set: str
    name: str
    truth: Path | None
    image: Path | None
    probabilities: Path
    mask: Path | None = None
    rescaled: Path | None = None
    candidates: Candidates | None = None

    def read_masks(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (H, W) bool mask and truth that go with this case's uint8 ``probabilities``."""
        mask = (read_map(self.mask) if self.mask else probabilities) >= 128
        truth = read_mask(self.truth) if self.truth else np.zeros(probabilities.shape, bool)
        for path, array in ((self.mask, mask), (self.truth, truth)):
            check_same_size(self.probabilities, probabilities.shape, path, array.shape)
        return mask, truth


@dataclass(frozen=True, slots=True)
class Record:
    """One frame's scores by protocol. If it has ``regions``, ``fixed`` is among them."""

    test_set: str
    name: str
    scores: dict[str, ImageScores]
    regions: RegionScores | None


@dataclass(kw_only=True)
class Source:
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
    test_set: str,
    name: str,
    *,
    probabilities: np.ndarray,
    mask: np.ndarray,
    truth: np.ndarray,
    rescaled: np.ndarray,
    protocols: Sequence[str],
    details: bool,
) -> Record:
    """Score a frame under each protocol, ``rescaled`` being the map for those that rescale.

    ``details`` adds what a report needs: the ``fixed`` scores and the regions.
    """
    scores = {
        protocol: score_image(probabilities if protocol == "fixed" else rescaled, truth, protocol, mask)
        for protocol in dict.fromkeys([*protocols, "fixed"] if details else protocols)
    }
    return Record(test_set, name, scores, match_regions(mask, truth) if details else None)


def score_source(source: Source, protocols: Sequence[str], *, details: bool) -> None:
    """Read and score a source's cases on several threads, filling its ``records`` and ``failed``."""

    def work(case: Case) -> Record | str:
        try:
            pixels = math.prod(read_shape(case.probabilities))
            with next((gate for least, gate in _GATES.items() if pixels > least), nullcontext()):
                probabilities = read_map(case.probabilities)
                mask, truth = case.read_masks(probabilities)
                return score_frame(
                    case.test_set,
                    case.name,
                    probabilities=probabilities,
                    mask=mask,
                    truth=truth,
                    rescaled=read_map(case.rescaled) if case.rescaled and {*protocols} != {"fixed"} else probabilities,
                    protocols=protocols,
                    details=details,
                )
        except InputError as error:
            return str(error)

    outcomes = in_threads(work, source.cases)
    source.records = [outcome for outcome in outcomes if isinstance(outcome, Record)]
    source.failed = [outcome for outcome in outcomes if isinstance(outcome, str)]
    if not source.records:
        refuse(source.failed, f"No frame of {source.name} could be scored.")
