import numpy as np
import pytest
from scipy import stats

from paan_monai.reports.statistics import Estimate, bootstrap, median, poisson_rate, rate


def test_the_bootstrap_agrees_with_scipys_and_repeats():
    values = np.random.default_rng(1).beta(5, 1, 80)
    expected = stats.bootstrap((values,), np.mean, method="percentile", random_state=0).confidence_interval
    estimate = bootstrap({"dice": values, "other": -values}, range(80))["dice"]
    assert estimate == pytest.approx((values.mean(), *expected), abs=0.003)
    assert bootstrap({"dice": values}, range(80))["dice"] == pytest.approx(estimate)


def test_one_group_has_no_interval_and_none_has_no_mean():
    assert bootstrap({"dice": np.array([0.25, 0.75])}, "aa") == {"dice": Estimate(0.5, None, None)}
    assert bootstrap({"dice": np.array([])}, []) == {}
    assert rate([0], [0], "a") is None


@pytest.mark.parametrize(("part", "whole"), [(0, 177), (3, 10), (60, 60), (1, 1)])
def test_a_rate_of_independent_cases_has_wilsons_interval(part, whole):
    expected = stats.binomtest(part, whole).proportion_ci(method="wilson")
    cases = np.arange(whole) < part
    assert rate(cases, np.ones(whole), range(whole)) == pytest.approx((part / whole, *expected))
    copies = rate(cases.repeat(20), np.ones(20 * whole), np.arange(whole).repeat(20))
    assert copies == pytest.approx((part / whole, *expected))


def test_copies_of_a_frame_do_not_narrow_the_interval():
    values = np.random.default_rng(1).beta(5, 1, 30)
    copies = bootstrap({"dice": values.repeat(10)}, np.arange(30).repeat(10))
    assert copies["dice"] == pytest.approx(bootstrap({"dice": values}, range(30))["dice"])


def test_two_groups_that_agree_by_chance_do_not_narrow_it():
    values = {"dice": np.tile([0.2, 0.8], 10)}
    assert bootstrap(values, "a" * 10 + "b" * 10) == bootstrap(values, range(20))


@pytest.mark.parametrize("share", [0.05, 0.7])
def test_intervals_hold_the_truth_on_videos_that_differ(share):
    """Twelve videos, each with a rate of its own. Frame by frame, about half of the intervals would hold it."""
    rng, held = np.random.default_rng(0), []
    for _ in range(100):
        groups = np.arange(12).repeat(rng.integers(5, 40, 12))
        cases = rng.random(len(groups)) < rng.beta(2.5 * share, 2.5 * (1 - share), 12)[groups]
        estimates = [rate(cases, np.ones(len(cases)), groups)]
        if share > 0.5:
            estimates += bootstrap({"mean": cases}, groups).values()
        held.append([low <= share <= high for _, low, high in estimates])
    assert np.mean(held, axis=0).min() >= 0.9


@pytest.mark.parametrize("count", [40, 41])
def test_the_median_agrees_with_scipys(count):
    values = np.random.default_rng(2).random(count)
    expected = stats.bootstrap((values,), np.median, method="percentile", random_state=0).confidence_interval
    estimate = median(values.tolist(), range(count))
    assert estimate.value == np.median(values) and estimate[1:] == pytest.approx(expected, abs=0.04)


def test_events_have_poissons_interval_unless_they_gather_in_some_clips():
    assert poisson_rate([0], [2.0], "a") == pytest.approx((0, 0, -np.log(0.025) / 2))
    even, gathered = (poisson_rate(counts, [1.0] * 6, "abcdef") for counts in ([5] * 6, [30, 0, 0, 0, 0, 0]))
    assert even == pytest.approx((5, *stats.chi2.ppf([0.025, 0.975], [60, 62]) / 12))
    assert gathered.low == 0 and gathered.high >= 15
