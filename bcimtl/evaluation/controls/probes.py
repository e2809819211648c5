"""Features for the controls. They resemble a study's own, but need no labels or given channels."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bcimtl import features as f
from bcimtl.decoding import Decoder, GradedDecoder, ParadigmFeatures
from bcimtl.evaluation.alone import decoder_in
from bcimtl.evaluation.baselines.features import (
    Covariances,
    DecimatedEpochs,
    RecentredCovariances,
    ScaledEpochs,
    WholeEpochs,
)
from bcimtl.evaluation.execution.inputs import FeatureSet, feature_set

_HALF_BAND = 2.0  # Hz to each side of a single frequency
_SLOW_RATE = 8.0  # Hz


def probe_features(models: Iterable[tuple[Any, FeatureSet]]) -> FeatureSet:
    """Features that see what any of these models, with its inputs, sees of a channel."""
    probes: list[f.EpochFeatures] = []
    for model, inputs in models:
        if decoder := decoder_in(model):
            probes += _like_decoder(decoder)
        probes += [probe for stage in inputs for probe in _like(stage.feature)]
    return tuple({stage.key: stage for stage in feature_set(probes)}.values())


def _like(feature: f.EpochFeatures) -> Iterator[f.EpochFeatures]:
    """Unsupervised features that respond to the same property of the signal as this one."""
    match feature:
        case f.CSP(bands=None) | RecentredCovariances(bands=None) | Covariances():
            yield f.TangentSpace()
        case f.CSP(bands=bands) | RecentredCovariances(bands=bands):
            yield f.FilterBank(bands)  # type: ignore[arg-type]
        case f.XdawnCovariances() | DecimatedEpochs() | ScaledEpochs():
            yield f.Waveforms()
        case f.SlowPotentials():
            yield f.Waveforms(_SLOW_RATE)
        case f.BurgPower():
            peaks = np.unique(feature.frequencies).tolist()
            yield f.BandPower([(max(peak - _HALF_BAND, 0), peak + _HALF_BAND) for peak in peaks])
        case WholeEpochs():
            yield from (f.TangentSpace(), f.Waveforms(_SLOW_RATE))
        case ParadigmFeatures():
            yield from feature.check_settings().control_features()
        case _:
            yield feature


def _like_decoder(model: Decoder | GradedDecoder) -> Iterable[f.EpochFeatures]:
    if model.features is None:
        return model.check_settings().control_features()
    is_ours = isinstance(model.features, f.EpochFeatures)
    return _like(model.features if is_ours else WholeEpochs())
