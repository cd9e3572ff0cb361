"""Installing the project, and the quickstart."""

import shutil
import sys
from pathlib import Path

import pytest

from paan_monai.data.synthetic import write_synthetic
from tests.bundle.commands import run

ROOT = Path(__file__).parents[1]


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
