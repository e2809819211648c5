"""Replaying single trials: causality, learning, drift, stopping and the Decoder that results."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import bcimtl
from bcimtl import Decoder, InputError
from bcimtl.data import FlickerSimulation, Signals


def loss(probabilities, decoder, y):
    return -np.log(probabilities[np.arange(len(y)), decoder.classes_.searchsorted(y)]).mean()


@cache
def flickering(paradigm):
    """A cohort's Decoder, and a newcomer's trials and labels."""
    simulation = FlickerSimulation(
        paradigm=paradigm, n_targets=8, n_blocks=2, sfreq=128, amplitude=0.3
    )
    people = [simulation.trials(subject) for subject in (1, 2, 3)]
    *sources, X = [Signals(p.data, p.sfreq, list(p.ch_names), p.tmin) for p in people]
    *labels, y = [p.table["label"].to_numpy(str) for p in people]
    return Decoder(paradigm, **simulation.stimuli).fit(sources, labels, subjects=[1, 2]), X, y


@pytest.mark.parametrize("labelled", [False, True])
def test_later_trials_and_labels_change_no_earlier_row(decoder, newcomer, labelled):
    person, rng = newcomer[0], np.random.default_rng(0)

    def spoil(x):
        x[12:] = 50 * x[12:, ::-1]

    other_y = np.r_[person.y[:11], rng.permutation(person.y[11:])]
    other_y[11] = next(label for label in decoder.classes_ if label != person.y[11])
    first = decoder.replay(person.epochs, person.y if labelled else None).probabilities
    second = decoder.replay(person.changed(spoil).epochs, other_y if labelled else None)
    assert_allclose(second.probabilities[:12], first[:12], atol=1e-10)
    assert not np.allclose(second.probabilities[12:], first[12:])


@pytest.mark.parametrize("paradigm", ["ssvep", "cvep"])
def test_a_locked_trial_is_decoded_from_the_past_and_stops_for_good(paradigm):
    decoder, X, y = flickering(paradigm)
    first, data = decoder.replay(X, y, confidence=0.9), X.data.copy()
    assert first.seconds.mean() < 0.8
    assert first.seconds.max() <= 1
    assert np.mean(first.predictions == y) >= 0.8
    for trial, seconds in zip(data, first.seconds, strict=True):
        trial[:, round(128 * seconds) :] *= -100
    data[11:] = data[:10:-1]
    second = decoder.replay(replace(X, data=data), [*y[:10], *y[:9:-1]], confidence=0.9)
    assert_allclose(second.probabilities[:11], first.probabilities[:11], atol=1e-10)
    assert_array_equal(second.seconds[:11], first.seconds[:11])


@pytest.mark.parametrize("start", ["adapt", "replay"])
@pytest.mark.parametrize("lost", ["missing", "flat"])
def test_channels_that_are_lost_after_calibration_do_not_mislead(start, lost):
    simulation = FlickerSimulation(paradigm="cvep", n_targets=8, n_blocks=4, sfreq=128, duration=2)
    trials = simulation.trials(4)
    X = Signals(trials.data, trials.sfreq, list(trials.ch_names), trials.tmin)
    y = trials.table["label"].to_numpy(str)
    personal = getattr(flickering("cvep")[0], start)(replace(X, data=X.data[:16]), y[:16])
    personal = personal.decoder if start == "replay" else personal
    test = replace(X, data=X.data[16:] * (np.arange(9) < 3)[:, None])
    test = test.pick(X.ch_names[:3]) if lost == "missing" else test
    replay = personal.replay(test, confidence=0.95)
    right = np.mean(replay.predictions == y[16:])
    assert right >= personal.score(test, y[16:]) - 0.13
    assert right > replay.probabilities.max(axis=1).mean() - 0.13


def test_ssvep_without_phases_stops_for_good(lab):
    decoder, person = lab.decoder("ssvep"), lab.simulate("ssvep", 5, 30, strength=1.5)
    first = decoder.replay(person.epochs, confidence=0.8)
    assert 0.5 < first.seconds.min() < 1
    assert np.mean(first.predictions == person.y) > 0.85

    def spoil(x):
        for trial, seconds in zip(x, first.seconds, strict=True):
            trial[:, round(128 * seconds) :] *= -100

    second = decoder.replay(person.changed(spoil).epochs, confidence=0.8)
    assert_allclose(second.probabilities, first.probabilities, atol=1e-10)


def test_the_result_is_a_personal_decoder_that_goes_on_exactly(decoder, newcomer, tmp_path):
    person, test = newcomer[0], newcomer[1][:60]
    before, y = decoder.predict_proba(test.epochs), [*person.y[:6], *[None] * 18]
    whole = decoder.replay(person.epochs, y)
    decoder.replay(person.epochs[:11], y[:11]).decoder.save(tmp_path / "person.bcimtl")
    halfway = bcimtl.load(tmp_path / "person.bcimtl")
    for _ in range(2):
        rest = halfway.replay(person.epochs[11:])
        assert_allclose(rest.probabilities, whole.probabilities[11:], atol=1e-6)
    assert_array_equal(decoder.predict_proba(test.epochs), before)
    assert whole.decoder.is_personal_
    assert not decoder.is_personal_
    assert whole.decoder.expected_accuracy().attrs["labelled_trials"] == 6
    batch = loss(decoder.adapt(person.epochs, y).predict_proba(test.epochs), decoder, test.y)
    adapted = whole.decoder.adapt(newcomer[1][60:66].epochs, newcomer[1].y[60:66])
    for model in whole.decoder, adapted:
        assert loss(model.predict_proba(test.epochs), decoder, test.y) < batch + 0.1


@pytest.mark.parametrize("paradigm", ["motor-imagery", "erp", "ssvep"])
def test_pure_noise_stays_at_chance(lab, paradigm):
    *people, person = [lab.simulate(paradigm, seed, 96, strength=0) for seed in range(4)]
    decoder = lab.fit_on(people, paradigm)
    for y in None, person.y:
        found = decoder.replay(person.epochs, y).probabilities
        assert np.abs(found - decoder.class_frequencies_).mean() < 0.06


@pytest.mark.parametrize("paradigm", ["motor-imagery", "erp", "ssvep"])
def test_a_cohorts_confidence_is_given_up_for_someone_without_a_response(lab, paradigm):
    decoder, person = lab.decoder(paradigm), lab.simulate(paradigm, 7, 120, strength=0)
    chance = loss(np.tile(decoder.class_frequencies_, (80, 1)), decoder, person.y[40:])
    fixed, unlabelled, labelled = (
        loss(found[40:], decoder, person.y[40:]) - chance
        for found in (
            decoder.predict_proba(person.epochs),
            decoder.replay(person.epochs).probabilities,
            decoder.replay(person.epochs, person.y).probabilities,
        )
    )
    assert abs(labelled) < 0.05
    assert -0.05 < unlabelled < min(0.25 * fixed, {"ssvep": 0.15}.get(paradigm, 0.09))


@pytest.mark.parametrize("exponent", [0, 0.5])
def test_the_pretrained_decoder_stays_near_chance_on_white_and_pink_noise(exponent):
    decoder, rng = Decoder.pretrained("left-right-imagery"), np.random.default_rng(0)
    spectra = np.fft.rfft(rng.standard_normal((80, len(decoder.ch_names_), 300)))
    data = np.fft.irfft(spectra / np.arange(1, 152) ** exponent)
    found = decoder.replay(Signals(data, 100.0, list(decoder.ch_names_), 0.5)).probabilities
    assert found.max(axis=1).mean() < 0.63
    assert -np.log(2 * found).mean() < 0.05  # the expected log loss beyond that of chance


def test_skewed_class_frequencies_are_not_taken_for_certainty(lab):
    *people, person = [lab.simulate("motor-imagery", seed, 96, strength=0) for seed in range(4)]
    decoder = lab.fit_on(people).adapt(class_frequencies={"left": 0.9, "right": 0.1})
    replay = decoder.replay(person.epochs)
    # Probabilities of 0.9 that no trial has moved must teach the effects nothing.
    assert replay.decoder._progress.learner.tracker.certainty < 0.1
    assert np.abs(replay.probabilities - [0.9, 0.1]).mean() < 0.03


def test_pure_noise_rarely_stops_a_trial():
    decoder, X, _ = flickering("cvep")
    noise = FlickerSimulation(paradigm="cvep", n_targets=8, sfreq=128, amplitude=0).trials(9)
    found = decoder.replay(replace(X, data=noise.data), confidence=0.95).probabilities.max(axis=1)
    assert np.mean(found >= 0.95) < 0.05
    assert found.mean() < 0.3


def test_a_drifting_cap_is_followed_and_a_steady_one_loses_nothing(lab):
    person = lab.simulate("motor-imagery", 8, 160)
    personal = lab.decoder("motor-imagery").adapt(person[:40].epochs, person.y[:40])

    def drift(x):
        x[:, 2] *= np.linspace(1, 0.4, len(x))[:, None]

    losses = [
        loss(found, personal, test.y)
        for test in (person[40:], person[40:].changed(drift))
        for found in (
            personal.predict_proba(test.epochs),
            personal.replay(test.epochs).probabilities,
        )
    ]
    assert losses[1] < losses[0] + 0.03
    assert losses[3] < 0.5 * losses[2]


def test_a_long_run_of_one_class_is_not_taken_for_drift(lab):
    person = lab.simulate("motor-imagery", 9, 180)
    personal = lab.decoder("motor-imagery").adapt(person[:20].epochs, person.y[:20])
    test = person[20:][np.argsort(person.y[20:], kind="stable")]
    right = personal.replay(test.epochs).predictions == test.y
    assert right.mean() > personal.score(test.epochs, test.y) - 0.04


@pytest.mark.parametrize(("paradigm", "margin"), [("motor-imagery", 0.03), ("ssvep", 0.075)])
def test_a_newcomers_blocks_are_not_taken_for_drift(lab, paradigm, margin):
    """These people have no drift and the cohort's centre, so a fixed Decoder is the ideal."""
    decoder, costs = lab.decoder(paradigm), []
    for seed in range(20, 24):
        person = lab.simulate(paradigm, seed)
        order = np.argsort(person.y, kind="stable")
        person = person[order if seed % 2 else order[::-1]]
        replayed, fixed = (
            loss(found, decoder, person.y)
            for found in (
                decoder.replay(person.epochs).probabilities,
                decoder.predict_proba(person.epochs),
            )
        )
        costs.append(replayed - fixed)
    assert np.mean(costs) < margin


