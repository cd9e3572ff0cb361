from pathlib import Path

import numpy as np
import pytest

from paan_monai.data.synthetic import draw_frame
from paan_monai.imaging.pictures import write_picture
from paan_monai.runtime import segmenter as segmenter_module
from paan_monai.segmentation.prepare import prepare_frame
from paan_monai.segmentation.settings import Model, ModelSettings


class ByColour:
    """In place of a network, so that the right mask is known: synthetic polyps are the only thing rich in green."""

    precision, workers = "float32", 2

    def logits(self, rgb, box, *, many):
        return (prepare_frame(rgb, 128, box).pixels[..., 1].astype(np.float32) - 150) / 8


@pytest.fixture
def make_segmenter(monkeypatch):
    monkeypatch.setattr(segmenter_module, "_load_backend", lambda *_: ByColour())
    model = Model(Path("by-colour"), ModelSettings(network={}, input_size=128))
    return lambda **options: segmenter_module.Segmenter(model, device="cpu", **options)


@pytest.fixture
def segmenter(make_segmenter):
    return make_segmenter()


@pytest.fixture
def stills(tmp_path):
    """A folder of four frames, of which the last has no polyp."""
    for seed, name in enumerate("abcd"):
        write_picture(tmp_path / "in" / f"{name}.png", draw_frame(seed, polyp=name != "d")[0])
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
