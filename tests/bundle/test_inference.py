import shutil

import cv2
import monai.bundle
import numpy as np
import onnxruntime
import pytest
import torch

from paan_monai.data.synthetic import draw_frame
from paan_monai.errors import InputError
from paan_monai.imaging.pictures import write_picture
from paan_monai.locations import bundle_root
from paan_monai.networks.weights import load_network
from paan_monai.segmentation.settings import find_model
from paan_monai.workflow.launch import run_configs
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


def test_a_bad_file_is_named_and_leaves_no_stale_mask(tiny_model, tmp_path):
    options = {"dataset_dir": tmp_path / "in", "output_dir": tmp_path / "out", "model": tiny_model}
    for name in "ab":
        write_picture(tmp_path / "in" / f"{name}.png", draw_frame(1)[0])
    run_configs(["inference"], **options)
    (tmp_path / "in" / "a.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"a\.png: is not the file"):
        run_configs(["inference"], **options)
    with pytest.raises(InputError, match=r"a\.png: the file is empty"):
        run_configs(["inference"], overwrite=True, **options)
    assert [path.name for path in (tmp_path / "out" / "masks").iterdir()] == ["b.png"]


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


def test_the_configs_have_monais_standard_ids(synthetic_data, tiny_recipe, tmp_path):
    for config, kind, options in (("train", "train", tiny_recipe), ("inference", "infer", {})):
        places = {"dataset_dir": str(synthetic_data), "output_dir": str(tmp_path)}
        workflow = monai.bundle.ConfigWorkflow(
            str(CONFIGS / f"{config}.json"), logging_file=False, workflow_type=kind, **places, **options
        )
        workflow.initialize()
        assert workflow.check_properties() == []
