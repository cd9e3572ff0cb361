"""Fine-tune a model on half of a clinic's frames, and score the other half before and after, both ways round."""

import argparse
from pathlib import Path

from paan_monai import Segmenter
from paan_monai.cli.overrides import add_overrides, read_overrides
from paan_monai.data.datalist import write_datalist
from paan_monai.data.layouts import find_data
from paan_monai.data.splits import split
from paan_monai.metrics.scores import metric_columns
from paan_monai.reports.statistics import bootstrap
from paan_monai.reports.tables import Table, to_text
from paan_monai.runtime.scoring import score_samples
from paan_monai.workflow.launch import train

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, metavar="DATA")
parser.add_argument("-o", "--output", type=Path, default=Path("runs/finetune-gain"))
parser.add_argument("--model", choices=["accurate", "fast"], default="fast", help="the recipe; default: %(default)s")
parser.add_argument("--finetune", metavar="RUN", help="the model to start from; default: the recipe's shipped one")
add_overrides(parser, ["train"], taken={"output_dir", "finetune"})
args = parser.parse_args()

base = args.finetune or args.model
halves = split(find_data(args.data).training, 0.5)
before, after = [], []
for number, (own, other) in enumerate((halves, halves[::-1]), 1):
    datalist, run = args.output / f"half-{number}.json", args.output / f"half-{number}"
    write_datalist(datalist, training=own)
    train(datalist, run, model=args.model, finetune=base, **read_overrides(args))
    before += score_samples(Segmenter(base), other)
    after += score_samples(Segmenter(run), other)

first, second = (metric_columns(scores)["dice"] for scores in (before, after))
dice = bootstrap({"Before": first, "After": second, "Gain": second - first})
notes = [f"Dice on {len(first)} frames with polyps, in halves of {len(halves[0])} and {len(halves[1])} frames."]
notes.append("In brackets: 95% bootstrap intervals, which are too narrow where frames come from the same video.")
print(to_text(Table(title="", header=list(dice), labels=0, rows=[list(dice.values())], notes=notes)))
