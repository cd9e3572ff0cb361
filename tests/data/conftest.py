import itertools

import cv2
import numpy as np
import pytest

from paan_monai.data.samples import Sample
from paan_monai.data.synthetic import draw_frame


@pytest.fixture
def put(tmp_path):
    """Write a new frame and its mask under tmp_path, and give their Sample. Either name may be None."""
    seeds = itertools.count(1000)

    def write(image, mask=None, *, group=None, pixels=None, shape=(48, 64)):
        frame, truth = pixels or draw_frame(next(seeds), shape, polyp=mask is not None)
        for name, array in ((image, frame[..., ::-1]), (mask, truth * np.uint8(255))):
            if name:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_bytes(cv2.imencode("." + name.rpartition(".")[2], array)[1])
        return image and Sample(tmp_path / image, mask and tmp_path / mask, group, image.rpartition(".")[0])

    return write


@pytest.fixture
def film():
    """Draw a shot: a camera that jumps about in one scene of its own tint, so that few of its frames are alike."""

    def draw(seed, count):
        rng = np.random.default_rng(seed)
        scene, truth = draw_frame(seed, (96, 128))
        scene = (scene * [1, 0.7 + 0.2 * (seed % 4), 0.5 + 0.3 * (seed % 3)]).clip(0, 255).astype(np.uint8)
        corners = rng.integers(8, 25, (count, 2))
        return [(scene[y : y + 64, x : x + 96], truth[y : y + 64, x : x + 96]) for y, x in corners]

    return draw
