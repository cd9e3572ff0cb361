import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paan_monai.data.synthetic import draw_frame
from paan_monai.imaging.discovery import find_files
from paan_monai.imaging.frames import read_frame
from paan_monai.segmentation.field_of_view import Box, find_field_of_view
from tests.segmentation.screens import PANEL_RIGHT, on_screen

VIEW = draw_frame(3, (1000, 1200))[0]
SCREENS = {
    "black": {},
    "video black, noisy": {"level": 16, "noise": 2},
    "inset": {"inset": "apart", "level": 5, "noise": 3},
    "touching inset": {"inset": "touching"},
    "jpeg": {"inset": "apart", "level": 12, "noise": 2, "quality": 75},
    "grey panel": {"level": 70},
    "warm border": {"level": (20, 16, 16)},
    "warm border, noisy": {"level": (24, 20, 16), "noise": 2},
    "brown panel": {"level": (90, 40, 30)},
}


def distance(box, other):
    return np.abs(np.subtract(box, other)).max()


@pytest.mark.parametrize("screen", SCREENS)
def test_the_view_is_found_on_a_screen(screen):
    canvas, box = on_screen(VIEW, **SCREENS[screen])
    found = find_field_of_view(canvas)
    assert distance(found, box) <= (9 if screen in ("touching inset", "jpeg") else 1)
    assert found.union(box) == found


def test_a_frame_without_borders_stays_whole():
    assert find_field_of_view(VIEW) == (0, 0, 1200, 1000)


@given(st.tuples(*[st.integers(0, 150)] * 4), st.sampled_from([0, 16]))
def test_edges_are_exact_wherever_they_fall(margins, level):
    left, top, right, bottom = margins
    frame = np.pad(VIEW[::2, ::2], ((top, bottom), (left, right), (0, 0)), constant_values=level)
    found, box = find_field_of_view(frame), Box(left, top, left + 600, top + 500)
    assert found.union(box) == found
    assert all(edge == true for edge, true, margin in zip(found, box, margins, strict=True) if margin > 12)


def test_a_round_view_is_found():
    disc = cv2.circle(np.zeros((1000, 1000), np.uint8), (500, 500), 499, 1, -1)
    canvas, box = on_screen(VIEW[:, 100:1100] * disc[..., None])
    assert distance(find_field_of_view(canvas), box) <= 3


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize(
    "light",
    [
        lambda x: np.where(x < 0.3, 0.04, 1),
        lambda x: np.where(x < 0.5, 0, 1) if len(x) == 1200 else np.where(x < 0.5, 0.05, 1),
        lambda x: (1.3 * x - 0.3).clip(0, 1) ** 2,
        lambda x: np.full_like(x, 0.05),
    ],
    ids=["shadow", "half black", "fade to black", "lamp low"],
)
def test_dark_tissue_is_kept_and_the_text_is_not(light, turns):
    turned = np.rot90(VIEW, turns)
    view = np.rot90(turned * light(np.linspace(0, 1, turned.shape[1]))[:, None], -turns).round().astype(np.uint8)
    canvas, box = on_screen(view)
    found = find_field_of_view(canvas)
    assert found.union(box) == found
    assert found.crop(canvas).sum(dtype=int) == view.sum(dtype=int)


def test_an_unlit_grey_part_of_the_view_is_kept():
    view = VIEW.copy()
    view[:, :330] = np.where(view[:, :330].any(axis=2, keepdims=True), 18, 0)
    canvas, box = on_screen(view)
    assert distance(find_field_of_view(canvas), box) <= 9


def test_blanked_text_does_not_turn_tissue_into_an_inset():
    view = VIEW.copy()
    view[:400, :250] = view[620:, :250] = 0
    assert find_field_of_view(view) == (0, 0, 1200, 1000)


@pytest.mark.parametrize("options", [{}, {"level": 16, "noise": 2}, {"inset": "touching"}])
def test_text_stays_out_when_the_lamp_is_off(options):
    canvas, _ = on_screen(np.full_like(VIEW, options.get("level", 0)), **options)
    found = find_field_of_view(canvas)
    assert found.crop(canvas)[..., 0].max() < 100


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 99), st.sampled_from([1, 4, 40, 300]))
def test_any_picture_gets_a_box_inside_it(height, width, seed, block):
    rng = np.random.default_rng(seed)
    coarse = rng.integers(0, 256, (height // block + 1, width // block + 1, 3), np.uint8)
    coarse *= rng.random((*coarse.shape[:2], 1)) < rng.random()
    frame = coarse.repeat(block, 0).repeat(block, 1)[:height, :width]
    left, top, right, bottom = find_field_of_view(frame)
    assert 0 <= left < right <= width and 0 <= top < bottom <= height


@pytest.mark.parametrize("screen", ["black", "video black, noisy", "inset", "jpeg"])
def test_real_frames_keep_their_crop_on_a_screen(real_data, screen):
    distances = []
    for path in find_files(real_data / "polyp" / "TrainDataset" / "images")[::60]:
        view = cv2.resize(read_frame(path), (1200, 1000))
        canvas, box = on_screen(view, **SCREENS[screen])
        found = find_field_of_view(canvas)
        assert found.left > PANEL_RIGHT, path
        distances.append(distance(found, np.add(find_field_of_view(view), box[:2] * 2)))
    assert np.percentile(distances, 80) <= 4
