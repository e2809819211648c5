"""The Decoder as a method of the protocol: whole, and with one ingredient left out."""

from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray
from protocol import Calibrate, DataSet, Method, Predict, Subject

from bcimtl import Decoder

MODEL, FRONTS = "bcimtl.models.discriminant", "bcimtl.decoding.fronts"


def ours(changes: dict[str, Any] | None = None, labelled: bool = True) -> Method:
    """The default Decoder, with the named parts of the package replaced."""

    def changed(work: Any, *arguments: Any) -> Any:
        with ExitStack() as stack:
            for name, value in (changes or {}).items():
                stack.enter_context(patch(name, value))
            return work(*arguments)

    def method(data: DataSet, sources: list[Subject]) -> Calibrate:
        decoder = Decoder(data.paradigm, frequencies=data.frequencies)
        epochs, labels = [each.signals for each in sources], [each.y for each in sources]
        changed(decoder.fit, epochs, labels, [each.name for each in sources])

        def calibrate(subject: Subject, rows: NDArray) -> Predict:
            y = subject.y[rows] if labelled else None
            personal = changed(decoder.adapt, subject.epochs(rows), y)
            return lambda test: changed(personal.predict_proba, subject.epochs(test))

        return calibrate

    return method


def alone(data: DataSet, sources: list[Subject]) -> Calibrate:
    """A Decoder that is fitted on the calibration and nothing else."""

    def calibrate(subject: Subject, rows: NDArray) -> Predict | None:
        if not len(rows):
            return None
        decoder = Decoder(data.paradigm, frequencies=data.frequencies)
        decoder.fit(subject.epochs(rows), subject.y[rows])
        return lambda test: decoder.predict_proba(subject.epochs(test))

    return calibrate


def _unit_weights(squares: NDArray, *_: Any) -> NDArray:
    return np.ones_like(squares)


def ingredients(data: DataSet) -> dict[str, Method]:
    """By what is left out."""
    without = {
        "learned bands, times and places": {f"{MODEL}.structure._PRIOR_SUBJECTS": 1e9},
        "a gain for each subject": {
            f"{MODEL}.population._GAIN_VARIANCE": 1e-6,
            f"{MODEL}.population._updated": lambda start, _: start,
        },
        "a spread for each subject": {
            f"{MODEL}.{module}.SPREADS": np.ones(1) for module in ("person", "population")
        },
        "artefact weights": {
            f"{MODEL}.{module}.outlier_weights": _unit_weights for module in ("sample", "fitted")
        },
        "calibration on held-out subjects": {
            f"{MODEL}.estimator.as_newcomers": lambda *_: [],
            f"{MODEL}.estimator.as_members": lambda *_: [],
            f"{MODEL}.temperature._PRIOR_MEAN": np.zeros((2, 3)),
        },
    }
    without |= {
        "motor-imagery": {
            "several bands": {f"{FRONTS}.rhythms._BANDS_PER_OCTAVE": 0},
            "several windows": {f"{FRONTS}.rhythms._MOST_WINDOWS": 1},
            "a reference for each session": {"bcimtl.decoding.people._COHORT_TRUST": 1e6},
        },
        "ssvep": {
            "harmonics": {f"{FRONTS}.flicker._N_HARMONICS": 1},
            "a reference for each session": {f"{FRONTS}.flicker._COHORT_TRIALS": 1e6},
        },
        "erp": {
            "a latency for each subject": {f"{FRONTS}.evoked._MAX_LATENCY": 0},
            "damping within a trial": {f"{FRONTS}.evoked._OWN_SHARE": 0},
        },
    }[data.paradigm]
    methods = {"nothing": ours(), "the cohort": alone, "the person's labels": ours(labelled=False)}
    return methods | {name: ours(changes) for name, changes in without.items()}
