import errno
import inspect
import json
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from paan_monai.cli.main import main
from paan_monai.data.synthetic import draw_frame, write_synthetic
from paan_monai.errors import InputError, PaanError
from paan_monai.imaging.pictures import write_picture
from paan_monai.networks.weights import load_network
from paan_monai.reports.results import read_scores
from paan_monai.segmentation.settings import find_model
from paan_monai.workflow.launch import evaluate, train
from tests.bundle.commands import bundle_command, run


def curves(folder):
    return EventAccumulator(str(folder / "tensorboard")).Reload()


def checkpoint(folder):
    return torch.load(folder / "checkpoint" / "last.pt", weights_only=True)


def paan_train(data, folder, **options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    return [sys.executable, "-m", "paan_monai", "train", str(data), "-o", str(folder), *flags]


def test_a_run_learns_and_records_itself(tiny_model, tmp_path):
    evaluate(write_synthetic(tmp_path / "new", 12, seed=1000), tmp_path / "scores", model=tiny_model)
    assert read_scores(tmp_path / "scores").summaries["new"]["fixed"].dice > 0.7
    assert json.loads((tiny_model / "config.json").read_text())["backbone"] == "test_resnet"
    board = curves(tiny_model)
    assert len(board.Scalars("train_loss")) == 20 and len(board.Scalars("val_dice")) == 2 and board.Tags()["images"]


def test_the_bundles_command_writes_only_under_its_run(synthetic_data, tiny_recipe, tmp_path):
    options = {**tiny_recipe, "pretrained": "false", "dataset_dir": synthetic_data, "output_dir": "RUN", "epochs": 1}
    run(bundle_command("run", ["train"], "training", **options), cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["RUN"]
    assert find_model(tmp_path / "RUN").settings.input_size == 64


def test_a_killed_run_ends_as_an_unbroken_one(synthetic_data, tiny_recipe, tmp_path):
    options = {**tiny_recipe, "epochs": 7, "augmentation": "strong", "patience": 50, "resume": True}
    broken, last = tmp_path / "broken", tmp_path / "broken" / "checkpoint" / "last.pt"
    run(paan_train(synthetic_data, tmp_path / "whole", **options))

    def interrupt(ready, how):
        listening = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
        command = paan_train(synthetic_data, broken, **options)
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=listening)
        while process.poll() is None and not ready():
            time.sleep(0.001)
        process.send_signal(how)
        return process.communicate()[1], process.returncode

    message, status = interrupt(last.exists, signal.SIGINT)
    assert status == 130 and "Traceback" not in message
    _, status = interrupt(lambda: any(last.parent.glob(".partial-*")), signal.SIGKILL)  # during a save
    assert status == -signal.SIGKILL and checkpoint(broken)["epoch"] < 7
    run(paan_train(synthetic_data, broken, **options))

    whole, resumed = checkpoint(tmp_path / "whole"), checkpoint(broken)
    for part in ("network", "averaged", "optimizer"):
        torch.testing.assert_close(resumed[part], whole[part], atol=0, rtol=0)
    assert (resumed["best"]["summary"], resumed["best"]["waited"]) == (
        whole["best"]["summary"],
        whole["best"]["waited"],
    )
    assert find_model(broken).settings == find_model(tmp_path / "whole").settings
    assert not list(broken.rglob(".partial-*"))


def test_an_earlier_run_is_kept_unless_it_is_continued(synthetic_data, tiny_recipe, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "run")
    with pytest.raises(InputError, match="--resume true"):
        train(synthetic_data, folder, epochs=1, **tiny_recipe)
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        train(synthetic_data, folder, epochs=21, resume=True, seed=1, **tiny_recipe)
    (folder / "model.json").unlink()  # as if killed between the checkpoint and the model
    train(synthetic_data, folder, epochs=20, resume=True, **tiny_recipe)
    assert find_model(folder).settings == find_model(tiny_model).settings


def test_a_full_disk_and_a_lost_loss_leave_the_checkpoint(
    synthetic_data, tiny_recipe, tiny_model, tmp_path, monkeypatch
):
    folder = shutil.copytree(tiny_model, tmp_path / "run")
    write = Path.write_bytes

    def fill(path, content):
        if path.parent.name != "checkpoint":
            return write(path, content)
        write(path, content[:1000])
        raise OSError(errno.ENOSPC, "No space left on device")

    faults = [
        ("pathlib.Path.write_bytes", fill, OSError, "No space"),
        ("paan_monai.networks.loss.BceIouLoss.forward", lambda _, x, y: x.sum() * torch.nan, PaanError, "finite"),
    ]
    for target, fault, kind, message in faults:
        with monkeypatch.context() as patch, pytest.raises(kind, match=message):
            patch.setattr(target, fault)
            train(synthetic_data, folder, epochs=21, resume=True, **tiny_recipe)
        assert checkpoint(folder)["epoch"] == 20 and not list(folder.rglob(".partial-*"))
        assert find_model(folder).settings == find_model(tiny_model).settings


def test_training_stops_when_nothing_improves(synthetic_data, tiny_recipe, tiny_model, tmp_path):
    options = {**tiny_recipe, "finetune": tiny_model, "epochs": 50, "patience": 2, "learning_rate": 0.0}
    for resume in (False, True):
        train(synthetic_data, tmp_path, resume=resume, **options)
        saved = checkpoint(tmp_path)
        assert saved["epoch"] == saved["best"]["summary"]["epoch"] + 2 < 50
    for tuned, base in zip(*(load_network(find_model(f)).parameters() for f in (tmp_path, tiny_model)), strict=True):
        assert torch.equal(tuned, base)


@pytest.mark.parametrize(("options", "backbone_rate"), [([], 0.5), (["--model", "accurate"], 0.03)])
def test_fine_tuning_follows_the_recipe_of_the_models_backbone(tmp_path, options, backbone_rate):
    weights, data = find_model("fast").weights, write_synthetic(tmp_path / "data", 2)
    arguments = ["train", data, "-o", tmp_path / "run", "--finetune", weights, "--epochs", 1, *options]
    assert main(list(map(str, arguments))) == 0
    config = json.loads((tmp_path / "run" / "config.json").read_text())
    assert config["backbone_rate"] == backbone_rate
    assert config["backbone"].startswith("mobilenetv3") and config["input_size"] == 256


def test_the_bundle_picks_that_recipe_itself(tmp_path):
    options = {"dataset_dir": write_synthetic(tmp_path / "data", 2), "output_dir": tmp_path / "run", "epochs": 1}
    run(bundle_command("run", ["train", "finetune"], "training", finetune=find_model("fast").weights, **options))
    config = json.loads((tmp_path / "run" / "config.json").read_text())
    assert (config["backbone_rate"], config["drop_path"], config["batch_size"]) == (0.5, 0.1, 8)


def test_validation_scores_the_masks_that_evaluation_scores(tiny_model, tiny_recipe, tmp_path):
    held = write_synthetic(tmp_path / "held", 8, seed=2000, shape=(150, 210))
    for seed in range(20):
        write_picture(tmp_path / "free" / "polyp-free" / f"{seed}.png", draw_frame(seed, polyp=False)[0])
    options = {**tiny_recipe, "val_dir": [held, tmp_path / "free"], "val_fraction": 0, "polyp_free_val_fraction": 0}
    data = write_synthetic(tmp_path / "data", 32)
    train(data, tmp_path / "run", finetune=tiny_model, presence=True, epochs=6, val_interval=6, **options)
    settings, figures = (
        find_model(tmp_path / "run").settings,
        json.loads((tmp_path / "run/validation.json").read_text()),
    )
    assert settings.channels == ("outline", "presence") and settings.calibration != [1, 0]
    evaluate(held, tmp_path / "scores", model=tmp_path / "run", precision="float32")
    dice = read_scores(tmp_path / "scores").summaries["held"]["fixed"].dice
    assert dice > 0.7 and figures["val_dice"] == pytest.approx(dice, abs=0.002)  # the saved kernels are float16


@pytest.mark.parametrize(("count", "batch_size"), [(1, 8), (3, 32), (9, 8)])
def test_tiny_sets_and_a_last_batch_of_one_train(tmp_path, tiny_recipe, count, batch_size):
    options = {**tiny_recipe, "batch_size": batch_size, "val_fraction": 0.1 if count == 3 else 0}
    train(write_synthetic(tmp_path / "data", count), tmp_path / "run", epochs=1, **options)
    assert checkpoint(tmp_path / "run")["epoch"] == 1


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"epoch": 1}, "Did you mean 'epochs'"),
        ({"epochs": 0}, "epochs must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"device": "gpu"}, "Unknown device"),
        ({"device": "cuda:99"}, "no device cuda:99"),
        ({"boundary_weight": -1}, "boundary_weight must be"),
        ({"small_polyp_repeats": 0.5}, "small_polyp_repeats must be"),
        ({"esa": "maybe"}, "esa must be"),
        ({"schedule": "step"}, "schedule must be"),
        ({"select_by": "luck"}, "select_by must be"),
        ({"augmentation": "weak"}, "augmentation must be"),
        ({"patience": -1}, "patience must be"),
        ({"train#handlers": []}, r"\+train#handlers"),
        ({"network_def": {"_target_": "SegResNet", "spatial_dims": 2, "in_channels": 3}}, "one output channel"),
        (
            {"network_def": {"_target_": "torch.nn.Conv2d", "in_channels": 3, "out_channels": 1, "kernel_size": 1}},
            "PAAN_TRUST",
        ),
        ({"pretrained": "$missing.pth"}, "--pretrained false"),
    ],
)
def test_wrong_options_are_refused_before_anything_is_written(synthetic_data, tiny_recipe, tmp_path, wrong, message):
    with pytest.raises(InputError, match=message):
        train(synthetic_data, tmp_path / "run", **tiny_recipe | wrong)
    assert not (tmp_path / "run").exists()


