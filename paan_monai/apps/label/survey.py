"""Active learning: how unsure the served model is of each frame, and which frame to label next."""

import logging
import random
import time
import zipfile
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paan_monai.data.near_duplicates import SIDE, describe, has_near_duplicate
from paan_monai.errors import PaanError
from paan_monai.files import atomic_write
from paan_monai.imaging.frames import read_frame
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.result import Result

CACHE_NAME = "survey-2.npz"  # the number is the format's version
PATIENCE = 20  # seconds from the start of a survey for which a request waits; later ones choose from what is done
GIVE_WAY = 1  # seconds for which the survey rests after an inference request
_AT_ONCE = 128
logger = logging.getLogger(__name__)


class Seen(NamedTuple):
    """A file's size and time, its appearance, and its uncertainty under the model of that hash, if any."""

    stamp: str
    patterns: np.ndarray
    model: str
    uncertainty: float


def uncertainty(result: Result) -> float:
    """1 where the most confident region, kept or not, is as likely a polyp as not, and 0 where that is certain."""
    confidence = float(result.settings.confidence(result.region_logits).max(initial=0))
    return 2 * min(confidence, 1 - confidence)


class Survey:
    """Scores frames on a thread of its own, once for each model, and keeps the scores in ``folder`` across restarts."""

    def __init__(self, folder: Path) -> None:
        self._cache = folder / CACHE_NAME
        self._seen: dict[str, Seen] = {}
        self._unreadable: dict[str, str] = {}
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(self._cache) as saved:
            columns = (saved[name] if name == "patterns" else saved[name].tolist() for name in Seen._fields)
            self._seen = dict(zip(saved["id"].tolist(), map(Seen._make, zip(*columns, strict=True)), strict=True))
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="paan-survey")
        self._pass: Future[None] = self._pool.submit(lambda: None)
        self._to_do: list[tuple[str, Path, str, bool]] = []
        self._model, self._deadline, self._rest_until = "", 0.0, 0.0

    def start(self, frames: Mapping[str, Path], labelled: Collection[str], segmenter: Segmenter) -> None:
        """Begin on the frames that are new, changed, or unlabelled and not yet scored by this model."""
        model, to_do = segmenter.settings.weights_sha256, []
        for image_id, path in frames.items():
            stamp, seen = _stamp(path), self._seen.get(image_id)
            current = seen and seen.stamp == stamp and (image_id in labelled or seen.model == model)
            if not current and self._unreadable.get(image_id) != stamp:
                to_do.append((image_id, path, stamp, image_id not in labelled))
        random.Random(0).shuffle(to_do)  # so that an unfinished survey spans the folder
        to_do.sort(key=lambda job: job[3])
        if self._pass.done() or model != self._model:
            self._deadline = time.monotonic() + PATIENCE
        self._model, self._to_do = model, to_do
        self._pass = self._pool.submit(self._work, to_do, segmenter)

    def choose(
        self, offered: Mapping[str, float], labelled: Collection[str], patience: float = PATIENCE
    ) -> dict[str, Any]:
        """The least certain of the unlabelled frames, given with when each was last handed out, or 0.

        Near-duplicates of labelled frames come last. Before them come frames already handed out, oldest first.
        """
        if wait([self._pass], min(patience, max(0, self._deadline - time.monotonic()))).done:
            self._pass.result()
        seen = dict(self._seen)
        waiting = [image_id for image_id in offered if image_id not in self._unreadable]
        if not waiting:
            return {}
        scores = {key: seen[key].uncertainty for key in waiting if key in seen and seen[key].model == self._model}
        ranked = sorted(scores, key=lambda image_id: (offered[image_id], -scores[image_id]))
        known = _patterns(seen, [image_id for image_id in labelled if image_id in seen])
        unscored = sorted((image_id for image_id in waiting if image_id not in scores), key=offered.__getitem__)
        if unscored:  # sooner one of these than the same frame again
            ranked = [image_id for image_id in ranked if offered[image_id] <= offered[unscored[0]]]
        chosen, duplicate = (ranked or unscored)[0], bool(ranked)
        for start in range(0, len(ranked), _AT_ONCE):
            repeats = has_near_duplicate(_patterns(seen, ranked[start : start + _AT_ONCE]), known)
            if not repeats.all():
                chosen, duplicate = ranked[start + int(repeats.argmin())], False
                break
        progress = {"scored": len(scores), "unlabelled": len(waiting), "unreadable": sorted(self._unreadable)}
        return {"id": chosen, "uncertainty": scores.get(chosen), "near_duplicate": duplicate, **progress}

    def give_way(self) -> None:
        self._rest_until = time.monotonic() + GIVE_WAY

    def close(self) -> None:
        self._to_do = []
        self._pool.shutdown()

    def _work(self, to_do: list[tuple[str, Path, str, bool]], segmenter: Segmenter) -> None:
        for image_id, path, stamp, score in to_do:
            while (rest := self._rest_until - time.monotonic()) > 0:
                time.sleep(rest)
            if self._to_do is not to_do:
                break
            try:
                frame = read_frame(path)
                scored = (segmenter.settings.weights_sha256, uncertainty(segmenter(frame))) if score else ("", 0.0)
                self._seen[image_id] = Seen(stamp, describe(frame).patterns.astype(np.float16), *scored)
                self._unreadable.pop(image_id, None)
            except PaanError as error:
                logger.warning("Not offered for labelling: %s", error)
                self._unreadable[image_id] = stamp
        if to_do and self._seen:
            columns: dict[str, Any] = dict(zip(Seen._fields, zip(*self._seen.values(), strict=True), strict=True))
            with atomic_write(self._cache) as partial:
                np.savez(partial, id=list(self._seen), **columns)


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


def _patterns(seen: Mapping[str, Seen], ids: list[str]) -> np.ndarray:
    return np.array([seen[image_id].patterns for image_id in ids], np.float32).reshape(-1, 2, SIDE, SIDE)
