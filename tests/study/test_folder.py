"""The grid, the budget and the processes, with a small program in the worker's place."""

import shutil
import sys

import numpy as np
import pytest
from filelock import FileLock

from paan_monai.cli.main import main
from paan_monai.data.synthetic import write_synthetic
from paan_monai.errors import InputError
from paan_monai.files import write_json
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.pictures import write_picture
from paan_monai.metrics.scores import score_image
from paan_monai.reports.records import MapSource, Record
from paan_monai.reports.results import collect
from paan_monai.segmentation.field_of_view import find_field_of_view
from paan_monai.study import conduct
from paan_monai.study.conduct import run_study
from paan_monai.study.figure import draw_figure, example
from paan_monai.study.grid import find_runs, plan_runs, read_record
from paan_monai.study.report import write_report

LEAVE_MODEL = "(folder / 'model.json').touch()"


@pytest.fixture
def worker(monkeypatch):
    def replace(code):
        start = (
            "import json, os, pathlib, sys, time; job = json.loads(input()); root = pathlib.Path(job['root'])\n"
            "folder = root / 'runs' / '{variant}-seed{seed}'.format(**job)\n"
        )
        monkeypatch.setattr(conduct, "WORKER", (sys.executable, "-S", "-c", start + code))

    return replace


def one_run(data, root, **settings):
    return run_study(data, root, variants=["paan"], seeds=1, **settings)


def test_every_network_gets_a_seed_before_any_gets_two(tmp_path):
    runs = plan_runs(tmp_path, ["paan", "unet", "unet++", "unet"], 11, 2)
    assert [run.name for run in runs[:4]] == ["paan-seed0", "unet-seed0", "unet++-seed0", "paan-seed1"]
    for folder in [run.folder for run in runs] + [tmp_path / "runs" / "paan-seed0 copy"]:
        folder.mkdir(parents=True)
    assert find_runs(tmp_path) == sorted(runs) and len(runs) == 15


@pytest.mark.parametrize(
    ("change", "named"), [({"epochs": 3}, "epochs was 2 and is now 3"), ({"recipe": "paper"}, "recipe was 'fast'")]
)
def test_budgets_are_not_mixed(tree, tmp_path, worker, change, named):
    worker(LEAVE_MODEL)
    one_run(tree, tmp_path, epochs=2)
    record = (tmp_path / "study.json").read_bytes()
    with pytest.raises(InputError, match=named):
        one_run(tree, tmp_path, **{"epochs": 2} | change)
    assert (tmp_path / "study.json").read_bytes() == record


def test_a_study_of_release_0_1_is_continued(tree, tmp_path, worker):
    worker(LEAVE_MODEL)
    one_run(tree, tmp_path)
    record = read_record(tmp_path)
    del record["budget"]["boundary_weight"], record["budget"]["small_polyp_repeats"]
    write_json(tmp_path / "study.json", {"format_version": 1, **record})
    assert one_run(tree, tmp_path) == []


def test_files_may_move_but_not_change(tree, tmp_path, worker):
    worker(LEAVE_MODEL)
    root, weights, moved = tmp_path / "study", tmp_path / "first.pth", shutil.copytree(tree, tmp_path / "moved")
    weights.write_bytes(b"one")
    one_run(tree, root, pretrained=weights)
    weights = weights.rename(tmp_path / "second.pth")
    assert one_run(moved, root, pretrained=weights, device="cpu", jobs=2) == []
    weights.write_bytes(b"two")
    write_synthetic(moved / "TrainDataset", 1, seed=7)
    write_synthetic(moved / "TestDataset" / "Kvasir", 1, seed=8)
    with pytest.raises(InputError, match=r"pretrained was .*training_data was .*test_data was"):
        one_run(moved, root, pretrained=weights)


def test_a_mistyped_option_can_be_corrected(tree, tmp_path, worker):
    worker("sys.exit('no such backbone')")
    assert len(one_run(tree, tmp_path, backbone="typo")) == 1
    worker(LEAVE_MODEL)
    assert one_run(tree, tmp_path, backbone="resnet18") == []
    assert "resnet18" in (tmp_path / "study.json").read_text()


def test_failures_are_named_while_the_others_go_on(tree, tmp_path, worker, capsys):
    worker(f"[lambda: sys.exit('out of memory'), lambda: os.kill(os.getpid(), 9), int][job['seed']](); {LEAVE_MODEL}")
    assert main(["study", str(tree), "-o", str(tmp_path), "--variants", "paan", "--seeds", "3"]) == 1
    message = capsys.readouterr().err
    assert "paan-seed0 failed: out of memory" in message and "paan-seed1 failed: it was ended by signal 9" in message
    assert [path.parent.name for path in tmp_path.glob("runs/*/model.json")] == ["paan-seed2"]


