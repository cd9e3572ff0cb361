"""A real study of a tiny network, killed inside its first run and then continued."""

import csv
import json
import shutil
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from paan_monai.cli.main import main
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask
from paan_monai.reports.results import read_scores
from paan_monai.study.figure import example
from paan_monai.study.grid import Run, find_runs, read_record


@pytest.fixture(scope="module")
def arguments(tree, tiny_recipe):
    recipe = {name: value for name, value in tiny_recipe.items() if name != "pfd"}  # a study sets that itself
    settings = [part for name, value in recipe.items() for part in (f"--{name}", str(value))]
    grid = ["--variants", "paan", "no-pfd-e", "--seeds", "2"]
    return ["study", str(tree), *grid, *settings, "--epochs", "8", "--val-interval", "2"]


@pytest.fixture(scope="module")
def study(tmp_path_factory, arguments):
    root = tmp_path_factory.mktemp("study")
    with subprocess.Popen([sys.executable, "-m", "paan_monai", *arguments, "-o", str(root)]) as process:
        while process.poll() is None and not (Run(root, "paan", 0).folder / "model.json").exists():
            time.sleep(0.01)
        workers = psutil.Process(process.pid).children()
        process.kill()
    assert workers and not Run(root, "paan", 0).scores("fixed").exists()
    time.sleep(1)
    assert not [each for each in workers if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    assert main([*arguments, "-o", str(root), "--jobs", "2"]) == 0
    return root


def read_csv(path):
    with path.open() as stream:
        return list(csv.DictReader(stream))


def test_a_killed_run_continues_from_its_checkpoint(study):
    assert ["Resuming after epoch" in run.log.read_text() for run in find_runs(study)] == [True, False, False]


def test_runs_differ_in_their_seed_or_their_part_alone(study):
    first, *others = (json.loads((run.folder / "config.json").read_bytes()) for run in find_runs(study))
    changes = [{name: value for name, value in config.items() if first[name] != value} for config in others]
    assert changes == [{"seed": 1}, {"pfd_e": False}]


def test_tables_hold_the_runs_scores(study):
    *paan, ablated = (read_scores(run.scores("fixed")).summaries["Kvasir"]["fixed"].dice for run in find_runs(study))
    rows = read_csv(study / "tables" / "table3.csv")
    assert [float(row["Dice"]) for row in rows[:2]] == pytest.approx([np.mean(paan), ablated])
    assert float(rows[1]["Dice difference"]) == pytest.approx(ablated - np.mean(paan))
    assert float(read_csv(study / "tables" / "table6.csv")[1]["Dice"]) == pytest.approx(np.std(paan, ddof=1))
    assert all("epochs 8" in (study / "tables" / f"baselines.{form}").read_text() for form in ("txt", "md", "tex"))


def test_the_figure_shows_the_masks_that_were_scored(study):
    run = Run(study, "paan", 0)
    frames = read_csv(run.scores("fixed").with_name("per_image.csv"))
    scored = {f"{row['test_set']}\n{row['name']}": float(row["dice"]) for row in frames}
    captions = read_record(study)["examples"]
    assert len(captions) == 4
    for index, caption in enumerate(captions):
        mask, truth = read_mask(example(run.folder, index, "mask")), read_mask(example(study, index, "truth"))
        assert 2 * (mask & truth).sum() / (mask.sum() + truth.sum()) == pytest.approx(scored[caption], abs=0.005)
    assert read_frame(study / "ablations.png").std() > 30


@pytest.fixture
def light_copy(study, tmp_path):
    heavy = shutil.ignore_patterns("checkpoint", "tensorboard", "model.pt", "tables", "ablations.png")
    return shutil.copytree(study, tmp_path / "copy", ignore=heavy)


@pytest.mark.parametrize("tables_only", [False, True])
def test_results_come_back_without_weights(study, light_copy, arguments, tables_only):
    assert main([*(["study", "--tables-only"] if tables_only else arguments), "-o", str(light_copy)]) == 0
    for path in [study / "ablations.png", *study.glob("tables/*"), *study.glob("runs/*/log.txt")]:
        assert (light_copy / path.relative_to(study)).read_bytes() == path.read_bytes()


def test_unfinished_runs_are_named_and_left_out(light_copy, capsys):
    Run(light_copy, "paan", 1).scores("fixed").unlink()
    assert main(["study", "-o", str(light_copy), "--tables-only"]) == 0
    printed = capsys.readouterr().out
    assert "Unfinished, and left out: paan-seed1." in printed and "seed noise unknown" in printed


def test_scores_of_other_data_are_refused(light_copy, capsys):
    scores = Run(light_copy, "paan", 1).scores("fixed")
    scores.write_text(json.dumps(json.loads(scores.read_bytes()) | {"fingerprint": "other"}))
    assert main(["study", "-o", str(light_copy), "--tables-only"]) == 1
    assert "other test data" in capsys.readouterr().err


def test_another_protocol_trains_nothing(study, arguments, tmp_path):
    root = shutil.copytree(study, tmp_path / "copy", ignore=shutil.ignore_patterns("checkpoint"))
    assert main([*arguments, "-o", str(root), "--protocol", "pranet", "--variants", "no-pfd-e"]) == 0
    assert Run(root, "no-pfd-e", 0).log.read_text().count(": training") == 1
    assert {row["protocol"] for row in read_csv(root / "tables" / "runs.csv")} == {"pranet"}
