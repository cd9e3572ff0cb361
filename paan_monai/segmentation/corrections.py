"""Correcting a mask with clicks and a box, one prompt at a time.

The click head says what the polyp is in a window around it. The rules here choose that window, and take only so much
of the answer as the prompt asks for, so they hold whatever the head says.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np

from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.prepare import prepare_mask
from paan_monai.segmentation.prompts import GRID, Click, draw_prompts

ZOOM = 1.7  # a window's side, in sides of the polyp
WIDEST = 3.0  # the same, for a window that is still good
SMALLEST_WINDOW = 1 / 8  # of the field of view's longer side
ATTEMPTS = 3  # windows tried for one click
SURE = 8.0  # no logit counts for more
REACH = 3.0  # nothing changes further from a click than this times the root of the correction's area
CRUMB = 0.05  # of a correction's area: a smaller piece that it would cut off goes with it


class Step(NamedTuple):
    """A prompt, the window in which it was answered, and the mask after it, as bits."""

    prompt: Box | Click
    window: Box
    bits: np.ndarray


class Corrector:
    """Corrects masks of one frame. ``head`` takes a window and its prompts to (GRID, GRID) logits."""

    def __init__(self, head: Callable[[Box, np.ndarray], np.ndarray], field_of_view: Box) -> None:
        self.head, self.field_of_view = head, field_of_view
        self._last: tuple[bytes, list[Step]] = b"", []

    def __call__(self, start: np.ndarray, box: Box | None, clicks: Sequence[Click]) -> np.ndarray:
        """A copy of the (H, W) bool mask with the box applied, and then each click that the mask does not yet obey.

        No step undoes an earlier click. Clients send all prompts again with each new one, so the steps are kept.
        """
        mask, key, (last_key, known) = start.copy(), np.packbits(start).tobytes(), self._last
        known = known if key == last_key else []
        steps: list[Step] = []
        waiting = (click for _ in clicks for click in [c for c in clicks if mask[c.y, c.x] != c.polyp][:1])
        prompts: Iterable[Box | Click] = chain([box] if box else [], waiting)
        for prompt in prompts:
            if known and known[0].prompt == prompt:
                step, *known = known
                mask = np.unpackbits(step.bits, count=mask.size).view(bool).reshape(mask.shape)
            else:
                window = self._box(mask, prompt) if isinstance(prompt, Box) else self._click(mask, prompt, steps)
                step, known = Step(prompt, window, np.packbits(mask)), []
            steps.append(step)
        self._last = key, steps
        return mask

    def _box(self, mask: np.ndarray, box: Box) -> Box:
        """Draw the polyp in the box into ``mask``, in place of the regions that stood for it. Returns the window."""
        window = self._window(box)
        logits = self._ask(window, draw_prompts(np.zeros((GRID, GRID)), window, [], box))
        logits = _moved(box, -window.left, -window.top).crop(logits)
        labels, areas = _regions(logits >= min(0, np.quantile(logits[::4, ::4], 0.8)))  # a box is never left empty
        polyp = (areas >= CRUMB * areas.max())[labels]
        labels, areas = _regions(mask)
        shared = np.bincount(box.crop(labels)[polyp], minlength=len(areas))
        for label in np.flatnonzero(shared[1:] >= np.minimum(areas[1:], polyp.sum()) / 2):
            mask[labels == label + 1] = False
        box.crop(mask)[polyp] = True
        return window

    def _click(self, mask: np.ndarray, click: Click, steps: Sequence[Step]) -> Box:
        """Mend the error under the click in ``mask``. Returns the window.

        The size of a polyp that is not in the mask yet is unknown, so the first look is at the whole field of view.
        """
        earlier = [step.prompt for step in steps if isinstance(step.prompt, Click)]
        pixel = Box(click.x, click.y, click.x + 1, click.y + 1)
        near = _region_near(mask, click)
        polyp = (near or self.field_of_view).union(pixel)
        window = steps[-1].window if steps else None
        for _ in range(ATTEMPTS):
            if window is None or not self._suits(window, polyp):
                window = self._window(polyp)
            prompts = draw_prompts(prepare_mask(mask, window, GRID) / 255, window, [*earlier, click], None)
            moved = [Click(x - window.left, y - window.top, is_polyp) for x, y, is_polyp in [click, *earlier]]
            changes = _correction(window.crop(mask), self._ask(window, prompts), *moved)
            polyp = _moved(_bounds(changes.view(np.uint8)), window.left, window.top).union(near or pixel)
            if self._suits(window, polyp):
                break
        assert window
        window.crop(mask)[changes] = click.polyp
        return window

    def _ask(self, window: Box, prompts: np.ndarray) -> np.ndarray:
        """The head's logits for each pixel of the window."""
        logits = self.head(window, prompts).clip(-SURE, SURE)
        return cv2.resize(logits, (window.width, window.height), interpolation=cv2.INTER_LINEAR)

    def _window(self, polyp: Box) -> Box:
        """A square around the polyp, cut to the field of view. Like polyps get the same one, and share its features."""
        field = self.field_of_view.union(polyp)
        side = 2 ** (round(4 * math.log2(self._side(polyp, ZOOM))) / 4)
        sides = np.minimum(math.ceil(side), [field.width, field.height])
        corner = np.rint((np.add(polyp[:2], polyp[2:]) - sides) * 8 / side) * side / 16
        corner = corner.astype(int).clip(field[:2], field[2:] - sides)
        return Box(*corner.tolist(), *(corner + sides).tolist()).union(polyp)

    def _suits(self, window: Box, polyp: Box) -> bool:
        """Whether the window shows the polyp large enough, with a margin wherever the field of view has one."""
        field, margin = self.field_of_view.union(polyp), np.array([-1, -1, 1, 1]) * math.ceil(self._side(window, 0.03))
        wanted = Box(*(polyp + margin).clip(field[:2] * 2, field[2:] * 2).tolist())
        return window.union(wanted) == window and max(window.width, window.height) <= 1.1 * self._side(polyp, WIDEST)

    def _side(self, polyp: Box, zoom: float) -> float:
        field = self.field_of_view
        return zoom * max(polyp.width, polyp.height, SMALLEST_WINDOW / ZOOM * max(field.width, field.height))


