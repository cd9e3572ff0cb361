"""The stand-alone bundle. Each use of it runs in a process where `paan_monai` cannot be imported."""

import ast
import json
import re
import shutil
import sys
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import paan_monai
from paan_monai import Segmenter
from paan_monai.cli.main import main
from paan_monai.errors import PaanError
from paan_monai.export import bundle as writer
from paan_monai.export.card import documents
from paan_monai.export.configs import bundle_configs
from paan_monai.export.origin import find_origin
from paan_monai.files import hash_file
from paan_monai.locations import bundle_root
from paan_monai.segmentation.settings import find_model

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
def alone(python, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "sitecustomize.py").write_text("import sys; sys.modules['paan_monai'] = None")
    return lambda *arguments, cwd: python("-B", *arguments, cwd=cwd, PYTHONPATH=site)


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
    assert dice(predict(of_a_run, synthetic_frame, tmp_path), Segmenter(of_a_run)(synthetic_frame).mask) >= 0.99


def test_the_shipped_model_gives_the_segmenters_mask_on_a_real_frame(real_frame, shipped, predict, dice, tmp_path):
    assert dice(predict(shipped, real_frame, tmp_path), Segmenter()(real_frame).mask) >= 0.99


def test_it_trains_fine_tunes_and_evaluates_and_all_its_code_imports(of_a_run, alone, synthetic_data, tmp_path):
    program = """
import importlib, pkgutil, sys, scripts
from monai.bundle import run
for module in pkgutil.walk_packages(scripts.__path__, "scripts."):
    importlib.import_module(module.name)
data, out = sys.argv[1:]
options = dict(dataset_dir=data, device="cpu", precision="float32")
run(config_file="configs/train.json", output_dir=f"{out}/new", epochs=1, pretrained=False, **options)
run(config_file=["configs/train.json", "configs/finetune.json"], output_dir=f"{out}/tuned", epochs=1, **options)
run(config_file=["configs/inference.json", "configs/evaluate.json"], output_dir=f"{out}/scores", **options)
"""
    before = {path: hash_file(path) for path in of_a_run.rglob("*") if path.is_file()}
    assert "Dice" in alone("-c", program, synthetic_data, tmp_path, cwd=of_a_run)
    source, new, tuned = (find_model(folder).settings for folder in (of_a_run, tmp_path / "new", tmp_path / "tuned"))
    assert (new.network, new.input_size) == (tuned.network, tuned.input_size) == (source.network, source.input_size)
    assert len({source.weights_sha256, new.weights_sha256, tuned.weights_sha256}) == 3
    assert read(tmp_path / "tuned" / "validation.json")["val_dice"] > 0.8
    assert {path: hash_file(path) for path in of_a_run.rglob("*") if path.is_file()} == before


def test_it_passes_the_zoos_checks_of_the_network(of_a_run, alone, synthetic_frame, through, dice, tmp_path):
    program = """
import sys
from monai.bundle import ckpt_export, verify_net_in_out
files = dict(net_id="network_def", meta_file="configs/metadata.json", config_file="configs/inference.json")
verify_net_in_out(device="cpu", **files)
ckpt_export(filepath=sys.argv[1], ckpt_file="models/model.pt", **files)
"""
    import torch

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


def test_its_requirements_cover_all_that_its_code_imports(of_a_run):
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
    assert {name for name in outside if not required & {each.lower() for each in providers[name]}} == set()
    assert not {"runtime", "apps", "cli"} & {path.name for path in (of_a_run / "scripts").iterdir()}


def test_a_runs_card_has_its_own_figures_and_none_of_the_shipped_models(of_a_run, shipped, tiny_model):
    card = (of_a_run / "docs" / "README.md").read_text()
    assert f"| `val_dice` | {round(read(tiny_model / 'validation.json')['val_dice'], 4)} |" in card
    assert "Kvasir" in (shipped / "docs" / "README.md").read_text()
    assert "Kvasir" not in card.split("## Citation")[0] + (of_a_run / "configs" / "metadata.json").read_text()
    assert (shipped / "models" / "LICENSE").read_text() == (bundle_root() / "models" / "LICENSE").read_text()


def test_the_fast_models_bundle_trains_by_the_fast_recipe():
    model = find_model("fast")
    configs = bundle_configs(model.settings, find_origin(model))
    assert configs["train"]["backbone"] == model.settings.network["backbone"]
    assert configs["train"]["learning_rate"] == read(bundle_root() / "configs" / "fast.json")["learning_rate"]
    assert "DINO" not in configs["metadata"]["description"]


@pytest.mark.parametrize("record", [{"finetune": "/home/user/run"}, None])
def test_weights_that_may_derive_from_ours_keep_the_research_licence(tiny_model, tmp_path, record):
    for name in ("model.pt", "model.json"):
        shutil.copy(tiny_model / name, tmp_path)
    if record:
        (tmp_path / "config.json").write_text(json.dumps(read(tiny_model / "config.json") | record))
    model = find_model(tmp_path)
    texts = documents(model.settings, find_origin(model), {"name": "PAAN"})
    assert texts["models/LICENSE"] == (bundle_root() / "models" / "LICENSE").read_text()
    assert texts["docs/data_license.txt"].endswith((bundle_root() / "docs" / "data_license.txt").read_text())


def test_a_runs_options_become_defaults_but_never_expressions(tiny_model, tmp_path):
    run = shutil.copytree(tiny_model, tmp_path / "run")
    (run / "config.json").write_text(json.dumps(read(run / "config.json") | {"seed": 7, "schedule": "$print(1)"}))
    model = find_model(run)
    train = bundle_configs(model.settings, find_origin(model))["train"]
    assert (train["seed"], train["schedule"], train["dataset_dir"]) == (7, "cosine", None)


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
