"""The scores of ``paan_monai.metrics`` as a MONAI metric and as Ignite handlers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from monai.handlers import IgniteMetricHandler
from monai.metrics import CumulativeIterationMetric

from paan_monai.errors import InputError
from paan_monai.metrics.operating_point import Candidates, find_candidates, fit, judge
from paan_monai.metrics.protocols import check_protocol
from paan_monai.metrics.scores import METRICS, ImageScores, Summary, metric_columns, score_image, summarise
from paan_monai.segmentation.result import Result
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


class OperatingPointMetric:
    """Dice less the cost of false alarms, at the confidence floor that it fits. Call it with Results and (H, W) truths.

    After ``aggregate``, ``figures`` holds the Dice and the alarm rate, and the floor and calibration that give them.
    """

    def reset(self) -> None:
        self._frames: list[Candidates] = []

    def __call__(self, results: Sequence[Result], truths: Sequence[np.ndarray]) -> None:
        self._frames += map(find_candidates, results, truths)
        self._settings = results[0].settings

    def aggregate(self) -> float:
        frames = gather(self._frames)
        fitted = fit(frames, self._settings)
        self.figures = {f"val_{name}": value for name, value in judge(frames, fitted).items()}
        self.figures["confidence_floor"] = fitted.confidence_floor
        if "presence" in fitted.channels:
            self.figures["calibration_slope"], self.figures["calibration_offset"] = fitted.calibration
        return self.figures.pop("val_score")


class FiguresHandler(IgniteMetricHandler):
    """A handler that adds its metric's ``figures``, if it has any, to the engine's metrics."""

    def compute(self) -> Any:
        value = super().compute()
        if self._engine:
            self._engine.state.metrics.update(getattr(self.metric_fn, "figures", {}))
        return value


class PolypMetricHandler(FiguresHandler):
    """``PolypMetric`` for an engine's ``key_val_metric`` or ``additional_metrics``.

    Args:
        metric: one of ``PolypMetric``'s, or ``score`` for ``OperatingPointMetric``, whose figures join the engine's.
        output_transform: takes ``engine.state.output`` to ``(y_pred, y)``, as ``monai.handlers.from_engine`` does.
        save_details: keep each image's value in ``engine.state.metric_details``. ``score`` has none.
    """

    def __init__(
        self,
        metric: str = "dice",
        protocol: str = "fixed",
        output_transform: Callable[[Any], Sequence[Any]] = lambda output: output,
        save_details: bool = True,
    ) -> None:
        function: Any = OperatingPointMetric() if metric == "score" else PolypMetric(metric, protocol)
        super().__init__(function, output_transform=output_transform, save_details=save_details and metric != "score")
