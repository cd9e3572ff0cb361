import csv
import json
import subprocess
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as dist
from ignite.engine import Engine
from monai.engines import SupervisedEvaluator
from monai.handlers import from_engine
from monai.metrics import DiceMetric

from paan_monai.cli.main import main
from paan_monai.errors import InputError
from paan_monai.imaging.masks import write_map, write_mask
from paan_monai.metrics.scores import METRICS, score_image, summarise
from paan_monai.reports.report import report_folders
from paan_monai.reports.results import read_scores
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.result import restore
from paan_monai.segmentation.settings import ModelSettings
from paan_monai.workflow.metrics import PolypMetric, PolypMetricHandler
from paan_monai.workflow.table_handler import TableHandler

PROTOCOLS = ["fixed", "pranet"]
SETTINGS = ModelSettings(network={}, input_size=32, confidence_floor=0.7, calibration=[1.0, -5.0])


def frames(folder=None):
    """Five polyp frames, of which one has only a faint map, and two polyp-free ones, of which one is a false alarm."""
    rng, items = np.random.default_rng(0), []
    for index, test_set in enumerate(["Kvasir"] * 3 + ["own/../set"] * 2 + ["polyp-free"] * 2):
        truth = np.zeros((40, 50), bool)
        truth[5 : 15 + 4 * index, 10:30] = index < 5
        probabilities = (np.roll(truth, index, 1) * 0.6 + rng.random(truth.shape) * 0.3).astype(np.float32)
        probabilities *= 0.03 if index == 1 else 1
        probabilities[:2, :2] += 0.6 * (index == 6)
        mask = probabilities >= 0.5
        mask[:6] &= index == 6  # The product's mask is not just the probabilities cut at 0.5.
        label = folder / "truth" / f"{index}.png" if folder and index < 5 else ""
        if label:
            write_mask(label, truth)
        regions = {"regions": mask.astype(int), "region_logits": np.float32([9]), "settings": SETTINGS}
        result = SimpleNamespace(probabilities=probabilities, mask=mask, **regions)
        names = {"test_set": test_set, "name": f"seq/{index}", "image_path": "", "label_path": str(label)}
        items.append({"segmentation": result, "truth": truth, **names})
    return items


def tensors(items):
    pairs = [(item["segmentation"].probabilities, item["truth"]) for item in items]
    return [[torch.from_numpy(array[None]) for array in side] for side in zip(*pairs, strict=True)]


def evaluate(items, output_dir, **options):
    """Run a MONAI evaluator whose iterations give these items, two at a time."""
    batches = [items[start : start + 2] for start in range(0, len(items), 2)]
    SupervisedEvaluator(
        "cpu",
        batches,
        torch.nn.Identity(),
        epoch_length=len(batches),
        iteration_update=lambda engine, batch: batch,
        decollate=False,
        val_handlers=[TableHandler(output_dir, PROTOCOLS, "f00d", **options)],
    ).run()


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", METRICS)
def test_the_metric_is_the_function(name, protocol):
    items, metric = frames(), PolypMetric(name, protocol)
    predictions, truths = tensors(items)
    assert metric(torch.stack(predictions[:3]), torch.stack(truths[:3])).shape == (3, 1)
    metric(predictions[3:], truths[3:])
    expected = summarise(score_image(item["segmentation"].probabilities, item["truth"], protocol) for item in items)
    assert metric.aggregate().item() == pytest.approx(getattr(expected, name))
    assert (metric.summary(), len(metric)) == (expected, expected.count)
    metric.reset()
    assert (len(metric), metric.aggregate().item()) == (0, 0)


def test_the_handlers_dice_is_monais():
    predictions, truths = map(torch.stack, tensors(frames()))
    engine = Engine(lambda engine, batch: [{"pred": batch[0], "label": batch[1]}])
    PolypMetricHandler(output_transform=from_engine(["pred", "label"])).attach(engine, "dice")
    state = engine.run(list(zip(predictions, truths, strict=True)), max_epochs=2)
    assert state.metrics["dice"] == pytest.approx(DiceMetric()(predictions >= 0.5, truths).nanmean().item())
    assert state.metric_details["dice"].shape == (5, 1)


def test_the_metric_refuses_what_it_would_misread():
    ones = torch.ones(1, 1, 4, 4)
    for pair, message in [((ones * 3, ones), "sigmoid"), ((ones, ones * 255), "0 and 1"), ((ones[0], ones[0]), "B, 1")]:
        with pytest.raises(InputError, match=message):
            PolypMetric()(*pair)


