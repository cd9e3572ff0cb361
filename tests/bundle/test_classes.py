"""A class for each polyp, from the labels to every output. The drawn polyps are yellow or green."""

import csv
import json
import shutil
import subprocess

import cv2
import highdicom
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from PIL import Image
from pycocotools.coco import COCO

from paan_monai import Segmenter
from paan_monai.cli.main import main
from paan_monai.data.layouts import find_data
from paan_monai.data.synthetic import draw_frame
from paan_monai.errors import InputError
from paan_monai.imaging.class_maps import read_class_map
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.pictures import write_picture
from paan_monai.networks.classes import ClassLoss
from paan_monai.predict.outputs import draw_overlay
from paan_monai.workflow.configs import read_configs
from paan_monai.workflow.launch import train
from tests.apps.hosts import label_server
from tests.imaging.makers import make_dicom

NAMES = ("yellow", "-green")  # a spreadsheet would take the second for a formula
CLASSES = ["yellow=red", "-green=#00ff00"]


def draw(seed):
    """A frame, its mask, and its class: every fourth is green."""
    rgb, mask = draw_frame(seed)
    if green := seed % 4 == 0:
        rgb[mask] = rgb[mask] * np.array([0.5, 1.1, 1])
    return rgb, mask, int(green)


def write_set(folder, seeds):
    for seed in seeds:
        rgb, mask, kind = draw(seed)
        write_picture(folder / "images" / f"{seed}.png", rgb)
        write_picture(folder / "masks" / f"{seed}.png", mask[..., None] * np.eye(3, dtype=np.uint8)[kind] * 255)
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_model, tiny_recipe):
    root = tmp_path_factory.mktemp("classes")
    options = {
        "finetune": tiny_model,
        "epochs": 10,
        "val_interval": 5,
        "val_dir": write_set(root / "val", range(60, 68)),
    }
    train(write_set(root / "data", range(32)), root / "run", classes=CLASSES, **tiny_recipe | options)
    return root / "run"


def test_the_class_counts_in_choosing_the_epoch(run):
    chosen = json.loads((run / "validation.json").read_text())
    assert chosen["val_class_accuracy"] == 1
    assert chosen["val_score_with_classes"] == pytest.approx(chosen["val_score"] + 1)


def test_new_polyps_get_their_class_also_in_an_ensemble_and_after_a_click(run):
    single, mirrored = Segmenter(run), Segmenter(run, tta=True)
    for rgb, mask, kind in map(draw, range(100, 104)):
        y, x = np.argwhere(mask).mean(axis=0)
        for result in (single(rgb), mirrored(rgb), single.refine(rgb, foreground=[(x, y)], mask=mask)):
            largest = max(result.polyps, key=lambda polyp: polyp.area)
            assert largest.class_name == NAMES[kind] and 0.5 < largest.class_probability <= 1
            assert np.array_equal(result.class_map > 0, result.mask) and result.class_map[int(y), int(x)] == kind + 1


