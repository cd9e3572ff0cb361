import numpy as np
import pytest
import torch

from paan_monai.data.layouts import find_data
from paan_monai.networks import PAAN
from paan_monai.workflow import training_data
from paan_monai.workflow.augmentation import geometry
from paan_monai.workflow.augmentation.pasting import paste_polyps
from paan_monai.workflow.augmentation.recipes import paper, strong
from paan_monai.workflow.depthwise import DepthwiseInFloat32
from paan_monai.workflow.optimisation import build_optimizer
from paan_monai.workflow.validation import FLOORS, count_at_floors, judge


def squares(count=32):
    """Grey frames whose polyp is a square with no blue."""
    batch = torch.full((count, 4, 80, 80), 0.6)
    batch[:, 3] = 0
    batch[:, 2:, 10:30, 40:70] = torch.tensor([0.0, 1.0]).view(2, 1, 1)
    return batch


@pytest.mark.parametrize("recipe", [paper, strong])
def test_augmentation_stays_in_range_and_reads_nothing_back(recipe):
    torch.manual_seed(0)
    for count in (1, 2, 16):
        batch = squares(count)
        augmented = recipe(batch, 64)
        assert augmented.shape == (count, 4, 64, 64) and 0 <= augmented.min() <= augmented.max() <= 1 + 1e-6
        assert torch.equal(batch, squares(count))
    assert recipe(squares().to("meta"), 64).is_meta  # a meta tensor has no value to read


def test_masks_follow_views_and_pasted_polyps():
    torch.manual_seed(0)
    plain = torch.cat([torch.full((32, 3, 64, 64), 0.6), torch.zeros(32, 1, 64, 64)], dim=1)
    for batch in (geometry.varied_view(squares(), 64, 0.2), paste_polyps(plain, squares())):
        polyp, looks_it = batch[:, 3] > 0.5, batch[:, 2] < 0.5 * batch[:, 0]
        assert 2 * (polyp & looks_it).sum() / (polyp.sum() + looks_it.sum()) > 0.95
        assert 0 < polyp.any((1, 2)).sum() < 32


@pytest.mark.parametrize(("free", "reads"), [(10**9, 0), (int(4.5 * 4 * 64 * 64 / training_data.CACHE_SHARE), 6)])
def test_frames_are_decoded_once_as_far_as_memory_allows(synthetic_data, monkeypatch, free, reads):
    monkeypatch.setattr(training_data, "free_memory", lambda _: free)
    items = [sample.as_item() for sample in find_data(synthetic_data).training[:10]]
    frames, read, calls = training_data.PreparedFrames(items, 64, "cpu"), training_data.read_frame, []
    monkeypatch.setattr(training_data, "read_frame", lambda path: calls.append(path) or read(path))
    assert [frames[index].shape for index in range(10)] == [(4, 64, 64)] * 10
    assert len(calls) == reads


def test_an_epoch_has_every_frame_and_only_full_batches():
    batches = list(training_data.training_loader(list(range(9)), 4, seed=0))
    assert [len(batch) for batch in batches] == [4, 4, 4] and set(torch.cat(batches).tolist()) == set(range(9))


def test_only_frames_with_a_small_polyp_are_repeated():
    frames = torch.zeros(4, 4, 20, 20, dtype=torch.uint8)
    for number, side in enumerate((0, 2, 3, 20)):  # none, 1%, 2.25% and all of the frame
        frames[number, 0], frames[number, 3, :side, :side] = number, 255
    drawn = torch.cat(list(training_data.training_loader(list(frames), 2, seed=0, small_polyp_repeats=2)))
    assert drawn[:, 0, 0, 0].bincount().tolist() == [1, 3, 1, 1]


def test_rates_fall_towards_the_input():
    network = PAAN(backbone="test_vit", width=16, input_size=64)
    groups = build_optimizer(network, 1.0, 0.1, 0.5, 0.05).param_groups
    rate = {p: group["peak_lr"] for group in groups for p in group["params"]}
    blocks = network.backbone.features.model.blocks
    chosen = (network.decoder.head, blocks[-1].mlp.fc1, blocks[-2].mlp.fc1)
    assert [rate[layer.weight] for layer in chosen] == pytest.approx([1, 0.1, 0.05])


@pytest.mark.parametrize(("polyp_free", "fitted"), [(20, True), (19, False)])
def test_the_floor_parts_polyps_from_alarms_given_enough_frames(polyp_free, fitted):
    truth, floors = np.zeros((8, 8), bool), np.concatenate([[0.25], FLOORS])
    truth[2:5, 2:5] = True
    polyp = count_at_floors(truth * np.float32(0.9999), truth, 0.5, floors)
    alarm = count_at_floors(truth * np.float32(0.9), truth & False, 0.5, floors)
    found = judge([polyp] + [alarm] * polyp_free, floors)
    assert (found["val_dice"], found["val_alarms"]) == (1, 0 if fitted else 1)
    assert 0.9 < found["confidence_floor"] < 0.9999 if fitted else found["confidence_floor"] == 0.25


@pytest.mark.parametrize(
    ("kernel", "stride", "groups", "exact"), [(5, 1, 8, True), (3, 2, 8, True), (3, 1, 8, False), (5, 2, 1, False)]
)
def test_only_the_slow_depthwise_convolutions_leave_bfloat16(kernel, stride, groups, exact, monkeypatch):
    monkeypatch.setattr("paan_monai.workflow.depthwise.PIECE", 1)
    torch.manual_seed(0)
    layer, features = torch.nn.Conv2d(8, 8, kernel, stride, groups=groups), torch.randn(2, 8, 16, 16).bfloat16()
    expected = torch.autograd.grad(layer(features.float()).sum(), layer.weight)[0]
    with torch.autocast("cpu", torch.bfloat16), DepthwiseInFloat32():
        result = layer(features)
    gradient = torch.autograd.grad(result.sum(), layer.weight)[0]
    assert result.dtype == torch.bfloat16
    assert torch.allclose(gradient, expected, atol=1e-4) == exact
