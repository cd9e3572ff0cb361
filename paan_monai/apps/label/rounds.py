"""The record of fine-tuning in the user's folder: the hold-out, each round's outcome, and so the model to serve."""

from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self

from paan_monai.files import versioned_json, write_json

FOLDER = "fine-tuning"
FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Round:
    """One request to train.

    Attributes:
        base: the model that this line of rounds began from: a shipped model's name, or a path.
        run: the folder of its training run, relative to the record, so that the studies can be moved.
        served, tuned: the hold-out scores of the model served until then, and of this round's.
        left_out: frames kept from training because they share a sequence or a picture with the hold-out.
    """

    base: str
    outcome: Literal["accepted", "rejected", "failed"]
    reason: str
    run: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    served: dict[str, Any] | None = None
    tuned: dict[str, Any] | None = None
    trained_on: int = 0
    left_out: list[str] = field(default_factory=list)


@dataclass
class Record:
    """The content of ``STUDIES/fine-tuning/rounds.json``. Writing it is what puts a new model in service."""

    path: Path
    hold_out: list[str] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)

    @classmethod
    def read(cls, studies: Path) -> Self:
        path = studies / FOLDER / "rounds.json"
        if not path.exists():
            return cls(path)
        advice = f"Restore it, or move {path.parent} away to start again; the labels are not in it."
        with versioned_json(path, FORMAT_VERSION, "the record of fine-tuning", advice) as content:
            return cls(path, content["hold_out"], [Round(**entry) for entry in content["rounds"]])

    def content(self) -> dict[str, Any]:
        return {"hold_out": self.hold_out, "rounds": [asdict(entry) for entry in self.rounds]}

    def write(self) -> None:
        write_json(self.path, {"format_version": FORMAT_VERSION, **self.content()}, durable=True)

    def served(self, base: str) -> str:
        """The last accepted run that descends from ``base``, or ``base`` itself."""
        runs = [entry.run for entry in self.rounds if entry.base == base and entry.outcome == "accepted"]
        return str(self.path.parent / str(runs[-1])) if runs else base

    def free_run(self) -> Path:
        """A folder for the next run that no run has used, finished or not."""
        runs = (self.path.parent / f"round-{number:03d}" for number in count(len(self.rounds) + 1))
        return next(run for run in runs if not run.exists() and all(entry.run != run.name for entry in self.rounds))
