"""What release 0.2.1 stored, made by that release's own code from the repository's history."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from paan_monai import Segmenter
from paan_monai.data.synthetic import draw_frame
from paan_monai.errors import InputError
from paan_monai.workflow.launch import train

RELEASE = "8ee8775"
PROGRAM = """
import json, shutil, sys
import numpy, torch
from paan_monai import Segmenter
from paan_monai.data.synthetic import draw_frame
from paan_monai.workflow.launch import train
from paan_monai.workflow.run_folder import RunFolder

data, options, save = sys.argv[1], json.loads(sys.argv[2]), RunFolder.save_checkpoint
def keep_a_copy(folder, state):
    save(folder, state)
    if state["epoch"] == 2:
        shutil.copytree(folder.path, "killed")
RunFolder.save_checkpoint = keep_a_copy
train(data, "whole", epochs=3, **options)
train(data, "tuned", finetune="whole", epochs=1, esa="false", device="cpu")
train(data, "eva", epochs=1, **options | {"backbone": "eva02_tiny_patch14_224", "input_size": 56})
for name in ("whole", "eva"):
    numpy.save(name, Segmenter(name, precision="float32")(draw_frame(0)[0]).probabilities)
"""


@pytest.fixture(scope="module")
def tiny_recipe(tiny_recipe):
    """Every kind of layer must find its stored weights."""
    return tiny_recipe | {"pfd": True}


@pytest.fixture(scope="module")
def released(tmp_path_factory, synthetic_data, tiny_recipe, python):
    """The backbones of these runs have another mean than ImageNet's, which that release did not heed."""
    command = ["git", "archive", RELEASE, "paan_monai", "bundle/configs"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    python("-c", PROGRAM, synthetic_data, json.dumps(tiny_recipe | {"augmentation": "strong"}), cwd=folder)
    return folder


@pytest.mark.parametrize("name", ["whole", "eva"])
def test_a_model_gives_the_map_that_it_gave(released, name):
    assert json.loads((released / name / "model.json").read_text())["format_version"] == 1
    found = Segmenter(released / name, precision="float32")(draw_frame(0)[0]).probabilities
    assert np.allclose(found, np.load(released / f"{name}.npy"), atol=1e-5)


def test_a_killed_run_ends_as_it_would_have_in_that_release(released, synthetic_data, tiny_recipe, tmp_path):
    folder, options = shutil.copytree(released / "killed", tmp_path / "run"), tiny_recipe | {"augmentation": "strong"}
    with pytest.raises(InputError, match="loss was None"):
        train(synthetic_data, folder, epochs=3, resume=True, loss={"_target_": "DiceLoss"}, **options)
    train(synthetic_data, folder, epochs=3, resume=True, **options)
    start, resumed, whole = (
        torch.load(run / "checkpoint" / "last.pt")["network"]
        for run in (released / "killed", folder, released / "whole")
    )
    moved, missed = (
        sum(float((whole[k] - other[k]).abs().sum()) for k in whole if "weight" in k) for other in (start, resumed)
    )
    assert missed < 0.01 * moved


def test_fine_tuning_runs_and_runs_of_release_0_1_are_continued(released, synthetic_data, tmp_path):
    """The model that the run began from is not at hand, as when a release has replaced it."""
    last = shutil.copytree(released / "tuned", tmp_path / "run") / "checkpoint" / "last.pt"
    saved = torch.load(last)
    del saved["config"]["boundary_weight"], saved["config"]["small_polyp_repeats"]
    torch.save(saved, last)
    options = {"finetune": "whole", "epochs": 2, "esa": "false", "resume": True}
    with pytest.raises(InputError, match="boundary_weight was 0 and is now 5"):
        train(synthetic_data, tmp_path / "run", boundary_weight=5, **options)
    train(synthetic_data, tmp_path / "run", **options)
    assert torch.load(last)["epoch"] == 2
