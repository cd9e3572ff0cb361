"""The pictures that users get, read back from their files. Only the screens' text is white."""

import base64
import re

import cv2
import numpy as np
import pytest

from paan_monai.cli.main import main
from paan_monai.data.samples import Sample
from paan_monai.imaging.clips import open_clip
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import write_mask
from paan_monai.imaging.pictures import write_picture
from paan_monai.predict.job import predict_files
from paan_monai.study.figure import draw_figure, example, keep_examples
from tests.imaging.makers import make_video
from tests.segmentation.screens import LAYOUTS, MUCOSA, PLACE, draw_screen

SCREEN, _, TISSUE = draw_screen(MUCOSA, **LAYOUTS["two insets"])


def has_text(rgb):
    return rgb.min(axis=2).max() > 190


def has_tissue(rgb):
    return (rgb[..., 0] > rgb[..., 2].astype(int) + 50).mean() > 0.3


@pytest.mark.parametrize("layout", ["black", "warm", "blue panel", "two insets", "picture inset"])
@pytest.mark.parametrize("given", [None, (0, 0, 1280, 720)])
def test_a_stills_overlay_has_no_text(tmp_path, out, make_segmenter, layout, given):
    write_picture(tmp_path / "a.jpg", draw_screen(MUCOSA, **LAYOUTS[layout])[0])
    predict_files([tmp_path / "a.jpg"], out, make_segmenter(field_of_view=given))
    overlay = read_frame(out / "overlays" / "a.jpg")
    assert has_tissue(overlay) and not has_text(overlay)
    assert not given or overlay.shape == SCREEN.shape


@pytest.mark.parametrize("layout", ["video black", "warm", "overlapping inset"])
def test_a_clip_has_no_text_while_the_lamp_fades(tmp_path, out, segmenter, layout):
    lights = [0] * 2 + [1] * 7 + [*np.linspace(0.2, 0, 12)] + [0] * 3 + [1] * 3
    screens = [draw_screen((MUCOSA * light).astype(np.uint8), **LAYOUTS[layout])[0] for light in lights]
    predict_files(
        [make_video(tmp_path / "v.mp4", screens, options={"preset": "ultrafast", "crf": "28"})], out, segmenter
    )
    pictures = [frame.rgb for frame in open_clip(out / "overlays" / "v.mp4")]
    stills = [read_frame(path) for path in (out / "events" / "v").iterdir()]
    assert len(pictures) == len(lights) and has_tissue(pictures[5]) and has_tissue(pictures[-1])
    assert any(map(has_tissue, stills))
    assert not any(map(has_text, pictures + stills))


@pytest.fixture
def sample(tmp_path):
    mask = np.zeros_like(TISSUE)
    PLACE.crop(mask)[200:300, 300:400] = True
    write_picture(tmp_path / "set" / "images" / "a.png", SCREEN)
    for folder in tmp_path / "set" / "masks", tmp_path / "maps":
        write_mask(folder / "a.png", mask)
    return Sample(tmp_path / "set" / "images" / "a.png", tmp_path / "set" / "masks" / "a.png", None, "a")


def test_a_reports_pictures_have_no_text(tmp_path, out, sample):
    assert main(["score", str(tmp_path / "maps"), str(tmp_path / "set"), "--report", str(out)]) == 0
    encoded = re.findall(r"data:image/jpeg;base64,([^\"]+)", (out / "report.html").read_text("utf-8"))
    pictures = [cv2.imdecode(np.frombuffer(base64.b64decode(text), np.uint8), -1) for text in encoded]
    frames = [picture[..., ::-1] for picture in pictures if picture.ndim == 3]
    assert len(frames) == 2 and all(has_tissue(rgb) and rgb[:, :25].max() < 20 for rgb in frames)


def test_a_studys_examples_and_figure_have_no_text(out, sample):
    captions = keep_examples(out, {"set": [sample]})
    kept = read_frame(example(out, 0, "frame"))
    assert has_tissue(kept) and not has_text(kept)
    write_picture(example(out, 0, "frame"), SCREEN)  # as an older study kept it
    draw_figure(out, captions, {}, out / "figure.png")
    red, green, blue = read_frame(out / "figure.png").astype(int).transpose(2, 0, 1)
    assert (red > blue + 50).any() and (green > red + 50).mean() < 0.002  # the teal inset has gone, but for its rim
