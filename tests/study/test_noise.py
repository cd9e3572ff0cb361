import numpy as np
import pytest

from paan_monai.study.report import difference, verdict

PAAN = [0.80, 0.81, 0.82, 0.83, 0.84]


def test_one_run_is_judged_by_the_prediction_interval_of_paans_seeds():
    margin = 2.776445 * np.std(PAAN, ddof=1) * (1 + 1 / 5) ** 0.5  # Student's t with 4 degrees of freedom
    assert difference([0.75], PAAN) == pytest.approx((-0.07, -0.07 - margin, -0.07 + margin))


@pytest.mark.parametrize(("dice", "word"), [(0.75, "worse"), (0.79, "within seed noise"), (0.89, "better")])
def test_verdict(dice, word):
    assert verdict(difference([dice], PAAN)) == word


@pytest.mark.parametrize("reference", [[0.8], [0.0, 0.0]])
def test_nothing_is_claimed_without_a_spread(reference):
    assert verdict(difference([0.1], reference)) == "seed noise unknown"


@pytest.mark.parametrize(("seeds", "spread"), [(1, 1), (4, 5)])
def test_about_one_tie_in_twenty_is_called_a_difference(seeds, spread):
    rng = np.random.default_rng(0)
    words = [verdict(difference(rng.normal(0, spread, seeds), rng.normal(0, 1, 5))) for _ in range(2000)]
    assert 0.925 < words.count("within seed noise") / len(words) < 0.975
