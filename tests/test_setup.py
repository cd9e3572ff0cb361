"""Installing the project, and the quickstart."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from paan_monai.data.synthetic import write_synthetic
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.pictures import MASK_COLOUR, TRUTH_COLOUR
from tests.bundle.commands import run

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def shows(picture, colour):
    return (read_frame(picture) == colour).all(axis=2).any()


def test_the_quickstart_predicts_first_and_then_shows_before_and_after(tmp_path):
    printed = run([sys.executable, ROOT / "scripts/quickstart.py", "-o", tmp_path, "--frames=10", "--epochs=1"])
    assert re.search(r"SYNTHETIC.*Before fine-tuning: mean Dice 0\..*After fine-tuning: mean Dice", printed, re.DOTALL)
    first, second = tmp_path / "prediction.png", tmp_path / "before-and-after.png"
    assert first.stat().st_mtime < min(path.stat().st_mtime for path in (tmp_path / "run").iterdir())
    assert shows(first, MASK_COLOUR) and not shows(first, TRUTH_COLOUR)
    assert shows(second, MASK_COLOUR) and shows(second, TRUTH_COLOUR)


@pytest.mark.parametrize(("lock", "extra"), [("main", "dev"), ("label", "label"), ("deploy", "deploy")])
def test_a_lock_has_only_versions_and_they_meet_the_requirements(lock, extra):
    lines = [line for line in (ROOT / f"scripts/locks/{lock}.txt").read_text().splitlines() if not line.startswith("#")]
    assert [line for line in lines if not re.fullmatch(r"[\w-]+==[\w.]+( ; [^/@]+)?", line)] == []
    pins = [line.split()[0].split("==") for line in lines]
    for requirement in map(Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"][extra]):
        versions = [version for name, version in pins if name == requirement.name]
        assert versions and all(each in requirement.specifier for each in versions), f"{requirement}: run scripts/lock"


def test_the_scripts_and_the_package_ask_for_the_same_python():
    assert PROJECT["requires-python"] == f">={(ROOT / '.python-version').read_text().strip()}"


@pytest.mark.parametrize(("exists", "advice"), [(True, "Delete that folder"), (False, "set PYTHON")])
def test_setup_refuses_an_older_python(tmp_path, exists, advice):
    old = tmp_path / "old" / "bin" / "python"
    old.parent.mkdir(parents=True)
    old.write_text(f"#!{sys.executable}\nimport sys\nsys.version_info = (3, 11)\nexec(sys.argv[2])\n")
    old.chmod(0o755)
    variables = {"PYTHON": str(old), "PAAN_VENV": str(tmp_path / ("old" if exists else "new"))}
    done = subprocess.run([ROOT / "scripts/setup"], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 1 and advice in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["old"]


def test_every_dependency_has_a_lower_bound():
    assert [line for line in PROJECT["dependencies"] if ">=" not in line] == []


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
