import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from paan_monai.data.synthetic import draw_frame, write_synthetic
from paan_monai.imaging.frames import read_frame
from paan_monai.segmentation.prepare import prepare_frame
from paan_monai.segmentation.result import restore

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real colonoscopy data that PAAN_DATA names; see docs/development.md."""
    if not os.environ.get("PAAN_DATA"):
        pytest.skip("PAAN_DATA is not set")
    return Path(os.environ["PAAN_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keep compiled models out of the user's cache."""
    os.environ.setdefault("PAAN_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def synthetic_data(tmp_path_factory):
    """A folder with images/ and masks/ of drawn frames."""
    return write_synthetic(tmp_path_factory.mktemp("synthetic"), 48)


@pytest.fixture(scope="session")
def tiny_recipe():
    """Overrides that make the bundle train a small network in seconds, with no download."""
    network = {"backbone": "test_resnet", "width": 16, "input_size": 64, "pretrained": False, "drop_path": 0.0}
    network["pfd"] = False  # the pyramids hold most of the layers, and compiling takes time for each layer
    rates = {"learning_rate": 5e-3, "backbone_rate": 1.0, "layer_decay": 1.0}
    return {**network, **rates, "batch_size": 8, "augmentation": "paper", "device": "cpu", "precision": "float32"}


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, synthetic_data, tiny_recipe):
    """The run folder of a tiny PAAN that finds the polyps of drawn frames."""
    from paan_monai.workflow.launch import train

    run = tmp_path_factory.mktemp("tiny") / "run"
    train(synthetic_data, run, epochs=20, val_interval=10, **tiny_recipe)
    return run


@pytest.fixture(scope="session")
def dice():
    def score(first, second):
        assert first.shape == second.shape and second.any()
        return 2 * (first & second).sum() / (first.sum() + second.sum())

    return score


@pytest.fixture(scope="session")
def through():
    """The result for a frame, given a model and any function from its (1, 3, S, S) input to its logits."""

    def segment(model, run, rgb):
        frame = prepare_frame(rgb, model.settings.input_size)
        logits = np.asarray(run(frame.pixels.transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255))
        return restore(logits[0], frame.box, frame.shape, model.settings)

    return segment


@pytest.fixture(scope="session")
def in_pytorch(through):
    """The reference: the same, in plain float32 PyTorch."""
    import torch

    from paan_monai.networks.weights import load_network

    def segment(model, rgb):
        with torch.no_grad():
            return through(model, lambda image: load_network(model)(torch.from_numpy(image)), rgb)

    return segment


@pytest.fixture(scope="session")
def synthetic_frame():
    return draw_frame(1001, (288, 416))[0]


@pytest.fixture(scope="session")
def real_frame(real_data):
    """A training frame, 384x288, with its polyp off the centre."""
    return read_frame(real_data / "polyp" / "TrainDataset" / "images" / "1.webp")


@pytest.fixture(scope="session")
def python():
    """Runs Python in a process of its own, with these variables added, and gives what it printed."""

    def run(*arguments, cwd=None, **variables):
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        done = subprocess.run(
            [sys.executable, *map(str, arguments)], env=environment, cwd=cwd, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
        return done.stdout

    return run


@pytest.fixture
def open_page():
    """Opens files in tabs of one offline Chromium, each with the addresses that it ``requested``. An error fails."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    complaints = []

    def open_file(path):
        page = context.new_page()
        page.requested = []
        page.on("request", lambda request: request.url.startswith("data:") or page.requested.append(request.url))
        for event in ("console", "pageerror"):
            page.on(event, lambda what: complaints.append(str(what)))
        page.goto(path.as_uri())
        return page

    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=chromium).new_context(offline=True)
        yield open_file
    assert complaints == []
