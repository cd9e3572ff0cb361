import json

import cv2
import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
from PIL import Image

from paan_monai.data.synthetic import draw_frame
from paan_monai.errors import InputError
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_map, read_mask
from paan_monai.imaging.pictures import write_picture
from paan_monai.predict.job import predict_files
from paan_monai.predict.outputs import Outputs
from paan_monai.segmentation.field_of_view import Box
from tests.imaging.makers import cut, make_dicom
from tests.predict.reading import TABLES, dice, files, findings, rows
from tests.segmentation.screens import on_screen

FRAME, MASK = draw_frame(0)


def test_masks_overlays_and_findings_agree(stills, out, segmenter):
    summary = predict_files([stills], out, segmenter)
    assert (summary.files, summary.frames, summary.polyps, summary.failures) == (4, 4, 3, [])
    assert files(out) == TABLES | {f"masks/{n}.png" for n in "abcd"} | {f"overlays/{n}.jpg" for n in "abcd"}
    mask = np.asarray(Image.open(out / "masks" / "a.png"))
    assert set(np.unique(mask)) == {0, 255} and dice(mask > 0, MASK) > 0.97

    found, table = findings(out), rows(out / "findings.csv")
    assert found["complete"] and found["format_version"] == 1
    (polyp,) = found["files"][0]["frames"][0]["polyps"]
    assert polyp["area"] == np.count_nonzero(mask) == int(table[0]["area"])
    assert (
        polyp["box"]
        == list(Image.fromarray(mask).getbbox())
        == [int(table[0][k]) for k in ("left", "top", "right", "bottom")]
    )
    assert np.array_equal(cv2.fillPoly(np.zeros_like(mask), [np.int32(polyp["outline"])], 255), mask)
    assert table[0]["outline"] == " ".join(f"{x},{y}" for x, y in polyp["outline"])
    assert [(row["name"], row["polyps"]) for row in table] == [("a", "1"), ("b", "1"), ("c", "1"), ("d", "0")]

    overlay, (x, y) = read_frame(out / "overlays" / "a.jpg").astype(int), np.transpose(polyp["outline"])
    assert (overlay[y, x, 1] - overlay[y, x, 0]).mean() > 20


def test_a_screen_gives_the_same_polyp_and_a_picture_without_its_text(tmp_path, out, segmenter):
    view = draw_frame(0, (900, 1100))[0]
    canvas, box = on_screen(view, inset="apart", level=16, noise=2)
    write_picture(tmp_path / "view.png", view)
    write_picture(tmp_path / "screen.png", canvas)
    predict_files([tmp_path / "view.png", tmp_path / "screen.png"], out, segmenter)
    alone, on_canvas = read_mask(out / "masks" / "view.png"), read_mask(out / "masks" / "screen.png")
    assert np.array_equal(box.crop(on_canvas), alone) and on_canvas.sum() == alone.sum() > 0
    assert (out / "overlays" / "screen.jpg").read_bytes() == (out / "overlays" / "view.jpg").read_bytes()


def test_a_manual_field_of_view_is_used_and_checked(stills, out, make_segmenter):
    write_picture(stills / "small.png", FRAME[:50])
    (failure,) = predict_files([stills], out, make_segmenter(field_of_view=(10, 20, 170, 140))).failures
    assert "small.png" in failure and "176x50" in failure
    assert read_frame(out / "overlays" / "a.jpg").shape == (120, 160, 3)
    assert findings(out)["files"][0]["frames"][0]["field_of_view"] == [10, 20, 170, 140]


def test_optional_outputs(stills, out, segmenter):
    outputs = Outputs(masks=False, overlays=False, probabilities=True, uncertainty=True, coco=True)
    predict_files([stills / "d.png", stills / "a.png", stills / "b.png"], out, segmenter, outputs)
    maps = {f"{kind}/{name}.png" for kind in ("probabilities", "uncertainty") for name in "abd"}
    assert files(out) == TABLES | maps | {"coco.json"}
    result = segmenter(FRAME)
    for kind in ("probabilities", "uncertainty"):
        np.testing.assert_allclose(
            np.asarray(Image.open(out / kind / "a.png")) / 255, getattr(result, kind), atol=0.002
        )

    coco = json.loads((out / "coco.json").read_bytes())
    assert [(image["id"], image["width"], image["height"]) for image in coco["images"]] == [
        (n, 176, 144) for n in (1, 2, 3)
    ]
    assert [(entry["id"], entry["image_id"]) for entry in coco["annotations"]] == [(1, 2), (2, 3)]
    assert coco["annotations"][0]["bbox"] == list(cv2.boundingRect(result.mask.view(np.uint8)))


def test_pycocotools_reads_the_polyp(stills, out, segmenter):
    tools = pytest.importorskip("pycocotools.coco")
    predict_files([stills], out, segmenter, Outputs(coco=True))
    coco = tools.COCO(out / "coco.json")
    assert np.array_equal(coco.annToMask(coco.anns[1]), read_mask(out / "masks" / "a.png"))


