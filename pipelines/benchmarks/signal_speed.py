"""The signal functions and features beside the libraries, on one thread.

python pipelines/benchmarks/signal_speed.py
"""

import timeit
from collections.abc import Callable

import numpy as np
from mne.time_frequency import psd_array_welch
from numpy.typing import NDArray
from pyriemann.estimation import Covariances
from pyriemann.tangentspace import TangentSpace as PyRiemannTangentSpace
from scipy import signal
from statsmodels.regression.linear_model import burg as statsmodels_burg
from threadpoolctl import threadpool_limits

from bcimtl.features import TangentSpace
from bcimtl.signal import band_power, burg, fir_lowpass


def race(
    name: str,
    ours: Callable[[], NDArray],
    peer: Callable[[], NDArray],
    goal: float,
    repeats: int = 25,
) -> None:
    """Check that both agree, then print each one's best time of several, taken in turns."""
    np.testing.assert_allclose(ours(), peer(), atol=1e-6)
    times = [[timeit.timeit(f, number=1) for f in (ours, peer)] for _ in range(repeats)]
    our_time, peer_time = np.min(times, axis=0)
    ratio = peer_time / our_time
    print(
        f"{name:34}{1e3 * our_time:9.1f}{1e3 * peer_time:9.1f}{ratio:8.2f}×"
        f"{goal:6g}× {'met' if ratio >= goal else 'MISSED'}"
    )


def main() -> None:
    """Race on half-second windows at 250 Hz, and on one PhysioNet subject's epochs."""
    rng = np.random.default_rng(0)
    windows = rng.standard_normal((100_000, 125))
    epochs = rng.standard_normal((21, 21)) @ rng.standard_normal((45, 21, 481))

    def mne_band_power() -> NDArray:
        psd, _ = psd_array_welch(epochs, 160, 8, 29, n_fft=160, n_overlap=80, verbose="error")
        return np.stack([psd[..., :5].sum(axis=-1), psd[..., 5:].sum(axis=-1)], axis=-1)

    print(f"{'':34}{'ours ms':>9}{'peer ms':>9}{'speed':>9}{'goal':>7}")
    race(
        "Burg AR(6) / statsmodels",
        lambda: burg(windows, 6)[0],
        lambda: np.array([statsmodels_burg(window, 6, demean=False)[0] for window in windows]),
        goal=30,
        repeats=3,
    )
    race(
        "Band power / MNE",
        lambda: band_power(epochs, 160, [(8, 13), (13, 30)]),
        mne_band_power,
        goal=0.9,
    )
    race(
        "Tangent space / pyRiemann",
        lambda: TangentSpace().fit_transform(epochs),
        lambda: PyRiemannTangentSpace().fit_transform(Covariances("oas").transform(epochs)),
        goal=0.9,
    )
    race(
        "FIR, causal / SciPy lfilter",
        lambda: fir_lowpass(epochs, 160, 4, phase="causal"),
        lambda: signal.lfilter(signal.firwin(36, 4, fs=160), 1, epochs),
        goal=0.9,
    )
    race(
        "FIR, both ways / SciPy filtfilt",
        lambda: fir_lowpass(epochs, 160, 4, phase="zero-double"),
        lambda: signal.filtfilt(signal.firwin(36, 4, fs=160), 1, epochs),
        goal=0.9,
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
