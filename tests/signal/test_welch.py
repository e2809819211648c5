import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import welch

from bcimtl import InputError
from bcimtl.signal import band_power


def test_a_sine_has_half_its_squared_amplitude_in_its_band():
    x = 3 * np.sin(2 * np.pi * 10 * np.arange(640) / 160)
    assert_allclose(band_power(x, 160, [(8, 13), (13, 30)]), [4.5, 0], atol=1e-9)


def test_matches_scipy_across_batches():
    x = np.random.default_rng(0).standard_normal((30, 21, 481))
    _, psd = welch(x, 160, "hamming", nperseg=80)
    expected = 2 * np.stack([psd[..., 4:7].sum(-1), psd[..., 7:15].sum(-1)], axis=-1)
    assert_allclose(band_power(x, 160, [(8, 14), (14, 30)], segment=0.5), expected)


@given(st.integers(2, 90), st.integers(2, 120))
def test_matches_scipy_for_any_lengths_from_0_to_the_nyquist_frequency(n_segment, n_times):
    x = 5 + np.random.default_rng(n_times).standard_normal(n_times)
    n_fft = min(n_segment, n_times)
    freqs, psd = welch(x, 64, "hamming", nperseg=n_fft)
    expected = psd[2 * np.arange(len(freqs)) < n_fft].sum() * 64 / n_fft
    assert_allclose(band_power(x, 64, [(0, 32)], segment=n_segment / 64), [expected])


@pytest.mark.parametrize(
    ("bands", "cause"),
    [([(8.1, 8.2)], "1 Hz apart"), ([(30, 8)], "must rise"), ([(8, 90)], "80 Hz"), ("mu", "pairs")],
)
def test_bad_bands(bands, cause):
    with pytest.raises(InputError, match=cause):
        band_power(np.ones(320), 160, bands)
