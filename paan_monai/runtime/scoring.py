"""How well a Segmenter does on labelled frames."""

from collections.abc import Callable, Iterable

import numpy as np

from paan_monai.data.samples import Sample
from paan_monai.imaging.masks import read_mask
from paan_monai.metrics.scores import ImageScores, score_image
from paan_monai.runtime.segmenter import Segmenter
from paan_monai.segmentation.result import Result


def score_samples(segmenter: Segmenter, samples: Iterable[Sample]) -> list[ImageScores]:
    """Each frame's scores under ``fixed``, in order."""

    def score(sample: Sample, segment: Callable[..., Result]) -> ImageScores:
        result = segment(sample.image)
        truth = read_mask(sample.mask) if sample.mask else np.zeros(result.shape, bool)
        return score_image(result.probabilities, truth, mask=result.mask)

    return list(segmenter.map(score, samples))
