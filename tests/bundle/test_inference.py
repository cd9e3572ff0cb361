import shutil

import cv2
import monai.bundle
import numpy as np
import onnxruntime
import pytest
import torch

from paan_monai import Segmenter
from paan_monai.cli.main import main
from paan_monai.data.synthetic import draw_frame, write_synthetic
from paan_monai.errors import InputError
from paan_monai.imaging.masks import read_mask
from paan_monai.imaging.pictures import write_picture
from paan_monai.locations import bundle_root
from paan_monai.networks.weights import load_network
from paan_monai.reports.results import read_scores
from paan_monai.segmentation.settings import find_model
from paan_monai.workflow.inferers import SegmenterInferer
from paan_monai.workflow.launch import evaluate, run_configs
from tests.bundle.commands import bundle_command, run

CONFIGS = bundle_root() / "configs"
FILES = {"meta_file": str(CONFIGS / "metadata.json"), "config_file": str(CONFIGS / "inference.json")}


def test_masks_have_the_frames_size_and_may_be_empty(tiny_model, tmp_path):
    frames = {"a b.1": draw_frame(500, (150, 220)), "deep/none": draw_frame(501, (200, 160), polyp=False)}
    for name, (rgb, _) in frames.items():
        write_picture(tmp_path / "in" / f"{name}.png", rgb)
    run(bundle_command("run", ["inference"], dataset_dir="in", output_dir="out", model=tiny_model), cwd=tmp_path)
    for name, (_, truth) in frames.items():
        mask = cv2.imread(str(tmp_path / "out" / "masks" / f"{name}.png"), cv2.IMREAD_UNCHANGED)
        assert mask.shape == truth.shape and set(np.unique(mask)) <= {0, 255}
        assert ((mask > 0) != truth).sum() <= max(0.6 * truth.sum(), 0.01 * truth.size)


