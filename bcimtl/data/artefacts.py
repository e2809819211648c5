"""The channels that show eye and muscle activity, which a study's controls decode alone."""

import re
from collections.abc import Sequence

import mne

from bcimtl.data.channels import channel_key, tidy

FRONTAL = ("Fp1", "Fpz", "Fp2", "AF9", "AF7", "AF8", "AF10", "F9", "F7", "F8", "F10")
KINDS = ("frontal", "EOG", "EMG")
_MUSCLE = re.compile(r"EMG|(?<![a-z])(?:FDI|APB|ADM|ECR|EDC|FCR|FCU)(?![a-z])", re.IGNORECASE)


def artefact_kind(name: str) -> str | None:
    """One of `KINDS`, if a channel's name says that it is near the eyes or on a muscle."""
    if "EOG" in name.upper():
        return "EOG"
    if _MUSCLE.search(name):
        return "EMG"
    return "frontal" if tidy(name) in FRONTAL else None


def unused_artefact_channels(
    info: mne.Info, names: Sequence[str], used: Sequence[str]
) -> dict[str, int]:
    """The indices of such channels beyond the `used` ones, under names that tell their kind."""
    taken, found = set(map(channel_key, used)), {}
    for index, (name, kind) in enumerate(zip(names, info.get_channel_types(), strict=True)):
        if channel_key(name) in taken or info["ch_names"][index] in info["bads"]:
            continue
        if kind in ("eog", "emg") and artefact_kind(name) != kind.upper():
            found[f"{kind.upper()} {name}"] = index
        elif artefact_kind(name):
            found[tidy(name) if artefact_kind(name) == "frontal" else name] = index
    return found
