import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paan_monai.data.synthetic import draw_frame
from paan_monai.imaging.discovery import find_files, stem
from paan_monai.imaging.frames import read_frame
from paan_monai.imaging.masks import read_mask
from paan_monai.segmentation.field_of_view import find_field_of_view
from paan_monai.segmentation.prepare import prepare_frame, prepare_mask
from paan_monai.segmentation.tissue import find_tissue, tissue_only
from paan_monai.threads import in_threads
from tests.segmentation.screens import LAYOUTS, MUCOSA, compressed, draw_screen

# These masks are drawn a pixel or two onto the black border, which is over 2% of them.
SPILLED = {"CVC-ColonDB": {"342", "345"}, "TrainDataset": {"352", "358", "359", "470"}}


def shown(rgb):
    """Which of a frame's pixels its picture shows."""
    box, flags = find_field_of_view(rgb), np.zeros(rgb.shape[:2], bool)
    box.crop(flags)[:] = tissue_only(np.ones((box.height, box.width), np.uint8), find_tissue(box.crop(rgb)))
    return flags


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("light", [1, 0.3, 0.08, 0])
def test_a_picture_shows_the_tissue_and_no_text(layout, light):
    for turns in range(4):
        canvas, text, tissue = draw_screen((MUCOSA * light).astype(np.uint8), round_view=turns == 2, **LAYOUTS[layout])
        canvas = compressed(canvas) if turns % 2 else canvas
        flags = np.rot90(shown(np.rot90(canvas, turns).copy()), -turns)
        assert not flags[text].any()
        assert light < 1 or flags[tissue].mean() > 0.97


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_small_squashed_frame_is_blanked_too(layout, request):
    if layout == "orange panel":
        request.applymarker(pytest.mark.xfail(strict=True, reason="blurred text on orange passes for tissue"))
    canvas, text, tissue = draw_screen(MUCOSA, **LAYOUTS[layout])
    frame = prepare_frame(canvas, 256)
    picture = tissue_only(frame.pixels)
    assert not picture[prepare_mask(text, frame.box, 256) > 127].any()
    assert (picture == frame.pixels)[prepare_mask(tissue, frame.box, 256) > 127].mean() > 0.96


def test_tissue_around_a_black_lumen_is_shown():
    view = draw_frame(3, (500, 600))[0]
    cv2.ellipse(view, (180, 250), (240, 120), 0, 0, 360, (0, 0, 0), -1)
    assert (tissue_only(view) == view).mean() > 0.995


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 99), st.sampled_from([1, 4, 40, 300]))
def test_any_picture_is_only_blanked(height, width, seed, block):
    coarse = np.random.default_rng(seed).integers(0, 256, (height // block + 1, width // block + 1, 3), np.uint8)
    view = coarse.repeat(block, 0).repeat(block, 1)[:height, :width]
    before, picture = view.copy(), tissue_only(view)
    assert np.array_equal(view, before) and ((picture == view).all(axis=2) | ~picture.any(axis=2)).all()


def test_no_real_mask_is_cropped_or_blanked(real_data):
    def check(pair):
        rgb, mask = read_frame(pair[0]), read_mask(pair[1])
        flags, allowed = shown(rgb), 0.02 * np.count_nonzero(mask)
        lost = mask & ~flags
        if stem(pair[0]) in SPILLED.get(pair[0].parents[1].name, ()):
            box = find_field_of_view(rgb)
            assert np.count_nonzero(box.crop(lost)) <= allowed, pair[0]
            box.crop(lost)[:] = False
            assert lost.sum() <= 0.08 * mask.sum() and np.median(rgb[lost]) < 30, pair[0]
        else:
            assert np.count_nonzero(lost) <= allowed, pair[0]

    pairs = []
    for folder in real_data.glob("**/masks"):
        images = {stem(path): path for path in find_files(folder.with_name("images"))}
        if folder.parent.name == "CVC-ColonDB":
            del images["380"]  # corrupt at its source
        masks = {stem(path).removesuffix("_mask"): path for path in find_files(folder)}
        pairs += [(image, masks[name]) for name, image in images.items()]
    assert len(list(in_threads(check, pairs))) > 4000


@pytest.mark.parametrize(
    ("name", "panel"),
    [
        ("PolypGen-C3/images/C3_EndoCV2021_00480.webp", [np.s_[:, :80], np.s_[:36], np.s_[374:]]),
        ("PolypGen-C2/images/EndoCV2021_001166.webp", [np.s_[:, :165]]),
    ],
)
def test_a_real_panel_beside_an_inset_is_blanked(real_data, name, panel):
    flags = shown(read_frame(real_data / "clinics" / "train" / name))
    assert not any(flags[part].any() for part in panel) and flags.mean() > 0.5


def test_real_corners_and_status_bars_are_blanked(real_data):
    """BKAI's view is round, with text in each corner. Some frames have a grey-green bar along the bottom."""
    bars = 0
    for path in find_files(real_data / "clinics" / "train" / "BKAI" / "images")[::8]:
        rgb = cv2.resize(read_frame(path), (520, 416))
        flags = shown(rgb)
        assert not any(
            flags[rows, columns].any() for rows in (np.s_[:35], np.s_[-35:]) for columns in (np.s_[:50], np.s_[-50:])
        ), path
        bar = np.median(rgb[:, 10:60, 1], axis=1)[-35:].clip(max=np.median(rgb[:, -60:-10, 1], axis=1)[-35:]) > 20
        assert not flags[-35:][bar][1:].any(), path
        bars += bar.any()
    assert bars > 10
