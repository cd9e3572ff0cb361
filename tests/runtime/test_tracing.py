from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from monai.networks.nets import SegResNet, UNet
from torch import nn

from paan_monai.networks.backbone import Backbone
from paan_monai.runtime.offline import import_offline
from paan_monai.runtime.tracing import to_openvino


class Chunked(nn.Module):
    """The five rows part unevenly."""

    def forward(self, image):
        return torch.cat(image.chunk(3, dim=-2)[::-1], -2).chunk(1)[0]


class LastMap(Backbone):
    def forward(self, image):
        return super().forward(image)[-1]


def assert_same_logits(graph, network, size):
    image = torch.rand(1, 3, size, size)
    compiled = import_offline("openvino").Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    with torch.no_grad():
        np.testing.assert_allclose(compiled(image.numpy())[0], network(image), atol=1e-3)


@pytest.mark.filterwarnings("error:`torch.jit.trace")
def test_monais_networks_convert_in_two_threads_at_once_and_without_torchscript():
    networks = [
        SegResNet(2, in_channels=3, out_channels=1).eval(),
        UNet(2, 3, 1, (4, 8, 16), (2, 2), num_res_units=2).eval(),
    ]
    with ThreadPoolExecutor(2) as pool:
        for graph, network in zip(pool.map(to_openvino, networks, [32, 32]), networks, strict=True):
            assert_same_logits(graph, network, 32)


@pytest.mark.parametrize(
    "name", ["res2net50d", "vit_small_patch16_dinov3", "pvt_v2_b0", "swin_tiny_patch4_window7_224"]
)
def test_each_kind_of_backbone_converts(name):
    network = LastMap(name, 64).eval()
    assert_same_logits(to_openvino(network, 64), network, 64)


def test_chunks_become_a_split_and_not_slices():
    graph = to_openvino(Chunked(), 5)
    kinds = {node.get_type_name() for node in graph.get_ops()}
    assert "VariadicSplit" in kinds and not kinds & {"Slice", "StridedSlice"}
    assert_same_logits(graph, Chunked(), 5)
