"""Measure the Dice that the default precision costs, against float32. Use training or validation data, no test set.

python scripts/benchmark_precision.py DATA... [--device cuda]
"""

import argparse
import sys
from pathlib import Path

import numpy as np

from paan_monai import Segmenter
from paan_monai.data.layouts import find_data
from paan_monai.data.samples import Sample
from paan_monai.metrics.scores import Summary, summarise
from paan_monai.runtime.scoring import score_samples

ALLOWED_COST = 0.003


def score(segmenter: Segmenter, samples: list[Sample]) -> tuple[Summary, np.ndarray]:
    """The scores under the ``fixed`` protocol, and for each frame whether anything is marked."""
    scores = score_samples(segmenter, samples)
    return summarise(scores), np.array([image.marked_share > 0 for image in scores])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", type=Path, help="folders with images/ and masks/")
    parser.add_argument("--models", nargs="+", default=["accurate", "fast"], help="names or run folders")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--frames", type=int, default=100, help="the most frames of each folder, evenly spaced")
    args = parser.parse_args()

    sets = {folder.name: find_data(folder).training for folder in args.data}
    costs = []
    print(f"{'model':12}{'data':16}{'frames':>7}{'precision':>11}{'float32':>9}{'reduced':>9}{'cost':>9}{'flips':>7}")
    for model in args.models:
        full, reduced = (Segmenter(model, device=args.device, precision=name) for name in ("float32", "auto"))
        for name, samples in sets.items():
            chosen = [samples[i] for i in np.linspace(0, len(samples) - 1, min(args.frames, len(samples)), dtype=int)]
            (exact, exact_marks), (rounded, marks) = score(full, chosen), score(reduced, chosen)
            if exact.dice is None or rounded.dice is None:
                parser.error(f"{name} has no polyp")
            costs.append(exact.dice - rounded.dice)
            print(
                f"{Path(model).name:12}{name:16}{len(chosen):7}{reduced.precision:>11}{exact.dice:9.4f}"
                f"{rounded.dice:9.4f}{costs[-1]:9.4f}{(marks != exact_marks).sum():7}"
            )
    print(f"Flips are frames that only one precision marks. The largest cost allowed is {ALLOWED_COST}.")
    return int(max(costs) > ALLOWED_COST)


if __name__ == "__main__":
    sys.exit(main())
