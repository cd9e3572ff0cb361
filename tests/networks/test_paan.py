import math

import numpy as np
import pytest
import timm
import torch
from fvcore.nn import FlopCountAnalysis
from monai.losses import DeepSupervisionLoss
from safetensors.torch import save_file
from scipy.ndimage import uniform_filter
from scipy.special import expit
from torch.nn import functional as F
from torchvision.transforms.functional import normalize

from paan_monai.errors import InputError
from paan_monai.networks import PAAN, build_network
from paan_monai.networks.backbone import Backbone
from paan_monai.networks.esa import ESADecoder
from paan_monai.networks.loss import BceIouLoss
from paan_monai.networks.presence import PresenceLoss
from paan_monai.networks.uaca import pool_contexts

SMALL = {"backbone": "test_resnet", "width": 16, "input_size": 64}
VARIANTS = [
    {},
    {"pfd_e": False},
    {"pfd": False},
    {"esa": False},
    {"presence": True},
    {"backbone": "test_vit"},
    {"backbone": "vit_small_patch16_dinov3"},
    {"backbone": "mobilenetv3_small_050"},
    {"backbone": "pvt_v2_b0"},
    {"backbone": "swin_tiny_patch4_window7_224"},
    {"architecture": "backbone-unet"},
    {"architecture": "unet"},
    {"architecture": "unet++"},
]


def build(**variant):
    description = {**SMALL, "backbone_version": 2, **variant}
    return build_network(description, description.pop("input_size"))


