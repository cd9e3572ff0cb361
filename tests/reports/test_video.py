"""`paan evaluate` on clips whose scores are worked out by hand.

The stand-in model marks squares that are rich in green, so each frame says what is marked and how surely. At ten frames
a second, with a floor of 0.5 and 0.25 s of evidence, a SURE mark is an event on its third frame and a DOUBTFUL one
(0.706) on its seventh.
"""

import csv
import json
import shutil
from functools import partial

import cv2
import numpy as np
import pytest
from scipy import stats

from paan_monai.cli.main import main
from paan_monai.data.videos import find_clips
from paan_monai.files import hash_file
from paan_monai.imaging.discovery import find_files
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask, write_mask
from paan_monai.imaging.pictures import write_picture
from paan_monai.metrics import video
from paan_monai.runtime import segmenter
from paan_monai.segmentation.events import Tracker
from paan_monai.segmentation.settings import ModelSettings
from tests.imaging.makers import cut, make_video

SURE, DOUBTFUL, SIDE = 255, 142, 16
# Each clip's length, its polyps as (first frame, last frame, x, y), and its marks, which also have a green.
CLIPS = {
    "a": (
        100,
        [(10, 29, 8, 8), (50, 59, 40, 40)],
        [(14, 29, 12, 8, SURE), (52, 53, 40, 40, SURE), (70, 79, 8, 40, DOUBTFUL)],
    ),
    "b": (50, [(0, 19, 24, 24)], [(2, 19, 24, 24, DOUBTFUL)]),
    "c": (150, [], [(20, 24, 8, 8, SURE), (100, 100, 40, 8, SURE)]),
}
EXPECTED = {
    "sensitivity": 2 / 3,  # the second polyp of a is marked in two frames, which make no event
    "median_seconds_to_detection": 0.7,  # frames 10 to 16 of a, and 0 to 8 of b
    "false_events_a_minute": 2 / 0.5,
    "dice": (16 * 0.75 + 2 + 18) / 50,
    "found_frames": (16 + 2 + 18) / 50,
    "marked_frames": (10 + 5 + 1) / 250,
}


class ByGreen:
    precision, workers = "float32", 2

    def logits(self, rgb, box, **_):
        assert tuple(box) == (0, 0, 64, 64)
        return (rgb[..., 1].astype(np.float32) - 128) / 16


def squares(name, index, which):
    return [square[2:] for square in CLIPS[name][which] if square[0] <= index <= square[1]]


def frames(name):
    for index in range(CLIPS[name][0]):
        frame = np.random.default_rng(0).integers((170, 50, 40), (230, 70, 60), (64, 64, 3), np.uint8)
        for x, y, green in squares(name, index, 2):
            frame[y : y + SIDE, x : x + SIDE] = 255, green, 60
        yield frame


def write_masks(name, folder, pattern="{:06d}", start=0, sparse=False):
    for index in range(CLIPS[name][0]):
        mask = np.zeros((64, 64), bool)
        for x, y in squares(name, index, 1):
            mask[y : y + SIDE, x : x + SIDE] = True
        if mask.any() or not sparse:
            write_mask(folder / f"{pattern.format(index + start)}.png", mask)


def write_frames(name, folder):
    for index, frame in enumerate(frames(name)):
        write_picture(folder / f"{index}.png", frame)


def boxes(name):
    return [(i, x, y, x + SIDE, y + SIDE) for i in range(CLIPS[name][0]) for x, y in squares(name, i, 1)]


def write_boxes(name, path):
    path.parent.mkdir(exist_ok=True)
    path.write_text("frame,left,top,right,bottom\n" + "".join(",".join(map(str, row)) + "\n" for row in boxes(name)))


def write_voc(name, folder, category="lesion"):
    folder.mkdir(parents=True)
    for index in range(CLIPS[name][0]):
        objects = [
            f"<object><name>{category}</name><bndbox><xmin>{left}</xmin><xmax>{right}"
            f"</xmax><ymin>{top}</ymin><ymax>{bottom}</ymax></bndbox></object>"
            for frame, left, top, right, bottom in boxes(name)
            if frame == index
        ]
        (folder / f"{index}.xml").write_text(f"<annotation>{''.join(objects)}</annotation>")


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    for name, (length, *_) in CLIPS.items():
        timing = {
            "times": range(0, 100 * length, 100),
            "setup": lambda stream: setattr(stream.codec_context, "framerate", 10),
        }
        make_video(folder / f"{name}.mkv", list(frames(name)), "ffv1", layout="bgr0", **timing)
    return folder


