"""Channel names, whichever way an amplifier spells them."""

import re
from collections.abc import Sequence

import mne

from bcimtl.errors import InputError, listing, suggest

_OLD_NAMES = {"t3": "t7", "t4": "t8", "t5": "p7", "t6": "p8"}
_NOT_BRAIN = re.compile(r"ECG|EKG|EOG|EMG", re.IGNORECASE)


def tidy(name: str) -> str:
    """A name without its padding, type prefix or reference suffix: `EEG Fp1-REF` is `Fp1`."""
    return re.sub(r"^EEG\s+|-REF$", "", name.strip(" ."), flags=re.IGNORECASE)


def find_channels(wanted: Sequence[str], available: Sequence[str]) -> list[int]:
    """The index in `available` of each wanted channel."""
    keys = [_key(name) for name in available]
    found = []
    for name in wanted:
        matches = [index for index, key in enumerate(keys) if key == _key(name)]
        if not matches:
            raise InputError(f"Unknown channel {name!r}. {suggest(name, map(tidy, available))}")
        if len(matches) > 1 and name not in available:
            raise InputError(f"Channel {name!r} could be {listing(available[i] for i in matches)}.")
        index = available.index(name) if len(matches) > 1 else matches[0]
        if index in found:
            raise InputError(f"Channel {name!r} is listed twice.")
        found.append(index)
    return found


def pick_channels(info: mne.Info, wanted: Sequence[str] | None) -> tuple[list[int], list[str]]:
    """The indices and names of the wanted channels, or else of the good EEG channels."""
    if wanted is not None:
        return find_channels(wanted, info["ch_names"]), list(wanted)
    # Many formats type every channel as EEG, and a decoder would gladly use the eyes or heart.
    typed_eeg = mne.pick_types(info, eeg=True, csd=True, ecog=True, seeg=True, exclude="bads")
    picks = [int(i) for i in typed_eeg if not _NOT_BRAIN.search(info["ch_names"][i])]
    if not picks:
        raise InputError(f"None of {listing(info['ch_names'])} is a good EEG channel.")
    return picks, [tidy(info["ch_names"][i]) for i in picks]


def _key(name: str) -> str:
    key = tidy(name).casefold()
    return _OLD_NAMES.get(key, key)
