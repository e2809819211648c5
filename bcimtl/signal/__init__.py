"""Array functions. Time is the last axis, and any leading axes are kept."""

from bcimtl.signal.autoregression import burg, burg_psd
from bcimtl.signal.fir import fir_lowpass
from bcimtl.signal.welch import band_power
from bcimtl.signal.windows import sliding_windows

__all__ = ["band_power", "burg", "burg_psd", "fir_lowpass", "sliding_windows"]
