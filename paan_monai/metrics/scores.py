"""Score one image under a protocol, and average a set of images."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from paan_monai.errors import InputError
from paan_monai.metrics import formulas
from paan_monai.metrics.protocols import read_under

METRICS = {
    "dice": "Dice",
    "iou": "IoU",
    "mae": "MAE",
    "weighted_f": "Weighted F",
    "s_measure": "S",
    "e_mean": "E mean",
    "e_max": "E max",
}


@dataclass(frozen=True, kw_only=True, slots=True)
class ImageScores:
    """One image's scores.

    Attributes:
        polyp_share: the part of the frame that is polyp, 0..1.
        marked_share: the part that is marked: by the mask under ``fixed``, else by the rescaled map cut at 0.5.
        dice_curve: (256,) Dice at each 8-bit threshold.
        e_curve: the E-measure at each threshold of the protocol: (1,) under ``fixed``, else (256,).
    """

    protocol: str
    dice: float
    iou: float
    mae: float
    weighted_f: float
    s_measure: float
    e_mean: float
    polyp_share: float
    marked_share: float
    dice_curve: np.ndarray = field(repr=False, compare=False)
    e_curve: np.ndarray = field(repr=False, compare=False)

    @property
    def e_max(self) -> float:
        """This image's own best. A set's E max is not the mean of these: it has one threshold for all images."""
        return float(self.e_curve.max())

    @property
    def counted(self) -> bool:
        """Whether the image enters a set's means. Under ``fixed``, polyp-free frames are reported apart."""
        return self.polyp_share > 0 or self.protocol != "fixed"


@dataclass(frozen=True, kw_only=True)
class Summary:
    """A set's mean scores, which are None where no image is counted.

    Attributes:
        count: the images in the means.
        polyp_free: the frames whose mask is empty.
        false_alarms: those of them in which anything is marked.
    """

    protocol: str
    count: int
    dice: float | None = None
    iou: float | None = None
    mae: float | None = None
    weighted_f: float | None = None
    s_measure: float | None = None
    e_mean: float | None = None
    e_max: float | None = None
    polyp_free: int
    false_alarms: int
    false_alarm_rate: float | None

    @property
    def has_polyps(self) -> bool:
        """Under ``fixed``, ``count`` leaves the polyp-free frames out. Under the other protocols it holds them."""
        return self.count > (0 if self.protocol == "fixed" else self.polyp_free)


def as_binary(mask: np.ndarray, shape: tuple[int, ...], what: str) -> np.ndarray:
    """Check that a mask is bool and of this (H, W) shape, and give it as the uint8 0/1 array that OpenCV takes."""
    if len(shape) != 2 or 0 in shape or mask.shape != shape:
        raise InputError(f"a prediction and its {what} must have one shape (H, W), got {shape} and {mask.shape}")
    if mask.dtype != bool:
        raise InputError(f"the {what} must be a bool array, got {mask.dtype}. Read files with imaging.masks.read_mask.")
    binary = np.ascontiguousarray(mask).view(np.uint8)
    return binary if binary.max() <= 1 else np.minimum(binary, 1)  # Pillow's True is the byte 255.


def score_image(
    prediction: np.ndarray, truth: np.ndarray, protocol: str = "fixed", mask: np.ndarray | None = None
) -> ImageScores:
    """Score a prediction at its mask's resolution.

    Args:
        prediction: (H, W) uint8 in 0..255, or float in 0..1, which is rounded to 8 bits as a saved map is.
        truth: (H, W) bool.
        protocol: ``fixed``, ``pranet`` or ``uacanet``.
        mask: (H, W) bool, the mask that the product gives. Under ``fixed``, Dice, IoU and E are this mask's;
            without it, those of the prediction cut at 0.5.
    """
    truth = as_binary(truth, prediction.shape, "truth")
    reading = read_under(prediction, protocol)
    histograms = formulas.quadrant_histograms(reading.codes, truth)
    histogram = histograms.sum(axis=0)
    swept = formulas.sweep(histogram, reading.values)
    hits, marked = histogram[1] @ (reading.values >= 0.5), histogram.sum(axis=0) @ (reading.values >= 0.5)
    if protocol == "fixed" and mask is not None:
        mask = as_binary(mask, prediction.shape, "mask")
        hits, marked = np.count_nonzero(mask & truth), np.count_nonzero(mask)
    counts = swept._replace(hits=np.array([hits]), marked=np.array([marked])) if protocol == "fixed" else swept
    e_curve = formulas.e_measure(counts)
    return ImageScores(
        protocol=protocol,
        dice=float(formulas.dice(counts).mean()),
        iou=float(formulas.iou(counts).mean()),
        mae=formulas.mae(histogram, reading.values),
        weighted_f=formulas.weighted_f(reading, truth, histogram[0]),
        s_measure=formulas.s_measure(histograms, reading.values),
        e_mean=float(e_curve.mean()),
        polyp_share=float(swept.polyp / swept.total),
        marked_share=float(marked / swept.total),
        dice_curve=formulas.dice(swept).astype(np.float32),
        e_curve=e_curve,
    )


def metric_columns(scores: Iterable[ImageScores]) -> dict[str, np.ndarray]:
    """Each metric's value in every counted image, so that a column's mean is the set's score. Empty if none counts.

    ``e_max`` holds each image's E-measure at the threshold where the set's mean curve peaks.
    """
    counted = [image for image in scores if image.counted]
    if not counted:
        return {}
    columns = {name: np.array([getattr(image, name) for image in counted]) for name in METRICS if name != "e_max"}
    curves = np.array([image.e_curve for image in counted])
    return columns | {"e_max": curves[:, curves.mean(axis=0).argmax()]}


def summarise(scores: Iterable[ImageScores]) -> Summary:
    """Average the scores of a set's images, all taken under one protocol."""
    scores = list(scores)
    protocols = {image.protocol for image in scores}
    if len(protocols) != 1:
        raise InputError(f"expected the scores of one or more images under one protocol, got {sorted(protocols)}")
    alarms = [image.marked_share > 0 for image in scores if not image.polyp_share]
    return Summary(
        protocol=protocols.pop(),
        count=sum(image.counted for image in scores),
        **{name: float(column.mean()) for name, column in metric_columns(scores).items()},
        polyp_free=len(alarms),
        false_alarms=sum(alarms),
        false_alarm_rate=sum(alarms) / len(alarms) if alarms else None,
    )
