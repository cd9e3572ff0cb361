"""Show what the evidence that makes an event trades, on training and validation sequences.

python scripts/sweep_events.py DATA [--model accurate] [--evidence 0.2 0.3 0.4]

DATA is laid out as docs/development.md says. The stored sequences skip frames, by an unknown and uneven step, so each
is replayed at several rates. Only the video and seq17 are whole, and keep their 25 frames a second. The models have
trained on all but the video, seq10 and seq19, so each rule is also tried at lower floors, which mark more.
"""

import argparse
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from paan_monai import Segmenter
from paan_monai.imaging.clips import open_clip
from paan_monai.imaging.discovery import find_files
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.source import Frame, timed
from paan_monai.reports.tables import Table, to_text
from paan_monai.segmentation.events import Tracker
from paan_monai.segmentation.polyps import Polyp
from paan_monai.segmentation.steady import with_steady_view

# The first frame of each of CVC-ClinicDB's 29 sequences, and the end of the last.
CLINIC_DB = (1, 26, 51, 68, 79, 104, 127, 152, 178, 200, 206, 228, 253, 278, 298, 318, 343, 364, 384, 409, 429, 448)
CLINIC_DB += (467, 479, 504, 529, 547, 572, 592, 613)
RATES, WHOLE = (25, 10, 5), ("video", "seq17")
Regions = list[list[Polyp]]


def segment_all(data: Path, segmenter: Segmenter) -> tuple[dict[str, Regions], dict[str, Regions]]:
    """Each frame's regions, in the sequences with a polyp and in those without."""

    def regions(frames: Iterable[Frame]) -> Regions:
        return list(segmenter.map(lambda item, segment: segment(item[0].rgb, item[1]).polyps, with_steady_view(frames)))

    numbered = [file for file in find_files(data / "polyp/TrainDataset/images") if file.stem.isdigit()]
    polyps = {"video": regions(open_clip(data / "video/colonoscopy.mp4"))}
    for first, end in pairwise(CLINIC_DB):
        polyps[str(first)] = regions(timed(read_frame(file) for file in numbered if first <= int(file.stem) < end))
    folders = [*(data / "polyp-free/train").iterdir(), data / "clinics/polyp-free/seq17"]
    return polyps, {folder.name: regions(timed(map(read_frame, find_files(folder)))) for folder in folders}


def count_events(sequences: dict[str, Regions], rate: float, floor: float, evidence: float) -> list[int]:
    counts = []
    for name, frames in sequences.items():
        tracker, step = Tracker(floor, evidence), 1 / (25 if name in WHOLE else rate)
        for number, polyps in enumerate(frames):
            tracker.add([polyp for polyp in polyps if polyp.confidence >= floor], number, number * step, step)
        counts.append(len(tracker.events))
    return counts


def sweep(polyps: dict[str, Regions], free: dict[str, Regions], floor: float, choices: list[float]) -> Table:
    header = ["floor", "evidence", *(f"{what} at {rate}/s" for rate in RATES for what in ("lost", "false"))]
    table = Table(title="", header=header, labels=2)
    table.notes.append(f"Lost: of {len(polyps)} sequences with a polyp, those with no event.")
    table.notes.append(f"False: events in {sum(map(len, free.values()))} frames without a polyp.")
    for lower in (floor / (floor + (1 - floor) * odds) for odds in (1, 4, 16)):
        for evidence in choices:
            table.rows.append([f"{lower:.3f}", f"{evidence:g}"])
            for rate in RATES:
                lost = count_events(polyps, rate, lower, evidence).count(0)
                table.rows[-1] += [lost, sum(count_events(free, rate, lower, evidence))]
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="accurate", help="a name or a run folder")
    parser.add_argument("--evidence", nargs="+", type=float, default=[0.1, 0.2, 0.3, 0.4, 0.5], help="in seconds")
    args = parser.parse_args()
    segmenter = Segmenter(args.model, min_confidence=0)
    floor = segmenter.model.settings.confidence_floor
    print(to_text(sweep(*segment_all(args.data, segmenter), floor, args.evidence)))


if __name__ == "__main__":
    main()