def _correction(mask: np.ndarray, logits: np.ndarray, click: Click, *earlier: Click) -> np.ndarray:
    """The pixels of a window that the click turns: one piece, which holds the click and no earlier, opposite one."""
    rows, columns = (np.arange(side, dtype=np.float32) for side in mask.shape)

    def squared_distances(to: Click) -> np.ndarray:
        return ((rows - to.y) ** 2)[:, None] + (columns - to.x) ** 2

    distances, support = squared_distances(click), logits if click.polyp else -logits
    if (doubt := 1 - support[click.y, click.x]) > 0:  # the click overrules the head around it
        support = support + doubt * np.exp(distances * (-((GRID / 6) ** 2) / mask.size))
    free = mask != click.polyp
    piece = _piece(free & (support > 0), click)
    piece &= support > SURE * (distances / (REACH**2 * np.count_nonzero(piece))) ** 2
    opposed = [
        each for each in earlier if each.polyp != click.polyp and 0 <= each.x < len(columns) and 0 <= each.y < len(rows)
    ]
    for other in opposed:
        if piece[other.y, other.x]:
            piece &= distances < squared_distances(other)
    piece = _piece(piece, click)
    labels, areas = _regions(free & ~piece)
    crumbs = areas < CRUMB * np.count_nonzero(piece)
    crumbs[[0, *(labels[other.y, other.x] for other in opposed)]] = False
    for edge in (labels[0], labels[-1], labels[:, 0], labels[:, -1]):  # it may go on outside the window
        crumbs[edge] = False
    return _piece(piece | crumbs[labels], click) if crumbs.any() else piece


def _piece(mask: np.ndarray, click: Click) -> np.ndarray:
    """The region of a bool mask that holds the click."""
    return cv2.floodFill(mask.astype(np.uint8), None, (click.x, click.y), 2)[1] == 2


def _regions(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's label and each label's area. The background is 0, and has no area."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return labels, np.append(0, statistics[1:, cv2.CC_STAT_AREA])


def _region_near(mask: np.ndarray, click: Click) -> Box | None:
    """The box of the region that the click lies in, or else nearest to, within half of its size."""
    near = []
    for outline in cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        box, gap = _bounds(outline), -cv2.pointPolygonTest(outline, (click.x, click.y), True)
        if gap <= max(box.width, box.height) / 2:
            near.append((gap, box))
    return min(near)[1] if near else None


def _bounds(points_or_mask: np.ndarray) -> Box:
    left, top, width, height = cv2.boundingRect(points_or_mask)
    return Box(left, top, left + width, top + height)


def _moved(box: Box, right: int, down: int) -> Box:
    return Box(box.left + right, box.top + down, box.right + right, box.bottom + down)
