"""Continuous recordings: causality, the idle state, commands and their score."""

import mne
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import resample_poly

from bcimtl import Decoder, InputError, score_commands
from bcimtl.data import Signals
from bcimtl.data.datasets.simulation import shaped_noise
from bcimtl.decoding.continuous import issue_commands
from bcimtl.features.base import Session
from bcimtl.paradigms.rhythms import Rhythms

NAMES, SFREQ = ["C3", "Cz", "C4", "P3", "Pz", "P4"], 128
EVENTS = {"left": "left", "right": "right"}


def recording(seed, labels, length=3, rest=4):
    """Each task weakens the rhythm of the opposite side, and rest follows it."""
    rng, onsets = np.random.default_rng(seed), rest + (length + rest) * np.arange(len(labels))
    n_times = SFREQ * (onsets[-1] + length + rest)
    frequencies = np.fft.rfftfreq(n_times, 1 / SFREQ)
    rhythms = shaped_noise(rng, np.exp(-((frequencies - 11) ** 2) / 8), 2, n_times)
    for onset, label in zip(onsets, labels, strict=True):
        if label in EVENTS:
            rhythms[int(label == "left"), SFREQ * onset : SFREQ * (onset + length)] *= 0.25
    data = (np.eye(6) + 0.3) @ shaped_noise(rng, frequencies.clip(min=1) ** -0.5, 6, n_times)
    data[[0, 2]] += 1.5 * rhythms
    raw = mne.io.RawArray(1e-5 * data, mne.create_info(NAMES, SFREQ, "eeg"), verbose="error")
    return raw.set_annotations(mne.Annotations(onsets, length, labels))


def fitted(classes):
    raw = recording(0, classes * 25)
    epochs = mne.Epochs(raw, tmin=0.5, tmax=2.5, baseline=None, verbose="error")
    return Decoder().fit(epochs, raw.annotations.description)


def with_data(raw, data, sfreq=SFREQ):
    info = mne.create_info(raw.ch_names, sfreq, "eeg")
    return mne.io.RawArray(data, info, verbose="error").set_annotations(raw.annotations)


@pytest.fixture(scope="module")
def person():
    return fitted(["left", "right"])


@pytest.fixture(scope="module")
def raw():
    return recording(1, ["left", "right", "right", "left"] * 2)


@pytest.mark.parametrize("classes", [["left", "right"], ["left", "rest", "right"]])
def test_commands_follow_the_tasks(classes, raw):
    decoder = fitted(classes)
    table = decoder.scan(raw)
    assert list(table) == ["time", *classes, "command"]
    np.testing.assert_allclose(np.diff(table["time"]), 0.1)
    np.testing.assert_allclose(table[classes].sum(axis=1), 1)
    score = score_commands(table, raw, EVENTS)
    assert (score.hits, score.false_commands) == (8, 0)
    assert 1 < score.delay < 3


def test_rest_gives_far_fewer_commands_than_sliding_epochs_would(person):
    rest = recording(2, ["rest"] * 26)  # three minutes
    windows = np.lib.stride_tricks.sliding_window_view(rest.get_data(), 257, axis=1)[:, ::32]
    plain = person.predict_proba(windows.swapaxes(0, 1))
    n_plain = np.sum(issue_commands(np.arange(len(plain)) / 4, plain, 0.75, 0.625, 0.5, 2) >= 0)
    assert person.scan(rest, 0.25)["command"].count() < min(3, n_plain / 5)


def test_a_long_command_repeats_only_if_asked_and_is_not_taken_for_drift(person):
    held = recording(3, ["left"], length=90)
    assert 30 <= person.scan(held, 0.25, repeat=True)["command"].count() <= 46  # one in 2 s
    table = person.scan(held, 0.25)
    assert set(table["command"].dropna()) == {"left"}
    assert table["command"].count() <= 4
    assert table.query("80 < time < 94")["left"].median() > 0.9


@pytest.mark.parametrize("factor", [1, 4])
@pytest.mark.parametrize("value", [1e-2, 0, np.nan])
def test_no_row_depends_on_a_later_sample(person, raw, factor, value):
    data = resample_poly(raw.get_data(stop=20 * SFREQ), factor, 1, axis=1)
    short = raw.copy().crop(0, 19.9)
    before = person.scan(with_data(short, data, factor * SFREQ), 0.25)
    data[:, 12 * factor * SFREQ + 1 :] *= value
    after = person.scan(with_data(short, data, factor * SFREQ), 0.25)
    cropped = person.scan(with_data(short, data, factor * SFREQ).crop(0, 12), 0.25)
    early = before["time"] <= 12
    for other in after[early], cropped:
        pd.testing.assert_frame_equal(other, before[early], rtol=1e-9)
    assert not np.allclose(after["left"], before["left"])


def test_rate_unit_offset_and_first_sample_do_not_matter(person, raw):
    expected = person.scan(raw, 0.25)
    data = 1e6 * resample_poly(raw.get_data(), 8, 1, axis=1) + 25_000
    found = person.scan(with_data(raw, data, 8 * SFREQ), 0.25)
    assert np.corrcoef(found["left"], expected["left"])[0, 1] > 0.95
    late = raw.copy().crop(8)
    assert score_commands(person.scan(late), late, EVENTS)[:2] == (7, 7)


def test_projectors_apply_and_the_recording_is_unchanged(person, raw):
    waiting = raw.copy().crop(0, 20).set_eeg_reference(projection=True, verbose="error")
    applied = with_data(waiting, waiting.get_data() - waiting.get_data().mean(axis=0))
    pd.testing.assert_frame_equal(person.scan(waiting), person.scan(applied), atol=1e-6)
    assert not waiting.proj


