"""The main job in a few minutes: predict with `fast`, fine-tune it on a sample of DATA, and draw before and after."""

import argparse
import random
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from paan_monai import Segmenter
from paan_monai.cli.training import show_log
from paan_monai.data.datalist import write_datalist
from paan_monai.data.layouts import find_data
from paan_monai.data.samples import Sample
from paan_monai.data.splits import split
from paan_monai.data.synthetic import write_synthetic
from paan_monai.errors import InputError, PaanError
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask
from paan_monai.imaging.pictures import MASK_COLOUR, TRUTH_COLOUR, draw_comparison
from paan_monai.metrics.scores import summarise
from paan_monai.runtime.scoring import score_samples
from paan_monai.segmentation.prepare import prepare_mask, resize_square
from paan_monai.segmentation.tissue import tissue_only
from paan_monai.workflow.launch import evaluate, train

TILE, SHOWN = 320, 4
Row = list[tuple[np.ndarray, str]]  # pictures and their captions


def tile(segmenter: Segmenter, sample: Sample, *, with_truth: bool) -> np.ndarray:
    rgb = read_frame(sample.image)
    result = segmenter(rgb)
    truth = read_mask(sample.mask) if with_truth and sample.mask else np.zeros_like(result.mask)
    masks = (prepare_mask(each, result.field_of_view, TILE) > 127 for each in (truth, result.mask))
    return draw_comparison(resize_square(tissue_only(result.field_of_view.crop(rgb)), TILE), *masks)


def compare(when: str, segmenter: Segmenter, held: Sequence[Sample]) -> tuple[str, Row]:
    """A heading with the mean Dice, and the first frames with their own."""
    scores = score_samples(segmenter, held)
    summary = summarise(scores)
    outcome = f"mean Dice {summary.dice:.3f}" if summary.has_polyps else "no polyp to score"
    row = [
        (tile(segmenter, sample, with_truth=True), f"Dice {score.dice:.3f}" if score.counted else "No polyp")
        for sample, score in zip(held[:SHOWN], scores, strict=False)
    ]
    return f"{when} fine-tuning: {outcome} on {len(held)} held-out frames", row


def draw(path: Path, rows: Mapping[str, Row], legend: Mapping[str, tuple[int, int, int]]) -> None:
    figure = Figure(figsize=(3 * SHOWN, 3.5 * len(rows) + 0.4), layout="constrained")
    for panel, (heading, row) in zip(figure.subfigures(len(rows), squeeze=False).flat, rows.items(), strict=True):
        panel.suptitle(heading, fontweight="bold")
        for axes, (picture, caption) in zip(panel.subplots(1, len(row), squeeze=False).flat, row, strict=True):
            axes.imshow(picture)
            axes.set(xticks=[], yticks=[], xlabel=caption)
    lines = [Line2D([], [], color=np.divide(colour, 255), linewidth=3) for colour in legend.values()]
    figure.legend(lines, list(legend), loc="outside lower center", ncols=len(legend), frameon=False)
    figure.savefig(path, dpi=110)
    print(f"Look at {path}", flush=True)


def main(data: Path | None, output: Path, frames: int, epochs: int) -> None:
    heading = "What the shipped fast model finds"
    if data is None:
        heading += " in synthetic drawings, on which it was not trained"
        print("No DATA was given, so the frames are SYNTHETIC drawings. The scores say nothing about real polyps.")
        data = write_synthetic(output / "synthetic", frames, shape=(288, 352))
    else:
        print("If DATA is a public data set, the shipped model may have been trained on these frames.")
    samples = find_data(data).training
    training, held = split(random.Random(0).sample(samples, min(frames, len(samples))), 0.2)
    if not held:
        raise InputError(f"{data}: no frame can be held out. Give frames of at least two sequences.")
    datalist = output / "datalist.json"
    write_datalist(datalist, training=training, test=held)

    shipped = Segmenter("fast")
    predictions = [(tile(shipped, sample, with_truth=False), "") for sample in held[:SHOWN]]
    draw(output / "prediction.png", {heading: predictions}, {"Prediction": MASK_COLOUR})

    train(datalist, output / "run", model="fast", finetune="fast", epochs=epochs)
    evaluate(datalist, output / "scores", model=output / "run", model_name="quickstart")
    rows = dict([compare("Before", shipped, held), compare("After", Segmenter(output / "run"), held)])
    print(*rows, sep="\n")
    draw(output / "before-and-after.png", rows, {"Prediction": MASK_COLOUR, "Truth": TRUTH_COLOUR})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", metavar="DATA", help="default: synthetic frames")
    parser.add_argument("-o", "--output", type=Path, default=Path(time.strftime("runs/quickstart-%Y%m%d-%H%M%S")))
    parser.add_argument("--frames", type=int, default=100, help="how many of DATA's frames to use")
    parser.add_argument("--epochs", type=int, default=4)
    args = parser.parse_args()
    show_log()
    try:
        main(args.data, args.output.resolve(), args.frames, args.epochs)
    except PaanError as error:
        sys.exit(f"quickstart: {error}")
