import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import paan_monai
from paan_monai import Segmenter
from paan_monai.cli.main import main
from paan_monai.errors import PaanError
from paan_monai.export import formats as export
from paan_monai.export.formats import export_model
from paan_monai.runtime.offline import import_offline
from paan_monai.segmentation.settings import find_model

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.load` is not supported in Python")
NAMES = {"onnx": "paan.onnx", "torchscript": "paan.ts", "openvino": "paan.xml"}


def load(path):
    """An exported file in the runtime that users would take: a function to its logits, and its settings."""
    if path.suffix == ".onnx":
        onnx.checker.check_model(path)
        session = import_offline("onnxruntime").InferenceSession(path)
        settings = session.get_modelmeta().custom_metadata_map["paan_settings"]
        return lambda image: session.run(["logits"], {"image": image})[0], json.loads(settings)
    if path.suffix == ".ts":
        files = {"paan_settings": ""}
        module = torch.jit.load(path, _extra_files=files)
        return lambda image: module(torch.from_numpy(image)).detach(), json.loads(files["paan_settings"])
    core = import_offline("openvino").Core()
    graph = core.read_model(path)
    compiled = core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda image: compiled({"image": image})["logits"], json.loads(graph.get_rt_info("paan_settings").value)


@pytest.mark.filterwarnings("error:`torch.jit.trace")
@pytest.mark.parametrize("file_format", NAMES)
def test_an_export_gives_the_source_models_result_and_carries_its_settings(
    file_format, tiny_model, synthetic_frame, through, in_pytorch, tmp_path, capsys
):
    path, model = tmp_path / "new folder \u00e9" / NAMES[file_format], find_model(tiny_model)
    assert main(["export", "--format", file_format, "--model", str(tiny_model), "-o", str(path)]) == 0
    assert f"Wrote {path}" in capsys.readouterr().out
    assert {file.name for file in path.parent.iterdir()} - {"paan.bin", ".paan"} == {path.name}
    run, settings = load(path)
    assert settings == json.loads(model.weights.with_suffix(".json").read_text())
    expected = in_pytorch(model, synthetic_frame).probabilities
    np.testing.assert_allclose(through(model, run, synthetic_frame).probabilities, expected, atol=1e-4)
    for folder in (sys.prefix, Path(paan_monai.__file__).parent):
        assert f"{folder}/".encode() not in path.read_bytes()


@pytest.mark.parametrize("file_format", NAMES)
def test_an_export_of_the_shipped_model_gives_the_segmenters_mask_on_a_real_frame(
    file_format, real_frame, through, dice, tmp_path
):
    segmenter = Segmenter("accurate")
    run, _ = load(export_model(segmenter.model, file_format, tmp_path).path)
    assert dice(through(segmenter.model, run, real_frame).mask, segmenter(real_frame).mask) >= 0.99


@pytest.mark.parametrize(("file_format", "step"), [("torchscript", "trace"), ("openvino", "to_openvino")])
def test_an_export_that_differs_is_not_written_and_the_earlier_one_stays(
    file_format, step, tiny_model, tmp_path, monkeypatch
):
    path, model = tmp_path / NAMES[file_format], find_model(tiny_model)
    export_model(model, file_format, path)
    before = {file: file.read_bytes() for file in tmp_path.glob("paan.*")}
    with pytest.raises(PaanError, match="is an earlier result"):
        export_model(model, file_format, path)
    convert = getattr(export, step)
    with monkeypatch.context() as patch, pytest.raises(PaanError, match="logits differ"):
        patch.setattr(export, step, lambda network, size: convert(torch.nn.Conv2d(3, 1, 1), size))
        export_model(model, file_format, path, overwrite=True)
    assert {file: file.read_bytes() for file in tmp_path.glob("paan.*")} == before
    assert main(["export", "--format", file_format, "--model", str(tiny_model), "-o", str(path), "--overwrite"]) == 0


@pytest.mark.parametrize(
    ("file_format", "name"),
    [
        ("torchscript", "model.pt"),
        ("onnx", "model.json"),
        ("openvino", "new.onnx"),
        ("openvino", "other.xml"),
        ("onnx", "other.onnx"),
    ],
)
def test_no_file_but_an_earlier_export_is_overwritten(file_format, name, tiny_model, tmp_path, capsys):
    for file in ("model.pt", "model.json"):
        shutil.copy(Path(tiny_model) / file, tmp_path)
    for file in ("other.bin", "other.onnx"):
        (tmp_path / file).write_text("the user's")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    command = ["export", "--format", file_format, "--model", str(tmp_path), "-o", str(tmp_path / name)]
    assert main([*command, "--overwrite"]) == 1
    assert ("Give a name" if name == "new.onnx" else "lies where a result would go") in capsys.readouterr().err
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
