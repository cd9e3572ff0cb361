"""What a data set is made of."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


class Role:
    """What a set of samples is for."""

    TRAINING = "training"
    VALIDATION = "validation"
    TEST = "test"


@dataclass(frozen=True)
class Sample:
    """One frame. ``mask`` is None for a polyp-free frame, and frames of one ``group`` stay on one side of a split.

    ``name`` is a relative path without an extension, such as ``seq3/0041``, unique within its set. ``fold`` and
    ``clinic`` are a datalist's.
    """

    image: Path
    mask: Path | None
    group: str | None
    name: str
    fold: str | None = None
    clinic: str | None = None

    def as_item(self) -> dict[str, str]:
        """The sample as a MONAI data item. No mask gives no ``label``, and no group an empty ``group``."""
        label = {"label": str(self.mask)} if self.mask else {}
        return {"image": str(self.image), **label, "name": self.name, "group": self.group or ""}

    @classmethod
    def from_item(cls, item: Mapping[str, Any]) -> "Sample":
        """The inverse of ``as_item``."""
        mask = Path(item["label"]) if item.get("label") else None
        return cls(Path(item["image"]), mask, item.get("group") or None, item["name"])


def original_of(name: str) -> str | None:
    """``a/7`` for ``a/7_jpg.rf.HASH``, as Roboflow names each of its augmented copies of a frame. Else None."""
    match = re.fullmatch(r"(.+?)([_.][a-z]{3,4}\.rf\.[0-9a-z]{16,}|\.rf\.[0-9a-z]{16,})+", name, re.IGNORECASE)
    return match[1] if match else None


@dataclass
class Data:
    """The samples that a DATA argument names. ``validation`` is empty unless the data names its own.

    ``problems`` are files that could not be paired, and ``notes`` tell of folders that were passed over.
    """

    training: list[Sample] = field(default_factory=list)
    validation: list[Sample] = field(default_factory=list)
    tests: dict[str, list[Sample]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
