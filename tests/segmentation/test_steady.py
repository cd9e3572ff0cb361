import cv2
import numpy as np
import pytest

from paan_monai.data.synthetic import draw_frame
from paan_monai.errors import InputError
from paan_monai.imaging.source import Frame
from paan_monai.segmentation.field_of_view import Box, find_field_of_view
from paan_monai.segmentation.steady import SteadyView, with_steady_view
from paan_monai.segmentation.tissue import find_tissue
from tests.segmentation.screens import MUCOSA, compressed, draw_screen, on_screen

VIEW = draw_frame(0, (1000, 1200))[0]
SCREEN, BOX = on_screen(VIEW)


def clip(pictures):
    return (Frame(index, index / 25, 1 / 25, rgb) for index, rgb in enumerate(pictures))


def boxes(pictures):
    pairs = list(with_steady_view(clip(pictures)))
    assert [frame.index for frame, *_ in pairs] == [*range(len(pictures))]
    return [box for _, box, _ in pairs]


def test_edges_that_jitter_give_one_box_around_them_all():
    pictures = [on_screen(VIEW, left=560 + shift)[0] for shift in (0, 3, -2, 1)] * 4
    assert set(boxes(pictures)) == {Box(558, 40, 1763, 1040)}


def test_a_flash_does_not_move_the_box():
    flash = np.full_like(SCREEN, 255)
    assert set(boxes([flash, *[SCREEN] * 8, flash, flash, *[SCREEN] * 3])) == {BOX}


def test_a_dark_stretch_keeps_the_box():
    dark = on_screen(VIEW // 30)[0]
    assert find_field_of_view(dark) != BOX
    assert set(boxes([SCREEN] * 8 + [dark] * 20)) == {BOX}


@pytest.mark.parametrize("ground", [0, 16, (20, 16, 16), 90])
def test_a_fading_lamp_never_widens_the_box(ground):
    lights = [1] * 6 + [*np.linspace(0.12, 0, 16)] + [0] * 6 + [1] * 6
    pictures = [compressed(draw_screen((MUCOSA * light).astype(np.uint8), ground=ground)[0]) for light in lights]
    first, *others = boxes(pictures)
    assert max(np.abs(np.subtract(first.union(box), first)).max() for box in others) <= 10


@pytest.mark.parametrize("given", [None, BOX])
def test_the_shape_holds_still_while_a_shadow_comes_and_goes(given):
    shaded = cv2.circle(VIEW.copy(), (150, 100), 380, (0, 0, 0), -1)
    pairs = list(with_steady_view(clip([SCREEN, on_screen(shaded)[0]] * 4), given, shapes=True))
    lit = find_tissue(VIEW)
    assert (find_tissue(shaded) != lit).mean() > 0.03
    assert all(box == BOX and (shape != lit).mean() < 0.003 for _, box, shape in pairs)


def test_a_new_layout_is_followed_from_its_first_frame():
    small, small_box = on_screen(VIEW[::2, ::2], left=900)
    assert boxes([SCREEN] * 8 + [small] * 8 + [SCREEN] * 8) == [BOX] * 8 + [small_box] * 8 + [BOX] * 8


def test_a_clip_that_breaks_off_gives_every_good_frame_first():
    def broken():
        yield from clip([SCREEN] * 9)
        raise InputError("breaks off")

    seen = []
    with pytest.raises(InputError, match="breaks off"):
        for frame, *_ in with_steady_view(broken()):
            seen.append(frame.index)
    assert seen == [*range(9)]


def test_without_looking_ahead_a_flash_is_ignored_and_a_new_layout_takes_six_frames():
    small, small_box = on_screen(VIEW[::2, ::2], left=900)
    view, flash = SteadyView(), np.full_like(SCREEN, 255)
    found = [view.add(rgb)[0] for rgb in [SCREEN, flash, flash, SCREEN, *[small] * 7]]
    assert found == [BOX] * 9 + [small_box] * 2
