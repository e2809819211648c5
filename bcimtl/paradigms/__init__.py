"""The paradigms that a Decoder knows. Each is one file here, and one entry of `PARADIGMS`."""

from collections.abc import Mapping
from typing import Any

from bcimtl.errors import InputError, suggest
from bcimtl.paradigms.base import Paradigm
from bcimtl.paradigms.evoked import EvokedPotentials
from bcimtl.paradigms.flicker import SteadyState
from bcimtl.paradigms.graded import GRADED_PARADIGMS
from bcimtl.paradigms.locked import CodeModulated, LockedSteadyState
from bcimtl.paradigms.rhythms import MentalTask, MotorImagery

PARADIGMS: dict[str, type[Paradigm]] = {
    kind.name: kind
    for kind in (MotorImagery, EvokedPotentials, SteadyState, CodeModulated, MentalTask)
}

__all__ = ["GRADED_PARADIGMS", "PARADIGMS", "Paradigm", "make_paradigm"]


def make_paradigm(name: Any, band: Any = None, **stimuli: Any) -> Paradigm:
    """The paradigm of this name, with its settings checked.

    `stimuli` are settings that only some paradigms have, such as `frequencies`; None means unset.
    """
    if not isinstance(name, str) or name not in PARADIGMS:
        raise InputError(f"Unknown paradigm {name!r}. {suggest(name, PARADIGMS)}")
    kind = PARADIGMS[name]
    given = [setting for setting, value in stimuli.items() if value is not None]
    is_by_label = isinstance(stimuli.get("frequencies"), Mapping) or {"phases", "frame_rate"} & {
        *given
    }
    if kind is SteadyState and is_by_label:
        kind = LockedSteadyState
    for setting in given:
        if setting not in kind.stimulus_settings:
            owners = CodeModulated, LockedSteadyState
            owner = next(each.name for each in owners if setting in each.stimulus_settings)
            raise InputError(f"{setting} is for the {owner!r} paradigm, not for {name!r}.")
    return kind.from_settings(band, {name: stimuli.get(name) for name in kind.stimulus_settings})
