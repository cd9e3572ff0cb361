"""The shipped weights, on validation frames, against the figures of the model card."""

import shutil
import sys
from pathlib import Path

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
from tests.bundle.commands import run

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("name", "dice", "alarmed"), [("accurate", 0.867, 6), ("fast", 0.832, 2)])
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


def test_the_quickstart_draws_a_picture_and_says_it_is_synthetic(tmp_path):
    printed = run([sys.executable, ROOT / "scripts/quickstart.py", "-o", tmp_path, "--frames=10", "--epochs=1"])
    assert "SYNTHETIC" in printed and "Dice" in printed and (tmp_path / "picture.png").exists()


@pytest.mark.skipif(not (ROOT / ".git").exists() or not shutil.which("git"), reason="needs a git checkout")
def test_installed_from_git_it_trains_and_predicts(tmp_path, monkeypatch):
    """pip builds the wheel from the last commit, and installs that."""
    run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", f"git+{ROOT.as_uri()}"])
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.chdir(tmp_path)
    where = run([sys.executable, "-c", "from paan_monai.locations import bundle_root; print(bundle_root())"])
    assert Path(where.strip()) == tmp_path / "site" / "paan_monai" / "bundle"
    assert list((tmp_path / "site").glob("*.dist-info/licenses/bundle/models/LICENSE"))
    paan, data = tmp_path / "site" / "bin" / "paan", write_synthetic(tmp_path / "data", 4)
    run([paan, "train", data, "--model", "fast", "--finetune", "--epochs", "1", "-o", "run"])
    run([paan, "predict", data / "images", "--model", "run", "-o", "out"])
    assert len(list((tmp_path / "out" / "masks").iterdir())) == 4
