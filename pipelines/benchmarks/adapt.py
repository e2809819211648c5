"""`adapt` beside a full refit that includes the new subject: log loss, and time.

python pipelines/benchmarks/adapt.py {physionet,simulated} [--folds N] [--jobs N]
"""

import argparse
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import NDArray
from sklearn.metrics import log_loss

from bcimtl import OverlayClassifier, simulate_cohort
from bcimtl.data import Cohort, load_physionet
from bcimtl.features import TangentSpace

N_PER_CLASS, N_FOLDS = 5, 6
COHORTS = {
    "physionet": lambda: load_physionet(range(1, 21)),
    # Weakly related and easy to decode, so that a subject's own trials matter.
    "simulated": lambda: simulate_cohort(n_subjects=18, relatedness=0.5, effect=0.6, n_runs=3),
}


@dataclass(frozen=True)
class Person:
    """A subject's features as a source, and as a newcomer whose last run is the test."""

    source: tuple[NDArray, NDArray]
    calibration: tuple[NDArray, NDArray]
    test: tuple[NDArray, NDArray]


def people(cohort: Cohort) -> Iterator[Person]:
    """A newcomer's features are recentred on its calibration trials alone."""
    for subject in cohort.subjects:
        trials = cohort.load(subject)
        labels, test = trials.table["label"], trials.table["run"] == trials.table["run"].iloc[-1]
        first = labels[~test].groupby(labels).head(N_PER_CLASS).index
        own, y = TangentSpace().fit(trials.data[first]), labels.to_numpy(str)
        yield Person(
            (TangentSpace().fit_transform(trials.data), y),
            (own.transform(trials.data[first]), y[first]),
            (own.transform(trials.data[test]), y[test]),
        )


def fit(parts: list[tuple[NDArray, NDArray]], seed: int) -> OverlayClassifier:
    """A default model of one (X, y) for each subject, whose ids count from 0."""
    X, y = map(np.concatenate, zip(*parts, strict=True))
    subjects = np.repeat(np.arange(len(parts)), [len(labels) for _, labels in parts])
    return OverlayClassifier(standardize="together", random_state=seed).fit(X, y, subjects)


def compare(everyone: list[Person], fold: int) -> list[dict[str, Any]]:
    """One row for each newcomer of a fold. One refit takes in all of the fold's newcomers."""
    newcomers = everyone[fold::N_FOLDS]
    sources = [person.source for i, person in enumerate(everyone) if i % N_FOLDS != fold]
    cohort, refit = fit(sources, fold), fit([p.calibration for p in newcomers] + sources, fold)
    rows = []
    for subject, person in enumerate(newcomers):
        start = time.perf_counter()
        adapted = cohort.adapt(*person.calibration)
        seconds, (X, y) = time.perf_counter() - start, person.test
        rows.append(
            {
                "refit": log_loss(y, refit.predict_proba(X, subject)),
                "adapt": log_loss(y, adapted.predict_proba(X)),
                "adapt without data": log_loss(y, cohort.adapt().predict_proba(X)),
                "seconds": seconds,
                "converged": adapted.converged_ and refit.converged_,
            }
        )
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", choices=COHORTS)
    parser.add_argument("--folds", type=int, default=N_FOLDS, help=f"how many of the {N_FOLDS}")
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    everyone = list(people(COHORTS[args.cohort]()))
    folds = Parallel(args.jobs)(delayed(compare)(everyone, fold) for fold in range(args.folds))
    table = pd.DataFrame([row for rows in folds for row in rows])
    print(f"{len(table)} newcomers; {table['converged'].sum()} rest on converged fits")
    for name in ("refit", "adapt", "adapt without data"):
        gap = table[name] - table["refit"]
        print(f"{name:19} log loss {table[name].mean():.3f}   {gap.mean():+.3f} ± {gap.sem():.3f}")
    print(f"adapt took {table['seconds'].median():.2f} s (at most {table['seconds'].max():.2f} s)")
