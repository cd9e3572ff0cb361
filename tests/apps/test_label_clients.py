"""Requests as 3D Slicer's panel and CVAT's functions send them, to the real server. ITK judges the geometry."""

import base64
import importlib.util
import io
import json
import logging
import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import requests
import yaml
from PIL import Image

from paan_monai.data.synthetic import draw_frame
from paan_monai.imaging.masks import read_mask
from paan_monai.runtime.segmenter import Segmenter
from tests.apps.hosts import ROOT, dice, environment_of, from_label, refused
from tests.imaging.makers import make_dicom

FRAME, TRUTH = draw_frame(801)
CLEAN = draw_frame(802, polyp=False)[0]
ROWS, COLUMNS = np.nonzero(TRUTH)
ON_POLYP = [int(COLUMNS.mean()), int(ROWS.mean())]
ELSEWHERE = [175 - ON_POLYP[0], 143 - ON_POLYP[1]]
AS_SLICER = {"result_extension": ".nrrd", "result_dtype": "uint8"}
# What a camera does to an upright picture, so that the EXIF orientation undoes it.
STORED = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_90", 7: "TRANSVERSE"}
STORED |= {8: "ROTATE_270"}
PICTURES = ["plain.png", "dpi.jpg", "scan.tif", "case 1/frame_001.png", "case 1/frame_002.png", "case 1/frame_003.png"]
PICTURES += [f"turned{turn}-{kind}.{kind}" for turn in STORED for kind in ("jpg", "tif")]
OTHERS = ["web.webp", "still.dcm", "misnamed.png"]


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder, upright = tmp_path_factory.mktemp("studies"), Image.fromarray(FRAME)
    (folder / "case 1").mkdir()
    for name in PICTURES:
        picture, exif = upright, Image.Exif()
        if name.startswith("turned"):
            picture, exif[274] = upright.transpose(Image.Transpose[STORED[int(name[6])]]), int(name[6])
        picture.save(folder / name, dpi=(300, 96), exif=exif, **{"quality": 98} if name.endswith("jpg") else {})
    upright.save(folder / "web.webp", lossless=True)
    upright.save(folder / "misnamed.png", "JPEG", quality=98, dpi=(72, 72))
    make_dicom(folder / "still.dcm", [FRAME])
    Image.fromarray(CLEAN).save(folder / "clean.png")
    return folder


@pytest.fixture(scope="module")
def samples(client):
    """Each frame as "Next Sample" gives it."""
    found = [client.next_sample("uncertainty", {}) for _ in range(len(PICTURES + OTHERS) + 1)]
    return {sample["id"]: sample for sample in found}


@pytest.fixture(scope="module")
def segmenter(tiny_model):
    return Segmenter(tiny_model)


def read(path):
    """A 2D file's pixels as ITK reads them, and the affine from (x, y, 1) of a pixel to its place in space."""
    itk = from_label("SimpleITK")
    image, affine = itk.ReadImage(str(path)), np.eye(3)
    affine[:2] = np.c_[np.reshape(image.GetDirection(), (2, 2)) * image.GetSpacing(), image.GetOrigin()]
    return itk.GetArrayFromImage(image), affine


def pale_and_marked(frame_file, mask_file):
    """In the frame's own pixels: where its polyp is, by the colour, and what the mask covers by physical position."""
    (frame, of_frame), (mask, of_mask) = read(frame_file), read(mask_file)
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    marked = cv2.warpAffine(mask, (np.linalg.inv(of_mask) @ of_frame)[:2], frame.shape[1::-1], flags=flags)
    return frame[..., 1] > 150, marked > 0


def id_of(name):
    return name.rpartition(".")[0]


@pytest.mark.parametrize("name", PICTURES + OTHERS)
def test_slicer_finds_the_mask_on_the_polyp(client, studies, samples, segmenter, name, tmp_path):
    sample, best = samples[id_of(name)], dice(segmenter(FRAME).mask, TRUTH)
    local, downloaded = Path(sample["path"]), tmp_path / sample["name"]
    downloaded.write_bytes(requests.get(f"{client.url}/datastore/image", {"image": sample["id"]}).content)
    assert list(local.parent.iterdir()) == [local], "Slicer would stack its numbered neighbours"
    mask, _ = client.infer("paan", sample["id"], dict(AS_SLICER))
    for frame in (local, downloaded, *([studies / name] if name in PICTURES else [])):
        assert dice(*pale_and_marked(frame, mask)) == pytest.approx(best, abs=0.03), frame