def test_a_run_names_bad_files_and_adds_to_its_folder(tiny_model, tmp_path):
    options = {"dataset_dir": tmp_path / "in", "output_dir": tmp_path / "out", "model": tiny_model}
    write_picture(tmp_path / "in" / "b.png", draw_frame(1)[0])
    (tmp_path / "in" / "a.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"a\.png"):
        run_configs(["inference"], **options)
    (first,) = (tmp_path / "out" / "masks").iterdir()
    written = first.stat().st_mtime_ns
    write_picture(tmp_path / "in" / "a.png", draw_frame(2)[0])
    for _ in range(2):
        run_configs(["inference"], **options)
    assert (tmp_path / "out" / "masks" / "a.png").exists() and first.stat().st_mtime_ns == written

    write_picture(tmp_path / "in" / "b.png", draw_frame(3)[0])
    for change in ({}, {"min_confidence": 1}, {"inferer": {"_target_": "SimpleInferer"}}):
        with pytest.raises(InputError, match="--overwrite"):
            run_configs(["inference"], **options | change)
    run_configs(["inference"], **options, overwrite=True)
    assert np.array_equal(read_mask(first), Segmenter(tiny_model)(draw_frame(3)[0]).mask)


def test_the_bundle_and_the_command_give_one_mask_and_one_score(tiny_model, synthetic_data, tmp_path):
    run_configs(["inference"], dataset_dir=synthetic_data / "images", output_dir=tmp_path / "bundle", model=tiny_model)
    assert (
        main(["predict", str(synthetic_data / "images"), "-o", str(tmp_path / "paan"), "--model", str(tiny_model)]) == 0
    )
    bundle, command = (
        {path.name: path.read_bytes() for path in (tmp_path / name / "masks").iterdir()} for name in ("bundle", "paan")
    )
    assert len(bundle) == 48 and bundle == command
    evaluate(synthetic_data, tmp_path / "scores", model=tiny_model)
    assert main(["score", str(tmp_path / "paan"), str(synthetic_data), "--json", str(tmp_path / "score.json")]) == 0
    evaluated, scored = (
        read_scores(tmp_path / name).summaries[synthetic_data.name] for name in ("scores", "score.json")
    )
    assert evaluated["fixed"].dice == scored["fixed"].dice


def test_other_weights_in_the_network_are_not_answered_by_the_compiled_model(tiny_model):
    model, image = find_model(tiny_model), torch.rand(1, 3, 64, 64)
    network = load_network(model)
    network.load_state_dict({name: tensor // 2 for name, tensor in network.state_dict().items()})
    assert torch.equal(SegmenterInferer(model)(image, network), network(image))


def test_a_missing_folder_is_an_error():
    for configs in (["inference"], ["inference", "evaluate"], ["train"]):
        with pytest.raises(InputError, match="--dataset_dir is missing"):
            run_configs(configs)


def test_true_masks_are_never_overwritten(synthetic_data, tiny_model, tmp_path):
    data = shutil.copytree(synthetic_data, tmp_path / "data")
    with pytest.raises(InputError, match="lies where a result would go"):
        run_configs(["inference"], dataset_dir=data / "images", output_dir=data, model=tiny_model)


def test_a_bundle_without_weights_is_an_error(synthetic_data, tmp_path):
    with pytest.raises(InputError, match="no such weights"):
        run_configs(["inference"], dataset_dir=synthetic_data, output_dir=tmp_path / "out", bundle_root=tmp_path)


def test_the_metadata_passes_the_schema(real_data, tmp_path):
    schema = shutil.copy(real_data / "meta_schema_20240725.json", tmp_path)
    monai.bundle.verify_metadata(meta_file=FILES["meta_file"], filepath=schema)
    shape = monai.bundle.ConfigParser.load_config_file(FILES["meta_file"])["network_data_format"]["inputs"]["image"]
    assert shape["spatial_shape"] == [find_model("accurate").settings.input_size] * 2


def test_monais_tools_verify_load_and_export_the_shipped_model(tmp_path):
    model = find_model("accurate")
    image = torch.rand(1, 3, *[model.settings.input_size] * 2)
    monai.bundle.verify_net_in_out("network_def", **FILES)
    monai.bundle.ckpt_export("network_def", str(tmp_path / "model.ts"), str(model.weights), **FILES)
    monai.bundle.onnx_export("network_def", str(tmp_path / "model.onnx"), str(model.weights), **FILES)
    loaded = monai.bundle.load("bundle", bundle_dir=bundle_root().parent, device="cpu").eval()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    with torch.no_grad():
        expected = load_network(model)(image)
        outputs = [loaded(image), torch.jit.load(tmp_path / "model.ts")(image)]
    outputs += map(torch.from_numpy, session.run(None, {session.get_inputs()[0].name: image.numpy()}))
    for output in outputs:
        torch.testing.assert_close(output, expected, atol=1e-2, rtol=0)


@pytest.mark.parametrize(
    ("configs", "kind"), [(["train"], "train"), (["inference"], "infer"), (["inference", "evaluate"], "infer")]
)
def test_the_default_configs_have_monais_standard_ids(configs, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("paan_monai.networks.backbone.Backbone.load_pretrained", None)
    files = [str(CONFIGS / f"{name}.json") for name in configs]
    workflow = monai.bundle.create_workflow(config_file=files, logging_file=False, workflow_type=kind)
    assert workflow.check_properties() == [] and not list(tmp_path.iterdir())


def test_a_second_evaluation_needs_overwrite_and_spares_the_users_files(tiny_model, tmp_path, capsys):
    data, out = write_synthetic(tmp_path / "data", 3), tmp_path / "out"
    command = list(map(str, ["evaluate", data, "--model", tiny_model, "-o", out, "--report", tmp_path / "report"]))
    assert main(command) == 0
    (out / "maps" / "notes.txt").write_text("mine")
    assert main([*command, "--min-confidence", "1"]) == 1 and "--overwrite" in capsys.readouterr().err
    assert read_scores(out).summaries["data"]["fixed"].dice > 0.5
    assert main([*command, "--min-confidence", "1", "--overwrite"]) == 0
    assert read_scores(out).summaries["data"]["fixed"].dice == 0
    assert (out / "maps" / "notes.txt").read_text() == "mine"


def test_a_number_sign_in_a_folders_name_stays(tiny_model, tmp_path):
    evaluate(write_synthetic(tmp_path / "clinic #2", 2), tmp_path / "scores #1", model=tiny_model)
    assert list(read_scores(tmp_path / "scores #1").summaries) == ["clinic #2"]