def test_the_resulting_decoder_is_no_bolder_than_a_calibrated_one(lab):
    decoder = lab.fit_on([lab.simulate("motor-imagery", s, strength=0.4) for s in range(3)])
    person = lab.simulate("motor-imagery", 13, 60, strength=1.5)
    replayed = decoder.replay(person.epochs, person.y).decoder
    tracked = replayed._progress
    assert tracked.reliability.slope > 1.1
    unscaled = tracked.learner.personal(1.0)._subjects[0].rules.weights
    assert_allclose(replayed._fitted.model._subjects[0].rules.weights, unscaled)


def test_labels_overturn_a_cohort_that_is_wrong_for_this_person(lab):
    decoder, person = lab.decoder("motor-imagery"), lab.simulate("motor-imagery", 10, 80)
    swapped = np.where(person.y == "left", "right", "left")
    assert np.mean(decoder.replay(person.epochs, swapped).predictions[40:] == swapped[40:]) > 0.8


def test_the_state_does_not_grow(lab, tmp_path):
    person, sizes = lab.simulate("motor-imagery", 11, 120), []
    personal = lab.decoder("motor-imagery")
    for _ in range(2):
        personal = personal.replay(person.epochs).decoder
        personal.save(tmp_path / "person.bcimtl")
        sizes.append((tmp_path / "person.bcimtl").stat().st_size)
    assert sizes[1] < 1.02 * sizes[0]


