"""A Decoder with the user's choice of features is no surer than those features allow."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from bcimtl import Decoder, simulate_cohort
from bcimtl.data import Signals
from bcimtl.features import CSP, BandPower, XdawnCovariances
from bcimtl.features.base import Session
from bcimtl.features.cross_fit import HeldOutAgreement, held_out_blocks
from bcimtl.features.session_filters import SessionFilters


@pytest.mark.slow
def test_filters_that_found_only_noise_give_a_coin():
    losses = []
    for seed in range(8):
        X, y = np.random.default_rng(seed).standard_normal((140, 8, 48)), np.arange(140) % 2
        decoder = Decoder("erp", sfreq=64, features=XdawnCovariances())
        decoder.fit(X[:60], y[:60], np.arange(60) // 20)
        for model in decoder, decoder.adapt(X[60:80], y[60:80]):
            losses.append(-np.log(model.predict_proba(X[80:])).mean())  # expected over labels
    assert np.mean(losses) < np.log(2) + 0.005
    assert np.max(losses) < 0.72


def test_the_credence_of_filters_tells_an_effect_from_noise(lab):
    def credence(strength):
        people = [lab.simulate("erp", seed, 40, strength=strength) for seed in range(3)]
        sessions = [
            Session(
                Signals(p.epochs.get_data(), 128.0, p.epochs.ch_names, 0.0), 1 * (p.y == "target")
            )
            for p in people
        ]
        return SessionFilters.fit(sessions, XdawnCovariances()).credence

    assert credence(0) < 0.6
    assert credence(1) > 0.99


def test_without_an_effect_the_agreement_has_twice_the_variance_of_independent_blocks():
    rng, codes, ratios = np.random.default_rng(0), np.arange(20) % 2, []
    blocks = held_out_blocks(codes)
    for _ in range(1000):
        X, agreement = rng.standard_normal((20, 30)), HeldOutAgreement()
        for held in blocks:
            agreement = agreement.plus(X, codes, held)
        ratios.append(agreement.total**2 / agreement.variance)
    assert np.mean(ratios) == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("features", [CSP(), BandPower()], ids=repr)
def test_a_few_of_the_cohorts_channels_are_not_believed_like_all(features):
    cohort = simulate_cohort(n_subjects=6, n_channels=21, n_classes=2, n_trials=15, effect=0.7)
    people = [cohort.load(subject) for subject in cohort.subjects]
    labels = [each.table["label"].to_numpy(str) for each in people]
    decoder = Decoder(features=features).fit(people[:4], labels[:4], subjects=range(4))

    def loss(n_channels):
        losses = []
        for person, y in zip(people[4:], labels[4:], strict=True):
            first, later = (
                Signals(x, person.sfreq, list(person.ch_names[:n_channels]), person.tmin)
                for x in np.split(person.data[:, :n_channels], [8])
            )
            losses.append(log_loss(y[8:], decoder.adapt(first, y[:8]).predict_proba(later)))
        return np.mean(losses)

    assert loss(21) < np.log(2) - 0.04
    assert loss(3) < 0.72  # A coin has 0.693, and a hundred trials add noise.
