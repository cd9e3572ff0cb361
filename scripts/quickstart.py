"""The main job in a few minutes: fine-tune `fast` on a sample of DATA, evaluate it, predict, and draw a picture."""

import argparse
import random
import shutil
import sys
import time
from pathlib import Path

import numpy as np

from paan_monai.cli.training import show_log
from paan_monai.data.datalist import write_datalist
from paan_monai.data.layouts import find_data
from paan_monai.data.samples import Sample
from paan_monai.data.splits import split
from paan_monai.data.synthetic import write_synthetic
from paan_monai.errors import InputError, PaanError
from paan_monai.imaging.discovery import suffix
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask
from paan_monai.imaging.pictures import draw_comparison, write_picture
from paan_monai.segmentation.prepare import prepare_frame, prepare_mask, resize_square
from paan_monai.segmentation.tissue import tissue_only
from paan_monai.workflow.launch import evaluate, run_configs, train

TILE, SHOWN = 320, 4


def tile(sample: Sample, predicted: Path) -> np.ndarray:
    frame = prepare_frame(read_frame(sample.image), TILE)
    mask = read_mask(predicted)
    truth = read_mask(sample.mask) if sample.mask else np.zeros_like(mask)
    truth, mask = (prepare_mask(each, frame.box, TILE) > 127 for each in (truth, mask))
    return draw_comparison(resize_square(tissue_only(frame.box.crop(read_frame(sample.image))), TILE), truth, mask)


def main(data: Path | None, output: Path, frames: int, epochs: int) -> None:
    if data is None:
        print("No DATA was given, so the frames are SYNTHETIC drawings. The scores say nothing about real polyps.")
        data = write_synthetic(output / "synthetic", frames, shape=(288, 352))
    samples = find_data(data).training
    training, held = split(random.Random(0).sample(samples, min(frames, len(samples))), 0.2)
    if not held:
        raise InputError(f"{data}: no frame can be held out. Give frames of at least two sequences.")
    datalist = output / "datalist.json"
    write_datalist(datalist, training=training, test=held)

    train(datalist, output / "run", model="fast", finetune="fast", epochs=epochs)
    evaluate(datalist, output / "scores", model=output / "run", model_name="quickstart")
    print("If DATA is the public benchmark, the shipped model has already seen these frames.")

    (output / "frames").mkdir()
    for number, sample in enumerate(held[:SHOWN]):
        shutil.copyfile(sample.image, output / "frames" / f"{number}{suffix(sample.image)}")
    run_configs(["inference"], dataset_dir=output / "frames", output_dir=output / "predictions", model=output / "run")
    tiles = [tile(s, output / "predictions" / "masks" / f"{number}.png") for number, s in enumerate(held[:SHOWN])]
    write_picture(output / "picture.png", np.hstack(tiles))
    print(f"Look at {output / 'picture.png'}: the truth is green, the model blue.")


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