@pytest.mark.filterwarnings("ignore:__array__ implementation")
def test_coco_polygons_are_exact_for_holes_islands_and_thin_lines(tmp_path, out, segmenter):
    tools = pytest.importorskip("pycocotools.coco")
    masks = [np.random.default_rng(seed).random((128, 128)) < share for seed, share in enumerate((0.2, 0.5, 0.9))]
    masks.append(np.eye(128, dtype=bool))
    for radius in (60, 30):
        cv2.circle(masks[-1].view(np.uint8), (64, 64), radius, 1, 1 + radius // 20)
    for number, mask in enumerate(masks):
        write_picture(tmp_path / "in" / f"{number}.png", np.dstack([mask * np.uint8(255)] * 3))
    segmenter.field_of_view = Box(0, 0, 128, 128)
    predict_files([tmp_path / "in"], out, segmenter, Outputs(coco=True))
    coco = tools.COCO(out / "coco.json")
    for number, mask in enumerate(masks):
        assert np.array_equal(read_map(out / "masks" / f"{number}.png"), mask * 255)
        regions = [(entry, coco.annToMask(entry)) for entry in coco.imgToAnns[number + 1]]
        assert all(
            isinstance(entry["segmentation"], list) and region.sum() == entry["area"] for entry, region in regions
        )
        assert np.array_equal(sum(region for _, region in regions), mask)


def test_folders_are_mirrored_and_no_two_inputs_share_an_output(tmp_path, out, segmenter):
    for seed, name in enumerate(["a.png", "a.JPG", "one/a.png", "one/two/фото 1.2.png"]):
        write_picture(tmp_path / "in" / name, draw_frame(seed)[0])
    (tmp_path / "in" / "._a.png").write_bytes(b"junk")
    assert not predict_files([tmp_path / "in"], out, segmenter).failures
    assert files(out / "masks") == {"a.png.png", "a.JPG.png", "one/a.png", "one/two/фото 1.2.png"}
    assert dice(read_mask(out / "masks" / "a.JPG.png"), draw_frame(1)[1]) > 0.95


def test_medical_formats_get_their_own_masks_and_only_the_seg_names_the_patient(tmp_path, out, segmenter):
    (folder := tmp_path / "in").mkdir()
    affine = np.diag([0.3, 0.2, 1, 1])
    source = pydicom.dcmread(make_dicom(folder / "d.dcm", [FRAME]))
    nibabel.Nifti1Image(FRAME.transpose(1, 0, 2), affine).to_filename(folder / "n.nii.gz")
    nrrd.write(str(folder / "r.nrrd"), FRAME.T, {"content": "Geheim"})
    assert not predict_files([folder], out, segmenter, Outputs(coco=True)).failures
    mask = segmenter(FRAME).mask
    assert all(np.array_equal(read_mask(out / "masks" / f"{name}.png"), mask) for name in "dnr")
    volume, seg = nibabel.load(out / "volumes" / "n.nii.gz"), pydicom.dcmread(out / "seg" / "d.dcm")
    assert np.array_equal(volume.get_fdata().squeeze().T, mask) and np.allclose(volume.affine, affine)
    assert np.array_equal(nrrd.read(str(out / "volumes" / "r.nrrd"))[0].T, mask)
    assert np.array_equal(seg.pixel_array, mask)
    assert seg.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
    assert [name for name in files(out) if b"Geheim" in (out / name).read_bytes()] == ["seg/d.dcm"]


def test_a_seg_that_cannot_be_made_is_reported_and_the_mask_is_kept(tmp_path, out, segmenter):
    source = make_dicom(tmp_path / "d.dcm", [FRAME], SeriesInstanceUID="")
    (failure,) = predict_files([source], out, segmenter).failures
    assert "d.dcm: has no SeriesInstanceUID" in failure
    assert files(out) == TABLES | {"masks/d.png", "overlays/d.jpg"}


def test_bad_files_are_named_and_the_rest_is_done(stills, out, segmenter):
    cut(stills / "b.png")
    (stills / "empty.jpg").touch()
    (stills / "text.mp4").write_text("not a video")
    write_picture(stills / f"{'long' * 62}.JPG", FRAME)  # with its twin below, too long a name for a mask
    write_picture(stills / f"{'long' * 62}.png", FRAME)
    failures = predict_files([stills], out, segmenter).failures
    causes = ["b.png: the PNG file is truncated", "empty.jpg: the file is empty", "JPG: its results cannot be written"]
    causes += ["png: its results cannot be written", "text.mp4: its content is not"]
    assert all(cause in failure for cause, failure in zip(causes, failures, strict=True))
    assert files(out / "masks") == {"a.png", "c.png", "d.png"}
    assert [entry["error"] for entry in findings(out)["files"] if entry["error"]] == failures
    assert [row["error"] for row in rows(out / "findings.csv") if row["error"]] == failures


def test_names_stay_text_in_the_tables(tmp_path, out, segmenter):
    names = ["=1+1", '@a,"b"', "line\nbreak", "bytes\udcff"]
    for name in names:
        write_picture(tmp_path / f"{name}.png", FRAME)
    assert not predict_files([tmp_path / f"{name}.png" for name in names], out, segmenter).failures
    assert [row["name"] for row in rows(out / "findings.csv")] == ["'=1+1", '\'@a,"b"', r"line\nbreak", r"bytes\udcff"]
    assert [entry["name"] for entry in findings(out)["files"]] == names


def test_nothing_to_do_is_an_error_and_creates_nothing(tmp_path, out, segmenter):
    with pytest.raises(InputError, match="nothing to segment"):
        predict_files([tmp_path], out, segmenter)
    assert not out.exists()
