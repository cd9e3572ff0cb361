"""A three-fold run of a tiny network, on real frames where there are any."""

import csv
import json
import os
import shutil

import numpy as np
import pytest

from paan_monai import Segmenter
from paan_monai.cli.main import main
from paan_monai.data.synthetic import write_synthetic
from paan_monai.imaging.masks import read_map, read_mask
from paan_monai.reports.results import read_scores
from paan_monai.study import conduct, worker
from paan_monai.study.grid import PAAN, Run


@pytest.fixture(scope="module")
def data(tmp_path_factory, request):
    """Six cases of three frames. The real ones are neighbours in six of CVC-ClinicDB's videos."""
    root = tmp_path_factory.mktemp("cases")
    real = request.getfixturevalue("real_data") / "polyp" / "TrainDataset" if os.environ.get("PAAN_DATA") else None
    for case, start in enumerate((2, 130, 230, 345, 450, 550)):
        if real is None:
            write_synthetic(root / f"case{case}", 3, seed=case)
        for part in ("images", "masks") if real else ():
            (root / f"case{case}" / part).mkdir(parents=True)
            for file in [file for n in range(start, start + 9) for file in (real / part).glob(f"{n}.*")][:3]:
                shutil.copy(file, root / f"case{case}" / part)
    return root


@pytest.fixture(scope="module")
def settings(tiny_recipe):
    return [f"--{name}={value}" for name, value in (tiny_recipe | {"epochs": 4, "val_interval": 4, "folds": 3}).items()]


@pytest.fixture(scope="module")
def root(tmp_path_factory, data, settings):
    """The first try stops after two folds. Those run in this process, which saves loading MONAI twice."""
    root = tmp_path_factory.mktemp("folds")

    def two_folds(runs, job, _):
        for run in runs[:2]:
            worker.carry_out(run, **job)
        return ["fold-2 failed"]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("paan_monai.study.folds.run_missing", two_folds)
        assert main(["folds", str(data), "-o", str(root), *settings]) == 1
    assert main(["folds", str(data), "-o", str(root), *settings]) == 0
    return root


@pytest.fixture(scope="module")
def runs(root):
    return [Run(root, PAAN, 0, fold) for fold in range(3)]


@pytest.fixture(scope="module")
def rows(root):
    with (root / "out-of-fold" / "per_image.csv").open(encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def test_each_frame_is_scored_once_by_a_model_that_never_saw_its_group(data, runs, rows, tmp_path):
    frames = sorted(f"{path.parts[-3]}/{path.stem}" for path in data.glob("*/images/*"))
    assert sorted(row["name"] for row in rows) == frames and len(frames) == 18
    for run in runs:
        file = tmp_path / f"{run.name}.json"
        assert main(["check", str(data), "--folds", "3", "--fold", str(run.fold), "--json", str(file)]) == 0
        split = json.loads(file.read_bytes())["split"]
        assert split["fingerprint"] == json.loads((run.folder / "config.json").read_bytes())["fingerprint"]
        seen = {path.split("/")[-3] for path in split["training"] + split["validation"]}
        held = {row["name"].split("/")[0] for row in rows if row["test_set"] == f"fold {run.fold}"}
        assert (len(seen), len(held), len(seen | held)) == (4, 2, 6)


def test_a_frames_score_is_that_of_its_own_folds_model(data, root, runs, rows):
    """So short a training outlines nothing, so the maps' mean absolute error is what tells the models apart."""
    models = {f"fold {run.fold}": Segmenter(run.folder, precision="float32") for run in runs}
    errors = {}
    for row in rows:
        case, name = row["name"].split("/")
        image, mask = (next((data / case / part).glob(f"{name}.*")) for part in ("images", "masks"))
        each = {fold: np.abs(segment(image).probabilities - read_mask(mask)).mean() for fold, segment in models.items()}
        errors[row["name"]] = each[row["test_set"]]
        assert float(row["mae"]) == pytest.approx(each[row["test_set"]], abs=5e-4) and np.ptp([*each.values()]) > 1e-3
    pooled = read_scores(root / "out-of-fold").summaries["out-of-fold"]["fixed"]
    assert pooled.count == 18 and pooled.mae == pytest.approx(np.mean([*errors.values()]), abs=5e-4)
    assert (root / "out-of-fold" / "report.html").is_file()


def test_the_three_models_predict_as_one_ensemble(data, runs, tmp_path):
    image, models = min(data.glob("case0/images/*")), [f"--model={run.folder}" for run in runs]
    assert main(["predict", str(image), "-o", str(tmp_path), "--precision=float32", "--probabilities", *models]) == 0
    together = Segmenter([run.folder for run in runs], precision="float32")(image)
    assert np.abs(read_map(tmp_path / "probabilities" / f"{image.stem}.png") - 255 * together.probabilities).max() < 1
    alone = np.array([Segmenter(run.folder, precision="float32")(image).probabilities for run in runs], float)
    assert np.ptp(alone, axis=0).max() > 0.01
    assert (alone.min(0) - 0.01 <= together.probabilities).all() and (
        together.probabilities <= alone.max(0) + 0.01
    ).all()


def test_finished_folds_are_not_run_again_even_if_the_data_has_moved(
    data, root, runs, settings, tmp_path, monkeypatch, capsys
):
    assert [run.log.exists() for run in runs] == [False, False, True]
    monkeypatch.setattr(conduct, "WORKER", None)
    before, moved = (root / "out-of-fold" / "scores.json").read_bytes(), data.rename(tmp_path / "moved")
    try:
        assert main(["folds", str(moved), "-o", str(root), *settings]) == 0
        assert main(["folds", str(moved), "-o", str(root), *settings, "--folds", "2"]) == 1
    finally:
        moved.rename(data)
    assert (root / "out-of-fold" / "scores.json").read_bytes() == before
    assert "folds was 3 and is now 2" in capsys.readouterr().err


def test_a_folds_model_is_not_scored_on_frames_that_it_learnt_from(data, runs, tmp_path, capsys):
    assert main(["evaluate", str(data), "-o", str(tmp_path), f"--model={runs[0].folder}", "--folds=3", "--fold=1"]) == 1
    assert "held out other frames" in capsys.readouterr().err
