import json
import os
import resource
import shutil
import signal
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from paan_monai.data.synthetic import draw_frame
from paan_monai.errors import InputError, PaanError
from paan_monai.imaging.discovery import find_inputs
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import write_mask
from paan_monai.imaging.pictures import write_picture
from paan_monai.predict.job import predict_files
from paan_monai.predict.output_folder import open_output
from paan_monai.predict.outputs import Outputs
from tests.imaging.makers import cut, make_video
from tests.predict.reading import TABLES, contents, files, findings, identities, rows

FRAME = draw_frame(7)[0]


def listed(folder):
    names = [entry["name"] for entry in findings(folder)["files"]]
    assert list(dict.fromkeys(row["name"] for row in rows(folder / "findings.csv"))) == names
    return names


@pytest.fixture
def other(tmp_path):
    write_picture(tmp_path / "other" / "e.png", FRAME)
    return tmp_path / "other"


def test_a_second_run_adds_to_the_first_as_if_they_were_one(stills, other, out, segmenter, tmp_path):
    make_video(stills / "v.mp4", [draw_frame(0)[0]] * 4)
    cut(stills / "b.png")
    predict_files([stills], out, segmenter, Outputs(coco=True))
    before = identities(out)
    summary = predict_files([other], out, segmenter)
    assert (summary.files, summary.polyps, summary.events, summary.failures) == (1, 1, 0, [])
    predict_files([stills, other], tmp_path / "once", segmenter, Outputs(coco=True))
    assert contents(out) == contents(tmp_path / "once") and before.items() < identities(out).items()
    assert listed(out) == list("abcdve")


def test_a_run_of_nothing_but_a_bad_file_removes_nothing(stills, out, segmenter, tmp_path):
    predict_files([stills], out, segmenter)
    before = identities(out)
    (tmp_path / "notes.txt").write_text("no picture")
    assert predict_files([tmp_path / "notes.txt"], out, segmenter).failures
    assert identities(out) == before and listed(out) == [*"abcd", "notes"]


def test_only_what_is_missing_is_done_again(stills, out, segmenter):
    whole = (stills / "b.png").read_bytes()
    cut(stills / "b.png")
    predict_files([stills], out, segmenter)
    (stills / "b.png").write_bytes(whole)
    (out / "masks" / "c.png").write_text("corrected")
    (out / "overlays" / "d.jpg").unlink()
    before = identities(out)
    summary = predict_files([stills], out, segmenter, Outputs(overlays=False))
    assert (summary.files, summary.skipped, summary.polyps, summary.failures) == (4, 2, 3, [])
    assert [predict_files([stills], out, segmenter).skipped for _ in range(2)] == [2, 4]
    assert predict_files([stills], out, segmenter, Outputs(probabilities=True)).skipped == 0
    assert before.items() < identities(out).items() and listed(out) == list("abcd")
    assert [len(files(out / kind)) for kind in ("masks", "overlays", "probabilities")] == [4, 4, 4]


def test_a_clips_pictures_can_be_added_later(tmp_path, out, segmenter):
    video = make_video(tmp_path / "v.mp4", [FRAME] * 10)
    for outputs in (Outputs(overlays=False), Outputs(), Outputs(overlays=False, frame_masks=True)):
        predict_files([video], out, segmenter, outputs)
    predict_files([video], tmp_path / "once", segmenter, Outputs(frame_masks=True))
    assert contents(out) == contents(tmp_path / "once") and rows(out / "events.csv")[0]["picture"]


def test_an_input_is_listed_once_whatever_company_it_comes_in(stills, other, out, segmenter):
    predict_files([stills], out, segmenter)
    write_picture(other / "a.png", FRAME)
    assert predict_files([stills, other], out, segmenter).skipped == 4
    assert listed(out) == [*"abcd", "other/a", "e"]


def test_another_file_under_a_name_is_refused_and_overwrite_replaces_that_alone(stills, other, out, segmenter):
    predict_files([stills], out, segmenter)
    write_picture(other / "a.png", FRAME)
    before = contents(out)
    with pytest.raises(InputError, match=r"(?s)other/a.png: is not the file .*in/a.png.*--overwrite"):
        predict_files([other], out, segmenter)
    assert contents(out) == before
    predict_files([other], out, segmenter, Outputs(overlays=False), overwrite=True)
    assert {name for name in before.keys() - TABLES if contents(out).get(name) != before[name]} == {
        "masks/a.png",
        "overlays/a.jpg",
    }
    assert listed(out) == list("bcdae") and not (out / "overlays" / "a.jpg").exists()


@pytest.mark.parametrize("options", [{"field_of_view": (0, 0, 100, 100)}, {"precision": "bfloat16"}])
def test_other_settings_are_refused_for_an_input_that_is_done(stills, other, out, make_segmenter, options):
    predict_files([stills], out, make_segmenter())
    with pytest.raises(InputError, match=r"(?s)a.png: was done with other settings.*--overwrite"):
        predict_files([stills], out, make_segmenter(**options))
    assert [predict_files([other], out, make_segmenter(**options)).skipped for _ in range(2)] == [0, 1]


