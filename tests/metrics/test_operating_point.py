from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from paan_monai.metrics.operating_point import Candidates, find_candidates, fit, judge
from paan_monai.metrics.scores import score_image, summarise
from paan_monai.segmentation.field_of_view import Box
from paan_monai.segmentation.result import restore
from paan_monai.segmentation.settings import ModelSettings

PLAIN = ModelSettings(network={}, input_size=64, confidence_floor=0.25)
WITH_HEAD = replace(PLAIN, network={"presence": True})


def one_region(logit, right):
    return Candidates(np.float32([logit]), np.array([9]), np.array([9 * right]), 9 * right)


@pytest.mark.parametrize("floor", [0, 0.7, 0.9, 0.97, 1])
def test_each_floor_is_judged_as_its_masks_are_scored(floor):
    rng, box, frames, scores = np.random.default_rng(0), Box(7, 3, 150, 90), [], []
    for number in range(12):
        logits = gaussian_filter(rng.normal(size=(2, 64, 64)), (0, 4, 4)) * 25 - [[[1.5]], [[0]]]
        truth = np.zeros((100, 160), bool)
        truth[20:70, 30:120] = number % 2
        frames.append(find_candidates(restore(logits, box, truth.shape, WITH_HEAD), truth))
        result = restore(logits, box, truth.shape, WITH_HEAD.with_floor(floor))
        scores.append(score_image(result.probabilities, truth, mask=result.mask))
    found, expected = judge(frames, WITH_HEAD.with_floor(floor)), summarise(scores)
    assert (found["dice"], found["alarms"]) == pytest.approx((expected.dice, expected.false_alarm_rate))


@pytest.mark.parametrize(("polyp_free", "fitted"), [(20, True), (19, False)])
def test_the_floor_parts_polyps_from_alarms_given_enough_frames(polyp_free, fitted):
    frames = [one_region(9, True)] + [one_region(2, False)] * polyp_free
    settings = fit(frames, PLAIN)
    assert judge(frames, settings) == {"dice": 1, "alarms": 0 if fitted else 1, "score": 1 if fitted else 0.75}
    assert expit(2) < settings.confidence_floor < expit(9) if fitted else settings == PLAIN
    assert settings.calibration == [1, 0]


def test_the_calibration_recovers_the_chance_that_a_region_is_right():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 5, 2000)
    frames = list(map(one_region, logits, rng.random(len(logits)) < expit(0.4 * logits - 1), strict=True))
    assert fit(frames, WITH_HEAD).calibration == pytest.approx([0.4, -1], abs=0.1)


def test_a_presence_head_raises_few_alarms_even_where_more_would_score_better():
    frames = [one_region(logit, True) for logit in np.linspace(-2, 8, 100)]
    frames += [one_region(logit, False) for logit in np.linspace(-8, 2, 100)]
    settings = fit(frames, WITH_HEAD)
    assert 0.02 <= judge(frames, settings)["alarms"] <= 0.05
    assert judge(frames, settings.with_floor(0.3))["score"] > judge(frames, settings)["score"]
