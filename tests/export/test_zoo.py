"""The stand-alone bundle. Each use of it runs in a process where `paan_monai` cannot be imported.

PAAN_ZOO_PYTHON names another interpreter for those processes, such as Python 3.10 with the bundle's requirements.
"""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import paan_monai
from paan_monai import Segmenter
from paan_monai.cli.main import main
from paan_monai.errors import PaanError
from paan_monai.export import bundle as writer
from paan_monai.export import lean
from paan_monai.export.bundle import bundle_configs
from paan_monai.export.card import Origin, documents
from paan_monai.files import hash_file
from paan_monai.imaging.masks import read_mask
from paan_monai.locations import bundle_root
from paan_monai.networks import build_network
from paan_monai.networks.weights import save_model
from paan_monai.segmentation.settings import ModelSettings, find_model

ZOO_FILES = "LICENSE configs/metadata.json configs/inference.json models/model.pt docs/README.md docs/data_license.txt"
ZOO_HEADINGS = (
    "Authors,Tags,Model Description,Data,Preprocessing,Performance,System Configuration,Usage,Limitations,Citation"
)


def read(path):
    return json.loads(path.read_text())


def export(model, folder, *options):
    assert main(["export", "--format", "bundle", "--model", str(model), "-o", str(folder), *options]) == 0
    return folder