def test_another_model_is_refused_and_overwrite_removes_only_our_files(stills, other, out, segmenter):
    predict_files([stills], out, segmenter)
    for name in ("notes.txt", "masks/mine.png", "masks/c.png"):
        (out / name).write_text("mine")
    before = contents(out)
    segmenter.settings = replace(segmenter.settings, weights_sha256="another")
    with pytest.raises(InputError, match=r"another model.*--overwrite"):
        predict_files([other], out, segmenter)
    assert contents(out) == before
    predict_files([other], out, segmenter, overwrite=True)
    assert files(out) == TABLES | {"masks/e.png", "overlays/e.jpg", "notes.txt", "masks/mine.png", "masks/c.png"}
    assert listed(out) == ["e"] and len(list((out / ".paan" / "frames").iterdir())) == 1


@pytest.mark.parametrize("outputs", [Outputs(), Outputs(masks=False, overlays=False)])
def test_a_folder_emptied_by_hand_starts_afresh_but_tables_keep_their_rows(stills, other, out, segmenter, outputs):
    predict_files([stills], out, segmenter, outputs)
    for name in files(out) - TABLES:
        (out / name).unlink()
    predict_files([other], out, segmenter, outputs)
    assert listed(out) == list("abcde")
    for name in files(out):
        (out / name).unlink()
    segmenter.settings = replace(segmenter.settings, weights_sha256="another")
    predict_files([other], out, segmenter, outputs)
    assert listed(out) == ["e"]


def test_masks_alone_are_added_to_and_get_their_findings_later(stills, other, out, segmenter):
    def add_masks():
        with open_output(out, find_inputs([stills], out), segmenter.settings, {"masks"}) as folder:
            for source, name in folder.todo.items():
                drafts = folder.begin(source)
                write_mask(drafts.path(f"masks/{name}.png"), segmenter(source).mask)
                folder.publish(drafts)
            return len(folder.todo)

    assert [add_masks(), add_masks()] == [4, 0]
    before = identities(out)
    predict_files([other], out, segmenter)
    assert [row["error"][:11] for row in rows(out / "findings.csv")] == [*["no findings"] * 4, ""]
    assert predict_files([stills], out, segmenter).polyps == 3
    assert before.items() < identities(out).items() and not any(row["error"] for row in rows(out / "findings.csv"))


def test_a_copied_folder_is_still_known(stills, out, segmenter, tmp_path):
    predict_files([stills], out, segmenter)
    copies = [shutil.copytree(each, tmp_path / "copy" / each.name, copy_function=shutil.copy) for each in (stills, out)]
    assert predict_files(copies[:1], copies[1], segmenter).skipped == 4


