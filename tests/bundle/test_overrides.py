"""Every part can be swapped in a config. Each run here is a real `python -m monai.bundle run`."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from paan_monai import Segmenter
from paan_monai.cli.main import main
from paan_monai.data.synthetic import draw_frame, write_synthetic
from paan_monai.errors import InputError
from paan_monai.imaging.masks import read_mask
from paan_monai.reports.results import read_scores
from paan_monai.segmentation.settings import find_model
from paan_monai.workflow.launch import evaluate, train
from tests.bundle.commands import bundle_command

# The examples of the manual, by the file names that they have there.
MANUAL = (Path(__file__).parents[2] / "docs" / "training.md").read_text("utf-8")
EXAMPLES = {name: json.loads(text) for name, text in re.findall(r"`(\w+)\.json`:\n\n```json\n(.*?)```", MANUAL, re.S)}
UNET = {"_target_": "UNet", "spatial_dims": 2, "in_channels": 3, "out_channels": 1, "channels": [8, 16], "strides": [2]}


def bundle(configs, overlay, folder, *words, **options):
    folder.mkdir(exist_ok=True)
    (folder / "overlay.json").write_text(json.dumps(overlay))
    command = bundle_command("run", [*configs, folder / "overlay"], *words, output_dir=folder / "run", **options)
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, synthetic_data, tiny_recipe):
    """Gives a run's folder, its checkpoint and what it printed."""

    def run(overlay, **options):
        folder, options = tmp_path_factory.mktemp("override"), {**tiny_recipe, "epochs": 2, **options}
        done = bundle(
            ["train"], overlay, folder, options.pop("run_id", "training"), dataset_dir=synthetic_data, **options
        )
        assert done.returncode == 0, done.stderr[-3000:]
        saved = torch.load(folder / "run" / "checkpoint" / "last.pt", weights_only=True)
        return folder / "run", saved, done.stdout + done.stderr

    return run


def read(path):
    return json.loads(path.read_text())


def same_weights(first, second):
    return all(torch.equal(first["network"][name], second["network"][name]) for name in first["network"])


def test_the_trainer_alone_does_the_whole_run(trained):
    folder, _, _ = trained({"alone": "$@train#trainer.run()"}, run_id="alone")
    assert find_model(folder).settings.input_size == 64 and "val_score" in read(folder / "validation.json")


def test_a_loss_is_used_with_deep_supervision_in_either_place(trained):
    (folder, first, _), (_, second, _) = (
        trained(overlay) for overlay in (EXAMPLES["loss"], {"train#trainer#loss_function": EXAMPLES["loss"]["loss"]})
    )
    assert same_weights(first, second) and not same_weights(first, trained({})[1])
    config = read(folder / "config.json")
    assert config["changed_parts"] == ["loss"] and config["parts"]["loss"] == EXAMPLES["loss"]["loss"]


def test_another_optimizer_and_scheduler_train_and_resume_exactly(trained, synthetic_data, tiny_recipe, tmp_path):
    overlay = EXAMPLES["optimizer"] | {"lr_scheduler#step_size": 2}
    overlay |= EXAMPLES["transforms"] | {"train#random_transforms#0#prob": 0.5}
    _, whole, _ = trained(overlay, epochs=3)
    assert [group["lr"] for group in whole["groups"]] == [tiny_recipe["learning_rate"] / 2]
    options = {**tiny_recipe, "dataset_dir": synthetic_data, "resume": True}
    for epochs in (1, 3):
        assert bundle(["train"], overlay, tmp_path, epochs=epochs, **options).returncode == 0
    assert same_weights(whole, torch.load(tmp_path / "run" / "checkpoint" / "last.pt", weights_only=True))
    with pytest.raises(InputError, match=r"optimizer was .*torch\.optim\.Adam'.*random_transforms was .*RandGaussian"):
        train(synthetic_data, tmp_path / "run", epochs=4, resume=True, **tiny_recipe)


def test_added_transforms_reach_the_batches(trained):
    overlay = {
        "+train#deterministic_transforms": [{"_target_": "ShiftIntensityd", "keys": "image", "offset": 10}],
        "+train#random_transforms": [
            {"_target_": "RandGaussianNoised", "keys": "image", "prob": 1, "mean": 100, "std": 0.01}
        ],
        "train#batch_transforms": [{"_target_": "ShiftIntensityd", "keys": "image", "offset": 1000}],
        "+train#handlers": [
            {"_target_": "StatsHandler", "tag_name": "level", "output_transform": "$lambda out: out[0]['image'].mean()"}
        ],
    }
    levels = [float(level) for level in re.findall(r"level: ([\d.]+)", trained(overlay, epochs=1)[2])]
    assert len(levels) == 6 and all(1110 < level < 1111 for level in levels)