@pytest.fixture(scope="module")
def of_a_run(tiny_model, tmp_path_factory):
    return export(tiny_model, tmp_path_factory.mktemp("an empty folder"))


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    return export("accurate", tmp_path_factory.mktemp("zoo") / "paan", "--weights-url", "https://example.org/a#b.pt")


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text("import sys; sys.modules['paan_monai'] = None")
    environment = os.environ | {"PYTHONPATH": str(site), "MLFLOW_DISABLE_TELEMETRY": "1"}

    def run(*arguments, cwd):
        command = [os.environ.get("PAAN_ZOO_PYTHON", sys.executable), "-B", *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout

    return run


@pytest.fixture(scope="module")
def predict(alone):
    def run(bundle, frame, folder):
        (folder / "images").mkdir()
        Image.fromarray(frame).save(folder / "images" / "frame.png")
        options = ["--config_file", bundle / "configs" / "inference.json", "--dataset_dir", "images"]
        alone("-m", "monai.bundle", "run", *options, "--output_dir", "out", cwd=folder)
        return np.asarray(Image.open(folder / "out" / "masks" / "frame.png")) == 255

    return run


def test_it_predicts_from_any_folder_what_the_segmenter_does(of_a_run, predict, synthetic_frame, dice, tmp_path):
    expected = Segmenter(of_a_run, precision="float32")(synthetic_frame).mask
    assert dice(predict(of_a_run, synthetic_frame, tmp_path), expected) >= 0.999


def test_the_shipped_model_gives_the_segmenters_mask_on_a_real_frame(real_frame, shipped, predict, dice, tmp_path):
    assert dice(predict(shipped, real_frame, tmp_path), Segmenter(precision="float32")(real_frame).mask) >= 0.999


def test_it_trains_resumes_fine_tunes_and_evaluates(of_a_run, alone, synthetic_data, dice, tmp_path):
    program = """
import os, sys, scripts
from monai.bundle import run
assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
data, out = sys.argv[1:]
options = dict(dataset_dir=data, device="cpu", precision="float32")
for epochs in (1, 2):
    run(config_file="configs/train.json", output_dir=f"{out}/new", epochs=epochs, pretrained=False, resume=True, **options)
run(config_file=["configs/train.json", "configs/finetune.json"], output_dir=f"{out}/tuned", epochs=1, **options)
scoring = dict(config_file=["configs/inference.json", "configs/evaluate.json"], output_dir=f"{out}/scores", **options)
run(**scoring)
try:
    run(model=f"{out}/new", **scoring)
except RuntimeError as error:
    while error.__cause__:
        error = error.__cause__
    print(error)
"""  # noqa: E501
    before = {path: hash_file(path) for path in of_a_run.rglob("*") if path.is_file()}
    assert "never replaced" in alone("-c", program, synthetic_data, tmp_path, cwd=of_a_run)
    source, new, tuned = (find_model(folder).settings for folder in (of_a_run, tmp_path / "new", tmp_path / "tuned"))
    assert (new.network, new.input_size) == (tuned.network, tuned.input_size) == (source.network, source.input_size)
    assert len({source.weights_sha256, new.weights_sha256, tuned.weights_sha256}) == 3
    assert torch.load(tmp_path / "new" / "checkpoint" / "last.pt")["epoch"] == 2
    assert read(tmp_path / "tuned" / "validation.json")["val_dice"] > 0.8
    assert {path: hash_file(path) for path in of_a_run.rglob("*") if path.is_file()} == before

    segmenter, scores = Segmenter(of_a_run, precision="float32"), []
    for item in lean.find_items(synthetic_data, "test"):
        if (truth := read_mask(item["label"])).any():
            scores.append(dice(segmenter(item["image"]).mask, truth))
    metrics = dict(line.split(",") for line in (tmp_path / "scores" / "metrics.csv").read_text().split())
    assert float(metrics["dice"]) == pytest.approx(np.mean(scores), abs=1e-3)


@pytest.mark.parametrize(
    "network",
    [
        {"_target_": "SegResNet", "spatial_dims": 2, "in_channels": 3, "out_channels": 1},
        {"architecture": "paan", "backbone": "test_resnet", "width": 16, "pfd": False, "presence": True},
    ],
    ids=["of MONAI", "with presence"],
)
def test_another_network_passes_the_zoos_checks_and_trains_anew(network, alone, synthetic_data, tmp_path):
    program = """
import sys
from monai.bundle import ckpt_export, run, verify_net_in_out
data, out = sys.argv[1:]
files = dict(net_id="network_def", meta_file="configs/metadata.json", config_file="configs/inference.json")
verify_net_in_out(device="cpu", **files)
ckpt_export(filepath=f"{out}/model.ts", ckpt_file="models/model.pt", **files)
run(config_file="configs/train.json", dataset_dir=data, output_dir=f"{out}/new", epochs=1, pretrained=False)
run(config_file="configs/inference.json", dataset_dir=data, output_dir=out, model=f"{out}/new")
"""
    settings = ModelSettings(network=network, input_size=64, calibration=[0.7, -1.3])
    save_model(build_network(network, 64).state_dict(), settings, tmp_path / "run" / "model.pt")
    bundle = export(tmp_path / "run", tmp_path / "bundle")
    alone("-c", program, synthetic_data, tmp_path, cwd=bundle)
    assert find_model(bundle).settings == find_model(tmp_path / "run").settings
    assert network.items() <= find_model(tmp_path / "new").settings.network.items()
    assert len(list((tmp_path / "masks").iterdir())) == 48
    pred = read(bundle / "configs" / "metadata.json")["network_data_format"]["outputs"]["pred"]
    assert pred["num_channels"] == (2 if "presence" in network else 1)


def test_it_passes_the_zoos_checks_of_the_network(of_a_run, alone, synthetic_frame, through, dice, tmp_path):
    program = """
import sys
from monai.bundle import ckpt_export, verify_net_in_out
files = dict(net_id="network_def", meta_file="configs/metadata.json", config_file="configs/inference.json")
verify_net_in_out(device="cpu", **files)
ckpt_export(filepath=sys.argv[1], ckpt_file="models/model.pt", **files)
"""
    alone("-c", program, tmp_path / "model.ts", cwd=of_a_run)
    module, segmenter = torch.jit.load(tmp_path / "model.ts").eval(), Segmenter(of_a_run)
    found = through(segmenter.model, lambda image: module(torch.from_numpy(image)).detach(), synthetic_frame)
    assert dice(found.mask, segmenter(synthetic_frame).mask) >= 0.99


@pytest.mark.parametrize("kind", ["of_a_run", "shipped"])
def test_its_metadata_fits_the_zoos_schema(real_data, kind, request):
    import jsonschema

    schema = read(real_data / "meta_schema_20240725.json")
    jsonschema.validate(read(request.getfixturevalue(kind) / "configs" / "metadata.json"), schema)


@pytest.mark.parametrize("kind", ["of_a_run", "shipped"])
def test_it_has_the_zoos_files_and_no_path_of_this_machine(kind, request, tmp_path_factory):
    bundle = request.getfixturevalue(kind)
    files = {path.relative_to(bundle).as_posix(): path for path in bundle.rglob("*") if path.is_file()}
    assert set(ZOO_FILES.split()) <= set(files)
    assert [name for name in files if name.endswith((".pt", ".pyc", ".npy"))] == ["models/model.pt"]
    metadata = read(files["configs/metadata.json"])
    assert metadata["version"] in metadata["changelog"]
    size = find_model(bundle).settings.input_size
    assert metadata["network_data_format"]["inputs"]["image"]["spatial_shape"] == [size, size]
    card = files["docs/README.md"].read_text()
    assert re.findall(r"^## (.+)", card, re.MULTILINE)[:10] == ZOO_HEADINGS.split(",")
    _, header, hub_card = files["README.md"].read_text().split("---\n", 2)
    assert (yaml.safe_load(header)["library_name"], hub_card.strip()) == ("monai", card.strip())
    assert yaml.safe_load(header)["license_link"] == "LICENSE.md"
    assert "(models/LICENSE)" in files["LICENSE.md"].read_text()

    large = [name for name, path in files.items() if path.stat().st_size > 25e6]
    listed = yaml.safe_load(files["large_files.yml"].read_text())["large_files"] if "large_files.yml" in files else []
    assert bool(large) == (kind == "shipped")
    assert listed == [
        {"path": name, "url": "https://example.org/a#b.pt", "hash_val": hash_file(files[name]), "hash_type": "sha256"}
        for name in large
    ]
    for name in files.keys() - {"models/model.pt"}:
        for local in (tmp_path_factory.getbasetemp(), Path(paan_monai.__file__).parents[1]):
            assert f"{local}/" not in files[name].read_text(), name


def test_its_requirements_are_all_that_its_code_imports(of_a_run):
    imported = set()
    for path in of_a_run.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                imported |= {name.split(".")[0] for name in names}
    required = {line.split("==")[0] for line in (of_a_run / "requirements.txt").read_text().split()}
    providers = packages_distributions()
    outside = imported - sys.stdlib_module_names - {"scripts"}
    assert {"torch", "timm", "cv2"} <= outside
    needed = {provider.lower() for name in outside for provider in providers[name]}
    assert required == needed | {"fire", "tensorboard", "torchvision"}  # of monai.bundle, SummaryWriter and timm


def test_its_code_is_short_whole_and_for_python_3_10(of_a_run, python):
    assert sum(len(path.read_text().splitlines()) for path in of_a_run.rglob("*.py")) < 3100
    assert not {"runtime", "apps", "cli", "data", "reports"} & {path.name for path in (of_a_run / "scripts").iterdir()}
    rules = ["--isolated", "--no-cache", "--target-version=py310", "--select=F", "--per-file-ignores=__init__.py:F401"]
    python("-m", "ruff", "check", *rules, of_a_run)
    # Without the libraries' types this is quick, and still knows what the standard library had in 3.10.
    rules = ["--python-version=3.10", "--no-site-packages", "--ignore-missing-imports", f"--cache-dir={os.devnull}"]
    python("-m", "mypy", *rules, "-p", "scripts", cwd=of_a_run, PYTHONPATH="")


def test_a_runs_card_has_its_own_figures_and_none_of_the_shipped_models(of_a_run, shipped, tiny_model):
    card = (of_a_run / "docs" / "README.md").read_text()
    assert f"| `val_dice` | {round(read(tiny_model / 'validation.json')['val_dice'], 4)} |" in card
    assert "Kvasir" in (shipped / "docs" / "README.md").read_text()
    assert "Kvasir" not in card.split("## Citation")[0] + (of_a_run / "configs" / "metadata.json").read_text()
    assert (shipped / "models" / "LICENSE").read_text() == (bundle_root() / "models" / "LICENSE").read_text()


def test_the_fast_models_bundle_trains_by_the_fast_recipe():
    model = find_model("fast")
    configs = bundle_configs(model.settings, Origin(model))
    assert configs["train"]["backbone"] == model.settings.network["backbone"]
    assert configs["train"]["backbone_rate"] == read(bundle_root() / "configs" / "fast.json")["backbone_rate"]
    assert "DINO" not in configs["metadata"]["description"]


@pytest.mark.parametrize(
    "record", [{"finetune": "/home/user/run"}, {"teacher": "accurate"}, {"changed_parts": ["train#handlers"]}, None]
)
def test_weights_that_may_derive_from_ours_keep_the_research_licence(tiny_model, tmp_path, record):
    for name in ("model.pt", "model.json"):
        shutil.copy(tiny_model / name, tmp_path)
    if record:
        (tmp_path / "config.json").write_text(json.dumps(read(tiny_model / "config.json") | record))
    model = find_model(tmp_path)
    texts = documents(model.settings, Origin(model), "PAAN")
    assert texts["models/LICENSE"] == (bundle_root() / "models" / "LICENSE").read_text()
    assert texts["docs/data_license.txt"].endswith((bundle_root() / "docs" / "data_license.txt").read_text())


def test_a_runs_options_become_defaults_but_never_expressions(tiny_model, tmp_path):
    run = shutil.copytree(tiny_model, tmp_path / "run")
    (run / "config.json").write_text(json.dumps(read(run / "config.json") | {"seed": 7, "schedule": "$print(1)"}))
    model = find_model(run)
    train = bundle_configs(model.settings, Origin(model))["train"]
    assert (train["seed"], train["schedule"], train["dataset_dir"]) == (7, "cosine", None)


def test_a_run_of_format_1_keeps_its_options_and_its_own_licence(tiny_model, tmp_path):
    run = shutil.copytree(tiny_model, tmp_path / "run")
    (run / "config.json").write_text(json.dumps({"run_format_version": 1, "finetune": "false", "epochs": 7}))
    model = find_model(run)
    assert bundle_configs(model.settings, Origin(model))["train"]["epochs"] == 7
    assert "not stated" in documents(model.settings, Origin(model), "PAAN")["models/LICENSE"]


@pytest.mark.parametrize("kind", [{"architecture": "unet"}, {"_target_": "SegResNet"}])
def test_nothing_in_a_networks_description_becomes_code_or_markup(tiny_model, kind):
    model = find_model(tiny_model)
    theirs = {"backbone": "$THEIRS()", "width": "@THEIRS", "esa": "%THEIRS", "pfd": {"_target_": "THEIRS"}}
    settings = replace(model.settings, network=kind | theirs | {"run": "THEIRS", "<THEIRS>": 1})
    assert "THEIRS" not in json.dumps(bundle_configs(settings, Origin(model)))
    assert re.findall(".THEIRS.", documents(settings, Origin(model), "PAAN")["README.md"]) == [" THEIRS "]


def test_a_folder_with_anything_in_it_is_refused(tiny_model, tmp_path, capsys):
    (tmp_path / "notes.txt").write_text("the user's")
    assert main(["export", "--format", "bundle", "--model", str(tiny_model), "-o", str(tmp_path)]) == 1
    assert "Give a new folder" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_bundle_that_does_not_run_is_not_written(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "RUN_ALONE", "import scripts.missing")
    with pytest.raises(PaanError, match=r"does not run on its own.*No module named"):
        writer.export_bundle(find_model(tiny_model), tmp_path / "bundle")
    assert list(tmp_path.iterdir()) == []
