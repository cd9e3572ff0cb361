from pathlib import Path
from types import SimpleNamespace

import pytest

from paan_monai.reports.published import COLUMNS, ROWS, SEEDS, TEST_SETS
from paan_monai.study.grid import ABLATIONS, BASELINES, Run
from paan_monai.study.report import MEAN, RunScores, comparison_table, seed_table


def results(sets, dice):
    """Each set scores 0.1 less than the one before it."""
    runs = {}
    for variant, values in dice.items():
        for seed, value in enumerate(values):
            runs[Run(Path(), variant, seed)] = {
                name: SimpleNamespace(count=100, **dict.fromkeys(COLUMNS, value - 0.1 * index))
                for index, name in enumerate(sets)
            }
    return RunScores(runs)


def by_label(table):
    return {tuple(row[:2]): dict(zip(table.header, row, strict=True)) for row in table.rows}


DICE = {"paan": [0.80, 0.81, 0.82], "no-pfd": [0.6], "no-esa": [0.8], "unet": [0.4, 0.42]}


def test_ablations_stand_beside_the_published_rows():
    table = comparison_table("", results(["Kvasir", "CVC-300"], DICE), ABLATIONS)
    rows = by_label(table)
    row = rows["Kvasir", "w/o PFD"]
    assert (row["Against PAAN"], row["Seeds"], row["Dice"], row["Published Dice"]) == ("worse", 1, 0.6, 0.873)
    assert (row["Dice difference"].value, row["Published difference"]) == pytest.approx((-0.21, -0.069))
    assert rows["CVC-300", "w/o ESA"]["Against PAAN"] == "within seed noise"
    assert rows["Kvasir", "w/o PFD-e"]["Against PAAN"] == rows["ETIS", "PAAN"]["Against PAAN"] == "not measured"
    assert (rows[MEAN, "PAAN"]["Dice"], rows[MEAN, "PAAN"]["Published Dice"]) == pytest.approx((0.76, 0.934))
    assert "Test frames: Kvasir 100, CVC-300 100 (the paper has 60)." in table.notes


def test_only_baselines_of_the_paper_have_published_figures():
    rows = by_label(comparison_table("", results(["Kvasir", "ours"], DICE), BASELINES))
    assert rows["Kvasir", "U-Net"]["Published Dice"] == 0.818
    for label in [("Kvasir", "Backbone U-Net"), ("ours", "U-Net"), (MEAN, "U-Net")]:
        assert rows[label]["Published Dice"] is None


def test_other_data_is_not_set_beside_the_paper():
    table = comparison_table("", results(["ours"], {"unet": [0.5]}), BASELINES)
    assert "published" not in str(table).lower()
    assert by_label(table)["ours", "U-Net"]["Dice difference"] is None  # there is no PAAN to compare with


def test_table_6_gives_the_sample_deviation():
    rows = [row for row in seed_table(results(["Kvasir"], DICE)).rows if row[0] == "Kvasir"]
    assert [row[1:4] for row in rows] == [
        ["measured", "mean", 3],
        ["measured", "SD", 3],
        ["published", "mean", 5],
        ["published", "SD", 5],
    ]
    assert [row[4] for row in rows] == pytest.approx([0.81, 0.01, 0.9395, 0.0043])


@pytest.mark.parametrize("test_set", TEST_SETS)
def test_published_tables_1_and_6_agree(test_set):
    assert SEEDS[test_set][0] == pytest.approx(ROWS[test_set]["PAAN"], abs=0.004)
