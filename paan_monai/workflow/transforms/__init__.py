"""Keyed transforms: those of single frames, and the augmentations of whole batches."""

from paan_monai.workflow.transforms.batch import AugmentBatch, BatchTransform
from paan_monai.workflow.transforms.colour import (
    RandBlurd,
    RandExchangeColoursd,
    RandLightd,
    RandNoised,
    RandSharpnessd,
)
from paan_monai.workflow.transforms.frames import (
    LoadImageFramed,
    LoadTruthd,
    Packd,
    PrepareFramed,
    RestoreMaskd,
    Unpackd,
)
from paan_monai.workflow.transforms.geometry import RandVariedViewd, RandViewd
from paan_monai.workflow.transforms.overlays import RandBorderd, RandGlareAndStoold, RandInsetd, RandPastePolypsd