@pytest.fixture
def data(tmp_path, videos):
    """The clips with polyps in ``videos``, the other in ``polyp-free``, and no labels yet."""
    shutil.copytree(videos, tmp_path / "data" / "videos")
    (tmp_path / "data" / "polyp-free").mkdir()
    shutil.move(tmp_path / "data" / "videos" / "c.mkv", tmp_path / "data" / "polyp-free")
    return tmp_path / "data"


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(segmenter, "_load_backend", lambda *_: ByGreen())
    (weights := tmp_path / "model.pt").write_text("by green")
    settings = ModelSettings(network={}, input_size=64, confidence_floor=0.5, weights_sha256=hash_file(weights))
    settings.write(tmp_path / "model.json")
    return weights


@pytest.fixture
def evaluate(tmp_path, model, monkeypatch, capsys):
    """Run the command, and give the first model's results; with ``fails``, the message."""
    monkeypatch.setattr(video, "Tracker", partial(Tracker, evidence=0.25))

    def run(*arguments, fails=False):
        options = ["--model", model, "--device", "cpu", "-o", tmp_path / "out", "--overwrite"]
        status, printed = main(["evaluate", *map(str, (*options, *arguments))]), capsys.readouterr()
        assert status == fails, printed.err
        return printed.err if fails else json.loads((tmp_path / "out/video_scores.json").read_text())["results"][0]

    return run


def values(results):
    return {key: results[key] and results[key]["value"] for key in EXPECTED}


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_scores_and_the_curve(data, evaluate, tmp_path):
    for name in "ab":
        write_masks(name, data / "masks" / name)
    results = evaluate(data)
    assert values(results) == pytest.approx(EXPECTED, abs=1e-3)
    polyps = [[row[key] for key in ("Clip", "First time", "Frames")] for row in rows(tmp_path / "out/video_polyps.csv")]
    assert polyps == [["a", "1.0", "20"], ["a", "5.0", "10"], ["b", "0.0", "20"]]
    events = [(row["Clip"], row["Event"], row["First time"]) for row in rows(tmp_path / "out/video_false_events.csv")]
    assert sorted(events) == [("a", "2", "7.0"), ("polyp-free/c", "1", "2.0")]
    curve = {float(row["Floor"]): list(row.values())[3:12:3] for row in rows(tmp_path / "out/video_floors.csv")}
    assert np.array(curve[0], float) == pytest.approx([2 / 3, 0.55, 4], abs=0.02)  # doubtful takes four frames
    assert np.array(curve[0.75], float) == pytest.approx([1 / 3, 0.6, 2], abs=0.02)  # doubtful marks are gone
    assert curve[0.9999] == ["0.0", "", "0.0"]
    rate = results["false_events_a_minute"]
    assert rate["high"] == pytest.approx(stats.chi2.ppf(0.975, 6) / 2 / 0.5, rel=0.01)  # exact, for 2 events
    assert rate["low"] == 0  # a resample may hold clip b alone
    assert [results["dice"][end] for end in ("low", "high")] == pytest.approx([14 / 30, 18 / 20])  # a's and b's


@pytest.mark.parametrize("floor", [0, 0.5, 0.75])
def test_the_replay_gives_the_events_of_paan_predict(videos, model, tmp_path, floor):
    options = ["--model", str(model), "--device", "cpu", "--min-confidence", str(floor)]
    assert main(["predict", str(videos), "-o", str(tmp_path / "found"), "--findings-only", *options]) == 0
    assert main(["evaluate", "--polyp-free", str(videos), "-o", str(tmp_path / "out"), *options]) == 0
    found = [(row["event"], row["first_time"], row["last_time"]) for row in rows(tmp_path / "found/events.csv")]
    replayed = [
        (row["Event"], row["First time"], row["Last time"]) for row in rows(tmp_path / "out/video_false_events.csv")
    ]
    assert found and np.array(replayed, float) == pytest.approx(np.array(found, float))


