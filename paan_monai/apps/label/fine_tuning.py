"""Rounds of fine-tuning: keep the hold-out apart, train through the bundle, and serve the result if no worse.

The record in the user's folder holds the hold-out and each round's outcome, and so names the model to serve.
"""

import logging
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache, partial
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self

from paan_monai.data.datalist import write_datalist
from paan_monai.data.inspection import file_hash, inspect
from paan_monai.data.samples import Sample
from paan_monai.data.splits import find_groups, split
from paan_monai.errors import InputError, at_least, refuse
from paan_monai.files import claim, versioned_json, write_json
from paan_monai.metrics.scores import Summary, summarise
from paan_monai.runtime.scoring import score_samples
from paan_monai.runtime.segmenter import Segmenter

FOLDER = "fine-tuning"
FORMAT_VERSION = 2
MIN_LABELS = 20
MIN_POLYP_LABELS = 10
HOLD_OUT_FRACTION = 0.25
logger = logging.getLogger(__name__)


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
class History:
    """The content of ``STUDIES/fine-tuning/rounds.json``. Writing it is what puts a new model in service.

    ``trained`` holds the hashes of the frames that any round learned from. Format 1 did not, which gives None.
    """

    path: Path
    hold_out: list[str] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    trained: list[str] | None = field(default_factory=list)

    @classmethod
    def read(cls, studies: Path) -> Self:
        path = studies / FOLDER / "rounds.json"
        if not path.exists():
            return cls(path)
        advice = f"Restore it, or move {path.parent} away to start again; the labels are not in it."
        with versioned_json(path, FORMAT_VERSION, "the record of fine-tuning", advice) as content:
            return cls(
                path, content["hold_out"], [Round(**entry) for entry in content["rounds"]], content.get("trained")
            )

    def content(self) -> dict[str, Any]:
        return {"hold_out": self.hold_out, "rounds": [asdict(entry) for entry in self.rounds]}

    def write(self) -> None:
        content = {"format_version": FORMAT_VERSION, **self.content(), "trained": self.trained}
        write_json(self.path, content, durable=True)

    def dice(self, base: str) -> float:
        """The served model's on the hold-out, when a round last measured it, or 0."""
        judged = [entry for entry in self.rounds if entry.base == base and entry.served]
        scores = judged and (judged[-1].tuned if judged[-1].outcome == "accepted" else judged[-1].served)
        return scores["dice"] if scores else 0.0

    def served(self, base: str) -> str:
        """The last accepted run that descends from ``base``, or ``base`` itself."""
        runs = [entry.run for entry in self.rounds if entry.base == base and entry.outcome == "accepted"]
        return str(self.path.parent / str(runs[-1])) if runs else base

    def free_run(self) -> Path:
        """A folder for the next run that no run has used, finished or not."""
        runs = (self.path.parent / f"round-{number:03d}" for number in count(len(self.rounds) + 1))
        return next(run for run in runs if not run.exists() and all(entry.run != run.name for entry in self.rounds))


class ServedModel:
    """Keeps one Segmenter, and replaces it when the record, which the training process writes, names another model."""

    def __init__(self, studies: Path, base: str, device: str, min_confidence: float | None = None) -> None:
        self.studies, self.base, self.device = studies, base, device
        self._load = lru_cache(maxsize=1)(partial(Segmenter, device=device, min_confidence=min_confidence))

    def segmenter(self) -> Segmenter:
        return self._load(History.read(self.studies).served(self.base))


def check_label_count(count: int) -> None:
    if count < MIN_LABELS:
        raise InputError(f"Training needs {MIN_LABELS} labelled frames, and there are {count}. Submit more labels.")


def fine_tune(
    studies: Path, samples: Sequence[Sample], base: str, device: str, options: Mapping[str, Any], **parts: Any
) -> Round:
    """Fine-tune the served model on the labelled frames, and add the outcome to the record, a failure included.

    ``options`` are numbers among the config's settings, and are recorded. ``parts`` are further overrides.
    """
    at_least(0, **options)  # the record holds them, and JSON has no NaN
    with claim(studies / FOLDER / ".lock", f"{studies} is being trained on by another process. Wait for it to end."):
        record = History.read(studies)
        entry = Round(base=base, outcome="failed", reason="", options=dict(options))
        try:
            entry = _train_and_judge(record, entry, samples, device, parts)
        except Exception as error:
            entry = replace(entry, reason=str(error))
            raise
        finally:
            for checkpoint in (studies / FOLDER).glob("round-*/checkpoint"):  # large, and never resumed
                shutil.rmtree(checkpoint)
            if entry.reason:
                record.rounds.append(entry)
                record.write()
                logger.info("Fine-tuning %s. %s", entry.outcome, entry.reason)
    return entry


