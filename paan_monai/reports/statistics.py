"""95% intervals. Values of one group, such as a video's frames, are not independent, so groups are what is counted."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 2000
FEW_GROUPS = 5  # with fewer, even the groups' whole range holds the true mean less than nine times in ten
_BATCH = 50  # resamples in memory at once
_Z = 1.959963984540054

Groups = Sequence[Hashable]  # each value's


class Estimate(NamedTuple):
    """A figure and its 95% interval, which one group alone does not have."""

    value: float
    low: float | None = None
    high: float | None = None


def bootstrap(columns: Mapping[str, np.ndarray], groups: Groups) -> dict[str, Estimate]:
    """The mean of each column of values."""
    if not len(groups):
        return {}
    values = np.array(list(columns.values()), float)
    means = _resample(lambda weights: weights @ values.T / weights.sum(axis=1, keepdims=True), groups)
    return dict(zip(columns, means, strict=True))


def median(values: Sequence[float], groups: Groups) -> Estimate | None:
    order, ranked = np.argsort(values), np.sort(values)

    def middle(weights: np.ndarray) -> np.ndarray:
        past = 2 * weights[:, order].cumsum(axis=1) - weights.sum(axis=1, keepdims=True)
        return (ranked[(past >= 0).argmax(axis=1), None] + ranked[(past > 0).argmax(axis=1), None]) / 2

    return _resample(middle, groups)[0] if values else None


def ratio(parts: ArrayLike, wholes: ArrayLike, groups: Groups) -> Estimate | None:
    """``sum(parts) / sum(wholes)``, over the values whose whole is not 0."""
    counted = np.flatnonzero(wholes)
    if not len(counted):
        return None
    above, below = (np.asarray(each, float)[counted, None] for each in (parts, wholes))
    return _resample(
        lambda weights: weights @ above / (weights @ below), [groups[index] for index in counted.tolist()]
    )[0]


def poisson_rate(counts: ArrayLike, times: ArrayLike, groups: Groups) -> Estimate | None:
    """A ``ratio`` whose interval is never narrower than the exact one for independent events, as one group has."""
    from scipy.special import gammaincinv

    if not (estimate := ratio(counts, times, groups)):
        return None
    count, time = np.asarray(counts).sum(), np.asarray(times).sum()
    ends = [gammaincinv(count, 0.025) / time if count else 0, gammaincinv(count + 1, 0.975) / time]
    ends += [end for end in estimate[1:] if end is not None]
    return Estimate(estimate.value, float(min(ends)), float(max(ends)))


def rate(parts: ArrayLike, wholes: ArrayLike, groups: Groups) -> Estimate | None:
    """The share ``sum(parts) / sum(wholes)``, with Wilson's interval, which has a width even at 0 of n.

    The interval is that of as many independent trials as the groups are worth: n over Kish's design effect.
    """
    if not np.asarray(wholes).sum():
        return None
    parts, wholes = (np.bincount(_numbered(groups), np.asarray(each, float)) for each in (parts, wholes))
    part, whole, count = parts.sum(), wholes.sum(), int(np.count_nonzero(wholes))
    share, rarer = part / whole, min(part, whole - part)
    effect = worst = wholes @ wholes / whole  # if the trials of a group always agree
    if rarer and count > 1:
        spread = np.square(parts - share * wholes).sum() / (whole * share * (1 - share))
        seen = np.clip(spread * (_reach(count) / _reach(whole)) ** 2, 1, worst)
        effect = (rarer * seen + worst) / (rarer + 1)  # a few cases say little about how they cluster
    trials = whole / effect
    centre = (share * trials + _Z**2 / 2) / (trials + _Z**2)
    margin = _Z * (trials * share * (1 - share) + _Z**2 / 4) ** 0.5 / (trials + _Z**2)
    return Estimate(float(share), max(float(centre - margin), 0.0), min(float(centre + margin), 1.0))


def _resample(statistic: Callable[[np.ndarray], np.ndarray], groups: Groups) -> list[Estimate]:
    """Hesterberg's expanded percentile intervals over seeded resamples of whole groups.

    ``statistic`` takes (resamples, values), how often each value was drawn, and gives (resamples, figures). A few
    groups can agree by chance, so no interval is narrower than that of the values drawn one by one.
    """
    from scipy.special import ndtr  # every command loads this module, and few need SciPy

    figures, grouped = statistic(np.ones((1, len(groups))))[0].tolist(), _numbered(groups)
    if not grouped.any():
        return list(map(Estimate, figures))
    ends = []
    for labels in (grouped, np.arange(len(groups))):
        rng, count, drawn = np.random.default_rng(0), int(labels.max()) + 1, []
        for _ in range(RESAMPLES // _BATCH):
            draws = rng.integers(0, count, (_BATCH, count)) + np.arange(_BATCH)[:, None] * count
            drawn.append(statistic(np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)[:, labels]))
        tail = ndtr(-_reach(count))
        ends += list(np.quantile(np.vstack(drawn), [tail, 1 - tail], axis=0))
    return list(map(Estimate, figures, np.min(ends, axis=0).tolist(), np.max(ends, axis=0).tolist()))


def _numbered(groups: Groups) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(group, len(numbers)) for group in groups])


def _reach(count: float) -> float:
    """How many standard errors make 95%, where these are taken from ``count`` units without Bessel's correction."""
    from scipy.special import stdtrit

    return (count / (count - 1)) ** 0.5 * stdtrit(count - 1, 0.975)