def test_metrics_and_handlers_are_used_and_the_key_metric_picks_the_model(trained):
    overlay = EXAMPLES["metrics"] | EXAMPLES["handlers"] | {"validate#evaluator#metric_cmp_fn": "$operator.lt"}
    folder, _, printed = trained(overlay, epochs=5)
    dices = [float(dice) for dice in re.findall(r"val_mean_dice: ([\d.]+)", printed)]
    figures = read(folder / "validation.json")
    assert len(dices) == 5 and figures["epoch"] == np.argmin(dices) + 1 != np.argmax(dices) + 1
    assert figures["val_mean_dice"] == pytest.approx(figures["val_dice"], abs=1e-5) and 0 <= figures["val_iou"] < 1
    assert len(re.findall(r"Iter: .* train_loss: \d", printed)) == 30 and "non-scalar" not in printed


@pytest.mark.parametrize("network", [EXAMPLES["network"]["network_def"], UNET], ids=["SegResNet", "UNet"])
def test_a_run_of_monais_networks_opens_everywhere(trained, network, dice, tmp_path):
    folder, _, _ = trained({"network_def": network}, epochs=12, val_interval=12, learning_rate=0.02)
    new, model = write_synthetic(tmp_path / "new", 6, seed=1000), ["--model", str(folder)]
    evaluate(new, tmp_path / "scores", model=folder, precision="float32")
    assert read_scores(tmp_path / "scores").summaries["new"]["fixed"].dice > 0.7
    assert main(["predict", str(new / "images"), "-o", str(tmp_path / "out"), *model]) == 0
    assert main(["export", "--format", "torchscript", "-o", str(tmp_path / "model.ts"), *model]) == 0
    train(new, tmp_path / "tuned", finetune=folder, epochs=1)  # as a round in MONAI Label does
    assert find_model(tmp_path / "tuned").settings.network == network
    assert dice(*(Segmenter(run)(draw_frame(1000)[0]).mask for run in (folder, tmp_path / "tuned"))) > 0.8


def test_a_network_def_at_inference_gets_the_weights_or_an_error(tiny_model, synthetic_data, dice, tmp_path):
    options = {"dataset_dir": synthetic_data / "images", "model": tiny_model}
    done = bundle(["inference"], {"network_def": UNET}, tmp_path, **options)
    assert done.returncode and "not plain weights of this UNet" in done.stderr and not (tmp_path / "run").exists()
    same = {"_target_": "paan_monai.networks.PAAN", "backbone": "test_resnet", "width": 16, "pfd": False}
    assert bundle(["inference"], {"network_def": same}, tmp_path, **options).returncode == 0
    frame = next((synthetic_data / "images").iterdir())
    assert dice(read_mask(tmp_path / "run" / "masks" / f"{frame.stem}.png"), Segmenter(tiny_model)(frame).mask) > 0.98


def test_pytorch_and_stock_postprocessing_are_overrides_at_inference(tiny_model, synthetic_data, dice, tmp_path):
    overlay, options = EXAMPLES["pytorch"], {"dataset_dir": synthetic_data / "images", "model": tiny_model}
    overlay = overlay | {
        "+postprocessing#transforms": [{"_target_": "Lambdad", "keys": "pred", "func": "$lambda x: 1 - x"}]
    }
    assert bundle(["inference"], overlay, tmp_path, **options).returncode == 0
    frame = next((synthetic_data / "images").iterdir())
    written = np.array(Image.open(tmp_path / "run" / "masks" / f"{frame.stem}.png")) > 0
    assert dice(~written, Segmenter(tiny_model, precision="float32")(frame).mask) > 0.999


def test_a_transformer_from_another_timm_module_trains_and_predicts(trained):
    folder, saved, _ = trained({}, backbone="eva02_tiny_patch14_224", input_size=56, epochs=1)
    assert "backbone.features.model.blocks.11.norm1.weight" in saved["network"]
    assert find_model(folder).settings.network["backbone_version"] == 2
    assert Segmenter(folder)(draw_frame(0)[0]).probabilities.any()
