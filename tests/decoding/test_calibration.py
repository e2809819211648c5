"""Any calibration, in any order, for every paradigm."""

import numpy as np
import pytest
from mne.decoding import CSP as MneCSP
from numpy.testing import assert_allclose, assert_array_equal
from pyriemann.spatialfilters import Xdawn
from sklearn.metrics import log_loss

from bcimtl import InputError, OverlayClassifier, RandomCoefficientsClassifier
from bcimtl.features import CSP, TangentSpace, XdawnCovariances


def information(model, test, **ids):
    """The share of the classes' entropy that the predictions remove."""
    shares = np.unique(test.y, return_counts=True)[1] / len(test.y)
    loss = log_loss(test.y, model.predict_proba(test.epochs, **ids))
    return 1 - loss / -(shares @ np.log(shares))


def test_a_new_person_is_decoded_after_any_calibration(decoder, newcomer):
    calibration, test = newcomer
    last = calibration.y == max(calibration.y)
    partly = np.where(np.arange(24) < 6, calibration.y, None)
    cases = {
        "none": (),
        "one trial": (calibration.epochs[:1], calibration.y[:1]),
        "one class": (calibration.epochs[last], calibration.y[last]),
        "skewed": (
            calibration.epochs[last | (np.arange(24) < 2)],
            calibration.y[last | (np.arange(24) < 2)],
        ),
        "unlabelled": (calibration.epochs,),
        "partly labelled": (calibration.epochs, partly),
        "whole": (calibration.epochs, calibration.y),
    }
    gains = {name: information(decoder.adapt(*case), test) for name, case in cases.items()}
    assert min(gains.values()) > 0.25, gains


def test_the_cohort_helps_a_short_calibration(lab, paradigm, decoder, newcomer):
    short, test = newcomer[0][:12], newcomer[1]
    alone = lab.unfitted(paradigm).fit(short.epochs, short.y)
    helped = decoder.adapt(short.epochs, short.y)
    assert 1 - information(helped, test) < 0.8 * (1 - information(alone, test))


def test_adapting_in_steps_equals_adapting_once_and_changes_nothing_else(decoder, newcomer):
    calibration, test = newcomer
    before = decoder.predict_proba(test.epochs)
    stepwise = decoder
    for rows in slice(0, 1), slice(1, 10), slice(10, None):
        stepwise = stepwise.adapt(calibration.epochs[rows], calibration.y[rows])
    once = decoder.adapt(calibration.epochs, calibration.y)
    assert_allclose(stepwise.predict_proba(test.epochs), once.predict_proba(test.epochs), atol=1e-4)
    assert_array_equal(decoder.predict_proba(test.epochs), before)
    assert_array_equal(decoder.adapt().predict_proba(test.epochs), before)


def test_a_trial_is_decoded_without_regard_to_the_others(decoder, newcomer):
    calibration, test = newcomer
    for model in decoder, decoder.adapt(calibration.epochs, calibration.y):
        alone = model.predict_proba(test.epochs[3])
        assert_allclose(alone[0], model.predict_proba(test.epochs)[3], atol=1e-6)


def test_someone_whose_classes_are_swapped_breaks_away(lab):
    person = lab.simulate("motor-imagery", 100, 160)
    person.y = np.where(person.y == "left", "right", "left")
    personal = lab.decoder("motor-imagery").adapt(person.epochs[:60], person.y[:60])
    assert personal.score(person.epochs[60:], person.y[60:]) > 0.8


def test_noise_gets_modest_probabilities(lab):
    people = [lab.simulate("motor-imagery", seed, strength=0) for seed in range(5)]
    personal = lab.fit_on(people[:4]).adapt(people[4].epochs[:12], people[4].y[:12])
    assert abs(information(personal, people[4][12:])) < 0.04


def test_a_late_response_is_found_from_a_few_targets(lab):
    late = lab.simulate("erp", 100, 240, latency=0.09)
    decoder = lab.decoder("erp")
    personal = decoder.adapt(late.epochs[:32], late.y[:32])
    assert information(decoder, late[32:]) < 0.1 < 0.3 < information(personal, late[32:])
    waves = personal.time_courses().query("`class` == 'target'").groupby("time")["value"].sum()
    assert waves.idxmax() == pytest.approx(0.44, abs=0.03)


def test_a_new_session_starts_from_the_earlier_one(lab):
    person = lab.simulate("motor-imagery", 100, 160)
    person.y = np.where(person.y == "left", "right", "left")  # which only their own past tells
    gains = np.linspace(0.5, 2, 8)[:, None]
    first, second = person[:60], person[60:].changed(lambda x: 1e6 * gains * x)
    decoder = lab.decoder("motor-imagery")
    personal = decoder.adapt(first.epochs, first.y, sessions="monday")
    continued = personal.adapt(second.epochs[:6], sessions="friday")
    assert continued.score(second.epochs[6:], second.y[6:]) > 0.8
    assert continued.score(first.epochs, first.y, sessions="monday") > 0.8

    people = [lab.simulate("motor-imagery", seed) for seed in range(3)]
    known = lab.fit_on([*people, first]).adapt(second.epochs[:6], sessions="2", subject="S3")
    assert known.subjects_.tolist() == ["S3"]
    assert known.score(second.epochs[6:], second.y[6:]) > 0.8


