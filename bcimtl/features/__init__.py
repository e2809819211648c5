"""scikit-learn transformers from epochs to a feature matrix, recentred on each subject."""

from bcimtl.features.autoregressive import ARCoefficients
from bcimtl.features.base import EpochFeatures
from bcimtl.features.power import BandPower, BurgPower
from bcimtl.features.slow_potentials import SlowPotentials
from bcimtl.features.tangent import TangentSpace
from bcimtl.features.windows import split_windows

__all__ = [
    "ARCoefficients",
    "BandPower",
    "BurgPower",
    "EpochFeatures",
    "SlowPotentials",
    "TangentSpace",
    "split_windows",
]
