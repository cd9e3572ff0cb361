"""Frames as a video processor records them: on a canvas, beside a text panel and insets."""

import cv2
import numpy as np

from paan_monai.data.synthetic import draw_frame
from paan_monai.segmentation.field_of_view import Box

PANEL_RIGHT = 420  # the text ends before this column


def on_screen(view, *, level=0, noise=0, inset=None, quality=None, left=560, shape=(1080, 1920)):
    """The view on a canvas, and where it lies. ``inset`` is "apart" (a small copy) or "touching" (a scope guide)."""
    canvas = np.full((*shape, 3), level, np.uint8)
    for line in range(10):
        cv2.putText(canvas, "DOE JANE 1961-02-03", (20, 60 + 48 * line), 0, 1.0, (235, 235, 235), 2)
    top = (shape[0] - len(view)) // 2
    box = Box(left, top, left + view.shape[1], top + len(view))
    if inset == "apart":
        canvas[700:1040, 30:440] = cv2.resize(view, (410, 340))
    if inset == "touching":
        canvas[700 : box.bottom, left - 400 : left] = (60, 190, 160)
    if noise:
        grain = np.random.default_rng(0).standard_normal((shape[0] // 4, shape[1], 3), np.float32) * noise
        canvas = (canvas + np.tile(grain, (4, 1, 1))).clip(0, 255).astype(np.uint8)
    box.crop(canvas)[:] = view
    if quality:
        canvas = cv2.imdecode(cv2.imencode(".jpg", canvas[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1)
        canvas = canvas[..., ::-1].copy()
    return canvas, box


MUCOSA = draw_frame(3, (600, 700))[0][60:-60, 70:-70]  # without its corners
WHITE, TEAL = (235, 235, 235), (60, 190, 160)
PLACE = Box(420, 70, 1120, 650)  # of the view on a 1280x720 screen
GUIDE, THUMBNAIL = Box(150, 450, 420, 650), Box(280, 70, 430, 200)
LAYOUTS = {
    "black": {},
    "video black": {"ground": 16},
    "warm": {"ground": (20, 16, 16)},
    "grey": {"ground": 90},
    "blue": {"ground": (10, 30, 120)},
    "brown": {"ground": (110, 60, 30)},
    "faint text": {"ground": 16, "ink": (60, 60, 60)},
    "red text": {"ink": (230, 30, 30)},
    "dark on grey": {"ground": 200, "ink": (0, 0, 0)},
    "dark on white": {"ground": 255, "ink": (0, 0, 0)},
    "blue panel": {"panels": [(Box(0, 0, 420, 720), (20, 40, 140))]},
    "orange panel": {"panels": [(Box(0, 0, 420, 720), (200, 110, 30))]},
    "shaded panel": {"panels": [(Box(0, 0, 420, 720), np.linspace((0, 20, 60), (30, 90, 200), 720)[:, None])]},
    "bar": {"panels": [(Box(0, 650, 1280, 720), np.linspace((30, 60, 60), (70, 110, 110), 70)[:, None])]},
    "touching inset": {"panels": [(GUIDE, TEAL)]},
    "overlapping inset": {"panels": [(GUIDE._replace(right=560), TEAL)]},
    "picture inset": {"panels": [(GUIDE._replace(right=470), None)]},
    "two insets": {"ground": 16, "panels": [(GUIDE._replace(right=500), TEAL), (THUMBNAIL, None)]},
    "two pictures": {"panels": [(GUIDE._replace(right=470), None), (THUMBNAIL._replace(right=520), None)]},
}


def draw_screen(view, *, ground=0, ink=WHITE, panels=(), round_view=False):
    """A screen with text beside, above and below the view and in its corners; where the text is; where the tissue is.

    ``panels`` are boxes, each with its colours, or with None for a small copy of the view. Within the view's
    box such a copy passes for tissue, so no text is drawn on it or at its very edge there.
    """
    canvas, tissue = np.full((720, 1280, 3), ground, np.uint8), np.zeros((720, 1280), bool)
    x, y = np.abs(np.meshgrid(np.linspace(-1, 1, PLACE.width), np.linspace(-1, 1, PLACE.height)))
    PLACE.crop(tissue)[:] = np.hypot(x, y / 1.1) <= 1 if round_view else x + y <= 1.55
    PLACE.crop(canvas)[PLACE.crop(tissue)] = cv2.resize(view, (PLACE.width, PLACE.height))[PLACE.crop(tissue)]
    bare = tissue.copy()
    for box, colours in panels:
        box.crop(bare)[:] = False
        if colours is None:
            bare[box.top - 12 : box.bottom + 12, box.left : box.right + 12] = True
        box.crop(canvas)[:] = cv2.resize(view, (box.width, box.height)) if colours is None else colours
        box.crop(tissue)[:] = False
    text = np.zeros(tissue.shape, np.uint8)
    for top in range(40, 700, 45):
        cv2.putText(text, "DOE JANE 1961-02-03", (100, top), 0, 0.9, 1, 2)
    for place in (600, 50), (600, 690):
        cv2.putText(text, "DOE JANE 1961-02-03", place, 0, 0.9, 1, 2)
    for place in (424, 90), (1060, 90), (424, 645), (1060, 645):
        cv2.putText(text, "JANE", place, 0, 0.7, 1, 2)
    text = text > 0
    near = np.s_[PLACE.top - 15 : PLACE.bottom + 15, PLACE.left - 15 : PLACE.right + 15]
    text[near] &= ~bare[near]
    canvas[text] = ink
    return canvas, text, tissue


def compressed(rgb, quality=70):
    grain = np.random.default_rng(0).standard_normal((len(rgb) // 4, *rgb.shape[1:]), np.float32) * 2
    noisy = cv2.add(rgb, np.tile(grain, (4, 1, 1)), dtype=cv2.CV_8U)
    return cv2.imdecode(cv2.imencode(".jpg", noisy[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1)[
        ..., ::-1
    ].copy()
