"""Fine-tune a model on a share of a clinic's frames, and score the rest before and after.

Each half is used once for tuning and once for scoring.
"""

import argparse
from pathlib import Path

from paan_monai import Segmenter
from paan_monai.cli.training import add_overrides, read_overrides
from paan_monai.data.datalist import write_datalist
from paan_monai.data.layouts import find_data
from paan_monai.data.splits import split
from paan_monai.metrics.scores import metric_columns, summarise
from paan_monai.reports.groups import name_groups
from paan_monai.reports.statistics import bootstrap
from paan_monai.reports.tables import Table, to_text
from paan_monai.runtime.scoring import score_samples
from paan_monai.workflow.launch import train

parser = argparse.ArgumentParser(description=__doc__)
add = parser.add_argument
add("data", type=Path, metavar="DATA")
add("-o", "--output", type=Path, default=Path("runs/finetune-gain"))
add("--finetune", default="accurate", metavar="MODEL", help="the model to start from; default: %(default)s")
add("--share", type=float, default=0.5, help="of the frames, to tune on; default: %(default)s")
add("--control", type=Path, metavar="DATA", help="tune on as many frames of this other clinic instead")
add("--alarms-on", type=Path, nargs="+", default=[], metavar="DIR", help="polyp-free frames to count false alarms on")
add_overrides(parser, ["train"], taken={"output_dir", "finetune"})
args = parser.parse_args()

frames = find_data(args.data).training
polyp_free = find_data(args.data, args.alarms_on).training[len(frames) :]
rest, own = split(frames, args.share)
rounds = [(rest, own), (own, rest)] if args.share == 0.5 else [(own, rest)]
group_of = name_groups({("", frame.name): (frame.image, frame.group) for frame in frames})
before, after, groups, notes = [], [], [], []
for number, (tuning, scored) in enumerate(rounds, 1):
    if args.control:
        others = find_data(args.control).training
        tuning = [others[index * len(others) // len(tuning)] for index in range(len(tuning))]
    datalist, run = args.output / f"round-{number}.json", args.output / f"round-{number}"
    write_datalist(datalist, training=tuning)
    train(datalist, run, finetune=args.finetune, **read_overrides(args))
    start, tuned = Segmenter(args.finetune), Segmenter(run)
    before += score_samples(start, scored)
    after += score_samples(tuned, scored)
    groups += [group_of["", frame.name] for frame in scored]
    notes.append(f"Tuned on {len(tuning)} frames and scored on {len(scored)}.")
    if polyp_free:
        alarms = [summarise(score_samples(model, polyp_free)).false_alarms for model in (start, tuned)]
        notes.append(f"False alarms went from {alarms[0]} to {alarms[1]} on {len(polyp_free)} polyp-free frames.")

first, second = (metric_columns(scores)["dice"] for scores in (before, after))
groups = [group for group, scores in zip(groups, before, strict=True) if scores.counted]
dice = bootstrap({"Dice before": first, "After": second, "Gain": second - first}, groups)
notes.append("In brackets: 95% bootstrap intervals over whole groups of frames.")
print(to_text(Table(title="", header=list(dice), labels=0, rows=[list(dice.values())], notes=notes)))
