"""Training the click head: windows whose features are computed once, and an annotator who makes new prompts in them."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from ignite.engine import Engine, Events
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from paan_monai.errors import InputError, at_least
from paan_monai.networks.clicks import WindowEncoder
from paan_monai.segmentation.field_of_view import Box, find_field_of_view
from paan_monai.segmentation.prepare import prepare_mask, resize_square
from paan_monai.segmentation.prompts import GRID, Click, draw_prompts
from paan_monai.segmentation.settings import Model
from paan_monai.workflow.inferers import MixedPrecisionInferer
from paan_monai.workflow.transforms import LoadImageFramed

SIDE = 2 * GRID  # of a window's stored pixels and truth
WHOLE = Box(0, 0, GRID, GRID)
BATCH = 8  # windows augmented and encoded at once
SPECK = 0.05  # of a mask's largest region: a smaller one is no polyp of its own


class Window(NamedTuple):
    """A view of one polyp: (C, h, w) int8 features in sixteenths, and (3, SIDE, SIDE) RGB and its truth in uint8."""

    features: Tensor
    pixels: Tensor
    truth: np.ndarray


def new_head_file(model: Model, output_dir: Any) -> Path:
    """Where to save: in ``output_dir``, or else beside the model's weights, where ``Segmenter`` looks for it."""
    path = Path(str(output_dir), model.click_head.name) if output_dir else model.click_head
    if path.exists():
        raise InputError(f"{path}: it exists, and is never written over. Remove it, or give another --output_dir.")
    return path


@torch.no_grad()
def encode_windows(
    items: Sequence[dict[str, str]],
    encoder: WindowEncoder,
    views: int,
    transforms: Sequence[Callable[[Any], Any]],
    precision: str,
    seed: int,
) -> list[Window]:
    """``views`` random windows of each frame that has a polyp. ``transforms`` change the colours of a batch."""
    at_least(1, whole=True, views=views)
    random, infer, device = (
        np.random.default_rng(seed),
        MixedPrecisionInferer(precision),
        next(encoder.parameters()).device,
    )
    windows, waiting = [], []
    labelled = [item for item in items if item.get("label")]
    for number, item in enumerate(tqdm(labelled, "Encoding", unit="frame", mininterval=1), 1):
        pair = LoadImageFramed(["image", "label"])(item)
        field = find_field_of_view(pair["image"])
        if (truth := np.ascontiguousarray(field.crop(pair["label"]))).any():
            waiting += [_view(field.crop(pair["image"]), truth, encoder.size, random) for _ in range(views)]
        if waiting and (len(waiting) >= BATCH or number == len(labelled)):
            batch = {
                "image": torch.from_numpy(np.stack([rgb for rgb, _ in waiting])).to(device).permute(0, 3, 1, 2) / 255
            }
            for transform in transforms:
                batch = transform(batch)
            features = (infer(batch["image"], encoder) * 16).round().to("cpu", torch.int8)
            pixels = (F.interpolate(batch["image"], SIDE, mode="bilinear") * 255).round().to("cpu", torch.uint8)
            windows += [
                each for each in map(Window, features, pixels, (mask for _, mask in waiting)) if each.truth.max() > 127
            ]
            waiting = []
    if not windows:
        raise InputError("no training frame has a polyp. Give --dataset_dir a folder with images and their masks.")
    return windows