@pytest.mark.parametrize("layout", ["from 1", "sparse", "csv", "voc", "sequences", "datalist", "sequences with voc"])
def test_each_way_of_labelling_gives_the_same_scores(data, evaluate, layout):
    options = ["--sparse-labels"] if layout == "sparse" else []
    if layout in ("sequences", "datalist", "sequences with voc"):
        shutil.rmtree(data)
        write_frames("c", data.parent / "normal")
        options = ["--frame-rate", 10, "--polyp-free", data.parent / "normal"]
    for name in "ab":
        match layout:
            case "from 1":
                write_masks(name, data / "videos" / name, "frame_{}", start=1)
            case "sparse":
                write_masks(name, data / f"{name}_masks", sparse=True)
            case "csv":
                write_boxes(name, data / "boxes" / f"{name}.csv")
            case "voc":
                write_voc(name, data / "annotations" / name)
            case "sequences" | "datalist":
                write_frames(name, data / name / "images")
                write_masks(name, data / name / "masks", "{}_mask")
            case "sequences with voc":  # as REAL-Colon is laid out
                write_frames(name, data / f"{name}_frames")
                write_voc(name, data / f"{name}_annotations")
    if layout == "datalist":
        items = [
            {"image": f"{name}/images/{index}.png", "label": f"{name}/masks/{index}_mask.png", "group": "patient 1"}
            for name in "ab"
            for index in reversed(range(CLIPS[name][0]))
        ]
        (data := data / "list.json").write_text(json.dumps({"test": items}))
    results = evaluate(data, *options)
    assert values(results) == pytest.approx(
        EXPECTED | ({"dice": None} if layout[-3:] in ("csv", "voc") else {}), abs=1e-3
    )
    assert len({clip["group"] for clip in results["clips"]}) == (2 if layout == "datalist" else 3)


def test_one_video_with_boxes_as_a_spreadsheet_saves_them_and_a_polyp_that_comes_back(data, evaluate):
    lines = [
        "Frame ;XMin;YMin;XMax;YMax;Track",
        "",
        *(";".join(f"{cell},0" for cell in row) + ";P1" for row in boxes("a")),
    ]
    (data / "videos" / "a.csv").write_text("\r\n".join([*lines, "99;;;;;", ";;;;;"]), "utf-8-sig")
    (clip,) = evaluate(data / "videos" / "a.mkv")["clips"]
    assert clip["polyps"] == [
        pytest.approx({"polyp": "P1", "first_time": 1, "last_time": 5.9, "frames": 30, "delay": 0.6})
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame,x,y,width,height\n1,2,3,4,5", "must name left, top, right, bottom once"),
        ("frame,left,top,right,bottom\n1,0.1,0.1,0.6,0.7", "line 2: '0.1 0.1 0.6 0.7' is no box"),
        ("frame,left,top,right,bottom\n1,30,30,10,10", "is no box"),
        ("frame,left,top,right,bottom\n0:01,1,1,9,9", "is no frame's number"),
        ("frame,left,top,right,bottom\n1,100,100,300,300", "lies outside its 64x64 pixels"),
        ("frame,left,top,right,bottom\n50,1,1,9,9", "has 50 frames, counted from 0, but its labels reach frame 50"),
    ],
)
def test_boxes_that_would_be_misread_are_refused(data, evaluate, text, message):
    (data / "videos" / "b.csv").write_text(text)
    assert message in evaluate(data / "videos" / "b.mkv", fails=True)


def test_missing_labels_are_never_taken_for_no_polyp(data, evaluate):
    write_masks("b", data / "masks" / "b", sparse=True)
    write_masks("b", data / "masks" / "misspelt")
    message = evaluate(data, fails=True)
    assert "a.mkv has no labels" in message and "misspelt holds labels with no clip" in message
    shutil.rmtree(data / "masks" / "misspelt")
    write_masks("a", data / "masks" / "a", sparse=True)
    assert "leave out some frames" in evaluate(data, fails=True)
    write_masks("a", data / "masks" / "a")
    assert "has 50 frames, and only 20 are labelled" in evaluate(data, fails=True)


def test_boxes_of_an_instrument_are_no_polyps(data, evaluate):
    write_voc("a", data / "labels" / "a", "Adenoma")
    write_voc("b", data / "labels" / "b", "snare")
    assert "['adenoma', 'snare']" in evaluate(data, fails=True)
    assert values(evaluate(data, "--categories", "Adenoma"))["false_events_a_minute"] == pytest.approx(3 / 0.5)


def test_a_recorders_files_are_no_labels_and_clips_of_one_name_both_count(data, evaluate, tmp_path):
    for name in "ab":
        write_boxes(name, data / f"{name}.csv")
    (data / "videos" / "a.xml").write_text("<recording/>")
    results = evaluate(data, "--polyp-free", shutil.copytree(data / "polyp-free", tmp_path / "more"))
    assert values(results)["false_events_a_minute"] == pytest.approx(3 / 0.75)