def test_names_in_slicers_cache_differ_in_more_than_numbers(client, studies, samples):
    Image.fromarray(FRAME[::-1]).save(studies / "case 1/frame_004.png")
    newer = client.next_sample("uncertainty", {})
    assert newer["id"] == "case 1/frame_004"
    first, second = (re.sub(r"\d", "", sample["name"]) for sample in (samples["case 1/frame_001"], newer))
    assert first != second


def test_a_cvc_tiff_as_distributed(client, studies, real_data):
    (original,) = (real_data / "original-tiff").glob("1.tif*")
    (studies / "real.tiff").write_bytes(original.read_bytes())
    (_, of_frame), (_, of_mask) = read(original), read(client.infer("paan", "real", dict(AS_SLICER))[0])
    assert of_frame[0, 0] != 1
    np.testing.assert_allclose(of_mask, of_frame)


def test_the_round_trip_through_slicers_own_segmentation_code(client, studies, samples, tmp_path):
    """slicer-core is built without ITK's readers of pictures, so those frames reach it as ITK read them, in NRRD."""
    if not (environment := os.environ.get("PAAN_SLICER_VENV")):
        pytest.skip("PAAN_SLICER_VENV is not set")
    jobs, itk = {}, from_label("SimpleITK")
    for number, name in enumerate([*PICTURES, *OTHERS, "clean.png"]):
        frame = samples[id_of(name)]["path"]
        if not frame.endswith(".nrrd"):
            itk.WriteImage(itk.ReadImage(frame), frame := str(tmp_path / f"{'x' * number}frame.nrrd"))
        jobs[id_of(name)] = frame, client.infer("paan", id_of(name), dict(AS_SLICER))[0], f"{tmp_path}/{number}.nii.gz"
    program = [Path(environment, "bin", "python"), Path(__file__).with_name("slicer_panel.py")]
    subprocess.run([*program, *(path for job in jobs.values() for path in job)], check=True)
    for image, (_, _, label) in jobs.items():
        client.save_label(image, label, params={"label_info": [{"name": "polyp", "idx": 1}]})
        stored = read_mask(studies / "labels" / "final" / f"{image}.nii.gz")
        np.testing.assert_array_equal(stored, read_mask(client.infer("paan", image, {})[0]), image)


def test_slicer_shows_both_panels_and_its_bars(client):
    info = client.info()
    kinds = [(name, model["type"], model["dimension"]) for name, model in info["models"].items()]
    assert kinds == [("paan", "segmentation", 2), ("paan_clicks", "deepgrow", 2)]  # the first runs on each new frame
    assert [info["train_stats"]["paan"][key] for key in ("epoch", "total_epochs", "best_metric")] == [0, 20, 0]


@pytest.mark.parametrize("image", ["plain", "turned6-jpg"])
def test_deepgrow_clicks_are_obeyed_in_the_pixels_that_slicer_shows(client, samples, image):
    shown, _ = read(samples[image]["path"])
    inside = np.argwhere(shown[..., 1] > 150).mean(axis=0).astype(int)[::-1].tolist()
    request = {"label": "polyp", "foreground": [[*ELSEWHERE, 0]], "background": [[*inside, 0]], "slice": 0}
    _, before = pale_and_marked(samples[image]["path"], client.infer("paan", image, dict(AS_SLICER))[0])
    answer, _ = client.infer("paan_clicks", image, request | {"reset_state": True} | AS_SLICER)
    _, after = pale_and_marked(samples[image]["path"], answer)
    assert [[mask[y, x] for x, y in (inside, ELSEWHERE)] for mask in (before, after)] == [[1, 0], [0, 1]]


