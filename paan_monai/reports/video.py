"""The scores of clips as tables, and as they are stored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from paan_monai.files import write_json, write_text
from paan_monai.metrics.regions import MIN_OVERLAP
from paan_monai.metrics.video import ClipScores
from paan_monai.reports.statistics import FEW_GROUPS, Estimate, median, poisson_rate, rate, ratio
from paan_monai.reports.tables import Cell, Table, to_csv

FORMAT_VERSION = 1
TABLES = ("scores", "differences", "clips", "polyps", "false_events", "floors")
SCORES = "video_scores.json"
FILES = (*(f"video_{name}.csv" for name in TABLES), SCORES)
SENSITIVITY, DELAY, FALSE_EVENTS = "Sensitivity per polyp", "Median seconds to detection", "False events a minute"
# Each score that is a quotient: its key, the interval that suits it, a clip's two counts, and what they count.
QUOTIENTS: dict[str, tuple[str, Callable[..., Estimate | None], Callable[[ClipScores], tuple[float, float]], str]] = {
    SENSITIVITY: ("sensitivity", rate, lambda clip: (len(_delays(clip)), len(clip.polyps)), "{} of {} polyps"),
    FALSE_EVENTS: (
        "false_events_a_minute",
        poisson_rate,
        lambda clip: (len(clip.false_events), clip.seconds / 60),
        "{} in {:.2f} minutes",
    ),
    "Dice per frame": ("dice", ratio, lambda clip: (clip.dice_sum, clip.dice_frames), "{1} frames with a mask"),
    "Polyp frames found": (
        "found_frames",
        rate,
        lambda clip: (clip.found_frames, clip.polyp_frames),
        "{} of {} frames",
    ),
    "Polyp-free frames marked": (
        "marked_frames",
        rate,
        lambda clip: (clip.marked_frames, clip.free_frames),
        "{} of {} frames",
    ),
}


@dataclass(kw_only=True)
class VideoScores:
    """One model's scores by clip and then by floor, with the ``floor`` in use and a message for each failed clip."""

    name: str
    floor: float
    groups: Mapping[str, str | None]
    clips: dict[str, dict[float, ClipScores]] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)

    @property
    def floors(self) -> list[float]:
        return list(next(iter(self.clips.values())))

    def counts(self, score: str, clips: Sequence[str], floor: float) -> tuple[Sequence[float], Sequence[float]]:
        parts, wholes = zip(*(QUOTIENTS[score][2](self.clips[clip][floor]) for clip in clips), strict=True)
        return parts, wholes

    def curve(self) -> np.ndarray:
        """(floors, 2): false events a minute and sensitivity. It is empty where no clip has a polyp."""
        scores, clips = (FALSE_EVENTS, SENSITIVITY), list(self.clips)
        totals = np.array([[self.counts(score, clips, floor) for score in scores] for floor in self.floors]).sum(axis=3)
        return totals[..., 0] / totals[..., 1] if totals[..., 1].all() else np.empty((0, 2))

    def summary(self, floor: float) -> dict[str, tuple[Estimate | None, str]]:
        """Each score at this floor, and what it rests on."""
        summary, groups = {}, [self.groups[clip] for clip in self.clips]
        for score, (_, estimate, _, basis) in QUOTIENTS.items():
            parts, wholes = self.counts(score, list(self.clips), floor)
            summary[score] = estimate(parts, wholes, groups), basis.format(sum(parts), sum(wholes))
            if score == SENSITIVITY:
                found = [
                    (delay, self.groups[name]) for name, own in self.clips.items() for delay in _delays(own[floor])
                ]
                delays = median([delay for delay, _ in found], [group for _, group in found])
                summary[DELAY] = delays, f"{len(found)} polyps found"
        return summary


def _delays(clip: ClipScores) -> list[float]:
    return [polyp.delay for polyp in clip.polyps if polyp.delay is not None]