@pytest.mark.parametrize(("name", "length"), [("BAD_blink", 1), ("EDGE boundary", 0)])
def test_no_window_crosses_a_pause_or_a_bad_stretch(person, raw, name, length):
    broken = raw.copy().crop(0, 15)
    broken.annotations.append(6.05, length, name)
    table = person.scan(broken)
    unseen = table["time"].between(6.05, 8 + length)
    assert (table["left"][unseen] == 0.5).all()
    assert (table["left"][~unseen] != 0.5).all()


def test_fewer_channels_and_a_newcomer_can_be_scanned(lab, person, raw):
    assert score_commands(person.scan(raw.copy().pick(["C3", "C4"])), raw, EVENTS).hits >= 6
    assert score_commands(lab.decoder("motor-imagery").scan(raw), raw, EVENTS).hits >= 4


def test_flicker_is_scanned_with_its_rest_class(lab):
    new = lab.simulate("ssvep", 50, 24)
    personal = lab.decoder("ssvep").adapt(new.epochs, new.y)
    data = np.hstack(lab.simulate("ssvep", 50, 24, strength=0).epochs.get_data())
    data[6, 1280:1792] += 1e-5 * np.sin(2 * np.pi * 17 * np.arange(512) / 128)
    table = personal.scan(mne.io.RawArray(data, new.epochs.info, verbose="error")).dropna()
    assert table["command"].tolist() == ["fast"]
    assert 10.5 < table["time"].item() < 12.5


@pytest.mark.parametrize("n_lost", [0, 1, 3])
def test_features_without_summaries_are_the_same(n_lost):
    rng = np.random.default_rng(0)
    signals = Signals(rng.standard_normal((20, 16, 144)), 72.0, list("abcdefghijklmnop"), 0.0)
    codes = np.arange(20) % 2
    features = Rhythms.plan([Session(signals, codes)], (8, 30))
    features = features.with_lessons([features.lesson(features.reduce(signals), codes, 2, 1)])
    own, _ = features.calibrate(features.reduce(signals), codes, features.cohort_reference, 4)
    lost = np.linalg.qr(rng.standard_normal((16, n_lost)))[0]
    signals.data[::2] -= lost @ lost.T @ signals.data[::2]
    for reference in own, features.cohort_reference:
        expected = features.apply_reference(features.reduce(signals), reference)
        np.testing.assert_allclose(features.extract(signals, reference), expected, atol=1e-5)


def test_a_command_needs_its_dwell_and_comes_once():
    left = np.array([0, 1, 1, 0, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1]) * 0.9
    right = np.array([0] * 9 + [1] * 4 + [0] * 4) * 0.9
    commands = issue_commands(np.arange(17), np.column_stack([left, right]), 0.8, 0.5, 2, 0)
    assert {row: c for row, c in enumerate(commands) if c >= 0} == {6: 0, 11: 1, 16: 0}
    wavering = [[0.9], [0.7], [0.9], [0.5], [0.9]]
    assert issue_commands(range(5), wavering, 0.8, 0.5, 0, 0).tolist() == [0, -1, -1, -1, 0]


@given(st.lists(st.floats(0, 1), max_size=60), st.integers(0, 4), st.integers(0, 9))
def test_commands_keep_their_dwell_and_their_distance(values, dwell, pause):
    both = np.column_stack([values, 1 - np.array(values)])
    commands = issue_commands(np.arange(len(both)), both, 0.6, 0.55, dwell, pause)
    rows = np.flatnonzero(commands >= 0)
    assert (np.diff(rows) >= pause).all()
    for row in rows:
        assert row >= dwell
        assert (both[row - dwell : row + 1, commands[row]] > 0.6).all()


def test_the_score_of_commands_counted_by_hand(raw):
    # The trials are left at 4 s, right at 11 s and 18 s, and left at 25 s; each lasts 3 s.
    issued = {2: "left", 5: "left", 6: "left", 12: "left", 14.4: "right", 21.6: "right", 30: None}
    table = pd.DataFrame({"time": list(issued), "command": list(issued.values())})
    assert score_commands(table, raw, EVENTS) == pytest.approx((8, 2, 0.25, 4, 4, 2.2))
    assert score_commands(table, raw, EVENTS, duration=1, grace=0).hits == 1
    assert np.isnan(score_commands(table[:0], raw, EVENTS).delay)
    with pytest.raises(InputError, match="Unknown class 'up'"):
        score_commands(table.assign(left=0.5), raw, {"left": "up"})
    instants = raw.copy().set_annotations(mne.Annotations([4], 0, "left"))
    with pytest.raises(InputError, match="Give duration"):
        score_commands(table, instants, {"left": "left"})


def test_bad_input_is_named(lab, person, raw):
    for settings, message in [
        ({"step": 0.001}, "step must be at least one sample"),
        ({"step": np.nan}, "step must be"),
        ({"threshold": 80}, "threshold must be a number from 0 to below 1"),
        ({"dwell": -1}, "dwell must be"),
        ({"idle": "nap"}, "idle must be one of the classes"),
    ]:
        with pytest.raises(InputError, match=message):
            person.scan(raw, **settings)
    for other, message in [
        (raw.get_data(), "mne.io.Raw, and not a ndarray"),
        (raw.copy().crop(0, 1), "The recording lasts 1 s"),
        (raw.copy().rename_channels(lambda name: f"x{name}x"), "none of the model's channels"),
        (with_data(raw, np.nan * raw.get_data()), "not a number"),
    ]:
        with pytest.raises(InputError, match=message):
            person.scan(other)
    with pytest.raises(InputError, match="when each stimulus began"):
        lab.decoder("erp").scan(raw)