def test_the_default_is_the_papers_size():
    network = PAAN().eval()
    macs = FlopCountAnalysis(network, torch.rand(1, 3, 352, 352)).unsupported_ops_warnings(False).total()
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(33.72e6, rel=0.07)
    assert macs == pytest.approx(20.94e9, rel=0.07)


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_every_variant_keeps_the_contract(variant):
    network = build(**variant)
    image, channels = torch.rand(2, 3, 64, 64), 2 if variant.get("presence") else 1
    maps = network(image)
    if variant.get("architecture", "").endswith("unet"):
        assert maps.shape == (2, 1, 64, 64)
    else:
        assert [level.shape for level in maps] == [(2, channels, 64, 64), *[(2, 1, 64, 64)] * 3]
    loss = DeepSupervisionLoss(BceIouLoss())
    (PresenceLoss(loss) if channels == 2 else loss)(maps, torch.ones(2, 1, 64, 64)).backward()
    assert [name for name, p in network.named_parameters() if p.grad is None] == []  # DDP needs this
    with torch.no_grad():
        together, alone = network.eval()(image), network(image[:1])
    assert together.shape == (2, channels, 64, 64)
    torch.testing.assert_close(together[:1], alone, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("test_vit", 64),
        ("vit_small_patch16_dinov3", 64),
        ("eva02_tiny_patch14_224", 56),
        ("tf_mobilenetv3_small_075", 64),
    ],
)
def test_a_backbone_gives_timms_maps_of_an_image_scaled_as_timm_scales_it(name, size):
    backbone, image = Backbone(name, size).eval(), torch.rand(1, 3, size, size)
    model = getattr(backbone.features, "model", backbone.features)
    config = timm.data.resolve_model_data_config(model)
    scaled = normalize(image, config["mean"], config["std"])
    if model is backbone.features:
        expected = model(scaled)[-3:]
    else:
        depth = len(model.blocks)
        taps = [depth // 2 - 1, depth * 3 // 4 - 1, depth - 1]
        expected = model.forward_intermediates(scaled, indices=taps, norm=True, intermediates_only=True)
        expected[0] = F.interpolate(expected[0], scale_factor=2, mode="bilinear")
    torch.testing.assert_close(backbone(image), expected)


def test_presence_is_learnt_from_every_frame_and_the_outline_from_those_with_a_polyp():
    logits, target = torch.zeros(2, 2, 96, 96, requires_grad=True), torch.zeros(2, 1, 96, 96)
    target[0, 0, 8:24, 8:24] = 1
    loss = PresenceLoss(DeepSupervisionLoss(BceIouLoss()))(logits, target)
    outline = math.log(2) + 1 - (128 + 1) / (96 * 48 + 128 + 1)
    # Half of the frames have an outline and a highest cell inside; all have cells, and a highest one away.
    assert float(loss.detach()) == pytest.approx(outline / 2 + (0.5 + 1 + 1) * math.log(2), abs=1e-4)
    loss.backward()
    assert logits.grad[0, 0].all() and not logits.grad[1, 0].any()
    assert (logits.grad[0, 1, 8:24, 8:24] < 0).all() and (logits.grad[1, 1] > 0).all()


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit", "res2net50d"])
def test_torchscript_gives_the_same_logits(backbone):
    network, image = build(backbone=backbone, presence=backbone == "test_vit").eval(), torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(torch.jit.script(network)(image), network(image))


def test_contexts_match_a_plain_loop():
    features, logits = torch.randn(1, 5, 3, 4), torch.randn(1, 1, 3, 4) * 2
    sums, areas = torch.zeros(3, 5), torch.ones(3, 1)
    for y in range(3):
        for x in range(4):
            p = float(logits[0, 0, y, x].sigmoid())
            for area, weight in enumerate([max(p - 0.5, 0), max(0.5 - p, 0), 0.5 - abs(p - 0.5)]):
                sums[area] += weight * features[0, :, y, x]
                areas[area] += weight
    torch.testing.assert_close(pool_contexts(features, logits)[0], sums / areas)


def test_the_decoder_shuffles_the_levels():
    decoder, levels, seen = ESADecoder(16), [torch.randn(2, 16, 8, 8) for _ in range(3)], []
    decoder.attend.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    decoder(*levels)
    torch.testing.assert_close(seen[0], F.channel_shuffle(torch.cat(levels, dim=1), 3))


def test_the_loss_by_hand():
    target = torch.tensor([1.0, 1, 0, 0]).view(1, 1, 2, 2)
    one_map = 0.693147 + 1 - (1 + 1) / (3 + 1)
    assert float(BceIouLoss()(torch.zeros(1, 1, 2, 2), target)) == pytest.approx(one_map, abs=1e-5)
    assert float(BceIouLoss()(torch.full((1, 1, 2, 2), -30.0), target * 0)) == pytest.approx(0, abs=1e-6)


def test_the_boundary_weighted_loss_matches_its_formula():
    logits, target = np.random.default_rng(0).normal(size=(48, 48)), np.zeros((48, 48))
    target[5:30, 20:44] = 1
    weights = 1 + 5 * np.abs(uniform_filter(target, 31, mode="constant") - target)
    weights, marked = weights / weights.mean(), expit(logits)
    entropy = -(weights * np.log(np.where(target, marked, 1 - marked))).mean()
    iou = ((weights * marked * target).sum() + 1) / ((weights * (marked + target - marked * target)).sum() + 1)
    found = BceIouLoss(5)(*(torch.tensor(array).float()[None, None] for array in (logits, target)))
    assert float(found) == pytest.approx(entropy + 1 - iou, abs=1e-5)


def test_the_papers_backbone_loads_from_a_file(tmp_path):
    source = timm.create_model("res2net50d").state_dict()
    save_file(source, tmp_path / "res2net.safetensors")
    backbone = PAAN().backbone
    backbone.load_pretrained(tmp_path / "res2net.safetensors")
    assert all(torch.equal(tensor, source[name]) for name, tensor in backbone.features.state_dict().items())


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_a_missing_or_foreign_file_gives_the_choices(tmp_path, backbone):
    save_file({"other": torch.zeros(1)}, tmp_path / "foreign.safetensors")
    for name in ("missing.pth", "foreign.safetensors"):
        with pytest.raises(InputError, match=r"--pretrained FILE.*--pretrained false"):
            PAAN(**SMALL | {"backbone": backbone}).backbone.load_pretrained(tmp_path / name)


@pytest.mark.parametrize(
    "wrong", [{"width": 20}, {"backbone": "nonet"}, {"backbone": "test_vit", "input_size": 70}, {"architecture": "x"}]
)
def test_wrong_arguments_are_named(wrong):
    with pytest.raises(InputError, match=list(wrong)[-1]):
        build(**wrong)
