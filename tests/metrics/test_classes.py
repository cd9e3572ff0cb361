import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from paan_monai.metrics.classes import ClassScores, balanced_accuracy, score_classes, summarise_classes


def test_a_frame_worked_out_by_hand():
    true, predicted = np.zeros((2, 20, 100), np.uint8)
    true[:10, 0:10], predicted[:10, 0:8] = 1, 1  # found, with its class
    true[:10, 20:30], predicted[:10, 20:23], predicted[:10, 23] = 1, 2, 1  # found, mostly as the other class
    true[:10, 40:50], predicted[:10, 40:42] = 2, 2  # a fifth is marked, so it is missed
    predicted[:10, 80:85] = 2  # a mark on the wall
    truth = true > 0
    truth[:10, 60:70], predicted[:10, 60:70] = True, 1  # a polyp without a class counts for nothing
    scores = score_classes(predicted, true, truth, 3)
    assert scores.confusion.tolist() == [[0, 1, 1, 0], [1, 0, 0, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(scores.dice, [2 * 90 / (200 + 90), 2 * 20 / (100 + 100), np.nan])
    summary = summarise_classes([scores], ["a", "b", "c"])
    assert summary["balanced_accuracy"] == 0.5
    assert summary["by_class"]["c"] == {"dice": None, "missed": 0, "found_as": {"a": 0, "b": 0, "c": 0}}


def test_balanced_accuracy_is_scikit_learns():
    rng, frames = np.random.default_rng(0), []
    true, told = rng.choice(3, 60, p=[0.7, 0.2, 0.1]), rng.choice(3, 60)
    for row, column in zip(true, told, strict=True):
        frames.append(ClassScores(np.zeros(3), np.zeros((3, 4), int)))
        frames[-1].confusion[row, [0, 1 + column]] = 1  # and a missed one, which does not count
    assert balanced_accuracy(frames) == pytest.approx(balanced_accuracy_score(true, told))
