import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from paan_monai.errors import InputError
from paan_monai.files import hash_file
from paan_monai.networks import PAAN
from paan_monai.networks.weights import load_network, save_model
from paan_monai.segmentation.settings import ModelSettings, find_model

SETTINGS = ModelSettings(network={"backbone": "test_resnet", "width": 16}, input_size=64)


@pytest.fixture
def saved(tmp_path):
    network = PAAN(**SETTINGS.network).eval()
    save_model(network.state_dict(), SETTINGS, tmp_path / "model.pt")
    return network


def test_a_saved_model_gives_the_same_logits(tmp_path, saved):
    image = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(load_network(find_model(tmp_path))(image), saved(image), atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights_sha256": "0"}, "hash differs"),
        ({"format_version": 2}, "format version 2"),
        ({"threshold": 5}, "threshold"),
        ({"network": {"backbone": "test_resnet", "width": 32}}, "not plain weights"),
    ],
)
def test_settings_that_do_not_fit_are_refused(tmp_path, saved, change, message):
    path = tmp_path / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        load_network(find_model(tmp_path))


def test_missing_weights_are_refused(tmp_path):
    with pytest.raises(InputError, match="no such weights"):
        find_model(tmp_path)


def test_pickled_code_does_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"weight": Touch()}, tmp_path / "model.pt")
    replace(SETTINGS, weights_sha256=hash_file(tmp_path / "model.pt")).write(tmp_path / "model.json")
    with pytest.raises(InputError, match="not plain weights"):
        load_network(find_model(tmp_path))
    assert not (tmp_path / "ran").exists()
