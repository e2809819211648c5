"""The pipelines that a researcher could assemble from pyRiemann, MNE and scikit-learn."""

from collections.abc import Callable
from functools import cache, partial

import mne
import numpy as np
from numpy.typing import NDArray
from protocol import Calibrate, DataSet, Method, Predict, Subject
from pyriemann.classification import MDM
from pyriemann.estimation import Covariances, ERPCovariances, XdawnCovariances
from pyriemann.geometry.base import invsqrtm, powm
from pyriemann.geometry.distance import distance_riemann
from pyriemann.geometry.mean import mean_riemann
from pyriemann.geometry.tangentspace import tangent_space
from pyriemann.spatialfilters import CSP
from pyriemann.tangentspace import TangentSpace
from pyriemann.transfer import MDWM, TLRotate, encode_domains
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline

from bcimtl.features import CanonicalCorrelations, Waveforms

Summaries = Callable[[Subject], NDArray]
"""What is computed from each of a subject's trials alone."""


@cache
def band_covariances(data: DataSet, estimator: str, subject: Subject) -> NDArray:
    """For SSVEP, of the channels filtered around each rate and stacked."""
    x, sfreq = subject.signals.data, subject.signals.sfreq
    if data.frequencies:
        narrow = partial(mne.filter.filter_data, x, sfreq, method="iir", verbose="error")
        x = np.concatenate([narrow(rate - 1, rate + 1) for rate in data.frequencies], axis=1)
    return Covariances(estimator).transform(x)


def covariances(data: DataSet, sources: list[Subject], estimator: str = "oas") -> Summaries:
    """For ERPs, of each epoch stacked with the sources' mean target response."""
    if data.paradigm != "erp":
        return partial(band_covariances, data, estimator)
    erp = ERPCovariances(classes=[1], estimator=estimator)
    erp.fit(np.concatenate([s.signals.data for s in sources]), _labels(sources))
    return cache(lambda subject: erp.transform(subject.signals.data))


@cache
def correlations(data: DataSet, subject: Subject) -> NDArray:
    """Canonical correlations with each rate and its second harmonic."""
    return CanonicalCorrelations(data.frequencies).reduce(subject.signals)


@cache
def waveforms(subject: Subject) -> NDArray:
    """Means over 50 ms, in units of each epoch's amplitude."""
    bins = Waveforms(rate=20).reduce(subject.signals).reshape(len(subject.y), -1)
    return bins / bins.std(axis=1, keepdims=True)


def alone(build: Callable[[], object], summaries: Summaries, fewest: int = 1) -> Calibrate:
    """A pipeline on the subject's own trials, if each class has `fewest` of them."""

    def calibrate(subject: Subject, rows: NDArray) -> Predict | None:
        if np.bincount(subject.y[rows], minlength=2).min() < fewest:
            return None
        model = build().fit(summaries(subject)[rows], subject.y[rows])
        return lambda test: model.predict_proba(summaries(subject)[test])

    return calibrate


def own_tangent(data: DataSet, sources: list[Subject]) -> Calibrate:
    """Tangent space and logistic regression; for ERPs, after xDAWN."""
    steps = [TangentSpace, partial(LogisticRegression, max_iter=1000)]
    if data.paradigm == "erp":
        steps.insert(0, partial(XdawnCovariances, nfilter=2, estimator="oas"))
    summaries = (lambda s: s.signals.data) if data.paradigm == "erp" else covariances(data, sources)
    return alone(lambda: make_pipeline(*(step() for step in steps)), summaries)


def own_lda(data: DataSet, sources: list[Subject]) -> Calibrate:
    """CSP and shrinkage LDA; for ERPs, the LDA takes waveforms."""
    lda = partial(LinearDiscriminantAnalysis, solver="lsqr", shrinkage="auto")
    if data.paradigm == "erp":
        return alone(lda, waveforms, 2)
    return alone(lambda: make_pipeline(CSP(nfilter=6), lda()), covariances(data, sources), 2)


