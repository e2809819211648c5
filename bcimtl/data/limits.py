"""The largest inputs that are accepted. Each is checked before the data are read."""

from pathlib import Path

from bcimtl.errors import InputError

MAX_CHANNELS = 2048
MAX_VALUES = 4_000_000_000  # channels × samples of a recording: 256 channels, 1 kHz, 4.3 hours
MAX_FILES = 100_000
MAX_SFREQ = 100_000.0  # Hz
MAX_FILE_BYTES = 32_000_000_000
MAX_TABLE_BYTES = 4_000_000_000
MAX_STUDY_BYTES = 1_000_000


def check_file(path: Path, limit: int = MAX_FILE_BYTES) -> None:
    """Refuse a file that is absent, empty or larger than `limit` bytes."""
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"Cannot read the file: {error.strerror}.") from None
    if not size:
        raise InputError("The file is empty; it may have been truncated while it was copied.")
    if size > limit:
        raise InputError(f"The file has {size / 1e6:,.0f} MB; the limit is {limit / 1e6:,.0f} MB.")


def check_dimensions(n_channels: int, n_samples: int) -> None:
    """Refuse a recording with too many channels or samples."""
    if n_channels > MAX_CHANNELS:
        raise InputError(f"There are {n_channels:,} channels; the limit is {MAX_CHANNELS:,}.")
    if int(n_channels) * int(n_samples) > MAX_VALUES:
        raise InputError(
            f"There are {n_channels} channels of {n_samples:,} samples; the limit is "
            f"{MAX_VALUES:,} values. Split the recording into runs."
        )
