"""Replaying the whole training step as a CUDA graph, since launching PAAN's thousands of small kernels is slow."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from monai.engines import IterationEvents, SupervisedTrainer
from monai.losses import DeepSupervisionLoss
from torch import Tensor

from paan_monai.workflow.hardware import under_torchrun

EAGER_CALLS = 3  # cuDNN and the optimiser set themselves up in these
logger = logging.getLogger(__name__)


def find_obstacle(trainer: SupervisedTrainer) -> str:
    """Why the step cannot be replayed, or nothing. A replay skips Python, so only parts known to allow it pass."""
    loss, optimizer = trainer.loss_function, trainer.optimizer
    parts = [getattr(trainer.network, "_orig_mod", trainer.network), trainer.inferer, trainer.prepare_batch]
    parts += getattr(trainer.prepare_batch, "transforms", [])
    parts += loss.modules() if isinstance(loss, torch.nn.Module) else [loss]
    known = (__name__.partition(".")[0], DeepSupervisionLoss.__module__)
    foreign = [type(part).__name__ for part in parts if not type(part).__module__.startswith(known)]
    if not (optimizer.defaults.get("fused") and "capturable" in optimizer.defaults):
        foreign.append(f"this {type(optimizer).__name__}")
    if under_torchrun():
        return "there are several processes"
    if foreign:
        return f"it is not known to work with {', '.join(foreign)}"
    if trainer.state.key_metric_name or trainer.amp or trainer.accumulation_steps > 1:
        return "the trainer has metrics, amp or accumulation_steps"
    return ""


class CudaGraphStep:
    """A trainer's ``iteration_update``. A replay outputs the loss alone. Where there is none, MONAI's step runs."""

    def __init__(self) -> None:
        self._step: Callable[[Any], Any] | None = None

    def __call__(self, trainer: SupervisedTrainer, batch: dict[str, Any]) -> Any:
        if self._step is None:
            self._step = self._choose(trainer)
        return self._step(batch)

    def _choose(self, trainer: SupervisedTrainer) -> Callable[[Any], Any]:
        if obstacle := find_obstacle(trainer):
            logger.info("Training without a CUDA graph: %s", obstacle)
            return lambda batch: trainer._iteration(trainer, batch)
        device, optimizer = trainer.state.device, trainer.optimizer
        for group in optimizer.param_groups:  # a rate that is a tensor follows its schedule inside the graph
            group |= {"capturable": True, "lr": torch.tensor(float(group["lr"]), device=device)}
        trainer.network.train()

        def update(both: Tensor) -> Tensor:
            image, label = trainer.prepare_batch({"image": both[:, :3], "label": both[:, 3:]}, device)
            loss = trainer.loss_function(trainer.inferer(image, trainer.network), label)
            optimizer.zero_grad()
            loss.backward()
            trainer.fire_event(IterationEvents.BACKWARD_COMPLETED)
            optimizer.step()
            return loss.detach()

        graph = CudaGraph(update)
        return lambda batch: [{"loss": graph(_joined(batch).to(device))}]


def _joined(batch: dict[str, Any]) -> Tensor:
    return torch.cat([batch["image"], batch["label"]], dim=1).as_subclass(Tensor)


class CudaGraph:
    """Call ``function`` on GPU tensors of one shape: as usual at first, then by replaying its kernels."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self._function = function
        self._calls = 0

    def __call__(self, batch: Tensor) -> Tensor:
        self._calls += 1
        with torch.cuda.device(batch.device):
            if self._calls == 1:
                self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            if self._calls <= EAGER_CALLS:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    output = self._function(batch)
                torch.cuda.synchronize()
                return output
            if self._calls == EAGER_CALLS + 1:
                self._input = batch.clone()
                with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                    self._output = self._function(self._input)
            self._input.copy_(batch)
            self._graph.replay()
            return self._output.clone()