def test_the_table_handler_prints_and_saves_every_set(tmp_path, capsys):
    items = frames()
    evaluate(items, tmp_path)
    scores = read_scores(tmp_path)
    assert scores.fingerprint == "f00d" and list(scores.summaries) == ["Kvasir", "own/../set", "polyp-free"]
    for protocol in PROTOCOLS:
        own = [
            score_image(i["segmentation"].probabilities, i["truth"], protocol, i["segmentation"].mask)
            for i in items[:3]
        ]
        assert scores.summaries["Kvasir"][protocol] == summarise(own)
    assert scores.summaries["polyp-free"]["fixed"].false_alarm_rate == 0.5
    assert scores.details["Kvasir"].sensitivity == pytest.approx(2 / 3)
    assert scores.details["Kvasir"].dice_by_size["5 to 20%"]["count"] == 3
    printed = capsys.readouterr().out
    assert ["ETIS", "not", "measured"] in map(str.split, printed.splitlines())
    assert f"{scores.summaries['Kvasir']['pranet'].dice:.4f}" in printed and "1 of 2 polyp-free frames" in printed
    assert len((tmp_path / "per_image.csv").read_text().splitlines()) == 1 + 7 * 2


def test_saved_maps_give_the_evaluations_scores_again(tmp_path):
    items = frames(tmp_path)
    evaluate(items, tmp_path / "run", save_maps=True, model="ours")
    for item in items[:2]:
        write_map(tmp_path / "rival" / "Kvasir" / f"{item['name']}.png", item["truth"].astype(np.float32))
    page = report_folders(tmp_path / "report", {"ours": tmp_path / "run"}, [tmp_path / "rival"])
    evaluated = (tmp_path / "run" / "per_image.csv").read_text().splitlines()
    assert (tmp_path / "report" / "frames.csv").read_text().splitlines()[: len(evaluated)] == evaluated
    assert "Kvasir,ours,rival,fixed,2," in (tmp_path / "report" / "differences.csv").read_text()
    assert "5 frames have no prediction" in page.read_text("utf-8")

    for item in items[:3]:
        write_mask(tmp_path / "Kvasir" / f"{item['name']}.png", item["truth"])
    assert main(["score", str(tmp_path / "run"), str(tmp_path / "Kvasir"), "--json", str(tmp_path / "s.json")]) == 0
    assert (
        read_scores(tmp_path / "s.json").summaries["Kvasir"]["fixed"]
        == (read_scores(tmp_path / "run").summaries["Kvasir"]["fixed"])
    )


def marked_frame(folder, test_set, name, regions):
    """The polyp fills rows 0 to 15 of columns 0 to 3. A region is (top, bottom, confidence) in those columns."""
    logits, truth = np.full((32, 32), -20.0), np.zeros((32, 32), bool)
    truth[:16, :4] = test_set != "free"
    for top, bottom, confidence in regions:
        logits[top:bottom, :4] = np.log(confidence / (1 - confidence)) + 5
    write_mask(label := folder / "truth" / f"{name}.png", truth)
    names = {"test_set": test_set, "name": name, "image_path": "", "label_path": str(label)}
    return {"segmentation": restore(logits, Box(0, 0, 32, 32), (32, 32), SETTINGS), "truth": truth, **names}


def test_sensitivity_against_false_alarms_as_worked_out_by_hand(tmp_path):
    polyps = [
        [(0, 16, 0.95)],
        [(0, 2, 0.92), (4, 6, 0.65)],  # a quarter is marked only with both
        [(0, 4, 0.45), (20, 24, 0.98)],  # the surer region is beside the polyp
        [],
    ]
    free = [[(0, 4, 0.85), (8, 12, 0.15)], [(0, 4, 0.55)], *[[]] * 48]
    items = [marked_frame(tmp_path, "clinic", f"p{number}", own) for number, own in enumerate(polyps)]
    items += [marked_frame(tmp_path, "free", f"f{number}", own) for number, own in enumerate(free)]
    evaluate(items, tmp_path / "run", save_maps=True)
    page = report_folders(tmp_path / "report", {"ours": tmp_path / "run"})

    def rows(name):
        return list(csv.DictReader(page.with_name(name).read_text().splitlines()))

    curve = [[float(row[key]) for key in ("Floor", "False alarms", "Sensitivity")] for row in rows("floors.csv")]
    floors, alarms, found = np.transpose(curve)
    assert floors == pytest.approx([0, 0.45, 0.55, 0.65, 0.7, 0.85, 0.95, 1])
    assert (alarms * 50).tolist() == [2, 2, 2, 1, 1, 1, 0, 0] and (found * 4).tolist() == [3, 3, 2, 2, 1, 1, 1, 0]
    assert [row["In use"] for row in rows("floors.csv")] == ["", "", "", "", "yes", "", "", ""]
    (summary,) = rows("sensitivity.csv")
    assert (summary["False alarms"], summary["Sensitivity"]) == (rows("false_alarms.csv")[0]["Rate"], "0.25")
    assert [summary[f"At {percent}% alarms"] for percent in (1, 2, 5)] == ["0.25", "0.5", "0.75"]
    gaps = [0.95 + 0.92 + 0.98 - 2, 0.85, 1 - 0.65, 0.55, 1 - 0.45, 0.15]  # of the bins that hold a region
    assert float(summary["Calibration error"]) == pytest.approx(sum(gaps) / 8, abs=1e-6)
    assert 'alt="clinic: sensitivity against false alarms"' in page.read_text("utf-8")


