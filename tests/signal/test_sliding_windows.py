import numpy as np
import pytest

from bcimtl import InputError
from bcimtl.signal import sliding_windows


def test_a_fractional_step_does_not_drift():
    windows = sliding_windows(np.arange(2500), 250, length=0.5, step=0.25)
    assert windows.shape == (39, 125)
    assert np.abs(windows[:, 0] - 62.5 * np.arange(39)).max() <= 0.5
    assert windows[-1, -1] == 2499


def test_a_window_longer_than_the_signal_is_refused():
    with pytest.raises(InputError, match=r"whole epoch \(1 s\)"):
        sliding_windows(np.ones(100), 100, length=2, step=1)
