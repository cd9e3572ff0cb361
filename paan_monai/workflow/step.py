"""One training step, as the ``iteration_update`` of MONAI's trainer."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from ignite.engine import Engine
from torch import Tensor, nn

from paan_monai.workflow.augmentation.recipes import find_augmentation
from paan_monai.workflow.depthwise import DepthwiseInFloat32
from paan_monai.workflow.hardware import MixedPrecisionInferer, rank_and_count
from paan_monai.workflow.options import flag
from paan_monai.workflow.recording import Recorded

LARGEST_GRADIENT = 5.0


class TrainingStep:
    """Augment a (B, 4, H, W) uint8 batch, and update the network on it.

    MONAI's own step mixes precision on GPUs alone and launches each of PAAN's thousands of small kernels from Python.
    This one waits for no result, so on one GPU all of it is replayed as a CUDA graph.

    Args:
        seed: with the epoch and the process's rank, it fixes the epoch's random numbers.
        compile: fuse kernels with ``torch.compile``, which takes minutes before the first step.
    """

    def __init__(
        self,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss: nn.Module,
        inferer: MixedPrecisionInferer,
        augmentation: str,
        input_size: int,
        seed: int,
        cuda_graph: bool,
        compile: bool,
    ) -> None:
        device = next(network.parameters()).device
        fused: Any = partial(torch.compile, dynamic=False, disable=not flag("compile", compile))
        self.network = fused(nn.parallel.DistributedDataParallel(network) if dist.is_initialized() else network)
        self.optimizer, self.loss, self.inferer = optimizer, fused(loss), inferer
        self.augment, self.input_size, self.seed = find_augmentation(augmentation), input_size, seed
        recordable = flag("cuda_graph", cuda_graph) and device.type == "cuda" and not dist.is_initialized()
        self._run = Recorded(self._update) if recordable else self._update
        self._kernels = DepthwiseInFloat32 if device.type == "cpu" else nullcontext
        self._epoch = 0
        self.network.train()

    def __call__(self, engine: Engine, batch: Tensor) -> dict[str, Tensor]:
        if engine.state.epoch != self._epoch:
            self._epoch = engine.state.epoch
            seeds = np.random.SeedSequence([self.seed, self._epoch, rank_and_count()[0]])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
        return {"loss": self._run(batch)}

    def _update(self, batch: Tensor) -> Tensor:
        batch = self.augment(batch / 255, self.input_size)
        with self._kernels():
            logits = self.inferer(batch[:, :3], self.network)
        loss = self.loss(logits, batch[:, 3:])
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), LARGEST_GRADIENT, foreach=True)
        self.optimizer.step()
        return loss.detach()