@pytest.mark.parametrize("lacking", ["polyp-free frames", "candidates"])
def test_a_report_does_without_the_sensitivity_curve(tmp_path, lacking):
    evaluate(frames(tmp_path)[: 7 if lacking == "candidates" else 5], tmp_path / "run", save_maps=True)
    if lacking == "candidates":  # as release 0.2.1 saved its maps
        path = tmp_path / "run" / "maps" / "paan-maps.json"
        index = json.loads(path.read_bytes())
        del index["settings"]
        for frame in index["frames"]:
            del frame["candidates"], frame["group"]
        path.write_text(json.dumps(index))
    page = report_folders(tmp_path / "report", {"ours": tmp_path / "run"})
    assert "Threshold curve" in page.read_text("utf-8") and "against false alarms" not in page.read_text("utf-8")
    assert not {"floors.csv", "sensitivity.csv"} & {path.name for path in page.parent.iterdir()}


def test_evaluations_on_other_masks_are_not_compared(tmp_path):
    for name in "ab":
        evaluate(frames(tmp_path / name), tmp_path / name, save_maps=True)
    write_mask(tmp_path / "b" / "truth" / "0.png", np.eye(40, 50, dtype=bool))
    with pytest.raises(InputError, match="different masks for Kvasir/seq/0"):
        report_folders(tmp_path / "report", {name: tmp_path / name for name in "ab"})


def test_an_evaluation_replaces_only_its_own_results_and_only_when_told(tmp_path):
    items = frames(tmp_path)
    evaluate(items, tmp_path, save_maps=True)
    (tmp_path / "maps" / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        evaluate(items[:1], tmp_path, save_maps=True)
    evaluate(items[:1], tmp_path, save_maps=True, overwrite=True)
    assert len(list((tmp_path / "maps").rglob("*.png"))) == 3
    with pytest.raises(InputError, match=r"1\.png is 50x39"):
        evaluate([items[0], items[1] | {"truth": items[1]["truth"][1:]}], tmp_path, save_maps=True, overwrite=True)
    assert read_scores(tmp_path).summaries["Kvasir"]["fixed"].count == 1
    evaluate(items, tmp_path, overwrite=True)
    with pytest.raises(InputError, match="Evaluate again"):
        report_folders(tmp_path / "report", {"ours": tmp_path})
    assert (tmp_path / "maps" / "notes.txt").read_text() == "mine"


def test_a_users_own_scores_are_left_alone(tmp_path):
    (tmp_path / "per_image.csv").write_text("mine")
    with pytest.raises(InputError, match="lies where a result would go"):
        evaluate(frames(), tmp_path, overwrite=True)
    assert (tmp_path / "per_image.csv").read_text() == "mine"


def test_scores_of_another_version_are_refused(tmp_path):
    (tmp_path / "scores.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="format version 2"):
        read_scores(tmp_path)


SHARES = {"unequal": ([6, 0], [5, 4, 3, 2, 1]), "padded": ([0, 2, 4, 6], [1, 3, 5, 0]), "idle": ([], range(7))}


def run_rank(rank, folder):
    warnings.simplefilter("ignore")
    dist.init_process_group("gloo", init_method=f"file://{folder}/meeting", rank=rank, world_size=2)
    items = frames()
    for name, shares in SHARES.items():
        evaluate([items[index] for index in shares[rank]], folder / name, save_maps=True)
    metric = PolypMetric("e_max", "pranet")
    if rank:
        metric(*tensors(items))
    (folder / f"metric-{rank}").write_text(repr(metric.aggregate().item()))
    dist.destroy_process_group()


def test_two_ranks_give_what_one_process_gives(tmp_path):
    code = f"import runpy, pathlib, sys; runpy.run_path({__file__!r})['run_rank'](int(sys.argv[1]), pathlib.Path.cwd())"
    ranks = [subprocess.Popen([sys.executable, "-c", code, str(rank)], cwd=tmp_path) for rank in range(2)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()

    def files(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*") if path.is_file()}

    evaluate(frames(), tmp_path / "one", save_maps=True)
    for name in SHARES:
        assert files(tmp_path / name) == files(tmp_path / "one")
    metric = PolypMetric("e_max", "pranet")
    metric(*tensors(frames()))
    assert {(tmp_path / f"metric-{rank}").read_text() for rank in range(2)} == {repr(metric.aggregate().item())}
