"""Kovac's overlay network: common, group and subject weights, sampled by HMC."""

from bcimtl.models.overlay.classifier import OverlayClassifier
from bcimtl.models.overlay.regressor import OverlayRegressor

__all__ = ["OverlayClassifier", "OverlayRegressor"]
