import numpy as np
import pytest
from numpy.testing import assert_allclose

from bcimtl import InputError
from bcimtl.signal import fir_lowpass

TIMES = np.arange(1000) / 100


@pytest.mark.parametrize(
    ("phase", "order", "power", "delay"),
    [("causal", 35, 1, 17.5), ("zero", 35, 1, -0.5), ("zero", 36, 1, 0), ("zero-double", 35, 2, 0)],
)
def test_gain_and_delay_at_the_cutoff_match_a_windowed_sinc(phase, order, power, delay):
    lags = np.arange(order + 1) - order / 2
    taps = np.hamming(order + 1) * np.sinc(2 * 4 / 100 * lags)
    gain = taps @ np.cos(2 * np.pi * 4 / 100 * lags) / taps.sum()
    assert gain == pytest.approx(0.5, abs=0.02)
    x = np.broadcast_to(np.sin(2 * np.pi * 4 * TIMES), (2, 3, 1000))
    expected = gain**power * np.sin(2 * np.pi * 4 * (TIMES - delay / 100))
    filtered = fir_lowpass(x, 100, 4, order, phase)
    assert_allclose(filtered[1, 2, 200:-200], expected[200:-200], atol=1e-10)


@pytest.mark.parametrize("phase", ["zero", "zero-double"])
def test_an_offset_passes_to_the_edges_of_a_short_signal(phase):
    assert_allclose(fir_lowpass(np.full(20, 7), 100, 4, phase=phase), 7)


def test_bad_arguments():
    with pytest.raises(InputError, match="below 50 Hz"):
        fir_lowpass(TIMES, 100, 50)
    with pytest.raises(InputError, match="Did you mean 'causal'"):
        fir_lowpass(TIMES, 100, 4, phase="casual")
