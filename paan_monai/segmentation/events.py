"""Following polyps from frame to frame, and gathering the evidence that makes an appearance an event.

A frame adds its duration to the evidence of each track that it shows, weighted from 0 at the model's confidence floor
to 1 at certainty, and takes evidence from the others. This is Page's cumulative sum: a sure polyp is an event within a
fraction of a second, a doubtful one if it stays, and a flicker never.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import hypot
from typing import Any, NamedTuple

from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.polyps import Polyp

RULE_VERSION = 2  # stored with a clip's events
EVIDENCE = 0.3  # seconds of certainty that make an event
DOUBT = 0.25  # the evidence that each second unseen takes away
LONGEST_GAP = 1.0  # seconds for which a track's polyp may go unseen
DRIFT = 4.0  # how fast an unseen polyp may move, in its own size per second
MAX_TRACKS = 16  # followed at once, which bounds time and memory on a mask of specks
_ROUNDING = 2e-3  # seconds; some containers keep time in milliseconds


class Sighting(NamedTuple):
    """A polyp in one frame, with whatever the caller passed along with that frame, and how well it shows there."""

    frame: int
    time: float
    polyp: Polyp
    picture: Any
    merit: float


@dataclass(eq=False, kw_only=True)
class Track:
    """One polyp followed across frames. Once it has gathered enough evidence it is an event.

    Attributes:
        number: counts tracks from 1.
        event: counts events from 1; None while the evidence is too little.
        raised_time: that of the frame which made it an event.
        evidence: in seconds of certainty.
        frames: in how many frames it was seen.
        best: the sighting with the highest confidence times clarity.
        box: where it was last seen.
        seen_until: the end of the last frame that showed it.
    """

    number: int
    event: int | None = None
    raised_time: float | None = None
    evidence: float = 0.0
    first_frame: int
    first_time: float
    last_frame: int = 0
    last_time: float = 0.0
    seen_until: float = 0.0
    frames: int = 0
    best: Sighting
    box: Box

    def distance(self, box: Box, time: float) -> float:
        """How far a box is from this track, where 1 is the most that the same polyp would be."""
        last = self.box
        apart = hypot(box.left + box.right - last.left - last.right, box.top + box.bottom - last.top - last.bottom) / 2
        size = max(box.width, box.height, last.width, last.height)
        return apart / (size * (1 + DRIFT * max(0.0, time - self.seen_until)))

    def holds(self, box: Box) -> bool:
        """Whether a box lies mostly inside the last one, as the pieces of a polyp do."""
        last = self.box
        width = min(box.right, last.right) - max(box.left, last.left)
        height = min(box.bottom, last.bottom) - max(box.top, last.top)
        return min(width, height) > 0 and 2 * width * height > box.width * box.height

    def is_lost(self, time: float) -> bool:
        return time - self.seen_until > LONGEST_GAP + _ROUNDING or (self.evidence < 0 and not self.event)

    def extend(self, pieces: Sequence[Sighting], duration: float) -> None:
        """Add the regions that one frame shows of this polyp. The largest speaks for them."""
        seen = max(pieces, key=lambda piece: piece.polyp.area)
        self.last_frame, self.last_time, self.seen_until = seen.frame, seen.time, seen.time + duration
        self.frames, self.box = self.frames + 1, reduce(Box.union, (piece.polyp.box for piece in pieces))
        self.best = max(self.best, seen, key=lambda each: each.merit)


class Tracker:
    """Takes each frame's polyps in turn, and keeps only the tracks that are still open.

    ``floor`` is the confidence from which the polyps were kept, and ``evidence`` what it takes to make an event.
    """

    def __init__(self, floor: float, evidence: float = EVIDENCE) -> None:
        self._floor, self._needed = floor, evidence
        self._open: list[Track] = []
        self._ended: list[Track] = []
        self._tracks = self._events = 0

    @property
    def events(self) -> list[Track]:
        """Those that have not been taken, ended or not, in order."""
        return sorted((track for track in self._ended + self._open if track.event), key=lambda track: track.event or 0)

    def add(
        self,
        polyps: Sequence[Polyp],
        frame: int,
        time: float,
        duration: float,
        picture: Any = None,
        clarity: Sequence[float] | None = None,
    ) -> list[Track | None]:
        """Follow the polyps of the next frame, the most confident first, and return each one's track.

        Polyps beyond ``MAX_TRACKS`` get None. ``clarity`` says how well each of the others shows, and only chooses the
        best frame. ``picture`` is kept for as long as this frame is a track's best.
        """
        self._close([track for track in self._open if track.is_lost(time)])
        sightings = [
            Sighting(frame, time, polyp, picture, polyp.confidence * (clarity[index] if clarity else 1))
            for index, polyp in enumerate(polyps[:MAX_TRACKS])
        ]
        owners = self._match(polyps[:MAX_TRACKS], time)
        for index, sighting in enumerate(sightings):
            if index not in owners:
                owners[index] = self._start(sighting, owners)
        seconds = min(duration, 0.6 * self._needed)  # however long a frame lasts, it takes two
        for track in self._open:
            pieces = [sightings[index] for index, owner in owners.items() if owner is track]
            if not pieces:
                track.evidence -= DOUBT * seconds
                continue
            track.extend(pieces, duration)
            track.evidence += seconds * self._weight(max(piece.polyp.confidence for piece in pieces))
            if track.evidence >= self._needed and not track.event:
                track.event = self._events = self._events + 1
                track.raised_time = time
        return [owners.get(index) for index in range(len(polyps))]

    def take_events(self, *, final: bool = False) -> list[Track]:
        """Hand over the events that have ended since the last call; after the ``final`` frame, all that are left."""
        if final:
            self._close(list(self._open))
        ended, self._ended = self._ended, []
        return ended

    def _weight(self, confidence: float) -> float:
        return max(0.0, confidence - self._floor) / (1 - self._floor) if self._floor < 1 else 1.0

    def _match(self, polyps: Sequence[Polyp], time: float) -> dict[int, Track]:
        """Pair the nearest first, events before flickers; then a polyp that has come apart keeps its pieces."""
        pairs = [
            (track.event is None, distance, index, track)
            for track in self._open
            for index, polyp in enumerate(polyps)
            if (distance := track.distance(polyp.box, time)) <= 1
        ]
        owners: dict[int, Track] = {}
        for *_, index, track in sorted(pairs, key=lambda pair: pair[:3]):
            if index not in owners and track not in owners.values():
                owners[index] = track
        for index, polyp in enumerate(polyps):
            if index not in owners and (whole := next((t for t in self._open if t.holds(polyp.box)), None)):
                owners[index] = whole
        return owners

    def _start(self, seen: Sighting, owners: dict[int, Track]) -> Track:
        if len(self._open) == MAX_TRACKS:
            unseen = [track for track in self._open if track not in owners.values()]
            self._close([min(unseen, key=lambda track: (track.event is not None, track.last_frame))])
        self._tracks += 1
        track = Track(number=self._tracks, first_frame=seen.frame, first_time=seen.time, best=seen, box=seen.polyp.box)
        self._open.append(track)
        return track

    def _close(self, tracks: list[Track]) -> None:
        self._open = [track for track in self._open if track not in tracks]
        self._ended += [track for track in tracks if track.event]
