import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from paan_monai.cli.main import main
from paan_monai.metrics.scores import METRICS

# PraNet's published maps under the protocol pranet, by PySODMetrics 1.6.2.
PRANET = {
    "Kvasir": (100, 0.8944, 0.8362, 0.0303, 0.8803, 0.9125, 0.9403, 0.9443),
    "CVC-ClinicDB": (62, 0.8990, 0.8491, 0.0093, 0.8963, 0.9362, 0.9626, 0.9790),
    "CVC-ColonDB": (359, 0.7090, 0.6401, 0.0451, 0.6959, 0.8185, 0.8432, 0.8688),
    "CVC-300": (60, 0.8709, 0.7966, 0.0099, 0.8433, 0.9253, 0.9499, 0.9716),
}


@pytest.fixture
def score(tmp_path, capsys):
    """Run the command, and give its status, its JSON (None if it wrote none) and what it printed."""

    def run(*arguments):
        output = tmp_path / "out.json"
        output.unlink(missing_ok=True)
        status = main(["score", "--json", str(output), *map(str, arguments)])
        return status, json.loads(output.read_bytes()) if output.exists() else None, capsys.readouterr()

    return run


@pytest.fixture
def folders(tmp_path, write_set):
    maps, masks = tmp_path / "model", tmp_path / "clinic" / "masks"
    write_set("abc", maps=maps, masks=masks)
    return maps, masks


@pytest.mark.parametrize("test_set", PRANET)
def test_pranets_maps_give_the_reference_table(test_set, real_data, score, tmp_path):
    maps = real_data / "pranet-predictions" / test_set
    masks = real_data / "polyp" / "TestDataset" / test_set.replace("300", "ColonDB") / "masks"
    status, content, _ = score(maps, masks, "--protocol", "pranet", "--skip-missing")
    assert status == 0
    assert [content[key] for key in ("count", *METRICS)] == pytest.approx(PRANET[test_set], abs=0.0005)


def test_one_set_has_its_scores_at_the_top_of_the_json(folders, score):
    status, content, printed = score(*folders)
    assert (status, content["format_version"], content["protocol"], content["count"]) == (0, 1, "fixed", 3)
    assert (content["dice"], content["iou"], content["mae"]) == pytest.approx((0.75, 0.6, 200 / 96 / 160))
    assert content.keys() >= METRICS.keys()
    assert printed.out.splitlines()[1].split()[:4] == ["clinic", "fixed", "3", "0.7500"]
    assert content["fingerprint"] in printed.out


def test_the_fingerprint_follows_the_masks_and_not_the_maps(folders, score, write_set):
    first = score(*folders)[1]["fingerprint"]
    write_set("abc", maps=folders[0], shift=2)
    assert score(*folders)[1]["fingerprint"] == first
    write_set("a", maps=folders[1], shift=1)
    assert score(*folders)[1]["fingerprint"] != first


def test_a_mask_with_no_prediction_is_an_error_unless_skipped(folders, score):
    (folders[0] / "b.png").unlink()
    status, content, printed = score(*folders)
    assert (status, content) == (1, None)
    assert "no prediction for clinic/b" in printed.err and "--skip-missing" in printed.err
    status, content, printed = score(*folders, "--skip-missing")
    assert (status, content["count"], content["skipped"]) == (0, 2, {"model": ["clinic/b"]})
    assert "clinic/b" in printed.err


def test_a_prediction_with_no_mask_is_named(folders, score, write_set):
    write_set(["extra"], maps=folders[0])
    status, content, printed = score(*folders)
    assert (status, content["count"]) == (0, 3)
    assert "extra.png has no mask" in printed.err and content["unmatched"]["model"][0].endswith("extra.png")


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("damage", ["cut", "empty", "text", "size", "link"])
def test_a_bad_file_is_named_and_the_rest_is_kept(folders, score, side, damage):
    path = folders[side] / "b.png"
    if damage == "size":
        Image.new("L", (30, 20)).save(path)
    elif damage == "link":
        path.unlink()
        path.symlink_to("gone.png")
    else:
        path.write_bytes({"cut": path.read_bytes()[:70], "empty": b"", "text": b"not a picture"}[damage])
    status, content, printed = score(*folders)
    assert (status, content["count"], content["dice"]) == (1, 2, 0.75)
    assert str(path) in printed.err and str(path) in content["failed"]["model"][0]