@pytest.fixture
def released(tmp_path, monkeypatch):
    """``old`` with two frames, a clip and an empty file, and in ``out`` what 0.2.1 made of it."""
    shutil.unpack_archive(Path(__file__).with_name("written-by-0.2.1.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return Path("old")


def test_a_folder_written_by_the_last_release_is_added_to(released, other, out, segmenter):
    before, entries, results = contents(out), findings(out)["files"], identities(out)
    predict_files([other], out, segmenter)
    assert findings(out)["files"][:-1] == entries and listed(out)[-1] == "e"
    assert all(contents(out)[name].startswith(before[name]) for name in ("findings.csv", "events.csv"))
    assert len(json.loads(contents(out)["coco.json"])["annotations"]) == 7
    summary = predict_files([released], out, segmenter, Outputs(frame_masks=True))
    assert (summary.skipped, len(summary.failures), summary.events) == (3, 1, 1)
    assert results.items() < identities(out).items()

    write_picture(released / "x.jpg", FRAME)
    os.utime(released / "x.jpg", (2**32, 2**32))
    with pytest.raises(InputError, match=r"x\.jpg: is not the file"):
        predict_files([released], out, segmenter)
    predict_files([released / "v.mp4"], out, segmenter, Outputs(overlays=False), overwrite=True)
    assert files(out) - TABLES == {"coco.json"} | {
        f"{kind}/{name}.{form}"
        for kind, form in (("masks", "png"), ("overlays", "jpg"))
        for name in ("e", "x", "sub/y.1")
    }


def test_the_last_releases_tables_are_not_replaced_by_ones_that_lack_their_rows(released, other, out, segmenter):
    (out / "findings.json").unlink()
    with pytest.raises(InputError, match=r"findings\.csv: is an earlier result"):
        predict_files([other], out, segmenter)
    for name in TABLES | {"coco.json"}:  # as that release left a folder when it was killed
        (out / name).unlink(missing_ok=True)
    before = identities(out)
    predict_files([other], out, segmenter)
    with pytest.raises(InputError, match=r"masks/x\.png: is an earlier result"):
        predict_files([released], out, segmenter)
    assert before.items() < identities(out).items()
    assert predict_files([released], out, segmenter, overwrite=True).polyps == 6


def test_a_clip_keeps_the_events_of_an_earlier_rule_when_its_pictures_are_made_again(released, out, segmenter):
    (events,) = [entry["events"] for entry in findings(out)["files"] if entry["name"] == "v"]
    before = read_frame(out / events[0]["picture"])
    predict_files([released], out, segmenter)
    (out / events[0]["picture"]).unlink()
    predict_files([released], out, segmenter)
    assert [entry["events"] for entry in findings(out)["files"] if entry["name"] == "v"] == [events]
    assert read_frame(out / events[0]["picture"]).shape == before.shape


@pytest.mark.parametrize("name", ["masks/b.png", "masks/b.jpg", "findings.csv", "events/b/1.jpg"])
def test_a_users_file_in_the_way_stops_even_overwrite_before_anything_is_removed(stills, out, segmenter, name):
    predict_files([stills], out, segmenter)
    write_picture(out / "picture.png", draw_frame(9)[0])
    (out / name).parent.mkdir(parents=True, exist_ok=True)
    (out / "picture.png").replace(out / name)
    before = contents(out)
    with pytest.raises(InputError, match=f"{name}: lies where a result would go"):
        predict_files([stills], out, segmenter, overwrite=True)
    assert contents(out) == before


def test_an_input_is_never_overwritten_or_removed(stills, out, segmenter, tmp_path):
    shutil.copytree(stills, tmp_path / "data" / "masks")
    with pytest.raises(InputError, match="lies where a result would go"):
        predict_files([tmp_path / "data" / "masks"], tmp_path / "data", segmenter)
    assert contents(tmp_path / "data" / "masks") == contents(stills)

    predict_files([stills], out, segmenter)
    before = contents(out)
    (tmp_path / "link.jpg").symlink_to(out / "overlays" / "a.jpg")
    for source in (out / "overlays", tmp_path / "link.jpg"):
        with pytest.raises(InputError, match="is one of the results"):
            predict_files([source], out, segmenter, overwrite=True)
    assert contents(out) == before


@pytest.mark.parametrize("inner", [".", "results"])
def test_results_inside_the_input_folder_are_not_taken_for_inputs(stills, segmenter, inner):
    before = contents(stills)
    assert [predict_files([stills], stills / inner, segmenter).files for _ in range(2)] == [4, 4]
    summary = predict_files([stills], stills / "second", segmenter)
    assert (summary.files, summary.passed_over) == (4, {"earlier results": 12})
    assert before.items() <= contents(stills).items()


def test_a_damaged_ledger_removes_nothing_outside_the_results(stills, out, segmenter):
    predict_files([stills], out, segmenter)
    ledger = out / ".paan" / "ledger.jsonl"
    outside = shutil.copy(out / "masks" / "a.png", out.parent / "kept.png")
    text = ledger.read_text()
    damaged = [text.replace("masks/a.png", name) for name in ("masks/../../kept.png", str(outside))]
    ledger.write_text("".join([text, *damaged, '\n{"files": {"masks/cut sh']))
    assert not predict_files([stills], out, segmenter, overwrite=True).failures
    assert outside.exists()


def test_two_runs_cannot_share_a_folder(stills, out, segmenter):
    def second_run(_):
        with pytest.raises(InputError, match="another run is writing"):
            predict_files([stills], out, segmenter)

    assert predict_files([stills], out, segmenter, progress=second_run).polyps == 3
    assert len(files(out / "masks")) == 4


def test_a_file_is_no_output_folder(stills, segmenter):
    with pytest.raises(InputError, match="is a file"):
        predict_files([stills], stills / "a.png", segmenter)


def test_ctrl_c_keeps_what_is_finished_and_lists_what_is_not(stills, out, segmenter):
    def interrupt(text):
        if "frame 5" in text:
            raise KeyboardInterrupt

    make_video(stills / "bv.mp4", [draw_frame(0)[0]] * 20)
    with pytest.raises(KeyboardInterrupt):
        predict_files([stills], out, segmenter, Outputs(coco=True), interrupt)
    assert files(out) == TABLES | {"coco.json", "masks/a.png", "masks/b.png", "overlays/a.jpg", "overlays/b.jpg"}
    assert findings(out)["complete"] is False
    assert [row["error"][:13] for row in rows(out / "findings.csv")] == ["", "", *["not processed"] * 3]
    assert len(json.loads((out / "coco.json").read_bytes())["annotations"]) == 2


@contextmanager
def files_limited_to(size):
    """Writes past this size really fail, as on a full disk."""
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("name", ["c2.png", "c2.mp4"])
def test_a_full_disk_stops_the_run_and_leaves_only_atomic_writes(stills, out, segmenter, name):
    large = [draw_frame(seed, (720, 900))[0] for seed in range(6)]
    make_video(stills / name, large, options={"preset": "ultrafast"}) if "mp4" in name else write_picture(
        stills / name, large[0]
    )
    with files_limited_to(25_000), pytest.raises(PaanError, match=r"cannot write the results \(File too large"):
        predict_files([stills], out, segmenter)
    assert {"a.png", "b.png"} <= files(out / "masks") and not any("c2" in name for name in files(out))
    assert all(read_frame(out / name).shape == (144, 176, 3) for name in files(out) - TABLES)
    assert findings(out)["complete"] is False and not (out / ".paan" / "drafts").exists()
    assert not predict_files([stills], out, segmenter).failures