def video_tables(models: Sequence[VideoScores]) -> dict[str, Table]:
    """The ``TABLES``. All but the last are at each model's own floor."""
    scores = Table("Scores on video", ["Model", "Score", "Of", "Value"], labels=3, notes=_notes(models))
    header = ["Model", "Clip", "Seconds", "Polyps", "Found", "Events", "False events", "Dice"]
    clips = Table("Clips", header, labels=2, digits={"Seconds": 1})
    header = ["Model", "Clip", "Polyp", "First time", "Last time", "Frames", "Seconds to detection"]
    polyps = Table("Polyps", header, labels=3, digits=dict.fromkeys(header, 2))
    polyps.notes = ["A polyp with no time to detection was missed." if _has_polyps(models) else "No clip has a polyp."]
    header = ["Model", "Clip", "Event", "First time", "Last time", "Confidence"]
    events = Table("False events", header, labels=2, digits=dict.fromkeys(header[:-1], 2))
    events.notes = ["Events have the numbers that `paan predict` gives them."]
    floors = Table("Sensitivity against false events", ["Model", "In use", "Floor"], labels=2, digits={"Floor": 4})
    floors.notes = ["As --min-confidence moves. A floor chosen from these figures makes them too good."]
    for model in models:
        for floor in model.floors:
            summary, used = model.summary(floor), floor == model.floor
            floors.header[3:] = summary
            floors.rows.append([model.name, "yes" if used else "", floor, *(value for value, _ in summary.values())])
            if used:
                scores.rows += [[model.name, score, basis, value] for score, (value, basis) in summary.items() if value]
        for name, own in model.clips.items():
            clip, label = own[model.floor], [model.name, name]
            counts = len(clip.polyps), len(_delays(clip)), clip.events, len(clip.false_events)
            clips.rows.append(
                [*label, clip.seconds, *counts, clip.dice_sum / clip.dice_frames if clip.dice_frames else None]
            )
            polyps.rows += [[*label, *asdict(polyp).values()] for polyp in clip.polyps]
            events.rows += [[*label, *event] for event in clip.false_events]
    tables = dict(zip(TABLES, (scores, _differences(models), clips, polyps, events, floors), strict=True))
    return {name: table for name, table in tables.items() if name != "differences" or len(models) > 1}


def _has_polyps(models: Sequence[VideoScores]) -> bool:
    return any(own[model.floor].polyps for model in models for own in model.clips.values())


def _notes(models: Sequence[VideoScores]) -> list[str]:
    clips = {clip: model.groups[clip] for model in models for clip in model.clips}
    groups = len(set(clips.values()))
    notes = [
        f"A polyp is detected once an event's mark lies on it by {MIN_OVERLAP:.0%}. An event that never does is false.",
        f"In brackets: 95% intervals over whole groups. Clips: {len(clips)}. Groups: {groups}."
        + (f" With under {FEW_GROUPS} groups they may be too narrow." if groups < FEW_GROUPS else ""),
        f"Confidence floor: {', '.join(f'{model.floor:.4g} for {model.name}' for model in models)}.",
    ]
    return notes + [
        f"{model.name} leaves out {len(model.failed)} clips that failed." for model in models if model.failed
    ]


def _differences(models: Sequence[VideoScores]) -> Table:
    table = Table("Paired differences", ["Model", "Minus", *QUOTIENTS], labels=2)
    table.notes = ["On the clips that both have, resampled in pairs. An interval that spans 0 shows no difference."]
    for pair in combinations(models, 2):
        if clips := [clip for clip in pair[0].clips if clip in pair[1].clips]:
            row: list[Cell] = [model.name for model in pair]
            for score in QUOTIENTS:
                (first, wholes), (second, _) = (model.counts(score, clips, model.floor) for model in pair)
                row.append(ratio(np.subtract(first, second), wholes, [pair[0].groups[clip] for clip in clips]))
            table.rows.append(row)
    return table


def write_video_scores(
    folder: Path, models: Sequence[VideoScores], tables: Mapping[str, Table], fingerprint: str
) -> None:
    """Write the ``FILES``."""
    for name, table in tables.items():
        write_text(folder / f"video_{name}.csv", to_csv(table, fingerprint=fingerprint, format_version=FORMAT_VERSION))
    results = list(map(_stored, models))
    write_json(folder / SCORES, {"format_version": FORMAT_VERSION, "fingerprint": fingerprint, "results": results})


def _stored(model: VideoScores) -> dict[str, Any]:
    keys = {score: key for score, (key, *_) in QUOTIENTS.items()} | {DELAY: "median_seconds_to_detection"}
    scores = {keys[score]: value and value._asdict() for score, (value, _) in model.summary(model.floor).items()}
    clips = []
    for name, own in model.clips.items():
        events = [event._asdict() for event in own[model.floor].false_events]
        clips.append({"clip": name, "group": model.groups[name], **asdict(own[model.floor]), "false_events": events})
    return {"model": model.name, "floor": model.floor, **scores, "clips": clips, "failed": model.failed}