def test_the_class_reaches_findings_coco_and_the_seg(run, tmp_path):
    frames, out = [draw(seed)[0] for seed in (101, 100, 102)], tmp_path / "out"
    write_picture(tmp_path / "in" / "still.png", frames[1])
    make_dicom(tmp_path / "in" / "clip.dcm", frames)
    assert main(["predict", str(tmp_path / "in"), "-o", str(out), "--model", str(run), "--coco"]) == 0

    with (out / "findings.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if int(row["area"]) > 300]
    assert [row["class"] for row in rows] == ["yellow", "'-green", "yellow", "'-green"]
    coco = COCO(out / "coco.json")
    told = [coco.cats[each["category_id"]]["name"] for each in coco.anns.values() if each["area"] > 300]
    assert told == ["yellow", "-green", "yellow", "-green"]

    seg = highdicom.seg.segread(out / "seg" / "clip.dcm")
    assert tuple(segment.SegmentLabel for segment in seg.SegmentSequence) == NAMES
    source = seg.get_source_image_uids()[0][2]
    maps = seg.get_pixels_by_source_frame(source, [1, 2, 3], combine_segments=True)
    assert [np.bincount(each[each > 0]).argmax() for each in maps] == [1, 2, 1]
    if shutil.which("dciodvfy"):
        checked = subprocess.run(["dciodvfy", out / "seg" / "clip.dcm"], capture_output=True, errors="replace")
        assert not [line for line in checked.stderr.splitlines() if line.startswith("Error")]


def test_label_names_the_class_of_each_polygon(run, tmp_path):
    write_picture(tmp_path / "studies" / "a.png", draw(100)[0])
    with label_server(tmp_path / "studies", tmp_path, "--model", run) as client:
        _, answer = client.infer("paan", "a", {})
    assert "-green" in answer["classes"] and len(answer["classes"]) == len(answer["confidences"])
    assert {each["label"] for each in answer["annotations"][0]["annotation"]["elements"]} == set(answer["classes"])


def test_an_overlay_names_the_class(run):
    rgb = cv2.resize(draw(100)[0], None, fx=3, fy=3)
    result = Segmenter(run)(rgb)
    named = draw_overlay(rgb, result)
    result.polyps = [type(polyp)(**vars(polyp) | {"class_name": None}) for polyp in result.polyps]
    assert 200 < (named != draw_overlay(rgb, result)).any(axis=2).sum() < 5000


def test_evaluation_gives_dice_and_confusion_however_the_labels_mark_the_classes(run, tmp_path, capsys):
    data = write_set(tmp_path / "data", range(100, 108))
    assert main(["evaluate", str(data), "-o", str(tmp_path / "colours"), "--model", str(run)]) == 0
    assert "Found as yellow" in capsys.readouterr().out
    scores = json.loads((tmp_path / "colours" / "scores.json").read_text())["classes"]["data"]
    assert [list(row["found_as"].values()) for row in scores["by_class"].values()] == [[6, 0], [0, 2]]
    assert scores["balanced_accuracy"] == 1 and all(row["dice"] > 0.5 for row in scores["by_class"].values())

    for file in (data / "masks").iterdir():
        write_picture(file, (read_frame(file) // 255 @ np.array([2, 1, 0])).astype(np.uint8))
    options = ["--model", str(run), "--classes", "yellow=2", " -green=1"]
    assert main(["evaluate", str(data), "-o", str(tmp_path / "numbers"), *options]) == 0
    assert json.loads((tmp_path / "numbers" / "scores.json").read_text())["classes"]["data"] == scores


def test_a_class_is_read_from_a_jpeg_a_palette_and_an_exports_category(tmp_path):
    true = np.zeros((96, 128), np.uint8)
    true[10:40, 10:50], true[50:90, 70:120] = 1, 2
    picture = Image.fromarray(true).convert("P")
    picture.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    picture.save(tmp_path / "palette.png")
    picture.convert("RGB").save(tmp_path / "lossy.jpg", quality=90)
    assert np.array_equal(read_class_map(tmp_path / "palette.png", ["a=red", "b=green"]), true)
    lossy = read_class_map(tmp_path / "lossy.jpg", CLASSES)
    assert (lossy == true)[true > 0].mean() > 0.85 and (lossy == true)[lossy > 0].all()

    write_picture(tmp_path / "export" / "a.png", draw_frame(0, true.shape)[0])
    corners = {"Adenoma": [[70, 50], [119, 50], [119, 89], [70, 89]], "polyp": [[10, 10], [49, 10], [49, 39], [10, 39]]}
    shapes = [{"label": name, "points": points, "shape_type": "polygon"} for name, points in corners.items()]
    content = {"shapes": shapes, "imagePath": "a.png", "imageHeight": 96, "imageWidth": 128}
    (tmp_path / "export" / "a.json").write_text(json.dumps(content))
    (sample,) = find_data(tmp_path / "export").training
    drawn = read_class_map(sample.mask, ["hyperplastic", "adenoma"])
    assert drawn[70, 90] == 2 and set(np.unique(drawn)) == {0, 2} and not drawn[:45].any()


@pytest.mark.parametrize(
    ("classes", "message"),
    [(["a=red", "b=blue"], "no training frame has a polyp of the class 'b'"), (["a=red"], "2 to 32 different names")],
)
def test_classes_that_cannot_be_learned_are_refused(classes, message, tmp_path, tiny_recipe):
    with pytest.raises(InputError, match=message):
        train(write_set(tmp_path / "data", range(4)), tmp_path / "run", classes=classes, epochs=1, **tiny_recipe)


def test_the_loss_weighs_each_class_alike_however_rare():
    logits, target = torch.randn(4, 3, 8, 8, generator=torch.Generator().manual_seed(0)), torch.zeros(4, 3, 8, 8)
    kinds = torch.tensor([0, 0, 1])  # the fourth polyp has no class
    target[:, 0, :4], target[range(3), 1 + kinds, :4] = 1, 1
    pooled = logits[:3, 1:, :4].mean((2, 3))
    expected = torch.nn.functional.cross_entropy(pooled, kinds, weight=torch.tensor([0.5, 1]))
    assert ClassLoss(lambda *_: 0, 2)(logits, target) == pytest.approx(expected.item(), abs=1e-6)


def test_the_strong_augmentation_moves_the_classes_with_the_mask(tmp_path):
    parser = ConfigParser(
        read_configs("train") | {"size": 64, "settings": "$type('S', (), {'channels': ['presence']})"}
    )
    frames = [draw_frame(seed, (80, 80)) for seed in range(16)]
    image, mask = (torch.from_numpy(np.stack(part)).float() for part in zip(*frames, strict=True))
    odd = (torch.arange(16) % 2).view(-1, 1, 1)
    batch = {"image": image.permute(0, 3, 1, 2) / 255, "label": torch.stack([mask, mask * odd, mask * (1 - odd)], 1)}
    torch.manual_seed(0)
    _, label = parser.get_parsed_content("train#trainer#prepare_batch")(batch)
    assert label[:, 0].sum() > 1000 and (label[:, 0] - label[:, 1:].sum(1)).abs().mean() < 1e-3