def divide(
    samples: Sequence[Sample], hold_out: Sequence[str], trained: Collection[str] = ()
) -> tuple[list[Sample], list[Sample], list[Sample]]:
    """Give (training, hold-out, left out). With no hold-out yet, one is chosen. An empty label becomes no mask.

    The hold-out gains groups that have no frame among the ``trained`` hashes: its own, and others until it is a quarter
    of the labels again. What a later frame has linked both to it and to a trained frame is left out.
    """
    check_label_count(len(samples))
    frames, problems = inspect(samples)
    refuse(problems, "Submit these labels again, or remove them.")
    samples = [sample if mask and mask.share else replace(sample, mask=None) for sample, _, mask in frames]
    if (polyps := sum(sample.mask is not None for sample in samples)) < MIN_POLYP_LABELS:
        raise InputError(f"Training needs {MIN_POLYP_LABELS} labels with a polyp, and there are {polyps}. Submit more.")
    names = set(hold_out or (sample.name for sample in split(samples, HOLD_OUT_FRACTION)[1]))
    held = {index for index, sample in enumerate(samples) if sample.name in names}
    groups = find_groups(frames)
    if hold_out and held:
        held = _grown(held, samples, groups, set(trained))
    related = {index for group in groups if not held.isdisjoint(group) for index in group}
    training, validation, left_out = (
        [samples[index] for index in sorted(indices)]
        for indices in (set(range(len(samples))) - related, held, related - held)
    )
    if hold_out and not any(sample.mask for sample in validation):
        raise InputError(f"The hold-out has no label with a polyp left. Label its frames again: {', '.join(hold_out)}")
    if not all(any(sample.mask for sample in side) for side in (training, validation)):
        raise InputError(
            "The labelled polyps all belong to one sequence, or to the hold-out's, so none can judge a model trained "
            "on the others. Label polyps of another sequence; each subfolder is one."
        )
    return training, validation, left_out


def _grown(held: set[int], samples: Sequence[Sample], groups: list[list[int]], trained: set[str]) -> set[int]:
    """Frames with and without a polyp each give their share, in an order that their content decides."""
    hashes = _hashes(samples)
    untrained = [group for group in groups if trained.isdisjoint(hashes[index] for index in group)]
    held = held.union(*(group for group in untrained if not held.isdisjoint(group)))
    polyps = {index for index, sample in enumerate(samples) if sample.mask}
    free = set(range(len(samples))) - polyps
    for group in sorted(untrained, key=lambda group: min(hashes[index] for index in group)):
        alike = free if polyps.isdisjoint(group) else polyps
        if len(alike.intersection(group)) < 2 * (HOLD_OUT_FRACTION * len(alike) - len(alike & held)):
            held.update(group)
    return held


def _hashes(samples: Iterable[Sample]) -> list[str]:
    """Of the files' content, so that a frame is known again under another name."""
    return [file_hash(sample.image).hex()[:16] for sample in samples]


def judge(served: Summary, tuned: Summary) -> tuple[bool, str]:
    """Whether the tuned model may replace the served one, and why, from their scores on a hold-out with polyps."""
    before, after = served.dice or 0.0, tuned.dice or 0.0
    worse = {"Dice": after < before, "false alarms": tuned.false_alarms > served.false_alarms}
    faults = " and in ".join(name for name, failed in worse.items() if failed)
    verdict = f"Worse on the hold-out in {faults}, so the served model stays" if faults else "The new model is served"
    alarms = (
        f"false alarms went from {served.false_alarms} to {tuned.false_alarms} on {served.polyp_free} polyp-free frames"
        if served.polyp_free
        else "false alarms were not checked, since the hold-out has no polyp-free frame"
    )
    return not faults, f"{verdict}: Dice went from {before:.4f} to {after:.4f} on {served.count} frames; {alarms}."


def _train_and_judge(record: History, entry: Round, samples: Sequence[Sample], device: str, parts: Any) -> Round:
    from paan_monai.workflow.launch import train

    if record.trained is None:  # any label outside the hold-out may have been learned from
        learned = any(earlier.run for earlier in record.rounds)
        record.trained = _hashes([sample for sample in samples if learned and sample.name not in record.hold_out])
    training, hold_out, left_out = divide(samples, record.hold_out, record.trained)
    record.hold_out = list(dict.fromkeys([*record.hold_out, *(sample.name for sample in hold_out)]))
    record.write()
    run, served = record.free_run(), record.served(entry.base)
    datalist = run.with_suffix(".json")
    write_datalist(datalist, training=training, validation=hold_out)
    train(datalist, run, finetune=served, device=device, **entry.options, **parts)
    before, after = (summarise(score_samples(Segmenter(model, device=device), hold_out)) for model in (served, run))
    accepted, reason = judge(before, after)
    record.trained = sorted({*record.trained, *_hashes(training)})  # even if rejected: --model can name its run
    return replace(
        entry,
        outcome="accepted" if accepted else "rejected",
        reason=reason,
        run=run.name,
        served={"dice": before.dice, "false_alarms": before.false_alarms},
        tuned={"dice": after.dice, "false_alarms": after.false_alarms},
        trained_on=len(training),
        left_out=[sample.name for sample in left_out],
    )
