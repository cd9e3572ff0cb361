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
from paan_monai.reports.tables import Table, to_text
from paan_monai.runtime.scoring import score_samples

ALLOWED_COST = 0.003


def dices(segmenter: Segmenter, samples: list[Sample]) -> np.ndarray:
    """Those of the frames with a polyp, under the ``fixed`` protocol."""
    return np.array([scores.dice for scores in score_samples(segmenter, samples) if scores.polyp_share])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", type=Path, help="folders with images/ and masks/")
    parser.add_argument("--models", nargs="+", default=["accurate", "fast"], help="names or run folders")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--frames", type=int, default=300, help="the most frames of each folder, evenly spaced")
    args = parser.parse_args()

    sets = {folder.name: find_data(folder).training for folder in args.data}
    header = ["model", "data", "precision", "frames", "float32 Dice", "cost"]
    table = Table(title="", header=header, labels=3, digits=dict.fromkeys(header, 4))
    table.notes, costs = [f"The largest cost allowed is {ALLOWED_COST}."], []
    for model in args.models:
        full, reduced = (Segmenter(model, device=args.device, precision=name) for name in ("float32", "auto"))
        for name, samples in sets.items():
            chosen = [samples[i] for i in np.linspace(0, len(samples) - 1, min(args.frames, len(samples)), dtype=int)]
            if not len(exact := dices(full, chosen)):
                parser.error(f"{name} has no polyp")
            cost = exact - dices(reduced, chosen)
            costs.append(cost.mean())
            figures = [len(exact), exact.mean(), cost.mean()]
            table.rows.append([Path(model).name, name, reduced.precision, *figures])
    print(to_text(table))
    return int(max(costs) > ALLOWED_COST)


if __name__ == "__main__":
    sys.exit(main())