def test_jobs_run_together_and_share_the_cores(tree, tmp_path, worker, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    worker(
        f"import signal; signal.alarm(60); {LEAVE_MODEL}; print(os.environ['OMP_NUM_THREADS'])\n"
        "while len(list(root.glob('runs/*/model.json'))) < 3: time.sleep(0.01)"
    )
    assert run_study(tree, tmp_path, variants=["paan"], seeds=3, jobs=8) == []
    assert [run.log.read_text() for run in find_runs(tmp_path)] == ["5\n"] * 3


def test_a_folder_in_use_is_refused(tree, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="in use by another study"):
        one_run(tree, tmp_path)


@pytest.mark.parametrize("name", ["notes.txt", "study.json"])
def test_a_users_folder_is_left_alone(tree, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="empty"):
        one_run(tree, tmp_path)
    assert (tmp_path / name).read_text() == "{}"


def test_training_frames_are_never_the_test_set(synthetic_data, tmp_path):
    with pytest.raises(InputError, match="holds no test set"):
        one_run(synthetic_data, tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"jobs": 0}, "jobs must be"),
        ({"seeds": 0}, "seeds must be"),
        ({"variants": ["resnet"]}, "no variant"),
        ({"recipe": "slow"}, "the recipe must be accurate or fast or paper, got .slow."),
        ({"protocol": "mine"}, "protocol must be"),
        ({"seed": 1}, "the study sets seed"),
        ({"pretrained": "absent.pth"}, "no such file"),
    ],
)
def test_bad_settings_start_nothing(tree, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run_study(tree, tmp_path / "study", **settings)
    assert not (tmp_path / "study").exists()


def finish(run, protocol="fixed"):
    polyp, empty = np.eye(8, dtype=bool), np.zeros((8, 8), bool)
    sets = {"clinic": [polyp, empty, empty], "polyp-free": [empty]}
    records = [
        Record(name, str(number), {protocol: score_image(truth, truth, protocol)}, None)
        for name, truths in sets.items()
        for number, truth in enumerate(truths)
    ]
    source = MapSource(name="PAAN", fingerprint=read_record(run.root)["budget"]["test_data"], records=records)
    write_json(run.scores(protocol), collect([source], [protocol]))


@pytest.mark.parametrize("protocol", ["fixed", "pranet"])
def test_a_test_set_with_few_polyps_stays_in_the_tables(tree, tmp_path, worker, protocol):
    worker(LEAVE_MODEL)
    one_run(tree, tmp_path)
    finish(find_runs(tmp_path)[0], protocol)
    assert {row[0] for table in write_report(tmp_path, protocol) for row in table.rows} == {"clinic"}


@pytest.mark.parametrize("ledger", [True, False], ids=["this release", "a release without a ledger"])
def test_a_study_refreshes_its_own_tables_but_not_an_edited_one(tree, tmp_path, worker, ledger):
    worker(LEAVE_MODEL)
    one_run(tree, tmp_path)
    finish(find_runs(tmp_path)[0])
    write_report(tmp_path)
    if not ledger:
        shutil.rmtree(tmp_path / ".paan")
    table = tmp_path / "tables" / "runs.tex"
    ours = table.read_text()
    table.write_text("mine")
    for refused in (lambda: write_report(tmp_path), lambda: run_study(tree, tmp_path, variants=["paan"], seeds=2)):
        with pytest.raises(InputError, match=r"runs\.tex: lies where"):
            refused()
    assert table.read_text() == "mine" and len(find_runs(tmp_path)) == 1

    table.unlink()
    run_study(tree, tmp_path, variants=["paan"], seeds=2)
    finish(find_runs(tmp_path)[1])
    write_report(tmp_path)
    assert len(table.read_text().splitlines()) > len(ours.splitlines())


def test_the_unblanked_figure_of_release_0_2_is_replaced_but_not_an_edited_one(tree, tmp_path, worker):
    worker(LEAVE_MODEL)
    one_run(tree, tmp_path)
    (run,), captions, figure = find_runs(tmp_path), read_record(tmp_path)["examples"], tmp_path / "ablations.png"
    finish(run)
    example(run.folder, 0, "mask").parent.mkdir()
    for index in range(len(captions)):
        shutil.copy(example(tmp_path, index, "truth"), example(run.folder, index, "mask"))
    frame = read_frame(example(tmp_path, 0, "frame")).copy()
    left, top, _, _ = find_field_of_view(frame)
    frame[top : top + 40, left : left + 40] = 0
    frame[top + 4 : top + 20 : 4, left + 4 : left + 20] = 255  # text in a corner of the view
    write_picture(example(tmp_path, 0, "frame"), frame)
    draw_figure(tmp_path, captions, {"PAAN": run.folder}, figure, blank=False)
    old = figure.read_bytes()

    figure.write_bytes(old + b"mine")
    with pytest.raises(InputError, match=r"ablations\.png: lies where"):
        one_run(tree, tmp_path)
    figure.write_bytes(old)
    assert one_run(tree, tmp_path) == [] and figure.read_bytes() != old
