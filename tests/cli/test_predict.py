import signal
import subprocess
import sys
import time

import cv2
import numpy as np
import pytest

from paan_monai import Segmenter
from paan_monai.cli.main import main
from paan_monai.data.synthetic import draw_frame
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask
from paan_monai.imaging.pictures import write_picture
from tests.predict.reading import TABLES, dice, files, findings, rows
from tests.segmentation.screens import on_screen

FRAME, MASK = draw_frame(1001)


@pytest.fixture
def predict(tiny_model, tmp_path):
    """The command's arguments for tmp_path/in, which starts with one frame."""
    write_picture(tmp_path / "in" / "a.png", FRAME)
    return ["predict", str(tmp_path / "in"), "-o", str(tmp_path / "out"), "--model", str(tiny_model), "--device", "cpu"]


def test_the_command_gives_the_mask_of_the_class(predict, tiny_model, tmp_path, capsys):
    assert main(predict) == 0
    mask = read_mask(tmp_path / "out" / "masks" / "a.png")
    assert dice(mask, Segmenter(tiny_model, device="cpu")(FRAME).mask) == 1
    assert dice(mask, MASK) > 0.7
    assert "files: 1, failed: 0" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "written"),
    [
        ("--findings-only", set()),
        ("--findings-only --coco --uncertainty", {"coco.json", "uncertainty/a.png"}),
        ("--no-overlays --probabilities --field-of-view 0 0 170 140", {"masks/a.png", "probabilities/a.png"}),
    ],
)
def test_options_choose_the_outputs(predict, tmp_path, options, written):
    assert main(predict + options.split()) == 0
    assert files(tmp_path / "out") == TABLES | written


def test_a_bad_file_is_named_and_fails_the_command(predict, tmp_path, capsys):
    (tmp_path / "in" / "empty\x1b.png").touch()
    assert main(predict) == 1
    assert r"empty\x1b.png: the file is empty" in capsys.readouterr().err
    assert files(tmp_path / "out" / "masks") == {"a.png"}


@pytest.mark.parametrize(
    ("mistake", "message"), [(["--model", "fats"], "no such weights"), (["--device", "gpu"], "Unknown device")]
)
def test_a_mistake_leaves_the_last_results_alone(predict, tmp_path, capsys, mistake, message):
    assert main(predict) == 0
    assert main(predict + mistake) == main(["predict", str(tmp_path / "nowhere"), *predict[2:]]) == 1
    error = capsys.readouterr().err
    assert message in error and "nowhere: no such file" in error
    assert files(tmp_path / "out" / "masks") == {"a.png"}


def test_a_warm_start_imports_nothing_heavy(predict):
    assert main(predict) == 0
    code = "import sys; from paan_monai.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code, *predict], capture_output=True, text=True).stdout.split()
    assert "openvino" in modules and not {"torch", "monai", "scipy", "av", "pydicom", "matplotlib"} & set(modules)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_process_leaves_atomic_writes_and_can_be_run_again(predict, tmp_path, stop):
    out = tmp_path / "out"
    for number in range(2000):
        (tmp_path / "in" / f"b{number}.png").hardlink_to(tmp_path / "in" / "a.png")
    with subprocess.Popen(
        [sys.executable, "-m", "paan_monai", *predict],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        deadline = time.monotonic() + 180
        while process.poll() is None and time.monotonic() < deadline and not (out / "masks" / "b5.png").exists():
            time.sleep(0.005)
        process.send_signal(stop)
        error = process.communicate()[1]
    assert all(read_mask(path).any() for path in (out / "masks").iterdir())
    if stop == signal.SIGINT:
        assert (process.returncode, error) == (130, "paan predict: interrupted\n")
        assert not findings(out)["complete"] and len(findings(out)["files"]) == 2001
    else:
        assert not TABLES & files(out)
    assert main(["predict", str(tmp_path / "in" / "b0.png"), *predict[2:]]) == 0
    assert files(out) == TABLES | {"masks/b0.png", "overlays/b0.jpg"}


@pytest.mark.parametrize("model", ["accurate", "fast"])
def test_the_real_videos_polyp_is_one_event(real_data, tmp_path, model):
    assert main(["predict", str(real_data / "video" / "colonoscopy.mp4"), "-o", str(tmp_path), "--model", model]) == 0
    (event,) = rows(tmp_path / "events.csv")
    assert int(event["frames"]) >= 35  # it comes into view in about the ninth of 53 frames
    assert int(event["area"]) < 560 * 480 / 3
    left, top, right, bottom = findings(tmp_path)["files"][0]["frames"][-1]["polyps"][0]["box"]
    assert left < 220 < right < 330 and 120 < top < 260 < bottom


@pytest.mark.parametrize("model", ["accurate", "fast"])
@pytest.mark.parametrize("name", ["1.webp", "cju0qkwl35piu0993l0dewei2.jpg"])
def test_a_real_frame_gives_the_same_polyp_on_a_recorded_screen(real_data, tmp_path, model, name):
    view = cv2.resize(read_frame(real_data / "polyp" / "TrainDataset" / "images" / name), (1250, 1000))
    canvas, box = on_screen(view, level=16, noise=2, inset="apart")
    write_picture(tmp_path / "in" / "view.png", view)
    write_picture(tmp_path / "in" / "screen.jpg", canvas)
    assert main(["predict", str(tmp_path / "in"), "-o", str(tmp_path / "out"), "--model", model]) == 0
    alone, on_canvas = (read_mask(tmp_path / "out" / "masks" / f"{stem}.png") for stem in ("view", "screen"))
    placed = np.zeros_like(on_canvas)
    box.crop(placed)[:] = alone
    assert dice(placed, on_canvas) > 0.95
