import tracemalloc

import av
import cv2
import nrrd
import numpy as np
import pydicom
import pytest

from paan_monai.data.synthetic import draw_frame
from paan_monai.imaging.clips import open_clip
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask
from paan_monai.predict.job import predict_files
from paan_monai.predict.output_folder import Drafts
from paan_monai.predict.outputs import Outputs, source_format_mask
from tests.imaging.makers import cut, make_dicom, make_video
from tests.predict.reading import TABLES, dice, files, findings, rows
from tests.segmentation.screens import on_screen

(POLYP, MASK), (CLEAR, _) = draw_frame(0), draw_frame(0, polyp=False)


def frames(pattern):
    return [POLYP if mark == "#" else CLEAR for mark in pattern]


def times(path):
    with av.open(str(path)) as container:
        return [frame.time for frame in container.decode(video=0)]


def test_a_video_gives_an_overlay_findings_and_events(tmp_path, out, segmenter):
    pattern = "..#" + "." * 10 + "######..####" + "." * 30 + "#########"
    summary = predict_files([make_video(tmp_path / "v.mp4", frames(pattern))], out, segmenter)
    assert (summary.frames, summary.events, summary.failures) == (len(pattern), 2, [])
    assert files(out) == TABLES | {"overlays/v.mp4", "events/v/1.jpg", "events/v/2.jpg"}
    (entry,), events = findings(out)["files"], rows(out / "events.csv")
    assert "".join(".#"[len(frame["polyps"])] for frame in entry["frames"]) == pattern
    assert [(e["first_time"], e["last_time"], e["frames"]) for e in entry["events"]] == [
        (0.52, 0.96, 10),
        (2.2, 2.52, 9),
    ]
    assert [
        {key: str(value) for key, value in e.items()}.items() <= row.items()
        for e, row in zip(entry["events"], events, strict=True)
    ] == [True] * 2
    first = entry["events"][0]
    assert entry["frames"][first["best_frame"]]["polyps"][0]["track"] == first["track"]

    def outlined(rgb):
        return (rgb[..., 1].astype(int) - rgb[..., 0] > 15).sum() > 30

    assert "".join(".#"[int(outlined(frame.rgb))] for frame in open_clip(out / "overlays" / "v.mp4")) == pattern
    assert outlined(read_frame(out / first["picture"]))


def test_a_variable_frame_rate_is_kept(tmp_path, out, segmenter):
    milliseconds = [0, 40, 50, 300, 340, 1000]
    predict_files([make_video(tmp_path / "v.mkv", frames("######"), times=milliseconds)], out, segmenter)
    assert times(out / "overlays" / "v.mp4") == pytest.approx(np.divide(milliseconds, 1000))
    assert [float(row["time"]) for row in rows(out / "findings.csv")] == pytest.approx(np.divide(milliseconds, 1000))


def test_the_overlay_of_a_recorded_screen_is_its_view_alone(tmp_path, out, segmenter):
    canvas, box = on_screen(draw_frame(0, (900, 1100))[0], inset="apart", level=10, noise=2)
    source = make_video(
        tmp_path / "v.mp4", [canvas] * 3, times=[0, 200, 400], options={"preset": "ultrafast", "crf": "25"}
    )
    predict_files([source], out, segmenter)
    (view,) = {tuple(frame["field_of_view"]) for frame in findings(out)["files"][0]["frames"]}
    assert view == pytest.approx(box, abs=4)
    assert open_clip(out / "overlays" / "v.mp4").shape == pytest.approx((900, 1100), abs=8)
    assert read_frame(out / "events" / "v" / "1.jpg").shape[:2] == pytest.approx((900, 1100), abs=8)


def test_a_4k_overlay_is_halved_and_its_findings_are_not(tmp_path, out, segmenter):
    source = make_video(tmp_path / "v.mp4", [POLYP.repeat(15, 0).repeat(15, 1)] * 2, options={"preset": "ultrafast"})
    predict_files([source], out, segmenter)
    assert open_clip(out / "overlays" / "v.mp4").shape == (1080, 1320)
    assert int(rows(out / "findings.csv")[0]["area"]) == pytest.approx(MASK.sum() * 225, rel=0.05)


def test_findings_alone_and_files_for_each_frame(tmp_path, out, segmenter):
    source = make_video(tmp_path / "v.mp4", frames(".###"), times=[0, 200, 400, 600])
    assert predict_files([source], out, segmenter, Outputs(masks=False, overlays=False)).events == 1
    assert files(out) == TABLES
    predict_files([source], out, segmenter, Outputs(overlays=False, frame_masks=True, probabilities=True))
    assert files(out) == TABLES | {f"frames/v/{k}/{n:06d}.png" for k in ("masks", "probabilities") for n in range(4)}
    assert dice(read_mask(out / "frames/v/masks/000001.png"), MASK) > 0.95


