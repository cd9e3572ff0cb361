import numpy as np
import pytest
import torch
from torch import nn

from paan_monai import Segmenter
from paan_monai.imaging.masks import read_mask
from paan_monai.runtime.graph_edits import split_off_front
from paan_monai.runtime.offline import import_offline
from paan_monai.runtime.tracing import to_openvino


class Tapped(nn.Module):
    """Three halvings, the last two with ``groups``, and a residual layer. ``early`` adds a path around them all."""

    def __init__(self, groups, early):
        super().__init__()
        self.early = early
        self.stem = nn.Conv2d(3, 8, 3, 2, 1)
        self.down = nn.Sequential(*(nn.Conv2d(8, 8, 3, 2, 1, groups=groups) for _ in range(2)), nn.ReLU())
        self.residual = nn.Conv2d(8, 8, 1)

    def forward(self, image):
        first = self.stem(image)
        features = self.down(first)
        return features + self.residual(features) + (first.mean() if self.early else 0)


@pytest.mark.parametrize("size", [32, 36])
def test_a_depthwise_front_is_split_off_at_stride_8_and_the_parts_make_the_whole(size):
    network, image = Tapped(groups=8, early=False).eval(), torch.rand(1, 3, size, size)
    core, options = import_offline("openvino").Core(), {"INFERENCE_PRECISION_HINT": "f32"}
    front, rest = (core.compile_model(part, "CPU", options) for part in split_off_front(to_openvino(network, size)))
    features = front(image.numpy())[0]
    with torch.no_grad():
        np.testing.assert_allclose(features, network.down(network.stem(image)), atol=1e-5)
        np.testing.assert_allclose(rest(features)[0], network(image), atol=1e-5)


@pytest.mark.parametrize(("groups", "early"), [(1, False), (8, True)])
def test_a_network_without_depthwise_layers_or_a_bottleneck_stays_whole(groups, early):
    graph = to_openvino(Tapped(groups, early).eval(), 32)
    front, rest = split_off_front(graph)
    assert front is None and rest is graph


@pytest.mark.parametrize("name", ["accurate", "fast"])
def test_the_default_precision_costs_at_most_three_thousandths_of_dice_on_another_clinic(name, real_data, dice):
    folder = real_data / "other-clinic" / "PolypGen-C6"
    images = {path.stem: path for path in (folder / "images").iterdir()}
    masks = {path.stem.removesuffix("_mask"): read_mask(path) for path in (folder / "masks").iterdir()}
    truths = {images[stem]: mask for stem, mask in masks.items() if mask.any()}
    means = []
    for precision in ("float32", "auto"):
        results = Segmenter(name, precision=precision).stream(truths)
        means.append(np.mean([dice(found.mask, mask) for found, mask in zip(results, truths.values(), strict=True)]))
    assert means[1] >= means[0] - 0.003 > 0.7
