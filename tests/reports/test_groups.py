import csv
import json
import shutil

import pytest

from paan_monai.cli.main import main
from paan_monai.data.synthetic import write_synthetic
from paan_monai.workflow.launch import evaluate


def report(tmp_path, *folders):
    assert main(["score", *map(str, folders), "--skip-missing", "--report", str(tmp_path / "report")]) == 0
    return lambda name: list(csv.DictReader((tmp_path / "report" / f"{name}.csv").read_text().splitlines()))


def test_groups_come_from_a_datalist_and_from_near_duplicates(tmp_path, write_set):
    write_set("abcde", images=tmp_path / "i", masks=tmp_path / "m", maps=tmp_path / "model")
    shutil.copy(tmp_path / "i" / "b.png", tmp_path / "i" / "d.png")
    items = [{"image": f"i/{n}.png", "label": f"m/{n}.png", "group": "case 1" if n in "ab" else None} for n in "abcde"]
    (tmp_path / "list.json").write_text(json.dumps({"test": items}))
    rows = report(tmp_path, tmp_path / "model", tmp_path / "list.json")
    assert "".join(row["group"] for row in rows("frames")) == "aacae"
    assert "Groups: 3 in test." in (tmp_path / "report" / "tables.md").read_text()


def test_every_interval_counts_sequences_and_not_their_frames(tmp_path, write_set):
    """One of three sequences is missed. Drawn whole, it can be all of a resample or none of it."""
    for sequence, shift in (("x", 0), ("y", 0), ("z", 30)):
        names = [f"{sequence}/{number}" for number in range(10)]
        write_set(names, masks=tmp_path / "truth", maps=tmp_path / "model", shift=shift)
        write_set(names, maps=tmp_path / "perfect", shift=0)
    rows = report(tmp_path, tmp_path / "model", tmp_path / "perfect", tmp_path / "truth")
    for table, column, expected in [
        ("table1", "Dice", (0, 1)),
        ("differences", "Dice", (-1, 0)),
        ("sizes", "Dice 1 to 5%", (0, 1)),
        ("polyps", "HD95", (0, 30)),
        ("polyps", "Sensitivity", (0.2077, 0.9385)),  # Wilson's for 2 of 3
    ]:
        assert [float(rows(table)[0][f"{column} {end}"]) for end in ("low", "high")] == pytest.approx(
            expected, abs=1e-4
        )
    assert "only folders make groups" in (tmp_path / "report" / "tables.md").read_text()


def test_the_videos_of_cvc_colondb_are_found(real_data, tmp_path):
    rows = report(tmp_path, real_data / "pranet-predictions/CVC-ColonDB", real_data / "polyp/TestDataset/CVC-ColonDB")
    groups = {int(row["name"]): row["group"] for row in rows("frames")}
    assert 10 <= len(set(groups.values())) <= 15
    assert len({group for name, group in groups.items() if 242 <= name <= 263}) == 1
    dice = next(row for row in rows("table1") if row["Protocol"] == "fixed")
    assert float(dice["Dice high"]) - float(dice["Dice low"]) > 0.15  # 0.07 frame by frame


def test_an_evaluation_keeps_unrelated_frames_apart(tiny_model, tmp_path):
    evaluate(write_synthetic(tmp_path / "data", 6), tmp_path / "scores", model=tiny_model)
    rows = csv.DictReader((tmp_path / "scores" / "per_image.csv").read_text().splitlines())
    assert len({row["group"] for row in rows}) == 6
