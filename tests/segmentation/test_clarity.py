import cv2
import numpy as np
import pytest

from paan_monai.segmentation.clarity import clarity
from paan_monai.segmentation.field_of_view import Box

VIEW, POLYP = Box(0, 0, 400, 400), Box(120, 120, 280, 280)
GRAIN = cv2.resize(np.random.default_rng(0).uniform(0.85, 1.15, (50, 50)), (400, 400), interpolation=cv2.INTER_CUBIC)
SHARP = (GRAIN[..., None] * (200, 120, 90)).clip(0, 255).astype(np.uint8)
BLURRED = cv2.GaussianBlur(SHARP, (0, 0), 5)
SPARKLING = BLURRED.copy()
SPARKLING[::40, ::40] = SPARKLING[1::40, ::40] = 255


@pytest.mark.parametrize(
    ("rgb", "polyp"),
    [
        (BLURRED, POLYP),
        (SPARKLING, POLYP),
        (SHARP // 3, POLYP),
        (cv2.convertScaleAbs(SHARP, alpha=2.6), POLYP),
        (SHARP, Box(0, 120, 160, 280)),
        (SHARP, Box(190, 190, 210, 210)),
    ],
    ids=["blurred", "blurred with glare", "dark", "overexposed", "cut off", "far away"],
)
def test_a_sharp_well_lit_whole_polyp_is_clearest(rgb, polyp):
    assert 0 <= clarity(rgb, polyp, VIEW) < clarity(SHARP, POLYP, VIEW) / 2
