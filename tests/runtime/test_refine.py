"""``Segmenter.refine`` as users call it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from paan_monai import Segmenter
from paan_monai.data.synthetic import draw_frame
from paan_monai.errors import InputError

SHAPE = (288, 416)
NOTHING = np.zeros(SHAPE, bool)


@pytest.fixture(scope="module")
def segmenter(tiny_model):
    """A user's own network, which has no click head."""
    return Segmenter(tiny_model, device="cpu", min_confidence=0)


@pytest.fixture(scope="module")
def rgb():
    return draw_frame(1001, SHAPE)[0]


def test_without_a_prompt_it_is_the_models_own_result(segmenter, rgb):
    own, result = segmenter(rgb), segmenter.refine(rgb)
    assert own.polyps and result.polyps == own.polyps and result.field_of_view == own.field_of_view
    assert np.array_equal(result.mask, own.mask) and np.array_equal(result.probabilities, own.probabilities)


def test_a_click_where_the_model_saw_nothing_adds_a_certain_polyp_and_keeps_the_others(segmenter, rgb):
    own, result = segmenter(rgb), segmenter.refine(rgb, foreground=[(0.7, 0.2)])
    assert result.mask[0, 0] and result.probabilities[0, 0] == 1 and result.uncertainty[0, 0] == 0
    assert result.polyps[0].confidence == 1 and set(own.polyps) < set(result.polyps)
    assert sum(polyp.area for polyp in result.polyps) == result.mask.sum()
    assert np.array_equal(segmenter.refine(rgb).mask, own.mask)


def test_a_given_mask_is_corrected_in_place_of_the_models_and_is_not_changed(segmenter, rgb):
    given = NOTHING.copy()
    given[10:30, 10:30] = given[250:270, 380:400] = True
    for form in (given, given * np.uint8(255), np.asfortranarray(given * 1.0)):
        result = segmenter.refine(rgb, background=np.array([[20, 20]]), mask=form)
        assert form[20, 20] and not result.mask[20, 20] and np.array_equal(result.mask[100:], given[100:])


def test_a_box_that_reaches_out_of_the_frame_is_cut_to_it(segmenter, rgb):
    masks = [segmenter.refine(rgb, box=box, mask=NOTHING).mask for box in ((-9, -5.5, 80.2, 60), (0, 0, 80, 60))]
    assert np.array_equal(*masks) and masks[0].sum() == masks[0][:60, :80].sum() > 0


def test_frames_are_known_by_their_pixels_from_any_thread(segmenter, tmp_path):
    frames = [draw_frame(seed, SHAPE)[0] for seed in range(6)]
    buffer, expected = frames[0].copy(), []
    for frame in frames:
        buffer[:] = frame
        expected.append(segmenter.refine(buffer, foreground=[(200, 140)]).mask)
    assert len({mask.tobytes() for mask in expected}) > 3
    Image.fromarray(frames[0]).save(tmp_path / "frame.png")
    with ThreadPoolExecutor(3) as pool:
        masks = pool.map(
            lambda each: segmenter.refine(each, foreground=[(200, 140)]).mask, [tmp_path / "frame.png", *frames[1:]]
        )
    assert all(map(np.array_equal, masks, expected, strict=True))


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        ({"foreground": (10, 20)}, r"foreground must be a list of \(x, y\) points"),
        ({"foreground": [(10, 20), (3,)]}, "list of"),
        ({"foreground": [(10, 20, 0)]}, "list of"),
        ({"background": [("10", "20")]}, "background must be"),
        ({"background": [(np.nan, 3)]}, "background must be"),
        ({"foreground": [(10, 288)]}, r"\(10, 288\) lies outside the 416x288 frame"),
        ({"background": [(-1, 5)]}, "outside"),
        ({"foreground": [(5, 5)], "background": [(5.5, 5)]}, "both a foreground and a background"),
        ({"foreground": [(x, 5) for x in range(201)]}, "more than 200 clicks"),
        ({"box": (1, 2, 3)}, "four numbers"),
        ({"box": (50, 50, 20, 80)}, "holds no pixel"),
        ({"box": (500, 0, 600, 80)}, "holds no pixel"),
        ({"mask": NOTHING.T}, r"shape \(288, 416\), got \(416, 288\)"),
        ({"mask": np.full(SHAPE, 0.3)}, "must be bool"),
    ],
)
def test_a_bad_prompt_is_named(segmenter, rgb, prompts, message):
    with pytest.raises(InputError, match=message):
        segmenter.refine(rgb, **prompts)
