"""The GPU back end, against the CPU's resize and plain float32 PyTorch. Without CUDA its steps run on the CPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from paan_monai import Segmenter
from paan_monai.data.synthetic import draw_frame
from paan_monai.errors import InputError
from paan_monai.networks.factory import build_network
from paan_monai.networks.weights import load_network, save_model
from paan_monai.runtime.gpu import GpuBackend, resize_on_device
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.prepare import resize_square
from paan_monai.segmentation.settings import ModelSettings, find_model

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda:0", marks=needs_cuda)]
SIZE = 112
FRAMES = [draw_frame(seed, shape)[0] for seed, shape in enumerate([(288, 384), (500, 574), (100, 90), (288, 384)])]


def whole(frame):
    return Box(0, 0, frame.shape[1], frame.shape[0])


def as_batch(frames):
    return torch.from_numpy(np.stack([resize_square(frame, SIZE) for frame in frames])).permute(0, 3, 1, 2) / 255


@pytest.fixture(scope="module", params=["vit_small_patch14_dinov2", "mobilenetv3_large_100"])
def model(request, tmp_path_factory):
    """Random weights, with batch statistics that fit the frames, so that each frame has logits of its own."""
    torch.manual_seed(0)
    settings = ModelSettings(
        network={"backbone": request.param, "width": 32, "presence": "mobilenet" in request.param}, input_size=SIZE
    )
    network = build_network(settings.network, SIZE).train()
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.constant_(module.bias, 1.5)  # mostly linear: a random network would amplify rounding
    with torch.no_grad():
        network(as_batch(FRAMES))
    path = tmp_path_factory.mktemp("model") / "model.pt"
    save_model(network.state_dict(), settings, path)
    return find_model(path)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(40, 50), (252, 252), (288, 384), (1024, 1280), (1081, 731), (2160, 2700)])
def test_the_resize_is_the_cpus_up_to_its_rounding(device, shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    found = resize_on_device(torch.from_numpy(noise).to(device), 252)[0].permute(1, 2, 0).cpu().numpy()
    difference = np.abs(found - resize_square(noise, 252))
    assert difference.max() < 2
    assert difference.mean() < 0.45


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_each_frame_gets_the_logits_of_plain_pytorch(model, device, precision):
    with torch.no_grad():
        expected = load_network(model)(as_batch(FRAMES)).numpy()
    backend = GpuBackend(model, device, precision)
    assert backend.precision == {"auto": "float16"}.get(precision, precision)
    found = np.stack([backend.logits(frame, whole(frame), many=False) for frame in FRAMES])
    assert found.dtype == np.float32
    assert np.abs(found - expected).mean() < 0.1 * np.abs(expected[0] - expected[3]).mean()


@pytest.mark.parametrize("device", DEVICES)
def test_only_the_box_is_seen_and_threads_get_their_own_frames(model, device):
    backend = GpuBackend(model, device, "auto")
    alone = [backend.logits(frame, whole(frame), many=False) for frame in FRAMES]

    def in_a_border(index):
        frame = FRAMES[index % len(FRAMES)]
        box = Box(30, 10, 30 + frame.shape[1], 10 + frame.shape[0])
        return backend.logits(np.pad(frame, [(10, 5), (30, 70), (0, 0)]), box, many=True)

    with ThreadPoolExecutor(4) as pool:
        for index, logits in enumerate(pool.map(in_a_border, range(4 if device == "cpu" else 200))):
            np.testing.assert_allclose(logits, alone[index % len(FRAMES)], atol=0.01)


def test_the_network_can_be_captured(model):
    """A CUDA graph may neither read a value back nor upload one. The meta device has no values to give or take."""

    class NoHostTensors(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            assert all(value.is_meta for value in args if isinstance(value, torch.Tensor) and value.ndim), function
            self.calls += 1
            return function(*args, **kwargs or {})

    network, image = load_network(model).to("meta"), torch.empty(1, 3, SIZE, SIZE, device="meta")
    with torch.no_grad(), NoHostTensors() as watch:
        assert network(image).shape == (1, len(model.settings.channels), SIZE, SIZE)
    assert watch.calls > 100


@needs_cuda
def test_the_segmenter_takes_the_gpu_by_default_and_streams_in_order(model):
    segmenter = Segmenter(model)
    assert (segmenter.device, segmenter.precision) == ("cuda:0", "float16")
    for frame, result in zip(FRAMES * 10, segmenter.stream(FRAMES * 10), strict=True):
        assert result.mask.shape == frame.shape[:2]
        np.testing.assert_allclose(result.probabilities, segmenter(frame).probabilities, atol=0.01)
    with pytest.raises(InputError, match="no device"):
        Segmenter(model, device=f"cuda:{torch.cuda.device_count()}")
