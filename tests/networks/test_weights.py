import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from paan_monai.errors import InputError
from paan_monai.files import hash_file
from paan_monai.networks import PAAN
from paan_monai.networks.weights import load_network, save_model
from paan_monai.segmentation.settings import ModelSettings, find_model

SETTINGS = ModelSettings(network={"backbone": "test_resnet", "width": 16, "backbone_version": 2}, input_size=64)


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
        ({"format_version": 3}, "format version 3"),
        ({"calibration": [-1, 0]}, "positive slope"),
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


@pytest.mark.parametrize(
    "target", ["os.system", "torch.nn.Identity", "paan_monai.networks.factory.os.system", "planted.Net"]
)
def test_a_models_settings_run_no_code_unless_it_is_trusted(tmp_path, saved, target, monkeypatch):
    (tmp_path / "planted.py").write_text("from paan_monai.networks import PAAN\nclass Net(PAAN): pass")
    monkeypatch.syspath_prepend(tmp_path)
    model = find_model(tmp_path)
    model = replace(model, settings=replace(model.settings, network={"_target_": target, **SETTINGS.network}))
    with pytest.raises(InputError, match="PAAN_TRUST"):
        load_network(model)
    assert "planted" not in sys.modules
    if target == "planted.Net":
        monkeypatch.setenv("PAAN_TRUST", target)
        assert type(load_network(model)) is sys.modules.pop("planted").Net


def test_an_expression_in_a_models_settings_stays_text(tmp_path, saved):
    model, code = find_model(tmp_path), f"$open({str(tmp_path / 'ran')!r}, 'w')"
    network = {"_target_": "SegResNet", "spatial_dims": 2, "act": code}
    with pytest.raises(ValueError, match=r"(?i)unsupported option"):
        load_network(replace(model, settings=replace(model.settings, network=network)))
    assert not (tmp_path / "ran").exists()
