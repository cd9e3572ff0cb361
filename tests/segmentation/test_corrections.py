"""The rules of a correction hold whatever the head says, so these heads are noise, contrary, or know the truth."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paan_monai.segmentation.corrections import Corrector
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.prompts import GRID, Click, as_clicks

SHAPE = (300, 400)
FRAME = Box(0, 0, 400, 300)


def discs(*circles):
    rows, columns = np.indices(SHAPE)
    return np.any([np.hypot(columns - x, rows - y) <= radius for x, y, radius in circles], axis=0)


def blotches(seed, shape):
    return cv2.resize(np.random.default_rng(seed).normal(0, 6, (7, 7)).astype(np.float32), shape[::-1])


class Knowing:
    """A head that answers with the truth, and notes its windows."""

    def __init__(self, truth):
        self.truth, self.windows = truth, []

    def __call__(self, window, prompts):
        self.windows.append(window)
        return cv2.resize(window.crop(self.truth) * np.float32(16) - 8, (GRID, GRID), interpolation=cv2.INTER_AREA)


@given(st.data(), st.integers(1, 90), st.integers(1, 90), st.integers(0, 99), st.sampled_from([-30, 0, 30]))
def test_every_click_is_obeyed_even_outside_the_field_of_view(data, height, width, seed, bias):
    def any_box():
        left, top = data.draw(st.integers(0, width - 1)), data.draw(st.integers(0, height - 1))
        return Box(left, top, data.draw(st.integers(left + 1, width)), data.draw(st.integers(top + 1, height)))

    points = st.tuples(st.integers(0, width - 1), st.integers(0, height - 1))
    clicks = [Click(*point, polyp) for point, polyp in data.draw(st.dictionaries(points, st.booleans())).items()]
    start, box = blotches(seed, (height, width)) > 2, any_box() if seed % 2 else None
    before = start.copy()
    mask = Corrector(lambda window, _: blotches(sum(window), (GRID, GRID)) + bias, any_box())(start, box, clicks)
    assert [mask[click.y, click.x] for click in clicks] == [click.polyp for click in clicks]
    assert np.array_equal(start, before)


def test_a_first_click_zooms_in_on_a_small_polyp_and_adds_no_other(dice):
    head = Knowing(discs((300, 200, 12), (60, 60, 40)))
    mask = Corrector(head, FRAME)(np.zeros(SHAPE, bool), None, [Click(303, 198, True)])
    assert dice(mask, discs((300, 200, 12))) > 0.98
    assert head.windows[0] == FRAME and head.windows[-1].width < 75


@pytest.mark.parametrize("polyp", [True, False])
def test_a_click_mends_its_error_and_leaves_the_far_side_of_the_same_polyp(polyp):
    """The head also disagrees with the whole outline by a pixel, which joins the error all around."""
    drawn, error = discs((200, 150, 80)), discs((120, 150, 20))
    start, truth = (drawn & ~error, discs((200, 150, 82))) if polyp else (drawn | error, discs((200, 150, 78)))
    mask = Corrector(Knowing(truth), FRAME)(start, None, [Click(130 if polyp else 110, 150, polyp)])
    assert (mask == truth)[error].mean() > 0.95
    assert np.array_equal(mask[:, 230:], start[:, 230:])


def test_a_false_region_goes_whole_and_alone():
    start, kept = discs((100, 100, 40), (160, 100, 15)), discs((160, 100, 15))
    assert np.array_equal(Corrector(Knowing(np.zeros(SHAPE, bool)), FRAME)(start, None, [Click(90, 95, False)]), kept)


def test_a_box_replaces_the_region_that_stood_for_its_polyp_and_no_neighbour(dice):
    polyp, neighbour = discs((100, 100, 30)), discs((150, 150, 30))
    mask = Corrector(Knowing(polyp), FRAME)(discs((85, 95, 45)) | neighbour, Box(70, 70, 131, 131), [])
    assert mask[neighbour].all() and dice(mask & ~neighbour, polyp) > 0.98


def test_a_box_is_never_left_empty_nor_overrun():
    box = Box(70, 70, 131, 131)
    for says in (np.zeros(SHAPE, bool), np.ones(SHAPE, bool)):
        mask = Corrector(Knowing(says), FRAME)(np.zeros(SHAPE, bool), box, [])
        assert mask.sum() == box.crop(mask).sum() > 0


def test_a_further_click_costs_one_answer_and_remembering_changes_nothing():
    head, start = Knowing(discs((100, 100, 30))), discs((80, 100, 25), (300, 200, 30))
    corrector, clicks = Corrector(head, FRAME), as_clicks([(120, 100)], [(60, 100), (300, 200)], SHAPE)
    for count in (1, 2, 3):
        head.windows.clear()
        mask = corrector(start, None, clicks[:count])
        assert len(head.windows) == 1 or count == 1
        assert np.array_equal(mask, Corrector(head, FRAME)(start, None, clicks[:count]))
        mask[:] = True
    for other, some in ((start, clicks[:1]), (discs((100, 100, 10)), clicks[:1])):
        assert np.array_equal(corrector(other, None, some), Corrector(head, FRAME)(other, None, some))
