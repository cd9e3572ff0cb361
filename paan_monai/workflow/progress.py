"""What a user sees of a run: a progress bar, and TensorBoard's curves and pictures."""

from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from paan_monai.imaging.pictures import draw_comparison
from paan_monai.workflow.run_folder import RunFolder

PICTURES = 6


class Progress:
    """A trainer's handler. It reads the loss once an epoch, so that a GPU never waits for it."""

    def __init__(self, folder: RunFolder, evaluator: Engine, threshold: float) -> None:
        self.folder, self.evaluator, self.threshold = folder, evaluator, threshold
        self.losses: list[torch.Tensor] = []

    def attach(self, engine: Engine) -> None:
        if self.folder.writing:
            engine.add_event_handler(Events.STARTED, self._open)
            engine.add_event_handler(Events.ITERATION_COMPLETED, self._step)
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)
            engine.add_event_handler(Events.COMPLETED, self._close)
            self.evaluator.add_event_handler(Events.ITERATION_COMPLETED(event_filter=lambda _, n: n == 1), self._draw)
            self.evaluator.add_event_handler(Events.COMPLETED, self._end_validation)

    def _open(self, engine: Any) -> None:
        state = engine.state
        self.board = SummaryWriter(self.folder.path / "tensorboard", purge_step=state.epoch + 1)
        steps = state.max_epochs * state.epoch_length
        self.bar = tqdm(total=steps, initial=state.iteration, desc="Training", unit="step", mininterval=1)

    def _step(self, engine: Any) -> None:
        self.losses.append(engine.state.output["loss"])
        self.bar.update()

    def _end_epoch(self, engine: Engine) -> None:
        loss, self.losses = float(torch.stack(self.losses).mean()), []
        self.board.add_scalar("train_loss", loss, engine.state.epoch)
        self.bar.set_postfix(epoch=engine.state.epoch, loss=f"{loss:.3f}", refresh=False)

    def _draw(self, evaluator: Any) -> None:
        images, truths, logits = (evaluator.state.output[key][:PICTURES].cpu() for key in ("image", "label", "pred"))
        pictures = []
        for image, truth, probabilities in zip(images, truths, logits.sigmoid(), strict=True):
            rgb = (image * 255).byte().permute(1, 2, 0).numpy()
            pictures.append(draw_comparison(rgb, truth[0].numpy() > 0.5, probabilities[0].numpy() >= self.threshold))
        self.board.add_image("truth green, model blue", np.hstack(pictures), evaluator.state.epoch, dataformats="HWC")

    def _end_validation(self, evaluator: Engine) -> None:
        for name, value in evaluator.state.metrics.items():
            self.board.add_scalar(name, value, evaluator.state.epoch)
        self.board.flush()

    def _close(self) -> None:
        self.bar.close()
        self.board.close()
