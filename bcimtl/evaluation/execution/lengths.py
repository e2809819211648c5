"""Decoding only the start of each test trial, to see how much of it a model needs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bcimtl.data import Signals
from bcimtl.errors import InputError, listing
from bcimtl.evaluation.alone import Alone, decoder_in
from bcimtl.evaluation.baselines.speller_baselines import SpellerBaseline
from bcimtl.evaluation.outcome import BY_LENGTH
from bcimtl.evaluation.splitting.protocol import Protocol
from bcimtl.models.base import Fold, FoldPrediction, Outcome
from bcimtl.paradigms.locked import LockedParadigm

_USUAL_LENGTHS = (0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0)  # seconds
_NEARLY_WHOLE = 0.9


def takes_any_length(model: Any) -> bool:
    """Whether a model decodes trials that are shorter than those it was fitted on."""
    decoder = decoder_in(model)
    return isinstance(model, SpellerBaseline) or (
        decoder is not None and isinstance(decoder.check_settings(), LockedParadigm)
    )


def settle_lengths(protocol: Protocol, models: Sequence[Any], axes: Signals | None) -> Protocol:
    """The protocol with its `trial_lengths` rising, and all shorter than the epochs."""
    stated = protocol.trial_lengths
    is_cut = protocol.window or protocol.is_replay
    if axes is None or is_cut or not any(map(takes_any_length, models)):
        if stated:
            raise InputError(
                "trial_lengths goes with neither windows nor a replay, and needs a model that "
                "takes any length: a Decoder with [stimuli], etrca or rcca."
            )
        return protocol
    whole, half_sample = axes.seconds, 0.5 / axes.sfreq
    if longer := [each for each in stated or () if each > whole + 3 * half_sample]:
        raise InputError(
            f"trial_lengths has {listing(longer)}, but the epochs hold only {whole:.4g} s from "
            "the stimulus's start on."
        )
    if stated is None:
        stated = [each for each in _USUAL_LENGTHS if each < _NEARLY_WHOLE * whole]
    lengths = sorted({each for each in stated if each < whole - 3 * half_sample})
    return protocol.model_copy(update={"trial_lengths": lengths})


def fit_and_predict(model: Any, fold: Fold, lengths: Sequence[float]) -> FoldPrediction:
    """Fit a fold once, and predict its test trials whole and at each length."""
    if isinstance(model, Alone):
        return model.predict_alone(fold, lambda fit, own: predict_lengths(fit, own, lengths))
    return predict_lengths(model.fit_fold(fold), fold, lengths)


def predict_lengths(fitted: Any, fold: Fold, lengths: Sequence[float]) -> FoldPrediction:
    """A fold's predictions. They are zero at any of the `lengths` that is too short to decode."""
    whole = fitted.predict_fold(fold)
    if not lengths:
        return whole
    found = np.zeros((len(whole.values), len(lengths), len(whole.classes)))
    for column, seconds in enumerate(lengths):
        # SciPy's filters in the baselines raise a plain ValueError for too few samples.
        with suppress(InputError, ValueError):
            shortened = replace(fold, X_test=fold.X_test.first_seconds(seconds))
            found[:, column] = fitted.predict_fold(shortened).values
    return Outcome(**vars(whole), details={BY_LENGTH: found})