def test_clips_among_stills_keep_their_order_and_get_their_own_masks(stills, out, segmenter):
    make_dicom(stills / "a2.dcm", frames(".##."))
    nrrd.write(str(stills / "b2.nrrd"), np.stack(frames("#.#..")).T)
    assert not predict_files([stills], out, segmenter).failures
    counts = [(entry["name"], len(entry["frames"])) for entry in findings(out)["files"]]
    assert counts == [("a2", 4), ("a", 1), ("b2", 5), ("b", 1), ("c", 1), ("d", 1)]
    mask = segmenter(POLYP).mask
    assert np.array_equal(pydicom.dcmread(out / "seg" / "a2.dcm").pixel_array, [mask, mask])
    assert np.array_equal(nrrd.read(str(out / "volumes" / "b2.nrrd"))[0].T, [mask & seen for seen in (1, 0, 1, 0, 0)])


@pytest.mark.parametrize("name", ["v.avi", "v.dcm"])
def test_a_clip_that_breaks_off_keeps_its_whole_frames_and_says_so(stills, out, segmenter, name):
    pictures = frames("#" * 30)
    cut(
        make_video(stills / name, pictures, "mjpeg", layout="yuvj420p")
        if "avi" in name
        else make_dicom(stills / name, pictures)
    )
    (failure,) = predict_files([stills], out, segmenter).failures
    entry = findings(out)["files"][-1]
    assert name in failure and entry["error"] == failure == rows(out / "findings.csv")[-1]["error"]
    assert 10 < len(entry["frames"]) == len(times(out / "overlays" / "v.mp4")) == entry["events"][0]["frames"] < 20
    assert len(files(out / "masks")) == 4 and not (out / "seg").exists()


def test_no_seg_is_made_from_a_clip_that_left_frames_out(tmp_path):
    source, drafts, errors = make_dicom(tmp_path / "v.dcm", frames("##")), Drafts(tmp_path), []
    with source_format_mask(source, "v", drafts, errors) as add:
        add(MASK)
        add(MASK)
        errors.append("damaged")
    assert errors == ["damaged"] and not drafts["seg/v.dcm"].exists()


def test_a_manual_field_of_view_applies_to_video(tmp_path, out, make_segmenter):
    source = make_video(tmp_path / "v.mp4", frames("###"))
    predict_files([source], out, make_segmenter(field_of_view=(10, 20, 170, 140)))
    assert open_clip(out / "overlays" / "v.mp4").shape == (120, 160)
    (failure,) = predict_files([source], out, make_segmenter(field_of_view=(0, 0, 500, 500)), overwrite=True).failures
    assert "v.mp4: the field of view" in failure and files(out) == TABLES


def test_memory_does_not_grow_with_the_length(tmp_path, out, segmenter):
    peaks = []
    for repeats in (1, 1, 8):
        source = make_video(
            tmp_path / f"{repeats}.mp4", frames(("#" * 20 + "." * 30) * repeats), options={"preset": "ultrafast"}
        )
        tracemalloc.start()
        assert predict_files([source], out, segmenter, Outputs(coco=True), overwrite=True).events == repeats
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 15 * POLYP.nbytes


def test_the_best_frame_is_not_a_larger_blurred_one_and_pictures_are_labelled(tmp_path, out, segmenter):
    larger = cv2.GaussianBlur(cv2.dilate(POLYP, np.ones((9, 9))), (0, 0), 3)
    predict_files([make_video(tmp_path / "v.mp4", [larger] * 3 + [POLYP] + [larger] * 8)], out, segmenter)
    (entry,) = findings(out)["files"]
    (event,), areas = entry["events"], [frame["polyps"][0]["area"] for frame in entry["frames"]]
    assert event["best_frame"] == 3 and areas[3] == min(areas)

    def labelled(rgb, frame):
        left, top, *_ = entry["frames"][frame]["polyps"][0]["box"]
        return bool(np.median(rgb[top - 10 : top - 3, left : left + 25, 0]) < 60)  # the label's ground has no red

    overlays = [frame.rgb for frame in open_clip(out / "overlays" / "v.mp4")]
    assert [labelled(rgb, frame) for frame, rgb in enumerate(overlays)] == [False] * 7 + [True] * 5
    assert labelled(read_frame(out / event["picture"]), 3)
    clocks = [rgb[-12:, :35].astype(int) for rgb in overlays]
    assert np.abs(clocks[0] - clocks[2]).max() < 40 < np.abs(clocks[0] - clocks[5]).max()  # 0.0, 0.0 and 0.2 s
