import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy import signal
from statsmodels.regression.linear_model import burg as statsmodels_burg

from bcimtl import InputError
from bcimtl.signal import burg, burg_psd


def test_known_answer_keeps_the_mean():
    coefs, variance = burg([1, 2, 3, 4, 5], order=2)
    assert_allclose(coefs, [1.8639053, -0.9571006], atol=1e-7)
    assert_allclose(variance, 11 * (1 - (20 / 21) ** 2) * (1 - 0.9571006**2), rtol=1e-5)


@given(st.integers(0, 999), st.integers(1, 10), st.integers(24, 300), st.integers(-12, 6))
def test_matches_statsmodels_at_any_scale(seed, order, n_times, exponent):
    x = np.random.default_rng(seed).standard_normal((2, 3, n_times)).cumsum(axis=-1)
    coefs, variance = burg(x * 10.0**exponent, order)
    expected = np.apply_along_axis(lambda row: statsmodels_burg(row, order, False)[0], -1, x)
    assert_allclose(coefs, expected, atol=1e-8)
    assert variance.shape == (2, 3)


def test_signals_in_a_batch_do_not_affect_each_other():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((500, 125)) * 10.0 ** rng.integers(-20, 20, (500, 1))
    before = x.copy()
    assert_allclose(burg(x)[0], [burg(row)[0] for row in x], atol=1e-12)
    assert np.array_equal(x, before)


@given(arrays(float, st.integers(8, 30), elements=st.integers(-3, 3)))
def test_flat_and_exactly_predictable_signals_give_finite_spectra(x):
    psd = burg_psd(x, 100, [0, 10, 50])
    assert np.isfinite(psd).all()
    assert (psd >= 0).all()


def test_spectrum_matches_the_true_process_and_integrates_to_the_power():
    x = signal.lfilter([1], [1, -1.2, 0.6], np.random.default_rng(0).normal(0, 2, 200_000))
    freqs = np.arange(501) * 0.1
    _, response = signal.freqz([1], [1, -1.2, 0.6], freqs, fs=100)
    psd = burg_psd(x, 100, freqs, order=2)
    assert_allclose(psd[1:-1], 2 * 4 / 100 * np.abs(response[1:-1]) ** 2, rtol=0.05)
    assert_allclose(psd.sum() * 0.1, np.mean(x**2), rtol=1e-9)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: burg([1, np.nan, 3, 4], 1), "NaN"),
        (lambda: burg([1, 2, 3], 3), "more than 3 samples"),
        (lambda: burg([1, 2, 3], 1.5), "whole number"),
        (lambda: burg_psd(np.ones(20), 100, [51]), "0 to 50 Hz"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
