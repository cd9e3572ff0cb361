import re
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
from tests.predict.reading import TABLES, contents, dice, files, findings, identities, rows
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


def test_min_confidence_moves_the_floor(predict, tmp_path):
    polyps = []
    for floor in (0, 1):
        assert main([*predict, "--overwrite", "--min-confidence", str(floor)]) == 0
        content = findings(tmp_path / "out")
        assert content["model"]["confidence_floor"] == floor
        polyps.append(content["files"][0]["frames"][0]["polyps"])
    assert polyps[0] and not polyps[1]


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
    assert main(predict[:4] + mistake) == main(["predict", str(tmp_path / "nowhere"), *predict[2:]]) == 1
    error = capsys.readouterr().err
    assert message in error and "nowhere: no such file" in error
    assert files(tmp_path / "out" / "masks") == {"a.png"}


@pytest.mark.parametrize(
    "command",
    ["export --format onnx -o b", "label --studies a", "train a", "study a"],
)
def test_two_models_are_refused_where_one_is_taken(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*command.split(), "--model", "accurate", "--model", "fast"])
    assert "--model: is given twice" in capsys.readouterr().err


def test_the_summary_counts_what_is_passed_over_and_what_was_done(predict, tmp_path, capsys):
    for name in ("a.xyz", "b.XYZ", "README", ".hidden.png"):
        (tmp_path / "in" / name).write_text("no picture")
    assert main(predict) == main(predict) == main([*predict, "--overwrite"]) == 0
    printed = capsys.readouterr().out
    assert "Passed over: .xyz files: 2, hidden and system files or folders: 1, unknown files: 1" in printed
    assert re.findall(r"done before: (\d), passed over: 4", printed) == ["0", "1", "0"]


def test_a_warm_start_imports_nothing_heavy(predict):
    predict.append("--overwrite")
    assert main(predict) == 0
    code = "import sys; from paan_monai.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code, *predict], capture_output=True, text=True).stdout.split()
    assert "openvino" in modules and not {"torch", "monai", "scipy", "av", "pydicom", "matplotlib"} & set(modules)


def test_a_batch_stopped_again_and_again_ends_as_an_unbroken_one(predict, tmp_path, capsys):
    out, predict = tmp_path / "out", [*predict, "--coco"]
    for number in range(999):
        write_picture(tmp_path / "in" / f"b{number}.jpg", np.roll(FRAME, divmod(number, 40), (0, 1)))
    finished = {}
    for step, stop in enumerate([signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGKILL]):
        with subprocess.Popen(
            [sys.executable, "-m", "paan_monai", *predict],
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            deadline, goal = time.monotonic() + 180, out / "masks" / f"b{5 + 100 * step}.png"
            while process.poll() is None and time.monotonic() < deadline and not goal.exists():
                time.sleep(0.005)
            process.send_signal(stop)
            error = process.communicate()[1]
        if stop == signal.SIGKILL:
            assert process.returncode == -stop
        else:
            assert (process.returncode, error) == (130, "paan predict: interrupted\n")
            assert not findings(out)["complete"] and len(findings(out)["files"]) == 1000
        assert finished.items() < identities(out).items()
        finished = identities(out)
    assert main(predict) == 0
    assert f"done before: {len(finished) // 2}," in capsys.readouterr().out  # each has a mask and an overlay
    assert finished.items() < identities(out).items()
    assert main([*predict, "-o", str(tmp_path / "unbroken")]) == 0
    assert contents(out) == contents(tmp_path / "unbroken")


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
