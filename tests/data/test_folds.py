import json
import shutil

import pytest

from paan_monai.cli.main import main
from paan_monai.data.folds import hold_out, make_folds
from paan_monai.data.layouts import find_data
from paan_monai.errors import InputError


def names(folds):
    return {fold.name: [sample.name for sample in fold.samples] for fold in folds.values()}


def fill(put, *frames):
    return [put(f"data/images/{name}.png", f"data/masks/{name}.png") for name in frames]


def datalist(tmp_path, samples, **columns):
    rows = [
        {"image": str(each.image), "label": str(each.mask)} | {key: values[index] for key, values in columns.items()}
        for index, each in enumerate(samples)
    ]
    (tmp_path / "list.json").write_text(json.dumps({"training": rows}))
    return find_data(tmp_path / "list.json")


def test_groups_stay_whole_and_each_fold_gets_its_share(put, tmp_path):
    fill(put, *(f"case{case}/{frame}" for case, size in enumerate((4, 2, 2, 1)) for frame in range(size)), "a", "b")
    for part in ("images", "masks"):
        shutil.copy(tmp_path / f"data/{part}/a.png", tmp_path / f"data/{part}/copy.png")
    for name in "xyz":
        put(f"clean/{name}.png")
    samples = find_data(tmp_path / "data", [tmp_path / "clean"]).training
    folds = names(make_folds(samples, 3))
    assert sorted(name for own in folds.values() for name in own) == sorted(sample.name for sample in samples)
    assert [(len(own), sum("polyp-free" in name for name in own)) for own in folds.values()] == [(5, 1)] * 3
    homes = {name: fold for fold, own in folds.items() for name in own}
    assert homes["a"] == homes["copy"] and all(
        homes[name] == homes[name[:-1] + "0"] for name in homes if "case" in name
    )
    assert {fold: own[::-1] for fold, own in names(make_folds(samples[::-1], 3)).items()} == folds


def test_roboflows_copies_share_a_fold(put, tmp_path):
    fill(put, *(f"{name}_jpg.rf.{copy * 32}" for name in "abc" for copy in "012"))
    folds = names(make_folds(find_data(tmp_path / "data").training, 3))
    assert sorted("".join(name[0] for name in own) for own in folds.values()) == ["aaa", "bbb", "ccc"]


def test_folds_by_clinic(put, tmp_path):
    samples = [
        put(f"data/{name[0]}/images/{name}.png", f"data/{name[0]}/masks/{name}.png")
        for name in ("A1", "B1", "B2", "C1")
    ]
    put("data/polyp-free/seq/1.png")
    training = find_data(tmp_path / "data").training
    expected = {"fold 0 (A)": ["A/A1", "polyp-free/seq/1"], "fold 1 (B)": ["B/B1", "B/B2"], "fold 2 (C)": ["C/C1"]}
    assert names(make_folds(training, fold_by="clinic")) == expected
    assert names(make_folds(training[:4], 2, "clinic")) == {"fold 0 (B)": ["B/B1", "B/B2"], "fold 1": ["A/A1", "C/C1"]}
    listed = datalist(tmp_path, samples, clinic=["Oslo", "Rome", "oslo ", "Rome"]).training
    assert [fold.samples for fold in make_folds(listed, fold_by="clinic").values()] == [listed[::2], listed[1::2]]
    with pytest.raises(InputError, match="belongs to no clinic"):
        make_folds(find_data(tmp_path / "data" / "B").training, fold_by="clinic")


def test_a_datalists_own_folds(put, tmp_path):
    samples = fill(put, *"abcde")
    data = datalist(tmp_path, samples, fold=[2, "1", 1.0, 2, None], group=[None, None, None, "x", "x"])
    assert names(make_folds(data.training)) == {"fold 1": ["b", "c"], "fold 2": ["a", "d", "e"]}
    held = hold_out(data, 2, 0, "group")
    assert held.training == data.training[1:3] and list(held.tests) == ["fold 2"]
    for columns, folds, message in (
        ({"fold": [0, 1, 0, 1, 0]}, 3, "has 2 folds, not 3"),
        ({"fold": [0, 1, 0, 1, 0], "group": "aabcd"}, 0, r"group 'a' lies in the folds \[0, 1\]"),
        ({"fold": "0101x"}, 0, "Number the folds"),
    ):
        data = datalist(tmp_path, samples, **columns)
        assert hold_out(data, None, 0, "group") == data
        with pytest.raises(InputError, match=message):
            make_folds(data.training, folds)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--folds 3", "--fold is missing"),
        ("--fold 3 --folds 3", "The folds are 0, 1, 2"),
        ("--fold 0", "5 folds need as many groups with polyps, and the data has 3"),
        ("--fold 0 --folds 1", "at least 2"),
    ],
)
def test_impossible_folds_are_refused(options, message, put, tmp_path, capsys):
    fill(put, *"abc")
    assert main(["check", str(tmp_path / "data"), *options.split()]) == 1
    assert message in capsys.readouterr().err