def pooled(sources: list[Subject], summaries: Summaries, weight: float) -> Calibrate:
    """Logistic regression on everyone's recentred features, with C tuned across the sources."""
    X, y = (
        np.concatenate([_recentred(summaries(s), summaries(s)) for s in sources]),
        _labels(sources),
    )
    groups = np.repeat(np.arange(len(sources)), [len(s.y) for s in sources])
    search = GridSearchCV(
        LogisticRegression(max_iter=1000),
        {"C": np.logspace(-3, 2, 11)},
        scoring="neg_log_loss",
        cv=GroupKFold(min(5, len(sources))),
    ).fit(X, y, groups=groups)
    centres = np.array([_centre(summaries(s)) for s in sources])

    def calibrate(subject: Subject, rows: NDArray) -> Predict:
        own = _recentred(summaries(subject), summaries(subject)[rows] if len(rows) else centres)
        model = LogisticRegression(max_iter=1000, **search.best_params_).fit(
            np.concatenate([X, own[rows]]),
            np.concatenate([y, subject.y[rows]]),
            sample_weight=np.repeat([1, weight], [len(y), len(rows)]),
        )
        return lambda test: model.predict_proba(own[test])

    return calibrate


def mdwm(data: DataSet, sources: list[Subject]) -> Calibrate:
    """Class means halfway between the sources' and the subject's, all recentred."""
    summaries = covariances(data, sources)
    means = MDM().fit(
        np.concatenate([_whitened(summaries(s), summaries(s)) for s in sources]), _labels(sources)
    )

    def calibrate(subject: Subject, rows: NDArray) -> Predict | None:
        if not len(rows):
            return None
        own = _whitened(summaries(subject), summaries(subject)[rows])
        model = MDWM(0.5, "target").fit(*_domains(means, own[rows], subject.y[rows]))
        return lambda test: model.predict_proba(own[test])

    return calibrate


def procrustes(data: DataSet, sources: list[Subject]) -> Calibrate:
    """Recentre and stretch everyone, rotate the sources as one domain, and use MDM."""
    summaries = covariances(data, sources)
    y = _labels(sources)
    means = MDM().fit(np.concatenate([_stretched(summaries(s), slice(None)) for s in sources]), y)

    def calibrate(subject: Subject, rows: NDArray) -> Predict | None:
        if not len(rows):
            return None
        own = _stretched(summaries(subject), rows)
        X, encoded = _domains(means, own[rows], subject.y[rows])
        rotated = TLRotate("target", tol_step=1e-6).fit_transform(X, encoded)
        # A class's mean stands for all its source trials, since a rotation moves them alike.
        weights = np.concatenate([np.bincount(y), np.ones(len(rows))])
        labels = np.concatenate([means.classes_, subject.y[rows]])
        model = MDM().fit(rotated, labels, sample_weight=weights)
        return lambda test: model.predict_proba(own[test])

    return calibrate


def peers(data: DataSet) -> dict[str, Method]:
    """The methods that apply to a data set, by name."""
    methods: dict[str, Method] = {
        "own trials: tangent space": own_tangent,
        f"own trials: {'' if data.paradigm == 'erp' else 'CSP, '}LDA": own_lda,
        "MDWM": mdwm,
        "Procrustes": procrustes,
    }
    features: dict[str, Callable[[list[Subject]], Summaries]] = {
        name: partial(covariances, data, estimator=name) for name in ("oas", "scm")
    }
    if data.paradigm == "ssvep":
        features["CCA"] = lambda sources: partial(correlations, data)
    if data.paradigm == "erp":
        features["waveforms"] = lambda sources: waveforms
    for name, build in features.items():
        for weight in 1, 10:
            methods[f"pooled: {name}, weight {weight}"] = (
                lambda _, sources, build=build, weight=weight: pooled(
                    sources, build(sources), weight
                )
            )
    return methods


def _labels(subjects: list[Subject]) -> NDArray:
    return np.concatenate([each.y for each in subjects])


def _centre(summaries: NDArray) -> NDArray:
    return mean_riemann(summaries, tol=1e-6) if summaries.ndim == 3 else summaries.mean(axis=0)


def _recentred(summaries: NDArray, reference: NDArray) -> NDArray:
    centre = _centre(reference)
    return tangent_space(summaries, centre) if summaries.ndim == 3 else summaries - centre


def _whitened(covs: NDArray, reference: NDArray) -> NDArray:
    whitener = invsqrtm(_centre(reference))
    return whitener @ covs @ whitener


def _stretched(covs: NDArray, rows: NDArray | slice) -> NDArray:
    whitened = _whitened(covs, covs[rows])
    spread = np.mean(distance_riemann(whitened[rows], np.eye(covs.shape[-1])) ** 2)
    return powm(whitened, float(spread**-0.5))


def _domains(means: MDM, covs: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
    domains = np.repeat(["source", "target"], [len(means.classes_), len(y)])
    X, labels = np.concatenate([means.covmeans_, covs]), np.concatenate([means.classes_, y])
    return encode_domains(X, labels, domains)
