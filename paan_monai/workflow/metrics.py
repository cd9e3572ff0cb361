"""The scores of ``paan_monai.metrics`` as a MONAI metric and as Ignite handlers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from monai.handlers import IgniteMetricHandler
from monai.metrics import CumulativeIterationMetric

from paan_monai.errors import InputError
from paan_monai.metrics.protocols import check_protocol
from paan_monai.metrics.scores import METRICS, ImageScores, Summary, metric_columns, score_image, summarise
from paan_monai.workflow.hardware import gather


class PolypMetric(CumulativeIterationMetric):
    """One of the polyp benchmark's scores, accumulated over batches and ranks.

    Call it with probabilities in 0..1 and 0/1 masks, each a (B, 1, H, W) tensor or a list of (1, H, W) tensors, which
    may differ in size. Under DDP, give each image to one rank: use a sampler that does not pad.

    Args:
        metric: ``dice``, ``iou``, ``mae``, ``weighted_f``, ``s_measure``, ``e_mean`` or ``e_max``.
        protocol: ``fixed``, ``pranet`` or ``uacanet``.
    """

    def __init__(self, metric: str = "dice", protocol: str = "fixed") -> None:
        if metric not in METRICS:
            raise InputError(f"metric must be one of {', '.join(METRICS)}, got {metric!r}")
        self.metric, self.protocol = metric, check_protocol(protocol)
        super().__init__()

    def reset(self) -> None:
        super().reset()
        self._scores: list[ImageScores] = []

    def _compute_tensor(self, y_pred: torch.Tensor, y: torch.Tensor | None = None, **kwargs: Any) -> torch.Tensor:
        if y is None or y.shape != y_pred.shape or y.ndim != 4 or y.shape[1] != 1:
            shapes = tuple(y_pred.shape), None if y is None else tuple(y.shape)
            raise InputError("y_pred and y must have one shape (B, 1, H, W), got {} and {}".format(*shapes))
        predictions, truths = (np.asarray(tensor[:, 0].float().cpu()) for tensor in (y_pred, y))
        if not 0 <= truths.min() <= truths.max() <= 1:
            raise InputError(f"y must be a mask of 0 and 1, got values in {truths.min():g}..{truths.max():g}")
        scores = [score_image(*pair, self.protocol) for pair in zip(predictions, truths > 0.5, strict=True)]
        self._scores += scores
        return torch.tensor([[getattr(image, self.metric)] for image in scores], dtype=torch.float64)

    def __len__(self) -> int:
        return len(self.get_buffer())

    def get_buffer(self) -> torch.Tensor:
        """(N, 1): the value of each image that counts, from all ranks. Its mean is ``aggregate()``."""
        return torch.tensor(metric_columns(gather(self._scores)).get(self.metric, []), dtype=torch.float64)[:, None]

    def aggregate(self) -> torch.Tensor:
        """(1,): the set's score, and 0 if no image counts."""
        values = self.get_buffer()
        return values.sum(dim=0) / max(len(values), 1)

    def summary(self) -> Summary:
        """All of the set's scores and its false alarms, at no further cost."""
        return summarise(gather(self._scores))


class PolypMetricHandler(IgniteMetricHandler):
    """``PolypMetric`` for an engine's ``key_val_metric`` or ``additional_metrics``.

    Args:
        output_transform: takes ``engine.state.output`` to ``(y_pred, y)``, as ``monai.handlers.from_engine`` does.
        save_details: keep each image's value in ``engine.state.metric_details``.
    """

    def __init__(
        self,
        metric: str = "dice",
        protocol: str = "fixed",
        output_transform: Callable[[Any], Sequence[Any]] = lambda output: output,
        save_details: bool = True,
    ) -> None:
        super().__init__(PolypMetric(metric, protocol), output_transform=output_transform, save_details=save_details)
