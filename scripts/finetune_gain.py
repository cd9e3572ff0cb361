"""Fine-tune a shipped model on half of a clinic's frames, and score the other half before and after."""

import argparse
from pathlib import Path

from paan_monai.cli.overrides import add_overrides, read_overrides
from paan_monai.data.datalist import write_datalist
from paan_monai.data.layouts import find_data
from paan_monai.data.splits import split
from paan_monai.workflow.launch import evaluate, train

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, metavar="DATA")
parser.add_argument("-o", "--output", type=Path, default=Path("runs/finetune-gain"))
parser.add_argument("--model", choices=["accurate", "fast"], default="fast")
add_overrides(parser, ["train"], taken={"output_dir", "finetune"})
args = parser.parse_args()

halves = split(find_data(args.data).training, 0.5)
for number, (own, other) in enumerate((halves, halves[::-1]), 1):
    folder = args.output / f"half-{number}"
    datalist = folder / "datalist.json"
    write_datalist(datalist, training=own, test=other)
    train(datalist, folder / "run", model=args.model, finetune=args.model, **read_overrides(args))
    for name, model in (("before", args.model), ("after", folder / "run")):
        print(f"Half {number}, {name}:")
        evaluate(datalist, folder / name, model=model)
