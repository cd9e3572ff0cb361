import pytest
import torch
from monai.bundle import ConfigParser
from monai.data import CacheDataset, DataLoader

from paan_monai.data.layouts import find_data
from paan_monai.networks import PAAN
from paan_monai.workflow import transforms
from paan_monai.workflow.configs import config_file
from paan_monai.workflow.cuda_graph import find_obstacle
from paan_monai.workflow.datasets import FullBatchSampler
from paan_monai.workflow.inferers import DepthwiseInFloat32
from paan_monai.workflow.optimisation import freeze, parameter_groups

KEYS = ["image", "label"]


def parsed(name, **overrides):
    parser = ConfigParser()
    parser.read_config(config_file("train"))
    parser.update({"backbone": "test_resnet", "width": 16, "input_size": 64, **overrides})
    return parser.get_parsed_content(name)


def keyed(batch):
    return {"image": batch[:, :3], "label": batch[:, 3:]}


def squares(count=32):
    """Grey frames whose polyp is a square with no blue."""
    batch = torch.full((count, 4, 80, 80), 0.6)
    batch[:, 3] = 0
    batch[:, 2:, 10:30, 40:70] = torch.tensor([0.0, 1.0]).view(2, 1, 1)
    return batch


@pytest.mark.parametrize("augmentation", ["paper", "strong"])
def test_augmentation_stays_in_range_and_reads_nothing_back(augmentation):
    augment = parsed("train#trainer#prepare_batch", augmentation=augmentation, presence=True)
    torch.manual_seed(0)
    for count in (1, 2, 16):
        batch = squares(count)
        augmented = torch.cat(augment(keyed(batch)), dim=1)
        assert augmented.shape == (count, 4, 64, 64) and 0 <= augmented.min() <= augmented.max() <= 1 + 1e-6
        assert torch.equal(batch, squares(count))
    assert augment(keyed(squares()), "meta")[0].is_meta  # a meta tensor has no value to read


def test_masks_follow_views_and_pasted_polyps():
    torch.manual_seed(0)
    plain = torch.cat([torch.full((32, 3, 64, 64), 0.6), torch.zeros(32, 1, 64, 64)], dim=1)
    viewed = transforms.RandVariedViewd(KEYS, 64, 0.2)(keyed(squares()))
    pasted = transforms.RandPastePolypsd(KEYS)(keyed(plain) | {"whole": squares()})
    for batch in (viewed, pasted):
        polyp, looks_it = batch["label"][:, 0] > 0.5, batch["image"][:, 2] < 0.5 * batch["image"][:, 0]
        assert 2 * (polyp & looks_it).sum() / (polyp.sum() + looks_it.sum()) > 0.95
        assert 0 < polyp.any((1, 2)).sum() < 32


def test_glare_and_stool_are_drawn_beside_the_polyp():
    torch.manual_seed(0)
    before = keyed(squares())
    after = transforms.RandGlareAndStoold(KEYS)(keyed(squares()))
    changed = (after["image"] != before["image"]).any(dim=1, keepdim=True)
    assert torch.equal(after["label"], before["label"]) and not changed[before["label"] > 0].any()
    assert changed.any((1, 2, 3)).float().mean() > 0.8


def test_the_cache_holds_bytes_and_gives_back_what_it_took(synthetic_data, monkeypatch):
    items = [sample.as_item() for sample in find_data(synthetic_data).training[:3]]
    steps = [transforms.LoadImageFramed(KEYS), transforms.PrepareFramed(KEYS, 64)]
    expected = steps[1](steps[0](items[2]))
    assert transforms.Packd(KEYS)(expected)["image"].dtype == torch.uint8
    scaled = {"image": expected["image"] * 3 - 1}
    assert torch.equal(transforms.Unpackd("image")(transforms.Packd("image")(scaled))["image"], scaled["image"])
    cache = CacheDataset(items, [*steps, transforms.Packd(KEYS), transforms.Unpackd(KEYS)], copy_cache=False)
    monkeypatch.setattr("paan_monai.workflow.transforms.frames.read_frame", None)
    cache[2]["image"].zero_()
    assert all(torch.equal(cache[2][key], expected[key]) for key in KEYS)


def test_an_epoch_has_every_frame_and_only_full_batches():
    frames = list(range(9))
    batches = list(DataLoader(frames, batch_size=4, sampler=FullBatchSampler(frames, 4, seed=0)))
    assert [len(batch) for batch in batches] == [4, 4, 4] and set(torch.cat(batches).tolist()) == set(frames)


def test_only_frames_with_a_small_polyp_are_repeated():
    labels = torch.zeros(4, 1, 20, 20)
    for number, side in enumerate((0, 2, 3, 20)):  # none, 1%, 2.25% and all of the frame
        labels[number, 0, :side, :side] = 1
    drawn = FullBatchSampler([{"label": label} for label in labels], 2, seed=0, small_polyp_repeats=2)
    assert sorted(drawn) == [0, 1, 1, 1, 2, 3]


def test_rates_fall_towards_the_input_and_the_first_blocks_can_be_frozen():
    network = freeze(PAAN(backbone="test_vit", width=16, input_size=64), 2)
    rate = {p: group["lr"] for group in parameter_groups(network, 1.0, 0.1, 0.5, 0.05) for p in group["params"]}
    model = network.backbone.features.model
    chosen = (network.decoder.head, model.blocks[-1].mlp.fc1, model.blocks[-2].mlp.fc1)
    assert [rate[layer.weight] for layer in chosen] == pytest.approx([1, 0.1, 0.05])
    layers = (model.patch_embed.proj, model.blocks[1].mlp.fc2, model.blocks[2].norm1, network.decoder.head)
    assert [layer.weight.requires_grad for layer in layers] == [False, False, True, True]


@pytest.mark.parametrize(
    ("override", "obstacle"),
    [
        ({}, ""),
        ({"presence": True, "optimizer#_target_": "torch.optim.Adam"}, ""),
        ({"optimizer#_target_": "torch.optim.SGD"}, "SGD"),
        ({"loss": {"_target_": "DiceCELoss"}}, "DiceCELoss"),
        ({"train#batch_transforms": [{"_target_": "RandGaussianNoised", "keys": "image"}]}, "RandGaussianNoised"),
        ({"train#trainer#accumulation_steps": 2}, "accumulation_steps"),
    ],
)
def test_the_cuda_graph_is_dropped_for_parts_that_it_could_freeze(override, obstacle):
    found = find_obstacle(parsed("train#trainer", **override))
    assert obstacle in found and bool(found) == bool(obstacle)


@pytest.mark.parametrize(
    ("kernel", "stride", "groups", "exact"), [(5, 1, 8, True), (3, 2, 8, True), (3, 1, 8, False), (5, 2, 1, False)]
)
def test_only_the_slow_depthwise_convolutions_leave_bfloat16(kernel, stride, groups, exact, monkeypatch):
    monkeypatch.setattr("paan_monai.workflow.inferers.PIECE", 1)
    torch.manual_seed(0)
    layer, features = torch.nn.Conv2d(8, 8, kernel, stride, groups=groups), torch.randn(2, 8, 16, 16).bfloat16()
    expected = torch.autograd.grad(layer(features.float()).sum(), layer.weight)[0]
    with torch.autocast("cpu", torch.bfloat16), DepthwiseInFloat32():
        result = layer(features)
    gradient = torch.autograd.grad(result.sum(), layer.weight)[0]
    assert result.dtype == torch.bfloat16
    assert torch.allclose(gradient, expected, atol=1e-4) == exact
