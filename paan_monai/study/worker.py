"""The process of one run: train, draw the figure's masks, evaluate. Its job is a line of JSON on standard input."""

import json
import logging.config
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

import torch

from paan_monai.data.layouts import find_data
from paan_monai.errors import PaanError
from paan_monai.imaging.masks import write_mask
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.study.figure import choose_examples, example
from paan_monai.study.grid import BASELINES, VARIANTS, Run
from paan_monai.workflow.configs import config_file, names
from paan_monai.workflow.launch import evaluate, train

PRECISION = "float32"  # whatever the device, so that all runs of a folder compare
logger = logging.getLogger("paan_monai.study")


def carry_out(run: Run, data: str, recipe: str | None, protocol: str, overrides: dict[str, Any]) -> None:
    """Do what is left of ``run``, through the bundle."""
    trained, variant, device = run.folder / "trained", VARIANTS[run.variant], overrides.get("device", "auto")
    categories = names(overrides.get("categories"))
    if not trained.exists():
        logger.info("%s: training", time.strftime("%X"))
        train(
            data, run.folder, model=recipe, resume=True, seed=run.seed, fold=run.fold, **variant.settings, **overrides
        )
        torch.cuda.empty_cache()
        if run.variant not in BASELINES and run.fold is None:
            segment_examples(run, data, categories, device)
        trained.touch()
    logger.info("%s: evaluating", time.strftime("%X"))
    options: dict[str, Any] = {
        "model_name": variant.title,
        "protocol": protocol,
        "device": device,
        "precision": PRECISION,
    }
    if run.fold is not None:
        options |= {
            name: overrides[name] for name in ("polyp_free", "classes", "folds", "fold_by") if name in overrides
        }
        options |= {"fold": run.fold, "save_maps": True}
    evaluate(data, run.scores(protocol).parent, model=run.folder, categories=categories, overwrite=True, **options)


def segment_examples(run: Run, data: str, categories: list[str], device: str) -> None:
    """Segment the figure's frames as they are scored, and not the blanked copies that the study keeps."""
    segment = Segmenter(run.folder, device=device, precision=PRECISION)
    for index, (_, image, _) in enumerate(choose_examples(find_data(data, (), categories).tests)):
        write_mask(example(run.folder, index, "mask"), segment(image).mask)


def _end_with_the_study() -> None:
    """The study holds the other end of standard input, which closes however the study ends."""
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    job = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_the_study, daemon=True).start()
    logging.config.fileConfig(config_file("logging", ".conf"), disable_existing_loggers=False)
    try:
        carry_out(Run(Path(job.pop("root")), job.pop("variant"), job.pop("seed"), job.pop("fold")), **job)
    except (PaanError, OSError) as error:
        sys.exit(f"\n{error}")


if __name__ == "__main__":
    main()