def test_sessions_fewer_channels_and_dead_trials(lab):
    decoder, person = lab.decoder("motor-imagery"), lab.simulate("motor-imagery", 12, 40)

    def flatten(x):
        x[[0, 25]] = 0

    epochs = person.changed(flatten).epochs.pick(["C3", "Cz", "C4", "Pz"])
    replay = decoder.replay(epochs, sessions=["Monday"] * 20 + ["Friday"] * 20)
    assert_allclose(replay.probabilities[[0, 25]], 0.5)
    assert np.mean(replay.predictions == person.y) > 0.75
    assert replay.decoder.score(epochs[:20], person.y[:20], sessions="Monday") > 0.75
    assert decoder.replay([]).probabilities.shape == (0, 2)


@pytest.mark.parametrize(
    ("paradigm", "arguments", "message"),
    [
        ("ssvep", {"confidence": 95}, "between 0 and 1"),
        ("ssvep", {"confidence": "high"}, "between 0 and 1"),
        ("motor-imagery", {"confidence": 0.9}, "decoded whole"),
        ("erp", {"confidence": 0.9}, "selections= and stimuli="),
        ("erp", {"selections": [1] * 12}, "both selections= and stimuli="),
        ("ssvep", {"selections": [1] * 12, "stimuli": range(12)}, "'erp' paradigm"),
        ("erp", {"y": ["other"] * 5}, "12"),
        ("erp", {"y": ["left"] * 12}, "left"),
    ],
)
def test_bad_arguments_are_named(lab, paradigm, arguments, message):
    with pytest.raises(InputError, match=message):
        lab.decoder(paradigm).replay(lab.simulate(paradigm, 0, 12).epochs, **arguments)


def test_known_stimuli_are_not_enough_to_replay(lab):
    with pytest.raises(NotFittedError):
        lab.unfitted("ssvep").replay(lab.simulate("ssvep", 0, 12).epochs)
