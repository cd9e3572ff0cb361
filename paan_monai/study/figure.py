"""The ablation figure. The study's folder keeps its frames and masks, so it is redrawn without data or weights."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from paan_monai.data.samples import Sample
from paan_monai.files import atomic_write
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_map, read_mask, write_mask
from paan_monai.imaging.pictures import MASK_COLOUR, TRUTH_COLOUR, write_picture
from paan_monai.reports.gallery import example_ranks
from paan_monai.reports.published import table_order
from paan_monai.reports.tables import printable
from paan_monai.segmentation.field_of_view import find_field_of_view
from paan_monai.segmentation.tissue import tissue_only
from paan_monai.threads import in_threads

MOST_SETS = 6
CELL = 1.5  # inches
_LONGEST = 28  # characters that fit beside a cell
# By 2 * truth + mask: background, marked wrongly, missed, found.
_COLOURS = np.array([(0, 0, 0), MASK_COLOUR, TRUTH_COLOUR, (255, 255, 255)], np.uint8)


def example(folder: Path, index: int, kind: str) -> Path:
    """Where a study's folder keeps an example's ``frame`` and ``truth``, and a run's folder its ``mask``."""
    return folder / "examples" / f"{index}-{kind}.png"


def choose_examples(tests: Mapping[str, Sequence[Sample]]) -> Iterator[tuple[str, Path, Path]]:
    """The caption, frame and mask of a small and a middling polyp in each test set, chosen without any score."""
    for test_set in sorted(tests, key=table_order)[:MOST_SETS]:
        masked = [(sample, sample.mask) for sample in tests[test_set] if sample.mask]
        shares = in_threads(lambda pair: float(read_mask(pair[1]).mean()), masked)
        by_size = [masked[index] for index in np.argsort(shares, kind="stable") if shares[index]]
        for place in example_ranks(len(by_size)):
            sample, mask = by_size[place]
            yield f"{_short(test_set)}\n{_short(sample.name)}", sample.image, mask


def keep_examples(root: Path, tests: Mapping[str, Sequence[Sample]]) -> list[str]:
    """Copy the examples, with all but the tissue blanked. Returns their captions."""
    captions: list[str] = []
    for caption, image, mask in choose_examples(tests):
        rgb = read_frame(image)
        box, kept = find_field_of_view(rgb), np.zeros_like(rgb)
        box.crop(kept)[:] = tissue_only(box.crop(rgb))
        write_picture(example(root, len(captions), "frame"), kept)
        write_mask(example(root, len(captions), "truth"), read_mask(mask))
        captions.append(caption)
    return captions


def _short(name: str) -> str:
    return printable(name if len(name) <= _LONGEST else f"...{name[3 - _LONGEST :]}")


def draw_figure(root: Path, captions: Sequence[str], runs: Mapping[str, Path], path: Path, blank: bool = True) -> None:
    """A row for each example: the frame, the truth, and the mask of each of ``runs`` (a folder by title)."""
    from matplotlib.figure import Figure

    titles = ["Frame", "Truth", *runs]
    figure = Figure(figsize=(CELL * len(titles) + 0.4, CELL * len(captions) + 0.6), layout="constrained")
    for index, row in enumerate(figure.subplots(len(captions), len(titles), squeeze=False)):
        rgb, truth = read_frame(example(root, index, "frame")), read_mask(example(root, index, "truth"))
        masks = [truth, *(read_map(example(folder, index, "mask")) > 0 for folder in runs.values())]
        box = find_field_of_view(rgb)
        frame = tissue_only(box.crop(rgb)) if blank else box.crop(rgb)
        pictures = [frame, *(_COLOURS[box.crop(2 * truth + mask)] for mask in masks)]
        for axes, title, picture in zip(row, titles, pictures, strict=True):
            axes.imshow(picture, aspect="auto")
            axes.set(xticks=[], yticks=[], title="" if index else title)
        row[0].set_ylabel(captions[index], fontsize=6, parse_math=False)
    figure.supxlabel("White: found. Blue: in the truth only. Green: in the prediction only.", fontsize=9)
    with atomic_write(path) as partial:
        figure.savefig(partial, dpi=150)
