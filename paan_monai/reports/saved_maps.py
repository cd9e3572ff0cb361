"""The ``maps/`` folder of an evaluation, from which a report can be made without running the model again."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paan_monai.files import versioned_json, write_json
from paan_monai.imaging.masks import write_map, write_mask
from paan_monai.imaging.pictures import write_picture
from paan_monai.metrics.operating_point import Candidates
from paan_monai.metrics.protocols import to_codes
from paan_monai.reports.records import Case, Source
from paan_monai.segmentation.settings import ModelSettings

FORMAT_VERSION = 1
MAPS, INDEX = "maps", "paan-maps.json"
KINDS = {"probabilities": "probabilities", "mask": "masks", "rescaled": "rescaled"}  # the folder of each Case field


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
    """List the saved frames, each with its ``test_set``, ``name``, ``image``, ``truth`` (or "") and ``candidates``.

    ``about`` holds the data's ``fingerprint``, the ``protocols`` and the model's ``settings``.
    """
    write_json(maps / INDEX, {"format_version": FORMAT_VERSION, **about, "frames": frames})


def read_evaluation(name: str, folder: Path) -> tuple[Source, list[str]]:
    """An evaluation folder as a source that is ready to be scored, and the protocols that it was evaluated under."""
    advice = "Evaluate again with --report or save_maps."
    with versioned_json(folder / MAPS / INDEX, FORMAT_VERSION, "the list of saved maps", advice) as index:
        settings = ModelSettings(**index["settings"]) if "settings" in index else None  # release 0.2.1 kept none
        cases = [
            Case(
                test_set=frame["test_set"],
                name=frame["name"],
                truth=Path(frame["truth"]) if frame["truth"] else None,
                image=Path(frame["image"]) if frame["image"] else None,
                candidates=_candidates(**frame["candidates"]) if settings else None,
                **_files(folder / MAPS, frame["test_set"], frame["name"]),
            )
            for frame in index["frames"]
        ]
        return Source(name=name, fingerprint=index["fingerprint"], settings=settings, cases=cases), index["protocols"]


def _candidates(logits: list[float], marked: list[int], hits: list[int], polyp: int) -> Candidates:
    return Candidates(np.array(logits, np.float32), np.array(marked), np.array(hits), polyp)