def test_subjects_of_the_cohort_are_decoded_by_their_ids(lab):
    decoder = lab.decoder("motor-imagery")
    people = [lab.simulate("motor-imagery", seed)[:10] for seed in (2, 0)]
    together = decoder.predict_proba([each.epochs for each in people], subjects=["S2", "S0"])
    own = decoder.adapt(subject="S0").predict_proba(people[1].epochs)
    assert_allclose(together[10:], own, atol=1e-9)
    assert np.abs(own - decoder.predict_proba(people[1].epochs)).max() > 1e-3
    with pytest.raises(InputError, match="Unknown subject 'S9'"):
        decoder.predict_proba(people[0].epochs, subjects="S9")


def test_a_known_group_tells_what_to_expect_before_calibration(lab):
    people = [lab.simulate("motor-imagery", seed, 40) for seed in range(7)]
    for person in people[::2]:
        person.y = np.where(person.y == "left", "right", "left")
    sites = {number: "mirrored" if number % 2 == 0 else "plain" for number in range(6)}
    epochs, labels = [each.epochs for each in people[:6]], [each.y for each in people[:6]]
    decoder = lab.unfitted("motor-imagery").fit(epochs, labels, range(6), subject_groups=sites)
    told = decoder.adapt(subject_groups="mirrored").adapt(people[6].epochs[:8])
    assert told.score(people[6].epochs[8:], people[6].y[8:]) > 0.8


@pytest.mark.parametrize(
    "parts",
    [
        {"features": TangentSpace()},
        {"features": CSP(), "model": RandomCoefficientsClassifier(tol=1e-4)},
        {"model": RandomCoefficientsClassifier(tol=1e-4)},
        {"model": OverlayClassifier(0, n_chains=2, n_warmup=30, n_draws=30)},
    ],
    ids=["features", "both", "model", "network"],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_features_and_model_can_each_be_replaced(lab, parts):
    people = [lab.simulate("motor-imagery", seed, 48) for seed in range(4)]
    decoder, new = lab.fit_on(people[:3], **parts), people[3]
    personal = decoder.adapt(new.epochs[:1], new.y[:1]).adapt(new.epochs[1:16], new.y[1:16])
    assert personal.score(new.epochs[16:], new.y[16:]) > 0.7
    assert decoder.predict_proba(new.epochs).shape == (48, 2)
    assert decoder.adapt(subject="S1").score(people[1].epochs, people[1].y) > 0.7


def test_rounding_does_not_choose_among_many_channels_that_show_nothing(lab):
    X, y = np.random.default_rng(0).standard_normal((50, 64, 240)), np.arange(50) % 2
    decoder = lab.unfitted("motor-imagery", sfreq=120)
    first, second = (
        decoder.fit(x[:40], y[:40]).predict_proba(x[40:]) for x in (X, X + 1e-6 * X**2)
    )
    assert first == pytest.approx(second, abs=1e-3)


@pytest.mark.parametrize(("n_channels", "n_trials"), [(64, 40), (8, 4)])
def test_one_person_s_noise_gets_modest_probabilities(lab, n_channels, n_trials):
    X, y = np.random.default_rng(0).standard_normal((100, n_channels, 240)), np.arange(100) % 2
    decoder = lab.unfitted("motor-imagery", sfreq=120).fit(X[:n_trials], y[:n_trials])
    assert log_loss(y[n_trials:], decoder.predict_proba(X[n_trials:])) < 0.72


@pytest.mark.parametrize("features", [CSP(), XdawnCovariances()], ids=["CSP", "xDAWN"])
def test_filters_that_learn_from_labels_find_nothing_in_noise(lab, features):
    X, y = np.random.default_rng(0).standard_normal((240, 16, 200)), np.arange(240) % 2
    decoder = lab.unfitted("motor-imagery", sfreq=100, features=features)
    personal = decoder.fit(X[:120], y[:120], np.repeat(range(4), 30)).adapt(X[120:140], y[120:140])
    assert log_loss(y[140:], personal.predict_proba(X[140:])) < 0.8  # guessing gives 0.69


@pytest.mark.parametrize("n_subjects", [1, 3])
@pytest.mark.parametrize("features", [MneCSP(), Xdawn(1)], ids=["MNE", "pyRiemann"])
def test_another_library_s_filters_find_nothing_in_noise(lab, features, n_subjects):
    X, y = np.random.default_rng(0).standard_normal((260, 24, 100)), np.arange(260) % 2
    decoder = lab.unfitted("motor-imagery", sfreq=100, features=features)
    decoder.fit(X[:60], y[:60], np.arange(60) * n_subjects // 60)
    assert log_loss(y[60:], decoder.predict_proba(X[60:])) < 0.8


class Shuffling(MneCSP):
    """Each fit has its own order and signs of the components."""

    def fit(self, X, y):
        rng = np.random.default_rng(int(1e3 * np.abs(X).sum()))
        self.mixing_ = rng.permutation(np.diag(rng.choice([-1, 1], self.n_components)))
        return super().fit(X, y)

    def transform(self, X):
        return super().transform(X) @ self.mixing_


def test_an_effect_is_found_whatever_the_order_and_signs_of_foreign_components(lab):
    X, y = np.random.default_rng(0).standard_normal((200, 8, 100)), np.arange(200) % 2
    X[y == 1, 0] *= 2
    decoder = lab.unfitted("motor-imagery", sfreq=100, features=Shuffling())
    decoder.fit(X[:100], y[:100], np.arange(100) // 20)
    assert log_loss(y[100:], decoder.predict_proba(X[100:])) < 0.15