def test_two_files_for_one_frame_are_refused(folders, score):
    Image.open(folders[0] / "a.png").save(folders[0] / "a.tif")
    status, _, printed = score(*folders)
    assert status == 1 and "a.png" in printed.err and "a.tif" in printed.err


def test_wrong_folders_are_explained(folders, score, tmp_path):
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        ((tmp_path / "absent", folders[1]), "no such folder"),
        ((folders[0], tmp_path / "absent"), "no such folder"),
        ((folders[0], tmp_path / "empty"), "holds no masks"),
        ((tmp_path / "empty", folders[1], "--skip-missing"), "no prediction matches a mask"),
        ((folders[0], *folders), "given twice"),
        ((*folders, "--csv", folders[1] / "a.png"), "lies where a result would go"),
        ((*folders, "--report", folders[1] / "a.png"), "Give a folder for the output"),
    ]:
        status, content, printed = score(*arguments)
        assert (status, content) == (1, None) and message in printed.err


def test_masks_and_maps_as_people_save_them_score_alike(folders, score):
    expected = score(*folders)[1]["results"]
    for folder in folders:
        a, b, c = (np.array(Image.open(folder / f"{name}.png")) for name in "abc")
        Image.fromarray(a // 255).save(folder / "a.png")
        Image.fromarray(np.dstack([b, b * 0, b * 0])).save(folder / "b.png")
        Image.fromarray(c.astype(np.uint16) * 257).save(folder / "c.png")
    (folders[1] / "a.png").rename(folders[1] / "a_mask.png")
    (folders[0] / "b.png").rename(folders[0] / "b_mask.png")
    assert score(*folders)[1]["results"] == expected


@pytest.mark.parametrize("masks", ["TestDataset/{}/masks", "{}/masks", "{}"])
@pytest.mark.parametrize("frames", [False, True])
def test_a_tree_and_several_models(tmp_path, score, write_set, masks, frames):
    for test_set in ("CVC-300", "Kvasir", "own"):
        folder = tmp_path / "data" / masks.format(test_set)
        write_set("ab", masks=folder, images=folder.with_name("images") if frames and "masks" in masks else None)
        write_set("ab", maps=tmp_path / "near" / "out" / test_set.lower(), shift=2)
        write_set("ab", maps=tmp_path / "far" / "out" / test_set, shift=10)
    status, content, printed = score(tmp_path / "near" / "out", tmp_path / "far" / "out", tmp_path / "data")
    assert status == 0 and "dice" not in content
    assert [(result["model"], result["test_set"], result["dice"]) for result in content["results"]] == [
        (model, test_set, dice)
        for model, dice in (("near/out", 0.9), ("far/out", 0.5))
        for test_set in ("Kvasir", "CVC-300", "own")
    ]
    assert ["ETIS", "not", "measured"] in map(str.split, printed.out.splitlines())


def test_a_test_set_with_no_predictions_is_not_dropped(tmp_path, score, write_set):
    write_set("a", masks=tmp_path / "data" / "Kvasir", maps=tmp_path / "model" / "Kvasir")
    write_set("a", masks=tmp_path / "data" / "ETIS-LaribPolypDB", maps=tmp_path / "model" / "misspelt")
    assert "ETIS-LaribPolypDB/a" in score(tmp_path / "model", tmp_path / "data")[2].err
    assert "misspelt/ has no mask" in score(tmp_path / "model", tmp_path / "data", "--skip-missing")[2].err
    (tmp_path / "model" / "misspelt").rename(tmp_path / "model" / "ETIS")
    assert len(score(tmp_path / "model", tmp_path / "data")[1]["results"]) == 2


def test_sequences_in_subfolders_are_one_set(tmp_path, score, write_set):
    write_set(["one/1", "two/1"], masks=tmp_path / "truth", maps=tmp_path / "model")
    assert score(tmp_path / "model", tmp_path / "truth")[1]["count"] == 2


def test_the_output_of_predict_is_scored_by_its_masks_and_probabilities(folders, score, write_set, tmp_path):
    write_set("abc", maps=tmp_path / "out" / "masks", images=tmp_path / "out" / "overlays", shift=10)
    assert score(tmp_path / "out", folders[1])[1]["dice"] == 0.5
    write_set("abc", maps=tmp_path / "out" / "probabilities", shift=0)
    content = score(tmp_path / "out", folders[1])[1]
    assert (content["dice"], content["mae"], content["unmatched"]) == (0.5, 0, {})


def test_truth_kept_beside_the_maps_is_not_taken_for_them(tmp_path, score, write_set):
    write_set("ab", maps=tmp_path / "work", masks=tmp_path / "work" / "masks")
    assert score(tmp_path / "work", tmp_path / "work" / "masks")[1]["dice"] == 0.75


def test_a_datalist_with_a_polyp_free_frame(tmp_path, score, write_set):
    write_set("ab", images=tmp_path / "i", masks=tmp_path / "m", maps=tmp_path / "model")
    items = [{"image": "i/a.png", "label": "m/a.png"}, {"image": "i/b.png", "label": None}]
    (tmp_path / "list.json").write_text(json.dumps({"test": items}))
    _, content, printed = score(tmp_path / "model", tmp_path / "list.json")
    assert (content["count"], content["dice"], content["polyp_free"], content["false_alarm_rate"]) == (1, 0.75, 1, 1)
    assert "false alarms on 1 of 1 polyp-free frames" in printed.out


def test_the_csv_has_a_row_for_each_frame_and_protocol(folders, score, tmp_path):
    score(*folders, "--protocol", "pranet", "--protocol", "fixed", "--csv", tmp_path / "frames.csv")
    rows = list(csv.DictReader((tmp_path / "frames.csv").read_text().splitlines()))
    assert [(row["name"], row["protocol"]) for row in rows] == [(n, p) for n in "abc" for p in ("pranet", "fixed")]
    assert (rows[1]["dice"], rows[1]["found"], rows[1]["hd95"]) == ("0.75", "1", "5.0")


@pytest.mark.parametrize(("option", "name"), [("--json", "model.json"), ("--csv", "mine.csv")])
def test_scores_replace_only_earlier_scores_and_only_on_request(folders, tmp_path, capsys, option, name):
    path = tmp_path / name
    command = ["score", *map(str, folders), option, str(path)]
    assert [main(command), main(command), main([*command, "--overwrite"])] == [0, 1, 0]
    assert "Give --overwrite" in capsys.readouterr().err
    path.write_text("mine")
    assert [main(command), main([*command, "--overwrite"])] == [1, 1]
    assert path.read_text() == "mine" and not capsys.readouterr().out


@pytest.mark.parametrize("name", ["tables.tex", "differences.csv"])
def test_a_report_leaves_the_users_files_alone(folders, score, tmp_path, name):
    (paper := tmp_path / "paper").mkdir()
    (paper / name).write_text("mine")
    status, content, printed = score(*folders, "--report", paper, "--overwrite")
    assert (status, content) == (1, None) and f"{name}: lies where" in printed.err
    assert [path.read_text() for path in paper.iterdir()] == ["mine"]


def test_two_outputs_cannot_share_a_name(folders, score, tmp_path):
    for options in (["--csv", tmp_path / "out.json"], ["--csv", tmp_path / "sizes.csv", "--report", tmp_path]):
        status, content, printed = score(*folders, *options)
        assert (status, content) == (1, None) and "named for two outputs" in printed.err


def test_the_plain_command_imports_nothing_heavy(folders):
    code = "import sys; from paan_monai.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code, "score", *folders], capture_output=True, text=True, check=True)
    assert "0.7500" in run.stdout
    assert not {"torch", "monai", "matplotlib", "scipy", "skimage", "jinja2", "av", "itk"} & set(run.stdout.split())
