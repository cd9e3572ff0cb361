"""The shipped weights, on validation frames, against the figures of the model card."""

import numpy as np
import pytest

from paan_monai import Segmenter
from paan_monai.data.layouts import find_data
from paan_monai.data.synthetic import write_synthetic
from paan_monai.imaging.masks import read_mask
from paan_monai.metrics.scores import summarise
from paan_monai.runtime.scoring import score_samples
from paan_monai.segmentation.settings import find_model
from paan_monai.workflow.launch import train


@pytest.mark.parametrize(("name", "dice", "alarmed"), [("accurate", 0.863, 3), ("fast", 0.838, 3)])
def test_weights_and_processing_have_not_drifted_apart(real_data, name, dice, alarmed):
    segment = Segmenter(name, device="cpu", precision="float32")
    pairs = [
        (segment(s.image).mask, read_mask(s.mask)) for s in find_data(real_data / "other-clinic/PolypGen-C6").training
    ]
    dices = [2 * (mask & truth).sum() / (mask.sum() + truth.sum()) for mask, truth in pairs if truth.any()]
    assert np.mean(dices) == pytest.approx(dice, abs=0.004)
    alarms = [segment(path).mask.any() for path in sorted((real_data / "polyp-free/train/seq19").iterdir())]
    assert sum(alarms) == pytest.approx(alarmed, abs=1)


def test_fine_tuning_on_some_synthetic_frames_improves_the_others(tmp_path):
    train(write_synthetic(tmp_path / "some", 8), tmp_path / "run", finetune="fast", epochs=6, val_fraction=0)
    others = find_data(write_synthetic(tmp_path / "others", 16, seed=1)).training
    before, after = (summarise(score_samples(Segmenter(model), others)).dice for model in ("fast", tmp_path / "run"))
    assert after > max(0.9, before)


def test_the_weights_are_within_their_sizes():
    accurate, fast = (find_model(name).weights.stat().st_size for name in ("accurate", "fast"))
    assert accurate < 50e6 and accurate + fast < 60e6
