"""Score and time ``Segmenter.refine`` beside SAM 2.1 tiny, on the frames that have exactly one polyp.

taskset -c 0 python scripts/benchmark_refine.py DATA... --sam sam.json    # needs `pip install transformers`

The box is the true one. Each click is at the deepest point of the error, and each call is given all clicks so far.
SAM is used as its authors advise: the best of three masks for the first click, and then its last logits as a prompt.
SAM is slow, so its scores are kept in the file that --sam names, and a later run only times it on some frames.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from tqdm import tqdm

from paan_monai import Segmenter
from paan_monai.data.layouts import find_data
from paan_monai.data.samples import Sample
from paan_monai.files import write_json
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask
from paan_monai.reports.tables import Table, to_text
from paan_monai.workflow.clicks import depth

SAM = "facebook/sam2.1-hiera-tiny"
GOOD_IOU, MOST_CLICKS = 0.85, 20
Points = list[tuple[int, int]]
Tool = Callable[..., np.ndarray]  # a frame, the foreground, the background and a box, to a mask


class Sam:
    def __init__(self, precision: str) -> None:
        from transformers import Sam2Model, Sam2Processor

        self.processor, self.dtype = Sam2Processor.from_pretrained(SAM), getattr(torch, precision)
        self.model, self.frame = Sam2Model.from_pretrained(SAM).eval(), None

    @torch.inference_mode()
    def __call__(self, rgb: np.ndarray, foreground: Points, background: Points, box: Any = None) -> np.ndarray:
        points, sizes = [list(point) for point in foreground + background], [list(rgb.shape[:2])]
        labels = [1] * len(foreground) + [0] * len(background)
        prompts = {"input_boxes": [[box]]} if box else {"input_points": [[points]], "input_labels": [[labels]]}
        inputs = self.processor(original_sizes=sizes, **prompts, return_tensors="pt")
        with torch.autocast("cpu", self.dtype, enabled=self.dtype != torch.float32):
            if rgb is not self.frame:
                pixels = self.processor(images=rgb, return_tensors="pt")["pixel_values"]
                self.frame, self.features = rgb, self.model.get_image_embeddings(pixels)
            output = self.model(
                **{name: inputs[name] for name in prompts},
                image_embeddings=self.features,
                input_masks=self.logits if len(points) > 1 else None,
                multimask_output=len(points) == 1,
            )
        self.logits = output.pred_masks[:, 0, output.iou_scores.argmax()][:, None].float()
        return self.processor.post_process_masks([self.logits], sizes)[0][0, 0].numpy()


def ours(segmenter: Segmenter, from_nothing: bool) -> Tool:
    def refine(rgb: np.ndarray, foreground: Points, background: Points, box: Any = None) -> np.ndarray:
        mask = np.zeros(rgb.shape[:2], bool) if from_nothing else None
        return segmenter.refine(rgb, foreground=foreground, background=background, box=box, mask=mask).mask

    return refine


def annotate(tool: Tool, sample: Sample, start: Callable[[np.ndarray], np.ndarray] | None = None) -> dict[str, Any]:
    """The IoU after each click, from an empty mask unless ``start`` gives another, and with the box. Times are CPU."""
    rgb, truth = read_frame(sample.image), read_mask(sample.mask)
    mask, clicks = start(rgb) if start else np.zeros_like(truth), {True: [], False: []}
    ious, seconds = [iou(mask, truth)], []
    while len(ious) <= (3 if max(ious) >= GOOD_IOU else MOST_CLICKS):
        if ious[-1] < 1:
            y, x = np.unravel_index(np.maximum(depth(truth & ~mask), depth(mask & ~truth)).argmax(), truth.shape)
            clicks[bool(truth[y, x])].append((int(x), int(y)))
            began = time.process_time()
            mask = tool(rgb, clicks[True], clicks[False])
            seconds.append(time.process_time() - began)
        ious.append(iou(mask, truth))
    left, top, width, height = cv2.boundingRect(truth.view(np.uint8))
    boxed = tool(rgb, [], [], [left, top, left + width, top + height])
    return {"clicks": ious, "box": iou(boxed, truth), "seconds": seconds}


def iou(mask: np.ndarray, truth: np.ndarray) -> float:
    return float((mask & truth).sum() / (mask | truth).sum())


def scores(records: list[dict[str, Any]]) -> list[Any]:
    ious = np.array([[record["box"], record["clicks"][1], record["clicks"][3]] for record in records])
    needed = np.array([np.argmax([*np.greater_equal(record["clicks"], GOOD_IOU), True]) for record in records])
    dices = (2 * ious / (1 + ious)).mean(axis=0)
    return [len(records), *dices, needed.clip(0, MOST_CLICKS).mean(), int((needed > MOST_CLICKS).sum())]


def milliseconds(records: list[dict[str, Any]]) -> list[float]:
    first = [each for record in records for each in record["seconds"][:1]]
    further = [each for record in records for each in record["seconds"][1:]]
    return [1000 * np.mean(first), 1000 * np.mean(further)]


def one_polyp(folder: Path) -> Iterator[Sample]:
    for sample in find_data(folder).training:
        if sample.mask and cv2.connectedComponents(read_mask(sample.mask).view(np.uint8))[0] == 2:
            yield sample


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", type=Path, help="folders with images/ and masks/")
    parser.add_argument("--models", nargs="*", default=["accurate"], help="names or run folders")
    parser.add_argument("--sam", type=Path, help="the JSON file for SAM's scores. Without it, SAM is left out")
    parser.add_argument("--sam-precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--timed", type=int, default=12, help="frames on which all are timed, evenly spaced")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth frame")
    args = parser.parse_args()

    samples = {
        f"{folder.name}/{each.name}": each for folder in args.data for each in [*one_polyp(folder)][:: args.every]
    }
    if not samples:
        parser.error("no frame has exactly one polyp")
    names = list(samples)
    timed = [names[index] for index in np.linspace(0, len(names) - 1, args.timed, dtype=int)]
    warm_up, results = np.full((480, 640, 3), 128, np.uint8), {}
    for model in args.models:
        segmenter = Segmenter(model, device="cpu")
        segmenter.refine(warm_up, foreground=[(9, 9)])
        for start, label in ((None, "no mask"), (lambda rgb, segment=segmenter: segment(rgb).mask, "its own mask")):
            tool, title = ours(segmenter, not start), f"{Path(model).name}, from {label}"
            results[title] = {name: annotate(tool, samples[name], start) for name in tqdm(names, title, disable=None)}
    if args.sam:
        stored = json.loads(args.sam.read_bytes()) if args.sam.exists() else {}
        records = results[f"SAM 2.1 tiny, {args.sam_precision}"] = stored.setdefault(args.sam_precision, {})
        if missing := [name for name in names if name in timed or name not in records]:
            sam = Sam(args.sam_precision)
            sam(warm_up, [(9, 9)], [])
            for name in tqdm(missing, "SAM", disable=None):
                records[name] = annotate(sam, samples[name])
                write_json(args.sam, stored)

    header = ["tool", "data", "frames", "box", "1 click", "3 clicks", f"clicks to IoU {GOOD_IOU}", "never there"]
    table = Table(title="Dice", header=header, labels=2, digits=dict.fromkeys(header[3:6], 3) | {header[6]: 2})
    table.notes = [f"A frame that is not there after {MOST_CLICKS} clicks counts as {MOST_CLICKS}."]
    for part in [*(f"{folder.name}/" for folder in args.data if len(args.data) > 1), ""]:
        for title, records in results.items():
            chosen = [records[name] for name in names if name.startswith(part)]
            table.rows += [[title, part.rstrip("/") or "all", *scores(chosen)]] if chosen else []
    print(to_text(table))
    if timed:
        header = ["tool", "first answer", "each further one"]
        table = Table(title="Mean ms of CPU", header=header, labels=1, digits=dict.fromkeys(header, 0))
        table.rows = [[title, *milliseconds([records[name] for name in timed])] for title, records in results.items()]
        print(to_text(table))


if __name__ == "__main__":
    main()
