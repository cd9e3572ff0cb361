from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, spatial, special, stats

from paan_monai.errors import InputError, PaanError
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.result import restore
from paan_monai.segmentation.settings import ModelSettings

SETTINGS = ModelSettings(network={}, input_size=48)
BOX, SHAPE = Box(30, 7, 190, 110), (120, 200)


def blobs(seed, smoothness=2.0):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal((48, 48)), smoothness)
    return (3 * field / field.std() - 1.5).astype(np.float32)


def test_probabilities_are_resized_into_the_box():
    result = restore(blobs(0), BOX, SHAPE, SETTINGS)
    expected = np.zeros(SHAPE, np.float32)
    square = torch.from_numpy(blobs(0)).sigmoid()[None, None]
    expected[7:110, 30:190] = torch.nn.functional.interpolate(square, (103, 160), mode="bilinear")[0, 0]
    assert result.probabilities.dtype == np.float32
    np.testing.assert_allclose(result.probabilities, expected, atol=1e-5)
    assert np.array_equal(result.mask, result.probabilities >= 0.5)
    np.testing.assert_allclose(result.uncertainty, stats.entropy([expected, 1 - expected], base=2), atol=1e-3)


@given(st.integers(0, 999), st.sampled_from([0.6, 2.0, 6.0]), st.sampled_from([BOX, Box(0, 0, 33, 40)]))
def test_polyps_are_the_regions_of_the_mask(seed, smoothness, box):
    result = restore(blobs(seed, smoothness), box, SHAPE, SETTINGS)
    labels, count = ndimage.label(result.mask, np.ones((3, 3)))
    assert sorted(labels[polyp.outline[0, 1], polyp.outline[0, 0]] for polyp in result.polyps) == [*range(1, count + 1)]
    assert [polyp.confidence for polyp in result.polyps] == sorted((p.confidence for p in result.polyps), reverse=True)
    assert all(polyp.confidence > 0 for polyp in result.polyps)
    for polyp in result.polyps[:5]:
        region = labels == labels[polyp.outline[0, 1], polyp.outline[0, 0]]
        y, x = np.nonzero(region)
        assert (polyp.area, polyp.box) == (len(x), (x.min(), y.min(), x.max() + 1, y.max() + 1))
        assert region[polyp.outline[:, 1], polyp.outline[:, 0]].all()
        corners = np.concatenate([np.c_[x + dx, y + dy] for dx in (0, 1) for dy in (0, 1)])
        hull = corners[spatial.ConvexHull(corners).vertices]
        assert polyp.diameter == pytest.approx(spatial.distance.pdist(hull).max())


def test_unsure_regions_leave_the_mask_and_stay_in_the_probabilities():
    logits = np.full((48, 48), -9, np.float32)
    logits[4:16, 4:16], logits[26:44, 26:44] = 6, 0.8
    sure, unsure = special.expit([6, 0.8])
    both = restore(logits, BOX, SHAPE, SETTINGS)
    assert [polyp.confidence for polyp in both.polyps] == pytest.approx([sure, unsure])

    one = restore(logits, BOX, SHAPE, replace(SETTINGS, confidence_floor=float(sure + unsure) / 2))
    assert one.polyps == both.polyps[:1]
    assert one.mask.sum() == both.polyps[0].area
    assert np.array_equal(one.probabilities, both.probabilities)
    assert not restore(logits, BOX, SHAPE, replace(SETTINGS, confidence_floor=1.0)).mask.any()


def test_thousands_of_specks_are_all_measured():
    logits = np.full((352, 352), -5, np.float32)
    logits[::4, ::4] = 5
    result = restore(logits, Box(0, 0, 1920, 1080), (1080, 1920), SETTINGS)
    assert len(result.polyps) == 88 * 88
    assert sum(polyp.area for polyp in result.polyps) == result.mask.sum()


@pytest.mark.filterwarnings("error")
def test_extreme_logits_are_certain_and_nan_is_refused():
    nothing = restore(np.full((48, 48), -np.inf, np.float32), BOX, SHAPE, SETTINGS)
    assert nothing.polyps == [] and nothing.uncertainty.max() < 1e-6
    assert restore(np.full((48, 48), 1e9, np.float32), BOX, SHAPE, SETTINGS).polyps[0].box == BOX
    with pytest.raises(PaanError, match="not a number"):
        restore(np.where(blobs(0) > 0, np.nan, 0), BOX, SHAPE, SETTINGS)


def test_with_a_presence_map_a_regions_confidence_is_its_calibrated_peak_there():
    logits = np.full((2, 48, 48), -9, np.float32)
    logits[0, 4:16, 4:16], logits[0, 26:44, 26:44] = 12, 2
    logits[1, 5, 5], logits[1, 30, 30], logits[1, 20, 20] = -1, 3, 9  # the last lies in no region
    settings = replace(SETTINGS, network={"presence": True}, calibration=[0.5, 0.25])
    both = restore(logits, BOX, SHAPE, settings)
    assert [polyp.confidence for polyp in both.polyps] == pytest.approx(special.expit([1.75, -0.25]))
    assert np.array_equal(both.mask, restore(logits[0], BOX, SHAPE, SETTINGS).mask)
    one = restore(logits, BOX, SHAPE, settings.with_floor(0.5))
    assert one.polyps == both.polyps[:1] and np.array_equal(one.mask, both.regions == 2)
    with pytest.raises(InputError, match="outline, presence"):
        restore(logits[0], BOX, SHAPE, settings)