def _view(rgb: np.ndarray, truth: np.ndarray, size: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One polyp from close by, or the whole field of view, as a first click sees it. It is turned and mirrored."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(truth.view(np.uint8))
    areas = statistics[1:, cv2.CC_STAT_AREA]
    chosen = 1 + random.choice(np.flatnonzero(areas >= SPECK * areas.max()))
    corner, extent, frame = statistics[chosen, :2], statistics[chosen, 2:4], np.array(truth.shape[::-1])
    close = random.random() < 0.75
    side = max(extent.max(), 16) * math.exp(random.uniform(0.25, 1.05)) if close else frame * random.uniform(0.85, 1.1)
    sides = np.clip(side * random.uniform(0.9, 1.1, 2), extent, frame).astype(int)
    start = np.clip(corner - (sides - extent) * random.uniform(0.25, 0.75, 2), 0, frame - sides).astype(int)
    window = Box(*start.tolist(), *(start + sides).tolist())
    pixels = window.crop(rgb)
    if close and random.random() < 0.25:  # as few pixels as a small polyp has
        pixels = resize_square(pixels, int(random.integers(56, 128)))
    turns, mirror = int(random.integers(4)), random.choice([1, -1])
    pair = resize_square(pixels, size), prepare_mask(labels == chosen, window, SIDE)
    return np.rot90(pair[0], turns)[::mirror].copy(), np.rot90(pair[1], turns)[::mirror].copy()


class SimulatedAnnotator(torch.utils.data.Dataset):
    """Each window with a new prompt: a box, a first click, or a click on an error.

    The errors are the head's own, from its last answer in that window, and made ones, since a backbone makes few on
    the frames that it was trained on. As a trainer's handler, this takes note of the answers.
    """

    def __init__(self, windows: Sequence[Window], seed: int) -> None:
        self.windows, self.random = windows, np.random.default_rng(seed)
        self.answers: dict[int, np.ndarray] = {}
        self.clicks: dict[int, list[Click]] = {}

    def __len__(self) -> int:
        return len(self.windows)

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._remember)

    def _remember(self, engine: Any) -> None:
        masks = (engine.state.output["pred"].detach()[:, 0] > 0).cpu().numpy()
        self.answers |= {
            index: mask for index, mask in zip(engine.state.batch["index"].tolist(), masks, strict=True) if index >= 0
        }

    def __getitem__(self, index: int) -> dict[str, Any]:
        window, random = self.windows[index], self.random
        target = cv2.resize(window.truth, (GRID, GRID), interpolation=cv2.INTER_AREA) / np.float32(255)
        polyp = target >= min(0.5, float(target.max()))
        mask, clicks, box, real = np.zeros_like(polyp), [], None, True
        task = random.choice(["box", "first", "own", "made", "other", "false"], p=[0.27, 0.2, 0.3, 0.1, 0.08, 0.05])
        if task == "box":
            box = self._box(window.truth)
        elif task == "own" and index in self.answers:
            mask, clicks = self.answers[index], self.clicks[index] if random.random() < 0.7 else []
        elif task == "made":
            mask = self._spoil(polyp)
        elif task == "other":  # the annotator sees another outline than the features do
            mask, target, real = polyp, self._spoil(polyp).astype(np.float32), False
        elif task == "false":  # the annotator takes it for no polyp at all
            mask, target, real = polyp, np.zeros_like(target), False
        if box is None:
            truth = polyp if real else target > 0
            if np.array_equal(mask, truth):
                mask = np.zeros_like(truth) if truth.any() else polyp
            clicks = [*clicks, self._click(mask, truth)]
        if real:
            self.clicks[index] = clicks
        soft = (
            cv2.blur(mask.astype(np.float32), (2, 2), anchor=tuple(random.integers(2, size=2).tolist()))
            if random.random() < 0.5
            else mask
        )
        return {
            "features": window.features.permute(1, 2, 0),
            "pixels": window.pixels,
            "prompts": draw_prompts(soft, WHOLE, clicks, box),
            "label": target[None],
            "index": index if real else -1,
        }

    def _box(self, truth: np.ndarray) -> list[float]:
        """The exact box, or one as loose as people draw them."""
        x, y, width, height = (each * GRID / SIDE for each in cv2.boundingRect((truth > 127).view(np.uint8)))
        slack = self.random.normal(0.04, 0.06, 4).clip(-0.2) * self.random.choice([0, 0.4, 1], p=[0.6, 0.2, 0.2])
        return (np.array([x, y, x + width, y + height]) + slack * [-width, -height, width, height]).tolist()

    def _spoil(self, polyp: np.ndarray) -> np.ndarray:
        """The outline moved in and out by smooth noise, and often with an ellipse added or cut away."""
        random, radius = self.random, math.sqrt(polyp.sum() / math.pi)
        noise = random.normal(0, radius * random.uniform(0, 0.25), (random.integers(3, 8),) * 2)
        spoilt = (
            depth(polyp)
            - cv2.distanceTransform((~polyp).view(np.uint8), cv2.DIST_L2, 5)
            + cv2.resize(noise, (GRID, GRID), interpolation=cv2.INTER_CUBIC)
            > 0
        )
        if random.random() < 0.75:
            y, x = random.choice(np.argwhere(depth(polyp) == 1)) + random.normal(0, 0.3 * radius, 2)
            axes = (radius * random.uniform(0.5, 2.2, 2)).tolist()
            cv2.ellipse(
                spoilt.view(np.uint8), ((x, y), axes, random.uniform(0, 180)), int(random.integers(2)), cv2.FILLED
            )
        return spoilt

    def _click(self, mask: np.ndarray, truth: np.ndarray) -> Click:
        """At the deepest point of the error, or less exactly."""
        depths = np.maximum(depth(truth & ~mask), depth(mask & ~truth))
        places = np.argwhere(depths >= depths.max() * min(1, self.random.uniform(0.3, 1.7)))
        y, x = places[self.random.choice(len(places))]
        return Click(int(x), int(y), bool(truth[y, x]))


def depth(mask: np.ndarray) -> np.ndarray:
    """Each pixel's distance to the nearest one outside the (H, W) bool mask, or outside the frame."""
    return cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]


def prepare_batch(batch: dict[str, Tensor], device: Any, *_: Any, **__: Any) -> tuple[Any, ...]:
    """A trainer's ``prepare_batch``.

    Fine-tuning changes the backbone's deeper maps most, and on a missed polyp they mislead. So the last one or two
    of the three are at times hidden, and the head learns to do without them.
    """
    features = batch["features"].to(device).bfloat16()
    shown = torch.rand(len(features), 1, device=device) >= torch.tensor([0, 0.15, 0.35], device=device)
    features *= (shown.bfloat16() / 16).repeat_interleave(features.shape[3] // 3, dim=1)[:, None, None]
    pixels, prompts = (batch[key].to(device, memory_format=torch.channels_last) for key in ("pixels", "prompts"))
    return (features.permute(0, 3, 1, 2), pixels / 255, prompts), batch["label"].to(device)


class HeadInferer(MixedPrecisionInferer):
    """The same for a network with several inputs."""

    def __call__(self, inputs: Sequence[Tensor], network: nn.Module) -> Any:  # type: ignore[override]
        features, *others = inputs

        def run(maps: Tensor) -> Tensor:
            return network(maps if torch.is_autocast_enabled(maps.device.type) else maps.float(), *others)

        return super().__call__(features, run)  # type: ignore[arg-type]
