"""Training images a second: the bundle's pipeline against the same network in a plain MONAI pipeline.

The plain pipeline is float32, with per-image transforms in loader processes and no cache. It augments less than ours.
Both start from random weights, which changes no timing.
"""

import argparse
import os
import tempfile
import time
from operator import itemgetter
from pathlib import Path

import torch
from ignite.engine import Events
from monai import transforms as T
from monai.bundle import ConfigParser
from monai.data import DataLoader, Dataset
from monai.engines import SupervisedTrainer

from paan_monai.data.layouts import find_data
from paan_monai.networks import build_network
from paan_monai.workflow.configs import RECIPES, config_file

WARM_UP = 5
KEYS = ["image", "label"]


def bundle(model: str, **overrides: object) -> ConfigParser:
    parser = ConfigParser()
    parser.read_config(list(map(config_file, RECIPES[model])))
    parser.update({"pretrained": False, "validate#dataset#data": [], "epochs": 1000, "silent": True, **overrides})
    return parser


def plain_trainer(parser: ConfigParser, items: list[dict[str, str]], workers: int) -> SupervisedTrainer:
    settings, device = parser.get_parsed_content("settings"), parser.get_parsed_content("device")
    transform = T.Compose(
        [
            T.LoadImaged(KEYS, reader="PILReader", ensure_channel_first=True),
            T.Lambdad("label", itemgetter(slice(1))),
            T.ScaleIntensityRanged(KEYS, 0, 255, 0, 1),
            T.Resized(KEYS, [settings.input_size] * 2),
            T.RandFlipd(KEYS, 0.5, 0),
            T.RandAffined(KEYS, prob=1, rotate_range=3.14, scale_range=0.25, padding_mode="zeros"),
            T.RandAdjustContrastd("image", 0.5, (0.7, 1.4)),
            T.RandScaleIntensityd("image", 0.3, 0.5),
            T.ToTensord(KEYS, track_meta=False),
        ]
    )
    loader = DataLoader(Dataset(items, transform), workers, batch_size=parser["batch_size"], drop_last=True)
    network = build_network(settings.network, settings.input_size, parser["drop_path"]).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4)
    return SupervisedTrainer(
        device, 1000, loader, network, optimizer, parser.get_parsed_content("whole_loss"), decollate=False
    )


def seconds_a_step(trainer: SupervisedTrainer, steps: int) -> float:
    marks = []

    @trainer.on(Events.ITERATION_COMPLETED(event_filter=lambda _, step: step in (WARM_UP, WARM_UP + steps)))
    def mark() -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        marks.append(time.perf_counter())
        if len(marks) == 2:
            trainer.terminate()

    trainer.run()
    return (marks[1] - marks[0]) / steps


def device_seconds(trainer: SupervisedTrainer, parser: ConfigParser) -> float:
    """How long the GPU takes over a step that is already queued, so that it waits for nothing."""
    step, batch = parser.get_parsed_content("train#trainer#iteration_update"), next(iter(trainer.data_loader))
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(500_000_000)
    start.record()
    step(trainer, batch)
    end.record()
    torch.cuda.synchronize()
    return start.elapsed_time(end) / 1000


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path)
    arguments.add_argument("--models", nargs="+", default=["accurate", "fast"], choices=RECIPES)
    arguments.add_argument("--batch-size", type=int, default=8)
    arguments.add_argument("--steps", type=int, default=5)
    arguments.add_argument("--workers", type=int, default=(os.cpu_count() or 2) // 2, help="of the plain loader")
    args = arguments.parse_args()
    samples = find_data(args.data).training
    wanted = args.batch_size * (WARM_UP + args.steps)
    items = [sample.as_item() for sample in samples[:: max(1, len(samples) // wanted)]]
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            parser = bundle(model, output_dir=folder, batch_size=args.batch_size, **{"train#dataset#data": items})
            parser["train#handlers"] = parser["train#handlers"][:-1]  # nothing is saved
            plain = seconds_a_step(plain_trainer(parser, items, args.workers), args.steps)
            trainer = parser.get_parsed_content("train#trainer")
            ours = seconds_a_step(trainer, args.steps)
        line = f"{model}: plain {args.batch_size / plain:.1f} images/s, ours {args.batch_size / ours:.1f}"
        busy = f", GPU busy {device_seconds(trainer, parser) / ours:.0%}" if torch.cuda.is_available() else ""
        print(f"{line}, {plain / ours:.2f}x{busy}", flush=True)


if __name__ == "__main__":
    main()
