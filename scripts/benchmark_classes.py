"""Train classes on three quarters of a data set's groups, and score the rest beside a baseline that knows only size.

python scripts/benchmark_classes.py BKAI --classes neoplastic=red non-neoplastic=green
"""

import argparse
from pathlib import Path

import numpy as np
from skimage.measure import label
from sklearn.linear_model import LogisticRegression

from paan_monai.cli.training import add_overrides, read_overrides
from paan_monai.data.datalist import write_datalist
from paan_monai.data.layouts import find_data
from paan_monai.data.splits import split
from paan_monai.imaging.class_maps import read_class_map
from paan_monai.metrics.regions import SPECK_SHARE
from paan_monai.workflow.launch import evaluate, train

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", type=Path, metavar="DATA")
parser.add_argument("-o", "--output", type=Path, default=Path("runs/classes"))
parser.add_argument("--finetune", default="accurate", metavar="MODEL", help="default: %(default)s")
add_overrides(parser, ["train"], taken={"output_dir", "finetune"})
args = parser.parse_args()


def true_sizes(samples):
    """The logarithm of each true polyp's share of its frame, and its class."""
    sizes, kinds = [], []
    for sample in samples:
        indices = read_class_map(sample.mask or "", args.set_classes, (1, 1))
        regions = label(indices, connectivity=2)
        for number in range(1, regions.max() + 1):
            if (share := (regions == number).mean()) >= SPECK_SHARE:
                sizes.append([np.log(share)])
                kinds.append(indices[regions == number][0])
    return np.array(sizes), np.array(kinds)


training, held_out = split(find_data(args.data).training, 0.25)
write_datalist(datalist := args.output / "split.json", training=training, test=held_out)
train(datalist, args.output / "run", finetune=args.finetune, **read_overrides(args))
evaluate(datalist, args.output / "scores", model=args.output / "run")
sizes, kinds = true_sizes(held_out)
told = LogisticRegression(class_weight="balanced").fit(*true_sizes(training)).predict(sizes)
accuracy = np.mean([np.mean(told[kinds == kind] == kind) for kind in np.unique(kinds)])
print(f"Balanced accuracy from the true size alone, on all {len(kinds)} held-out polyps: {accuracy:.3f}")