def test_the_command_refuses_a_misspelled_option(capsys):
    with pytest.raises(SystemExit):
        main(["train", "DATA", "--learning_rte", "1"])
    assert "--learning_rte" in capsys.readouterr().err


def test_two_processes_train_one_model_and_evaluate_as_one(synthetic_data, tiny_recipe, tiny_model, tmp_path):
    options = {**tiny_recipe, "dataset_dir": synthetic_data, "output_dir": tmp_path / "run", "epochs": 2}
    run(bundle_command("run", ["train", "multi_gpu_train"], "training", processes=2, **options))
    assert int(checkpoint(tmp_path / "run")["optimizer"][0]["step"]) == 2 * 3  # 43 frames, 16 a step

    options = {"dataset_dir": write_synthetic(tmp_path / "odd", 7), "model": tiny_model}
    configs = ["inference", "evaluate"]
    run(bundle_command("run", [*configs, "multi_gpu_evaluate"], processes=2, output_dir=tmp_path / "two", **options))
    evaluate(options["dataset_dir"], tmp_path / "one", model=tiny_model)
    one, two = (read_scores(tmp_path / name).summaries["odd"]["fixed"] for name in ("one", "two"))
    assert (two.count, two.polyp_free) == (one.count, one.polyp_free) and one.count + one.polyp_free == 7
    assert two.dice == pytest.approx(one.dice, abs=1e-4)


