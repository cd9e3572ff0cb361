"""The click head: its training config, and the shipped one."""

import shutil

import cv2
import numpy as np
import pytest
import torch

from paan_monai import Segmenter
from paan_monai.data.layouts import find_data
from paan_monai.data.synthetic import draw_frame, write_synthetic
from paan_monai.errors import InputError
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask
from paan_monai.networks import build_network
from paan_monai.networks.clicks import WindowEncoder, load_click_head
from paan_monai.networks.weights import load_network, save_model
from paan_monai.runtime.refiner import ClickEngine
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.prepare import resize_square
from paan_monai.segmentation.prompts import GRID, Click, draw_prompts
from paan_monai.segmentation.settings import ModelSettings, find_model
from paan_monai.workflow.clicks import depth
from paan_monai.workflow.launch import run_configs, train


def box_of(mask):
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return left, top, left + width, top + height


def deepest(mask):
    y, x = np.unravel_index(depth(mask).argmax(), mask.shape)
    return x, y


@pytest.fixture(scope="module")
def own_head(tmp_path_factory, synthetic_data):
    """A tiny ViT with random weights, and beside it a head trained on drawn frames."""
    torch.manual_seed(0)
    run = tmp_path_factory.mktemp("vit")
    settings = ModelSettings(network={"backbone": "test_vit", "width": 16, "backbone_version": 2}, input_size=64)
    save_model(build_network(settings.network, 64).state_dict(), settings, run / "model.pt")
    run_configs(["train_clicks"], model=run, dataset_dir=synthetic_data, views=2, epochs=4, batch_size=4, device="cpu")
    return run


def test_a_head_trained_by_the_config_learns_and_runs_as_in_pytorch(own_head):
    model, (rgb, truth) = find_model(own_head), draw_frame(1001, (288, 416))
    encoder, window = WindowEncoder(load_network(model)).eval(), Box(0, 0, 416, 288)
    prompts = draw_prompts(np.zeros((GRID, GRID)), window, [Click(*deepest(truth), True)], None)
    image = torch.from_numpy(resize_square(rgb, encoder.size)).permute(2, 0, 1)[None] / 255
    pixels = torch.nn.functional.interpolate(image, 2 * GRID, mode="bilinear")
    image, pixels, maps = (torch.cat([each, each.flip(3)]) for each in (image, pixels, torch.from_numpy(prompts)[None]))
    with torch.no_grad():
        plain, mirrored = load_click_head(model.click_head, encoder)(encoder(image), pixels, maps)[:, 0].numpy()
    logits = ClickEngine(model, "float32").for_frame(rgb)(window, prompts)
    assert np.abs(logits - (plain + mirrored[:, ::-1]) / 2).max() < 0.1
    inside = cv2.resize(truth.view(np.uint8), (GRID, GRID)) > 0
    assert logits[inside].mean() > 0 > logits[~inside].mean()


def test_the_config_refuses_what_it_cannot_use(own_head, tiny_model, synthetic_data, tmp_path):
    before = (own_head / "model_clicks.pt").read_bytes()
    with pytest.raises(InputError, match="never written over"):
        run_configs(["train_clicks"], model=own_head, dataset_dir=synthetic_data)
    assert (own_head / "model_clicks.pt").read_bytes() == before
    with pytest.raises(InputError, match="plain ViT"):
        run_configs(["train_clicks"], model=tiny_model, dataset_dir=synthetic_data, output_dir=tmp_path)
    with pytest.raises(InputError, match="dataset_dir is missing"):
        run_configs(["train_clicks"], model=own_head, output_dir=tmp_path)


def test_a_damaged_head_is_named_and_stops_only_refine(own_head, synthetic_frame, tmp_path):
    run = shutil.copytree(own_head, tmp_path / "run")
    (run / "model_clicks.pt").write_bytes(b"cut short")
    segmenter = Segmenter(run, device="cpu")
    with pytest.raises(InputError, match=r"model_clicks\.pt: not a click head"):
        segmenter.refine(synthetic_frame, foreground=[(5, 5)])
    assert segmenter(synthetic_frame).shape == synthetic_frame.shape[:2]


def test_clicks_work_as_before_after_fine_tuning_accurate(tmp_path, dice):
    data = write_synthetic(tmp_path / "data", 2)
    train(data, tmp_path / "run", finetune="accurate", epochs=1, val_fraction=0, learning_rate=0.01, device="cpu")
    shipped, tuned = (Segmenter(model, device="cpu") for model in ("accurate", tmp_path / "run"))
    rgb, truth = draw_frame(1001, (288, 416))
    assert not np.array_equal(shipped(rgb).probabilities, tuned(rgb).probabilities)
    before, after = (each.refine(rgb, box=box_of(truth), mask=np.zeros_like(truth)).mask for each in (shipped, tuned))
    assert np.array_equal(before, after) and dice(after, truth) > 0.9
    assert not tuned.refine(rgb, background=[deepest(truth)]).mask[deepest(truth)[::-1]]


def test_the_shipped_head_still_fits_the_shipped_backbone(real_data, dice):
    segmenter, scores = Segmenter("accurate", device="cpu"), []
    for sample in find_data(real_data / "other-clinic/PolypGen-C6").training[::3]:
        if cv2.connectedComponents((truth := read_mask(sample.mask)).view(np.uint8))[0] == 2:
            rgb, prompts = read_frame(sample.image), ({"box": box_of(truth)}, {"foreground": [deepest(truth)]})
            scores.append(
                [dice(segmenter.refine(rgb, mask=np.zeros_like(truth), **each).mask, truth) for each in prompts]
            )
    assert (np.mean(scores, axis=0) >= [0.92, 0.85]).all()
