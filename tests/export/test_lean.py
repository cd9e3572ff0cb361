"""The zoo bundle's own reading, splitting and writing."""

import json

import numpy as np
import pytest
from PIL import Image

from paan_monai.errors import InputError
from paan_monai.export import lean
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask

SQUARE = np.pad(np.ones((20, 30), np.uint8), 15)


def save(path, pixels=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(list(str(path).encode())[-20:]).integers(0, 256, (50, 60, 3), np.uint8)
    Image.fromarray(noise if pixels is None else pixels).save(path, **options)
    return path


def pairs(root, names):
    for name in names:
        save(root / "images" / f"{name}.png"), save(root / "masks" / f"{name}.png", SQUARE)
    return root


def groups(items):
    return {item["group"] for item in items}


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif"])
def test_a_turned_frame_is_read_as_the_package_reads_it(tmp_path, suffix):
    exif = Image.Exif()
    exif[274] = 6
    path = save(tmp_path / f"frame{suffix}", exif=exif)
    assert lean.read_frame(path).shape == (60, 50, 3)
    assert np.array_equal(lean.read_frame(path), read_frame(path))


@pytest.mark.parametrize(
    ("name", "pixels"),
    [("a.png", SQUARE), ("a.jpg", SQUARE * 255), ("a.png", SQUARE * 0), ("a.png", SQUARE[..., None] * [255, 0, 0])],
)
def test_a_mask_is_read_as_the_package_reads_it(tmp_path, name, pixels):
    path = save(tmp_path / name, pixels.astype(np.uint8))
    assert np.array_equal(lean.read_mask(path), read_mask(path))


@pytest.mark.parametrize(
    "pixels",
    [None, SQUARE * 2, SQUARE * 128, SQUARE.astype(np.uint16), np.dstack([SQUARE * 0, SQUARE * 255])],
    ids=["photograph", "label 2", "grey", "16 bits", "alpha"],
)
def test_a_mask_that_would_be_misread_is_refused(tmp_path, pixels):
    with pytest.raises(InputError, match=r"mask\.png"):
        lean.read_mask(save(tmp_path / "mask.png", pixels))


def test_a_cut_off_picture_is_refused(tmp_path):
    path = save(tmp_path / "frame.jpg")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"frame\.jpg: cannot read"):
        lean.read_frame(path)


def test_validation_takes_whole_sub_folders_of_both_kinds(tmp_path):
    data = pairs(tmp_path / "data", [f"case{case}/{frame}" for case in range(5) for frame in range(3)])
    for name in ("a/1", "a/2", "b/1", "b/2"):
        save(tmp_path / "clean" / f"{name}.png")
    training, validation = lean.training_items(data, tmp_path / "clean", [], 0.2, 0.2).values()
    assert (len(training), len(validation), len(groups(validation))) == (14, 5, 2)
    assert not groups(training) & groups(validation)


def test_one_group_gives_no_validation_and_single_frames_give_their_share(tmp_path):
    one_case = pairs(tmp_path / "case", ["case/1", "case/2"])
    assert lean.training_items(one_case, [], [], 0.5, 0.2)["validation"] == []
    assert len(lean.training_items(pairs(tmp_path / "flat", range(20)), [], [], 0.1, 0.2)["validation"]) == 2


def test_a_datalist_names_groups_and_sets(tmp_path):
    pairs(tmp_path, range(6))
    entries = [{"image": f"images/{n}.png", "label": f"masks/{n}.png", "group": "aAbBcC"[n]} for n in range(6)]
    (datalist := tmp_path / "list.json").write_text(json.dumps({"training": entries, "test": {"B": entries[:1]}}))
    training, validation = lean.training_items(datalist, [], [], 0.1, 0.2).values()
    assert (len(training), len(validation), groups(training) & groups(validation)) == (4, 2, set())
    assert [item["image"] for item in lean.find_items(datalist, "test")] == [str(tmp_path / "images" / "0.png")]
    datalist.write_text(json.dumps({"training": entries[:5], "validation": entries[5:]}))
    assert list(map(len, lean.training_items(datalist, [], [], 0.1, 0.2).values())) == [5, 1]


@pytest.mark.parametrize("content", [{"training": [{"image": "1.png", "mask": "1.png"}]}, {"train": []}, []])
def test_a_datalist_with_a_misspelled_key_is_refused(tmp_path, content):
    (tmp_path / "list.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"list\.json"):
        lean.find_items(tmp_path / "list.json", "training")


@pytest.mark.parametrize(
    ("added", "message"),
    [
        (["images/2.png"], "no partner"),
        (["images/1.jpg"], "one stem"),
        (["images/test/1.png", "masks/test/1.png"], "split"),
    ],
)
def test_a_folder_that_would_be_misread_is_refused(tmp_path, added, message):
    for name in added:
        save(tmp_path / name)
    with pytest.raises(InputError, match=message):
        lean.find_items(pairs(tmp_path, [1]), "training")


def test_a_users_masks_are_never_replaced(tmp_path):
    with pytest.raises(InputError, match="never replaced"):
        lean.list_frames(pairs(tmp_path, [1]), tmp_path)


def test_a_mask_on_white_is_refused(tmp_path):
    pixels = np.full((60, 50, 3), 255, np.uint8)
    pixels[20:40, 10:30] = (255, 0, 0)
    with pytest.raises(InputError, match="not a clear mask"):
        lean.read_mask(save(tmp_path / "mask.png", pixels))