def test_slicers_box_is_given_axis_by_axis_from_the_far_end(client, segmenter):
    request = {"label": "polyp", "foreground": [], "background": [], "roi": [139, 100, 59, 30, 0, 0], "slice": 0}
    mask = read_mask(client.infer("paan_clicks", "clean", request | AS_SLICER)[0])
    assert mask[30:60, 100:140].any()
    assert dice(mask, segmenter.refine(CLEAN, box=(100, 30, 140, 60)).mask) > 0.99


def test_bad_prompts_are_told_their_cause(client, tmp_path):
    assert "list of [x, y] points" in refused(client.infer, "paan", "plain", {"foreground": [3, 4]})
    assert "outside the 176x144 frame" in refused(client.infer, "paan", "plain", {"background": [[200, 4, 0]]})
    assert "roi must be" in refused(client.infer, "paan", "plain", {"roi": [1, 2, 3]})
    Image.new("L", (20, 30)).save(small := str(tmp_path / "small.png"))
    assert "the uploaded mask is 20x30" in refused(client.infer, "paan", "plain", {"roi": [1, 2, 9, 9]}, small)


@pytest.fixture
def cvat(client, studies, monkeypatch):
    """Starts Label's own handler as our function file describes it, but with the address of the test's server."""
    monkeypatch.setattr(logging.root, "handlers", [logging.NullHandler()])  # it would configure logging

    def start(kind):
        function = yaml.safe_load((ROOT / "scripts" / "cvat" / f"{kind}.yaml").read_text())
        variables = {entry["name"]: entry["value"] for entry in function["spec"]["env"]}
        assert variables["MONAI_LABEL_SERVER"] == "http://127.0.0.1:8000"
        assert function["metadata"]["annotations"]["type"] == kind
        for name, value in (variables | {"MONAI_LABEL_SERVER": client.url}).items():
            monkeypatch.setenv(name, value)
        name, entry = function["spec"]["handler"].split(":")
        plugin = environment_of("label") / "monailabel" / "plugins" / "cvat" / f"{name}.py"
        specification = importlib.util.spec_from_file_location(name, plugin)
        specification.loader.exec_module(module := importlib.util.module_from_spec(specification))
        context = SimpleNamespace(logger=logging.getLogger(__name__), user_data=SimpleNamespace(), Response=dict)
        module.init_context(context)

        def call(frame, **body):
            event = SimpleNamespace(body={"image": base64.b64encode((studies / frame).read_bytes()), **body})
            return json.loads(getattr(module, entry)(context, event)["body"])

        return call

    return start


def test_cvats_detector_gets_polygons_that_can_be_edited(cvat, segmenter):
    detect = cvat("detector")
    (shape,) = detect("plain.png")
    assert (shape["type"], shape["label"]) == ("polygon", "polyp")
    corners = np.array(shape["points"], np.int32).reshape(-1, 2)
    assert len(corners) < len(segmenter(FRAME).polyps[0].outline)
    filled = cv2.fillPoly(np.zeros(TRUTH.shape, np.uint8), [corners], [1])
    assert dice(filled, segmenter(FRAME).mask) > 0.97  # the function sends a JPEG
    assert detect("clean.png") == []


def test_cvats_interactor_gets_only_the_object_that_is_pointed_at(cvat, segmenter):
    interact, (x, y), nothing = cvat("interactor"), ELSEWHERE, np.zeros_like(TRUTH)
    Image.fromarray(FRAME).save(sent := io.BytesIO(), "JPEG")  # as the function does
    frame = np.array(Image.open(sent))
    mask = np.array(interact("plain.png", pos_points=[[x + 0.6, y + 0.2]], neg_points=[[x + 4.5, y]])["mask"]) > 0
    assert mask[y, x] and not mask[y, x + 4]
    assert dice(mask, segmenter.refine(frame, foreground=[(x, y)], background=[(x + 4, y)], mask=nothing).mask) > 0.99
    left, top, right, bottom = box = [int(edge) for edge in (COLUMNS.min(), ROWS.min(), COLUMNS.max(), ROWS.max())]
    mask = interact("plain.png", pos_points=[], neg_points=[], obj_bbox=[[left + 0.3, top], [right, bottom]])["mask"]
    assert dice(mask, segmenter.refine(frame, box=box, mask=nothing).mask) > 0.99
