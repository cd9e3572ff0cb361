import json
import resource
import shutil
import signal
from contextlib import contextmanager

import pytest

from paan_monai.data.synthetic import draw_frame
from paan_monai.errors import InputError, PaanError
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.pictures import write_picture
from paan_monai.predict.job import predict_files
from paan_monai.predict.outputs import Outputs
from tests.imaging.makers import cut, make_video
from tests.predict.reading import TABLES, files, findings, rows


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files(folder)}


def test_a_second_run_leaves_nothing_of_the_first_and_all_of_the_user(stills, out, segmenter):
    make_video(stills / "v.mp4", [draw_frame(0)[0]] * 4)
    predict_files([stills], out, segmenter, Outputs(probabilities=True, frame_masks=True, coco=True))
    (out / "notes.txt").write_text("mine")
    (out / "masks" / "other.png").write_text("mine")
    (out / "masks" / "c.png").write_text("corrected")
    assert predict_files([stills / "a.png", cut(stills / "b.png")], out, segmenter).failures
    assert files(out) == TABLES | {"masks/a.png", "overlays/a.jpg", "notes.txt", "masks/other.png", "masks/c.png"}
    assert {path.name for path in out.iterdir() if path.is_dir()} == {".paan", "masks", "overlays"}


def test_a_copied_folder_is_still_known(stills, out, segmenter, tmp_path):
    predict_files([stills], out, segmenter)
    copy = shutil.copytree(out, tmp_path / "copy", copy_function=shutil.copy)
    predict_files([stills / "b.png"], copy, segmenter)
    assert files(copy / "masks") == {"b.png"} and len(files(out / "masks")) == 4


@pytest.mark.parametrize("name", ["masks/b.png", "masks/b.jpg", "findings.csv", "events/b/1.jpg"])
def test_a_users_file_in_the_way_stops_the_run_before_anything_is_removed(stills, out, segmenter, name):
    predict_files([stills], out, segmenter)
    write_picture(out / "picture.png", draw_frame(9)[0])
    (out / name).parent.mkdir(parents=True, exist_ok=True)
    (out / "picture.png").replace(out / name)
    before = contents(out)
    with pytest.raises(InputError, match=f"{name}: lies where a result would go"):
        predict_files([stills], out, segmenter)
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
        with pytest.raises(InputError, match="is a result of the last run"):
            predict_files([source], out, segmenter)
    assert contents(out) == before


@pytest.mark.parametrize("inner", [".", "results"])
def test_results_inside_the_input_folder_are_not_taken_for_inputs(stills, segmenter, inner):
    before = contents(stills)
    assert [predict_files([stills], stills / inner, segmenter).files for _ in range(2)] == [4, 4]
    assert before.items() <= contents(stills).items()


def test_a_damaged_ledger_removes_nothing_outside_the_results(stills, out, segmenter):
    predict_files([stills], out, segmenter)
    ledger = out / ".paan" / "ledger.jsonl"
    checksum = dict(map(json.loads, ledger.read_text().splitlines()[1:]))["masks/a.png"]
    outside = shutil.copy(out / "masks" / "a.png", out.parent / "kept.png")
    with ledger.open("a") as stream:
        stream.writelines(json.dumps([name, checksum]) + "\n" for name in ("masks/../../kept.png", str(outside)))
        stream.write('["masks/cut sh')
    assert not predict_files([stills], out, segmenter).failures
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
