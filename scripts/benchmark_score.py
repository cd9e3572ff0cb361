"""Time the whole `paan score` process beside PySODMetrics on the same maps, and check that they agree.

    python scripts/benchmark_score.py PREDICTIONS MASKS
    python scripts/benchmark_score.py PREDICTIONS MASKS --scale

``--scale`` times `paan score` alone, with its peak memory: on 1,500 and 15,000 links to these files, and on synthetic
4K frames with one polyp or with specks. It needs Linux.
"""

import argparse
import json
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np
from timing import Cost, run_python

KEYS = ("dice", "iou", "mae", "weighted_f", "s_measure", "e_mean", "e_max")


def find_pairs(predictions: Path, masks: Path) -> list[tuple[Path, Path]]:
    by_stem = {path.stem: path for path in masks.iterdir()}
    return [(path, by_stem[path.stem]) for path in sorted(predictions.iterdir()) if path.stem in by_stem]


def pysodmetrics(pairs: list[tuple[Path, Path]]) -> np.ndarray:
    """The sums over the images of Dice, IoU, MAE, weighted F and S, then of the E curve."""
    import py_sod_metrics as sod

    options = {"with_dynamic": True, "with_adaptive": False}
    sweep = sod.FmeasureV2({"dice": sod.DICEHandler(**options), "iou": sod.IOUHandler(**options)})
    scalars, e_measure = [sod.MAE(), sod.WeightedFmeasure(), sod.Smeasure()], sod.Emeasure()
    for pair in pairs:
        prediction, truth = sod.utils.prepare_data(*(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in pair))
        for metric in (sweep, e_measure, *scalars):
            metric.step(prediction, truth, normalize=False)
    means = [result["dynamic"].mean() for result in sweep.get_results().values()]
    means += [value for metric in scalars for value in metric.get_results().values()]
    return np.array([*means, *e_measure.get_results()["em"]["curve"]]) * len(pairs)


def run_pysodmetrics(pairs: list[tuple[Path, Path]], processes: int, output: Path) -> None:
    if processes == 1:
        total = pysodmetrics(pairs)
    else:
        with ProcessPoolExecutor(processes, get_context("fork")) as pool:  # so that no worker imports anew
            total = sum(pool.map(pysodmetrics, [pairs[start::processes] for start in range(processes)]))
    means = total / len(pairs)
    output.write_text(json.dumps(dict(zip(KEYS, [*means[:5], means[5:].mean(), means[5:].max()], strict=True))))


def paan_score(predictions: Path, masks: Path, *options: object) -> Cost:
    return run_python(
        "-m", "paan_monai", "score", predictions, masks, "--protocol", "pranet", "--skip-missing", *options
    )


def compare(predictions: Path, masks: Path, repeats: int, scratch: Path) -> None:
    cores, ours, theirs = len(os.sched_getaffinity(0)), scratch / "ours.json", scratch / "theirs.json"
    rival = (__file__, predictions, masks, "--pysodmetrics-to", theirs, "--processes")
    runs = {
        "paan score": lambda: paan_score(predictions, masks, "--json", ours, "--overwrite"),
        "PySODMetrics": lambda: run_python(*rival, 1),
        f"PySODMetrics in {cores} processes": lambda: run_python(*rival, cores),
    }
    times = np.median([[run() for run in runs.values()] for _ in range(repeats)], axis=0)
    print(f"{len(find_pairs(predictions, masks))} maps, protocol pranet, {cores} cores, median of {repeats}")
    print(f"{'Whole process':32}{'Wall s':>8}{'CPU s':>8}{'Wall ratio':>12}{'CPU ratio':>11}")
    for name, (wall, cpu, _) in zip(runs, times, strict=True):
        print(f"{name:32}{wall:8.2f}{cpu:8.2f}{wall / times[0, 0]:12.1f}{cpu / times[0, 1]:11.1f}")
    first, second = (json.loads(path.read_text()) for path in (ours, theirs))
    print(f"Largest difference in any score: {max(abs(first[key] - second[key]) for key in KEYS):.1e}")


def draw_4k(folder: Path, *, specks: bool) -> list[tuple[Path, Path]]:
    truth = np.zeros((2160, 3840), np.uint8)
    cv2.circle(truth, (1800, 1000), 450, 255, -1)
    if specks:
        truth[::12, ::12] = 255
    pair = folder / f"map-{specks}.png", folder / f"mask-{specks}.png"
    cv2.imwrite(str(pair[0]), np.maximum(cv2.blur(truth, (61, 61)), np.roll(truth, 30, axis=1)))
    cv2.imwrite(str(pair[1]), truth)
    return [pair]


def scale(pairs: list[tuple[Path, Path]], scratch: Path) -> None:
    jobs = {
        "1,500 maps": (pairs, 1_500, False),
        "15,000 maps": (pairs, 15_000, False),
        "1,500 maps, --report": (pairs, 1_500, True),
        "20 synthetic 4K maps": (draw_4k(scratch, specks=False), 20, False),
        "20 with 55,000 specks": (draw_4k(scratch, specks=True), 20, False),
        "20 with specks, --report": (draw_4k(scratch, specks=True), 20, True),
    }
    print(f"{'paan score':28}{'Wall s':>8}{'CPU s':>8}{'ms a map':>10}{'Peak MB':>9}")
    for number, (name, (files, count, report)) in enumerate(jobs.items()):
        folders = [scratch / f"{kind}-{number}" for kind in ("maps", "truth")]
        for folder, paths in zip(folders, zip(*files, strict=True), strict=True):
            folder.mkdir()
            for index, path in enumerate(islice(cycle(paths), count)):
                (folder / f"{index}{path.suffix}").symlink_to(path.resolve())
        wall, cpu, peak = paan_score(*folders, *(["--report", scratch / "report"] if report else []))
        print(f"{name:28}{wall:8.2f}{cpu:8.2f}{wall / count * 1000:10.1f}{peak:9.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("predictions", type=Path, help="a folder of saved maps, such as PraNet's for CVC-ColonDB")
    parser.add_argument("masks", type=Path, help="the folder of their masks")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", action="store_true")
    parser.add_argument("--pysodmetrics-to", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--processes", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    pairs = find_pairs(args.predictions, args.masks)
    if args.pysodmetrics_to:
        return run_pysodmetrics(pairs, args.processes, args.pysodmetrics_to)
    with tempfile.TemporaryDirectory() as scratch:
        if args.scale:
            scale(pairs, Path(scratch))
        else:
            compare(args.predictions, args.masks, args.repeats, Path(scratch))


if __name__ == "__main__":
    main()
