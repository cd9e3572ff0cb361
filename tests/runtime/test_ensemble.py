import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from monai.transforms import MeanEnsemble

from paan_monai import Segmenter
from paan_monai.cli.main import main
from paan_monai.data.synthetic import draw_frame, write_synthetic
from paan_monai.errors import InputError
from paan_monai.imaging.masks import read_mask
from paan_monai.networks.weights import load_network
from paan_monai.segmentation.ensemble import find_models
from paan_monai.segmentation.prepare import prepare_frame
from paan_monai.segmentation.settings import Model, find_model, sigmoid
from paan_monai.workflow.launch import run_configs, train


@pytest.fixture(scope="module")
def second_model(tmp_path_factory, synthetic_data, tiny_recipe):
    """Another size than ``tiny_model``'s, and a presence head."""
    run = tmp_path_factory.mktemp("second") / "other"
    train(synthetic_data, run, **tiny_recipe | {"epochs": 4, "val_interval": 4, "input_size": 96, "presence": True})
    return run


def test_mirrored_views_are_averaged_as_monai_would(tiny_model, synthetic_frame, through):
    model = find_model(tiny_model)
    network = load_network(model)

    @torch.no_grad()
    def reference(image):
        views = [network(torch.from_numpy(image).flip(axes)).flip(axes) for axes in ([], [2], [3], [2, 3])]
        return MeanEnsemble()(views)

    expected = through(model, reference, synthetic_frame)
    found = Segmenter(tiny_model, tta=True, precision="float32")(synthetic_frame)
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-3)
    assert expected.mask.any() and (found.mask != expected.mask).sum() <= 2
    assert np.abs(found.probabilities - Segmenter(tiny_model)(synthetic_frame).probabilities).max() > 0.05


def test_a_region_is_kept_if_on_average_it_clears_the_members_floors(tiny_model):
    weights, settings = (getattr(find_model(tiny_model), name) for name in ("weights", "settings"))
    plain = Model(weights, replace(settings, confidence_floor=float(sigmoid(np.float64(6)))))
    headed = replace(settings, network={"presence": True}, calibration=[0.5, -1], confidence_floor=0.5)
    ensemble = find_models([plain, Model(weights, headed)])
    pixels = prepare_frame(draw_frame(0)[0], 64).pixels
    # The first is 2 under its floor. The second is at 0.5 * presence - 1, and so 2 over its own at a presence of 6.
    for presence, kept in [(5.9, False), (6.1, True)]:
        maps = [np.full((1, 64, 64), 4.0), np.stack([np.full((64, 64), 2.0), np.full((64, 64), presence)])]
        outline, evidence = ensemble.logits([lambda _, own=own: own for own in maps], pixels)[:, 0, 0]
        assert outline == 3 and ensemble.settings.keeps(evidence) == kept


def test_every_interface_gives_one_mask_whatever_the_order(tiny_model, second_model, tmp_path, dice):
    data, models = write_synthetic(tmp_path / "data", 4, seed=7), [tiny_model, second_model]
    options = ["--model", str(second_model), "--model", str(tiny_model), "--tta", "--precision", "float32"]
    assert main(["predict", str(data / "images"), "-o", str(tmp_path / "command"), *options]) == 0
    settings = {"dataset_dir": data / "images", "model": models, "tta": True, "precision": "float32"}
    run_configs(["inference"], output_dir=tmp_path / "bundle", **settings)
    run_configs(["inference"], output_dir=tmp_path / "torch", inferer={"_target_": "SimpleInferer"}, **settings)
    assert main(["evaluate", str(data), "-o", str(tmp_path / "scores"), "--ensemble", *options]) == 0

    segmenter, dices = Segmenter(models, tta=True, precision="float32"), []
    for image in sorted((data / "images").iterdir()):
        mask, truth = segmenter(image).mask, read_mask(data / "masks" / f"{image.stem}.png")
        masks = {name: read_mask(tmp_path / name / "masks" / f"{image.stem}.png") for name in ("command", "bundle")}
        assert all(np.array_equal(each, mask) for each in masks.values())
        assert (read_mask(tmp_path / "torch" / "masks" / f"{image.stem}.png") != mask).mean() < 0.002
        dices += [dice(mask, truth)] if truth.any() else []
    (scored,) = json.loads((tmp_path / "scores" / "scores.json").read_text())["results"]
    assert scored["model"] == "other + run" and np.mean(dices) > 0.5
    assert scored["dice"] == pytest.approx(np.mean(dices), abs=1e-4)


def test_an_ensembles_results_are_not_mixed_with_its_members(tiny_model, tmp_path, capsys):
    command = ["predict", str(write_synthetic(tmp_path / "data", 1) / "images"), "-o", str(tmp_path / "out")]
    assert main([*command, "--model", str(tiny_model)]) == 0
    copy = shutil.copytree(tiny_model, tmp_path / "copy")
    for options in (["--tta"], ["--model", str(copy)]):
        assert main([*command, "--model", str(tiny_model), *options]) != 0
        assert "another model" in capsys.readouterr().err


def test_an_empty_list_is_refused():
    with pytest.raises(InputError, match="at least one"):
        Segmenter([])