def test_the_papers_recipe_learns_from_real_frames(real_data, tmp_path):
    source = real_data / "polyp" / "TrainDataset"
    for kind in ("images", "masks"):
        (tmp_path / kind).mkdir()
        for file in sorted((source / kind).iterdir())[::180]:
            shutil.copyfile(file, tmp_path / kind / file.name)
    options = {"pretrained": False, "input_size": 64, "epochs": 12, "val_interval": 12, "precision": "float32"}
    train(tmp_path, tmp_path / "run", model="paper", **options)
    losses = [point.value for point in curves(tmp_path / "run").Scalars("train_loss")]
    assert max(losses[-2:]) < min(losses[:2])


def test_the_step_of_the_cuda_graph_is_monais_step(synthetic_data, tiny_recipe, tmp_path, monkeypatch):
    """On the CPU, so without the capture. A replay reads the rates from the tensors that were there at first."""
    rates = []

    def uncaptured(update):
        optimizer = inspect.getclosurevars(update).nonlocals["optimizer"]
        rates.extend(group["lr"] for group in optimizer.param_groups)
        return update

    monkeypatch.setattr("paan_monai.workflow.cuda_graph.CudaGraph", uncaptured)
    for name in ("eager", "graph"):
        choice = {"train#trainer#iteration_update#_disabled_": name == "eager"}
        train(synthetic_data, tmp_path / name, epochs=1, **tiny_recipe | choice | {"batch_size": 24})
    eager, graph = checkpoint(tmp_path / "eager"), checkpoint(tmp_path / "graph")
    torch.testing.assert_close(graph["network"], eager["network"], atol=1e-4, rtol=1e-3)
    assert list(map(float, rates)) == pytest.approx([group["lr"] for group in eager["groups"]])
