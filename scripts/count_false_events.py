"""Count the events that a model raises on sequences without polyps.

python scripts/count_false_events.py SEQUENCES [--models accurate fast] [--rate 25]

Each subfolder of SEQUENCES holds one sequence's frames, in natural order; each video in it is one too. They are
cropped and tracked as `paan predict` does for a video.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

from paan_monai import Segmenter
from paan_monai.imaging.clips import open_clip
from paan_monai.imaging.discovery import find_files, natural_key
from paan_monai.imaging.formats import VIDEO_SUFFIXES
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.source import Frame
from paan_monai.reports.tables import Table, to_text
from paan_monai.segmentation.events import Tracker
from paan_monai.segmentation.steady import with_steady_view


def read_sequence(path: Path, rate: float) -> Iterable[Frame]:
    if not path.is_dir():
        return open_clip(path)
    return (Frame(index, index / rate, 1 / rate, read_frame(file)) for index, file in enumerate(find_files(path)))


def count(segmenter: Segmenter, frames: Iterable[Frame]) -> tuple[int, int, int]:
    """The frames, those with a mark, and the events."""
    tracker, marked = Tracker(segmenter.settings.confidence_floor), []
    steps = segmenter.map(lambda item, segment: (item[0], segment(item[0].rgb, item[1])), with_steady_view(frames))
    for frame, result in steps:
        tracker.add(result.polyps, frame.index, frame.time, frame.duration)
        marked.append(bool(result.polyps))
    return len(marked), sum(marked), len(tracker.take_events(final=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sequences", type=Path)
    parser.add_argument("--models", nargs="+", default=["accurate", "fast"], help="names or run folders")
    parser.add_argument("--rate", type=float, default=25, help="frames a second assumed for folders (default: 25)")
    args = parser.parse_args()

    paths = [path for path in args.sequences.iterdir() if path.is_dir() or path.suffix.lower() in VIDEO_SUFFIXES]
    if not paths:
        parser.error(f"{args.sequences} has no subfolders and no videos")
    paths.sort(key=lambda path: natural_key(path.name))
    table = Table(title="False events", header=["model", "sequence", "frames", "frames marked", "events"], labels=2)
    for model in args.models:
        segmenter = Segmenter(model)
        counts = {path.name: count(segmenter, read_sequence(path, args.rate)) for path in paths}
        table.rows += [[model, name, *numbers] for name, numbers in counts.items()]
        table.rows.append([model, "all", *map(sum, zip(*counts.values(), strict=True))])
    print(to_text(table))


if __name__ == "__main__":
    main()
