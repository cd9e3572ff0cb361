"""What a user sees of a run: a progress bar, and TensorBoard's curves and pictures."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.pictures import draw_comparison
from paan_monai.segmentation.prepare import prepare_mask, resize_square
from paan_monai.segmentation.tissue import tissue_only
from paan_monai.workflow.run_folder import RunFolder

PICTURES = 6


class Board:
    """A run's ``SummaryWriter``, opened at its first use so that a refused run writes nothing."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder

    @cached_property
    def writer(self) -> SummaryWriter:
        return SummaryWriter(self.folder.path / "tensorboard", purge_step=self.folder.saved.get("epoch", 0) + 1)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.writer, name)


class Progress:
    """Show a bar, and give the trainer the metric ``train_loss``. It waits for a GPU's losses only once an epoch."""

    def __init__(self) -> None:
        self.losses: list[torch.Tensor] = []
        self.bar: Any = None

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._step)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)
        engine.add_event_handler(Events.COMPLETED, lambda: self.bar and self.bar.close())

    def _step(self, engine: Any) -> None:
        state = engine.state
        if self.bar is None:
            steps = state.max_epochs * state.epoch_length
            self.bar = tqdm(total=steps, initial=state.iteration - 1, desc="Training", unit="step", mininterval=1)
        output = state.output[0] if isinstance(state.output, list) else state.output
        self.losses.append(torch.as_tensor(output["loss"]).detach())
        self.bar.update()

    def _end_epoch(self, engine: Engine) -> None:
        engine.state.metrics["train_loss"], self.losses = float(torch.stack(self.losses).mean()), []
        self.bar.set_postfix(epoch=engine.state.epoch, loss=f"{engine.state.metrics['train_loss']:.3f}", refresh=False)


class ValidationPictures:
    """Draw the truth and the model's mask on an evaluator's first frames."""

    def __init__(self, summary_writer: SummaryWriter) -> None:
        self.board = summary_writer

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED(event_filter=lambda _, number: number == 1), self)

    def __call__(self, engine: Any) -> None:
        pictures = []
        for given, item in zip(engine.state.batch[:PICTURES], engine.state.output, strict=False):
            box, size = item["segmentation"].field_of_view, item["image"].shape[-1]
            masks = (prepare_mask(each, box, size) > 127 for each in (item["truth"], item["segmentation"].mask))
            view = tissue_only(box.crop(read_frame(given["image_path"])))
            pictures.append(draw_comparison(resize_square(view, size), *masks))
        self.board.add_image("truth blue, model green", np.hstack(pictures), engine.state.epoch, dataformats="HWC")
