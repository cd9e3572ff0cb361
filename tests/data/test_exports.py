"""Exports, written as each tool writes them, against the PNG masks that they were made from."""

import base64
import csv
import hashlib
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as run_lengths

from paan_monai.cli.main import main
from paan_monai.data.layouts import find_data, find_test_sets, scan_data
from paan_monai.data.splits import fingerprint, split
from paan_monai.data.synthetic import draw_frame
from paan_monai.errors import InputError
from paan_monai.imaging.annotations.labels import read_classes
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask, write_mask

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
# A frame is (name, RGB, {category: mask}).


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path, compress_level=1)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1), "utf-8")


def contours(mask):
    found = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return [contour.reshape(-1, 2) for contour in found if len(contour) > 2]


def polygons(mask):
    """COCO's points lie between pixels."""
    return [((points + 1) // 2).ravel().tolist() for points in contours(mask.repeat(2, 0).repeat(2, 1))]


def packed(mask):
    return (area := run_lengths.encode(np.asfortranarray(mask))) | {"counts": area["counts"].decode()}


def counted(mask):
    edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    return {"size": mask.shape, "counts": np.diff(edges, prepend=0, append=mask.size).tolist()}


def categories(frames):
    return list(dict.fromkeys(name for *_, masks in frames for name in masks))


def union(rgb, masks):
    return np.any([np.zeros(rgb.shape[:2], bool), *masks.values()], axis=0)


def coco(root, frames, area=polygons, file="_annotations.coco.json", images=""):
    names = ["the-project", *categories(frames)]  # Roboflow's first category is never used
    content = {"categories": [{"id": i, "name": name} for i, name in enumerate(names)], "images": [], "annotations": []}
    for number, (name, rgb, masks) in enumerate(frames):
        save(root / images / f"{name}.png", rgb)
        content["images"] += [{"id": number, "file_name": f"{name}.png", "height": len(rgb), "width": rgb.shape[1]}]
        for category, mask in masks.items():
            about = {"image_id": number, "category_id": names.index(category), "segmentation": area(mask)}
            content["annotations"] += [about | {"bbox": cv2.boundingRect(mask.astype(np.uint8))}]
    save(root / file, content)


def yolo(root, frames, images="train/images", settings="train: ../train/images\nval: ../valid/images\n"):
    names = categories(frames)
    save(root / "data.yaml", f"{settings}\nnc: {len(names)}\nnames: {names}\n")
    for name, rgb, masks in frames:
        save(root / images / f"{name}.png", rgb)
        rows = [
            " ".join([str(names.index(category)), *(f"{value:.6f}" for value in (xy / mask.shape[::-1]).ravel())])
            for category, mask in masks.items()
            for xy in contours(mask)
        ]
        if rows:
            save(root / images.replace("images", "labels") / f"{name}.txt", "\n".join(rows))


def cvat_yolo(root, frames):
    yolo(root, frames, "images/train", "path: .\ntrain: train.txt\n")
    save(root / "train.txt", "\n".join(f"data/images/train/{name}.png" for name, *_ in frames))


def labelme(root, frames, images="", notes=""):
    for name, rgb, masks in frames:
        save(root / images / f"{name}.png", rgb)
        shapes = [
            {"label": category, "points": points.tolist(), "shape_type": "polygon"}
            for category, mask in masks.items()
            for points in contours(mask)
        ]
        path = f"..\\{images}\\{name}.png" if images else f"{Path(name).name}.png"
        size = {"imageHeight": len(rgb), "imageWidth": rgb.shape[1]}
        save(root / notes / f"{name}.json", {"shapes": shapes, "imagePath": path, "imageData": None, **size})


def voc(root, frames):
    colours = dict(zip(categories(frames), [(250, 50, 83), (0, 0, 20), (9, 9, 9)], strict=False))
    lines = [f"{name}:{r},{g},{b}::" for name, (r, g, b) in {"background": (0, 128, 0), **colours}.items()]
    save(root / "labelmap.txt", "\n".join(["# label:color_rgb:parts:actions", *lines]))
    save(root / "ImageSets/Segmentation/default.txt", "\n".join(name for name, *_ in frames))
    for name, rgb, masks in frames:
        save(root / f"JPEGImages/{name}.png", rgb)
        painted = np.full_like(rgb, (0, 128, 0))
        for category, mask in masks.items():
            painted[mask] = colours[category]
        for folder in ("SegmentationClass", "SegmentationObject") if masks else ():
            save(root / folder / f"{name}.png", painted)


def nnunet(root, frames):
    labels = {name: number for number, name in enumerate(["background", *categories(frames)])}
    save(root / "dataset.json", {"channel_names": {"0": "R", "1": "G", "2": "B"}, "labels": labels})
    for name, rgb, masks in frames:
        save(root / f"imagesTr/{name}_0000.png", rgb)
        layers = [mask * np.uint8(labels[category]) for category, mask in masks.items()]
        save(root / f"labelsTr/{name}.png", np.max([np.zeros_like(rgb[..., 0]), *layers], axis=0))
    save(root / "imagesTs/unlabelled_0000.png", frames[0][1])


def pictures(root, frames, image="images/{}.png", masks=("masks/{}.png",)):
    for name, rgb, own in frames:
        save(root / image.format(name), rgb)
        for mask in masks:
            save(root / mask.format(name), union(rgb, own) * np.uint8(255))


def studies(root, frames):
    pictures(root, frames, "{}.png", ["labels/final/{}.png"])
    pictures(root, [("not-yet", *frames[0][1:])], "{}.png", ["labels/original/{}.png"])


NAMED = {
    "coco": coco,
    "coco-packed": lambda root, frames: coco(root, frames, packed, "annotations/instances_train.json", "train"),
    "coco-cvat": lambda root, frames: coco(root, frames, counted, "annotations/instances_a.json", "images/a"),
    "yolo": yolo,
    "yolo-cvat": cvat_yolo,
    "labelme": labelme,
    "labelme-apart": lambda root, frames: labelme(root, frames, "images", "annotations"),
    "voc": voc,
    "nnunet": nnunet,
}
WRITERS = NAMED | {
    "piccolo": lambda root, frames: pictures(root, frames, "polyps/{}.png", ["masks/{}_Corrected.tif", "void/{}.tif"]),
    "studies": studies,
}


def drawn(*names, category="polyp", start=0):
    frames = [(name, *draw_frame(seed, (48, 64))) for seed, name in enumerate(names, start)]
    return [(name, rgb, {category: mask}) for name, rgb, mask in frames]


FRAMES = [*drawn("a 1", "b#2", "é.3"), ("clean", draw_frame(9, (48, 64), polyp=False)[0], {})]
TOOL = np.zeros((48, 64), bool)
TOOL[:4, :9] = TOOL[:6, :3] = True


def masks_of(samples):
    return {
        sample.name.removesuffix("_0000"): read_mask(sample.mask).tolist() if sample.mask else False
        for sample in samples
    }


def is_as_drawn(samples, frames):
    found = masks_of(samples)
    assert sorted(found) == sorted(name for name, *_ in frames)
    return all((union(rgb, masks) == found[name]).all() for name, rgb, masks in frames)


def as_on_windows(root):
    for file in (path for path in root.rglob("*") if path.suffix in (".json", ".txt", ".yaml")):
        text = file.read_text("utf-8").replace("data/images/train/", "C:\\Users\\me\\set\\images\\train\\")
        text = text.replace("path: .", "path: C:\\Users\\me\\set").replace("../train/images", "D:\\set\\train\\images")
        text = text.replace('"file_name": "', '"file_name": "D:\\\\frames\\\\')
        file.write_bytes(("\ufeff\n" + text + "\n").replace("\n", "\r\n\r\n").encode())


@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_gives_the_masks_that_were_drawn(kind, tmp_path):
    WRITERS[kind](root := tmp_path / "a#b" / "export", FRAMES)
    data = find_data(root)
    assert is_as_drawn(data.training, FRAMES) and not (data.validation or data.tests)
    assert find_test_sets(root) == {"export": data.training} and find_data(root.parent).training == data.training
    before = fingerprint(training=data.training)
    as_on_windows(root)
    assert fingerprint(training=find_data(shutil.move(root, tmp_path / "moved")).training) == before
    assert main(["check", str(tmp_path / "moved")]) == 0


def dices(file):
    with file.open(encoding="utf-8-sig") as stream:
        return {row["name"].removesuffix("_0000"): float(row["dice"] or 0) for row in csv.DictReader(stream)}


def test_real_frames_score_alike_in_every_format(real_data, tmp_path):
    samples = find_data(real_data / "clinics" / "validation" / "PolypGen-C4").training[::19]
    frames = [(each.name, read_frame(each.image), read_mask(each.mask)) for each in samples]
    for name, _, mask in frames:
        write_mask(tmp_path / "maps" / f"{name}.png", np.roll(mask, 5, axis=1))
    frames = [(name, rgb, {"polyp": mask} if mask.any() else {}) for name, rgb, mask in frames]
    scores = {}
    for kind, write in {"png": pictures, **WRITERS}.items():
        write(tmp_path / kind, frames)
        assert (
            main(["score", str(tmp_path / "maps"), str(tmp_path / kind), "--csv", str(tmp_path / f"{kind}.csv")]) == 0
        )
        scores[kind] = dices(tmp_path / f"{kind}.csv")
        assert scores[kind] == pytest.approx(scores["png"], abs=0.005), kind
    assert len(scores["png"]) == 12 and 0.5 < np.median(list(scores["png"].values())) < 1


def test_an_export_is_trained_on_evaluated_and_reported_as_its_masks_are(tiny_recipe, tmp_path):
    frames = [(name, rgb, {"Lesion": masks["polyp"] & ~TOOL, "snare": TOOL}) for name, rgb, masks in drawn(*"abcd")]
    pictures(tmp_path / "png", [(name, rgb, {"": masks["Lesion"]}) for name, rgb, masks in frames])
    coco(tmp_path / "coco", frames)
    settings = [f"--{name}={value}" for name, value in (tiny_recipe | {"epochs": 1, "val_fraction": 0.3}).items()]
    for kind in ("png", "coco"):
        data, chosen = str(tmp_path / kind), ["--categories", "lesion"]
        assert main(["train", data, "-o", f"{data}-run", *settings, *chosen]) == 0
        outputs = ["-o", f"{data}-scores", *(["--report", f"{data}-report"] if kind == "coco" else [])]
        assert main(["evaluate", data, "--model", str(tmp_path / "png-run"), *outputs, *chosen]) == 0
    assert (tmp_path / "png-run/model.pt").read_bytes() == (tmp_path / "coco-run/model.pt").read_bytes()
    assert dices(tmp_path / "png-scores/per_image.csv") == dices(tmp_path / "coco-scores/per_image.csv")


def test_our_own_coco_file_gives_back_the_predicted_masks(tiny_model, tmp_path, monkeypatch):
    pictures(tmp_path, FRAMES, masks=[])
    monkeypatch.chdir(tmp_path)
    assert main(["predict", "images", "-o", "runs/out", "--coco", "--model", str(tiny_model)]) == 0
    monkeypatch.chdir("/")
    out = tmp_path / "runs" / "out"
    predicted = [(name, rgb, {"": read_mask(out / "masks" / f"{name}.png")}) for name, rgb, _ in FRAMES]
    assert predicted[0][2][""].any() and is_as_drawn(find_data(out / "coco.json").training, predicted)
    assert find_data(out) == find_data(out / "coco.json")


@pytest.mark.parametrize("kind", NAMED)
def test_categories_that_may_not_be_polyps_are_chosen_by_name(kind, tmp_path):
    (a, first, one), (b, second, other) = drawn("a", "b")
    adenoma, hyperplastic = one["polyp"] & ~TOOL, other["polyp"]
    frames = [(a, first, {"adenoma": adenoma, "instrument": TOOL}), (b, second, {"Hyperplastic": hyperplastic})]
    NAMED[kind](tmp_path, [*frames, ("c", second, {"instrument": TOOL})])
    with pytest.raises(InputError, match=r"--categories.*'instrument' \(2 frames\), 'adenoma' \(1"):
        find_data(tmp_path)
    with pytest.raises(InputError, match="no category 'adenomma'"):
        find_data(tmp_path, categories=["adenomma", "hyperplastic"])
    data = find_data(tmp_path, categories=["hyperplastic", "Adenoma"])
    assert "count as background: instrument" in data.notes[-1] and data.training[2].mask is None
    for sample, expected in zip(data.training, (2 * adenoma, 1 * hyperplastic), strict=False):
        indices, names = read_classes(sample.mask)
        assert names == ("hyperplastic", "adenoma") and (indices == expected).all()


@pytest.mark.parametrize(("name", "is_polyp"), [("Polyps", 1), ("0", 1), ("non-polyp", 0), ("polypectomy snare", 0)])
def test_a_lone_category_is_judged_by_its_name(name, is_polyp, tmp_path):
    coco(tmp_path, drawn("a", category=name))
    assert main(["check", str(tmp_path)]) != is_polyp


def change(file, old, new):
    text = file.read_text("utf-8")
    assert old in text
    file.write_text(text.replace(old, new, 1), "utf-8")


def add_shape(file, **shape):
    content = json.loads(file.read_bytes())
    save(file, content | {"shapes": [*content["shapes"], {"label": "polyp", **shape}]})


def test_boxes_are_not_taken_for_outlines(tmp_path):
    coco(tmp_path / "coco", FRAMES, area=lambda _: [])
    for name, row in (("yolo", "0 .5 .5 .2 .2"), ("oriented", "0 .1 .2 .3 .1 .5 .5 .3 .6")):
        yolo(tmp_path / name, drawn("a"))
        save(tmp_path / name / "train/labels/a.txt", row)
    labelme(tmp_path / "labelme", frames := drawn("a"))
    x, y, width, height = cv2.boundingRect(frames[0][2]["polyp"].astype(np.uint8))
    add_shape(tmp_path / "labelme/a.json", shape_type="rectangle", points=[[x + width, y + height], [x, y]])
    assert is_as_drawn(find_data(tmp_path / "labelme").training, frames)
    add_shape(tmp_path / "labelme/a.json", shape_type="rectangle", points=[[0, 0], [4, 4]])
    for name in ("coco", "yolo", "oriented", "labelme"):
        with pytest.raises(InputError, match=r"(?s)png has a box.*export for segmentation.*--categories"):
            find_data(tmp_path / name)


def test_labelmes_circles_masks_and_holes(tmp_path):
    labelme(tmp_path, FRAMES[3:])
    patch = base64.b64encode(cv2.imencode(".png", TOOL[:6, :9].astype(np.uint8))[1]).decode()
    add_shape(file := tmp_path / "clean.json", shape_type="mask", points=[[0, 0], [8, 5]], mask=patch)
    add_shape(file, shape_type="circle", points=[[40, 24], [46, 32]])
    add_shape(file, shape_type="circle", points=[[40, 24], [40, 27]], label="_background_")
    mask, distance = read_mask(find_data(tmp_path).training[0].mask), np.hypot(*np.ogrid[-24:24, -40:24])
    assert mask[(distance > 4) & (distance < 10)].all() and not mask[distance < 3].any()
    assert (mask == TOOL)[distance > 11].all()


@pytest.mark.parametrize("kind", ["labelme", "voc", "studies"])
def test_a_frame_that_nobody_labelled_is_not_polyp_free(kind, tmp_path):
    WRITERS[kind](tmp_path, frames := drawn("case 1/a", "case 1/b", "case 2/a"))
    save(tmp_path / ("JPEGImages" if kind == "voc" else "") / "case 2/new.png", FRAMES[0][1])
    data = find_data(tmp_path)
    assert is_as_drawn(data.training, frames) and "not labelled yet" in data.notes[0]
    assert [sample.group for sample in data.training] == ["case 1", "case 1", "case 2"]


def test_voc_without_a_label_map_has_numbered_classes_and_a_void_band(tmp_path):
    (name, rgb, masks), *_ = FRAMES
    save(tmp_path / f"JPEGImages/{name}.jpg", rgb)
    picture = Image.fromarray(np.where(masks["polyp"], 1, 255 * TOOL).astype(np.uint8))
    picture.putpalette([0, 0, 0, 128, 0, 0] + [224, 224, 192] * 254)
    (tmp_path / "SegmentationClass").mkdir()
    picture.save(tmp_path / f"SegmentationClass/{name}.png")
    assert is_as_drawn(find_data(tmp_path).training, FRAMES[:1])
    save(tmp_path / "class_names.txt", "_background_\nadenoma")
    assert read_classes(find_data(tmp_path).training[0].mask).names == ("adenoma",)


def copies(original, count, start):
    """Augmented beyond all likeness."""
    hashes = [hashlib.md5(f"{start + copy}".encode()).hexdigest() for copy in range(count)]
    return drawn(*(f"{original}_jpg.rf.{each}" for each in hashes), start=start)


def originals(samples):
    return [sample.name.partition("_")[0] for sample in samples]


def test_roboflows_copies_stay_on_one_side_of_our_split(tmp_path):
    coco(tmp_path / "train", [frame for n, name in enumerate("abcdefgh") for frame in copies(name, 3, 3 * n)])
    training, validation = map(originals, split(find_data(tmp_path).training, 0.5))
    assert len(validation) == 12 and set(training).isdisjoint(validation)


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_roboflows_own_split_is_kept_without_its_leaks(kind, tmp_path):
    parts = {"train": [*copies("a", 2, 0), *copies("b", 2, 2)], "valid": copies("b", 1, 4), "test": copies("c", 1, 5)}
    for part, frames in parts.items():
        if kind == "coco":
            coco(tmp_path / part, frames)
        else:
            yolo(tmp_path, frames, f"{part}/images", "train: ../train/images\nval: valid/images\ntest: [test/images]")
    data = find_data(tmp_path)
    assert list(map(originals, (data.training, data.validation, data.tests["test"]))) == [["a", "a"], ["b"], ["c"]]
    assert "2 copies of held-out frames" in data.notes[0]
    assert is_as_drawn(find_test_sets(tmp_path / "valid")["valid"], parts["valid"])


def test_parts_that_an_export_names(tmp_path):
    parts = {"train": FRAMES[:2], "val": FRAMES[2:3], "test": drawn("t")}
    voc(tmp_path / "voc", [frame for frames in parts.values() for frame in frames])
    for part, frames in parts.items():
        coco(tmp_path / "coco", frames, file=f"annotations/instances_{part}2017.json", images=f"{part}2017")
        save(tmp_path / f"voc/ImageSets/Segmentation/{part}.txt", "\n".join(name for name, *_ in frames))
    for data in (find_data(tmp_path / "coco"), find_data(tmp_path / "voc")):
        assert all(map(is_as_drawn, (data.training, data.validation, data.tests["test"]), parts.values(), strict=True))
    assert is_as_drawn(find_test_sets(tmp_path / "coco/annotations/instances_val2017.json")["coco"], parts["val"])
    yolo(tmp_path / "yolo", FRAMES, "images", "train: images\nval: images")
    data = find_data(tmp_path / "yolo" / "data.yaml")
    assert is_as_drawn(data.training, FRAMES) and not data.validation


def test_piccolos_frames_are_grouped_by_their_first_number(tmp_path):
    WRITERS["piccolo"](tmp_path / "train", drawn("001_VP1_frame0000", "001_VP2_frame0075", "002_VP1_frame0000"))
    assert [sample.group for sample in find_data(tmp_path).training] == ["001", "001", "002"]


def test_masks_come_before_an_export_that_lies_beside_them(tmp_path):
    pictures(tmp_path / "TrainDataset", FRAMES)
    before = find_data(tmp_path).training
    coco(tmp_path / "TrainDataset", FRAMES, lambda _: [], "annotations/boxes.json", "images")
    coco(tmp_path / "results", drawn("x", category="snare"))
    assert find_data(tmp_path).training == before


@pytest.mark.parametrize(
    ("kind", "file", "old", "new", "message"),
    [
        ("coco", "_annotations.coco.json", "a 1.png", "gone.png", "names 'gone.png'"),
        ("coco", "_annotations.coco.json", '"width": 64', '"width": 32', "drawn on 32x48 pixels"),
        ("coco", "_annotations.coco.json", '"image_id": 0', '"image_id": 77', "image_id 77"),
        ("coco", "_annotations.coco.json", '"id": 3', '"id": 2', "same id"),
        ("coco", "_annotations.coco.json", "}", "},,", "cannot be read as COCO .*line 6"),
        ("coco", "_annotations.coco.json", '"segmentation": [\n    [', '"segmentation": [[1e12, 0,', "far outside"),
        ("coco-cvat", "annotations/instances_a.json", '"counts": [', '"counts": [5,', "do not add up"),
        ("yolo", "train/labels/a 1.txt", "0.", "0,", r"a 1.txt, line 1: .*'0,"),
        ("yolo", "train/labels/a 1.txt", " 0.", " 20.", "from 0 to 1"),
        ("yolo", "train/labels/a 1.txt", "0 ", "4 ", "class 4 is not among"),
        ("yolo", "data.yaml", "../train", "../gone", "train part, ../gone/images, is missing"),
        ("labelme", "a 1.json", "}", "", "a 1.json: cannot be read as LabelMe"),
        ("voc", "labelmap.txt", "250,50,83", "1,2,3", "value #fa3253, which is no class"),
        ("voc", "labelmap.txt", "250,50,83", "0,128,0", "line 3.*same colour"),
        ("nnunet", "dataset.json", '"polyp": 1', '"polyp": 2', "value 1, which is no class"),
    ],
)
def test_a_fault_is_named(kind, file, old, new, message, tmp_path):
    WRITERS[kind](tmp_path, FRAMES)
    change(tmp_path / file, old, new)
    with pytest.raises(InputError, match=message):
        find_data(tmp_path)


def test_a_label_whose_frame_was_renamed_does_not_make_it_polyp_free(tmp_path):
    yolo(tmp_path, FRAMES)
    (tmp_path / "train/images/a 1.png").rename(tmp_path / "train/images/a1.png")
    assert "a 1.txt is a label with no frame" in scan_data(tmp_path).problems[0]
