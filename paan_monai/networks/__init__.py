"""PAAN, its blocks, the study's baselines and the loss."""

from paan_monai.networks.factory import build_network
from paan_monai.networks.paan import PAAN
