"""A whole replay of a personal pipeline, from its arguments to what it leaves behind."""

from typing import Any, NamedTuple

import pandas as pd
from numpy.typing import NDArray

from bcimtl.decoding.expectation import with_replayed
from bcimtl.decoding.extraction import LabelledEpochs
from bcimtl.decoding.inputs import EpochSets
from bcimtl.decoding.pipeline import DecodingPipeline
from bcimtl.decoding.replay.arguments import Speller, check_confidence
from bcimtl.decoding.replay.player import Player
from bcimtl.decoding.replay.progress import Progress
from bcimtl.models.subjects import session_names


class Played(NamedTuple):
    """The person's state after a replay, and the fields of `Replay` that follow its decoder."""

    pipeline: DecodingPipeline
    progress: Progress | None
    results: tuple[NDArray, NDArray, NDArray, pd.DataFrame | None]


def play(
    fitted: DecodingPipeline,
    progress: Progress | None,
    epochs: EpochSets,
    codes: NDArray,
    sessions: Any,
    speller: Speller | None,
    confidence: float | None,
) -> Played:
    """Play the trials through a personal pipeline, going on from an earlier replay's `progress`."""
    known = [progress.learner.session] if progress else list(fitted.people[0].sessions)
    names = session_names(epochs.per_trial(sessions), len(epochs), known)
    check_confidence(confidence, fitted.extractor, speller is not None)
    trials, chosen = LabelledEpochs(epochs, codes, names), None
    player = Player(fitted, progress, trials, confidence)
    if speller is None:
        player.play_trials()
    else:
        chosen = player.play_selections(*speller.read(trials, fitted.model.class_frequencies_))
    # A trial that was stopped is shorter than those whose accuracy is forecast.
    whole = player.seen & (speller is not None or confidence is None)
    after = with_replayed(player.pipeline(), fitted, player.probabilities[whole], codes[whole])
    return Played(
        after, player.progress, (player.probabilities, player.seconds, player.seen, chosen)
    )