def test_a_clip_that_breaks_off_is_named_and_the_others_are_scored(data, evaluate, tmp_path):
    write_boxes("a", data / "a.csv")
    write_boxes("b", data / "b.csv")
    cut(data / "videos" / "a.mkv", 0.3)
    assert "a.mkv" in evaluate(data, fails=True)
    assert sorted(row["Clip"] for row in rows(tmp_path / "out/video_clips.csv")) == ["b", "polyp-free/c"]


def test_a_video_among_stills_leaves_them_stills(data, write_set):
    write_set("ab", images=data / "images", masks=data / "masks")
    assert find_clips(data, [], None) == []
    (data / "masks" / "a.png").unlink()
    assert find_clips(data, [], None) == []


def test_two_models_in_a_report(data, evaluate, model, tmp_path, open_page):
    for name in "ab":
        write_boxes(name, data / f"{name}.csv")
    (strict := tmp_path / "<i>strict").mkdir()
    shutil.copy(model, strict)
    ModelSettings.read(tmp_path / "model.json").with_floor(0.75).write(strict / "model.json")
    evaluate(data, "--model", strict, "--report", tmp_path / "out")
    (row,) = rows(tmp_path / "out/video_differences.csv")
    assert [float(row[f"Sensitivity per polyp{end}"]) for end in ("", " low", " high")] == pytest.approx([1 / 3, 0, 1])
    page = open_page(tmp_path / "out" / "report.html")
    assert page.locator("#differences td").nth(1).inner_text() == "<i>strict"
    assert page.locator("#scores img").evaluate("image => image.naturalWidth") > 200


@pytest.mark.parametrize("masks", ["masks/{}", "{}/masks", "one"])
def test_paan_score_finds_the_frame_masks_of_paan_predict(data, model, tmp_path, masks):
    names = "b" if masks == "one" else "ab"
    for name in names:
        write_masks(name, tmp_path / "truth" / masks.format(name), "frame{}", start=1)
    inputs = [str(data / "videos" / f"{name}.mkv") for name in names]
    assert (
        main(["predict", *inputs, "-o", str(tmp_path / "o"), "--frame-masks", "--model", str(model), "--device", "cpu"])
        == 0
    )
    truth = tmp_path / "truth" / ("one" if masks == "one" else "")
    assert (
        main(
            [
                "score",
                str(tmp_path / "o"),
                str(truth),
                "--json",
                str(tmp_path / "s.json"),
                "--csv",
                str(tmp_path / "s.csv"),
            ]
        )
        == 0
    )
    content = json.loads((tmp_path / "s.json").read_text())
    assert sum(each["dice"] * each["count"] for each in content["results"]) == pytest.approx(
        18 if masks == "one" else 32
    )
    assert content["unmatched"] == {} and len(
        {(row["test_set"], row["group"]) for row in rows(tmp_path / "s.csv")}
    ) == len(names)


def test_an_examination_spliced_from_real_sequences(real_data, tmp_path):
    """Two training polyps, each after a stretch of normal colon. `paan predict` and `paan score` are the oracle."""
    normal, polyps = find_files(real_data / "polyp-free/train/seq1"), real_data / "polyp/TrainDataset"
    shown, size = [], (384, 288)
    for start, first in ((0, 26), (15, 104)):
        found = [file for number in range(first, first + 12) for file in polyps.glob(f"images/{number}.*")]
        shown += [(file, None) for file in normal[start : start + 15]]
        shown += [(file, next(polyps.glob(f"masks/{file.stem}.*"))) for file in found]
    for index, (_, mask) in enumerate(shown):
        write_mask(tmp_path / f"masks/exam/{index}.png", read_mask(mask) if mask else np.zeros(size[::-1], bool))
    pictures = [cv2.resize(read_frame(file), size) for file, _ in shown]
    exam = str(make_video(tmp_path / "exam.mp4", pictures, times=range(0, 100 * len(shown), 100)))
    options = ["--model", "fast", "--device", "cpu"]
    assert main(["evaluate", exam, "-o", str(tmp_path / "scores"), *options]) == 0
    assert main(["predict", exam, "-o", str(tmp_path / "out"), "--frame-masks", *options]) == 0
    assert main(["score", str(tmp_path / "out"), str(tmp_path / "masks"), "--json", str(tmp_path / "s.json")]) == 0
    (clip,), stills = rows(tmp_path / "scores/video_clips.csv"), json.loads((tmp_path / "s.json").read_text())
    assert (clip["Polyps"], clip["Found"], int(clip["Events"])) == ("2", "2", len(rows(tmp_path / "out/events.csv")))
    assert float(clip["Dice"]) == pytest.approx(stills["dice"])
