"""Subjects' maps against plain averages and SciPy's spectra."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import spectrogram

from bcimtl.data import Signals
from bcimtl.effects.gathering import gather_maps, widened_cap
from bcimtl.effects.measures import plan_measure
from bcimtl.features.alignment.matching import Cap


def maps_of(parts, kind, band=(8, 30), lines=()):
    """Each part is a subject, whose trials alternate between two classes."""
    cohort = [([part], np.arange(len(part.data)) % 2) for part in parts]
    cap = widened_cap(Cap.of(parts[0].ch_names), parts)
    measure = plan_measure(kind, band, lines, parts)
    return gather_maps(cohort, np.arange(len(parts)), np.arange(2), cap, measure)


@given(st.sampled_from([100, 128, 250, 500, 512.5, 1000]), st.floats(-0.3, -0.2))
def test_a_peak_keeps_its_height_and_time_at_any_rate(sfreq, tmin):
    def person(sfreq, tmin):
        wave = peak(tmin + np.arange(round(2 * sfreq)) / sfreq)
        return Signals(1e-6 * np.tile(wave, (4, 1, 1)), sfreq, ["Pz"], tmin)

    def peak(times):
        return 5 * np.exp(-0.5 * ((times - 1.08) / 0.02) ** 2)

    maps = maps_of([person(256, -0.2), person(sfreq, tmin)], "waveform")
    assert maps.unit == "µV"
    assert np.diff(maps.times).max() < 0.0101
    assert_allclose(maps.means, np.broadcast_to(peak(maps.times), maps.means.shape), atol=0.02)


def test_large_offsets_are_removed_by_the_baseline():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20, 1, 50))
    drifting = Signals(X + rng.normal(1e4, 100, (20, 1, 1)), 100, ["Pz"], -0.1)
    expected = (X - X[..., :10].mean(axis=2, keepdims=True))[1::2].mean(axis=0)
    assert_allclose(maps_of([drifting], "waveform").means[0, 1, :, 0], expected, atol=1e-4)


@given(st.sampled_from([1e-12, 1e-5, 1, 1e9]), st.floats(-1e4, 1e4))
def test_differences_of_power_are_scipys_in_any_unit(scale, offset):
    X = np.random.default_rng(0).standard_normal((6, 1, 256))
    maps = maps_of([Signals(scale * (X + offset), 128, ["C3"], 0)], "spectrogram")
    taper = np.hanning(66)[1:-1]
    frequencies, times, power = spectrogram(X, 128, taper, noverlap=32, detrend="linear")
    decibels = 10 * np.log10(power[..., 1:] + power[..., :-1])[:, :, 4:16]
    assert_allclose(maps.frequencies, frequencies[4:16])
    assert_allclose(maps.times, (times[1:] + times[:-1]) / 2)
    expected = (decibels[1::2] - decibels[::2]).mean(axis=0)
    assert_allclose(maps.means[0, 1] - maps.means[0, 0], expected, atol=2e-3)


def test_a_spectrum_holds_each_flicker_rate_and_its_harmonic():
    X = np.random.default_rng(0).standard_normal((40, 1, 500))
    X[1::2] += np.sin(2 * np.pi * 8.57 * np.arange(500) / 250)
    maps = maps_of([Signals(X, 250, ["Oz"], 0)], "spectrum", (2, 45), (8.57, 8.8))
    assert {8.57, 8.8, 17.14, 17.6} <= set(maps.frequencies)
    assert np.isnan(maps.times).all()
    assert maps.frequencies[maps.means[0, 1, 0, :, 0].argmax()] == pytest.approx(8.57)


def test_caps_are_joined_by_name_and_never_interpolated():
    X = np.random.default_rng(0).standard_normal((4, 3, 50))
    caps = ["C3", "Cz", "C4"], ["CZ", "C1", "C2"]
    maps = maps_of([Signals(X, 100, names, 0) for names in caps], "waveform")
    assert maps.ch_names == ["C3", "Cz", "C4", "C1", "C2"]
    assert maps.counts[:, 0].tolist() == [[2, 2, 2, 0, 0], [0, 2, 0, 2, 2]]
    assert_allclose(maps.means[1, 0, 1, 0], X[::2, 0].mean(axis=0), atol=1e-5)
