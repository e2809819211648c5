"""One person's sessions: their units, references and calibration summaries."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bcimtl.decoding.fronts import Front
from bcimtl.decoding.preparation import Preparation, Prepared
from bcimtl.errors import InputError, listing

_OTHER_UNIT = 30  # a trial this much larger or smaller is taken to be in another unit
_COHORT_TRUST = 4  # trials that the cohort's reference is worth
_EARLIER_TRUST = 8  # the same for the person's previous session
_FEWEST_KEPT = 2 / 3  # of the channels that a session was calibrated with


class Calibrated(NamedTuple):
    """What a session's trials have established."""

    unit: float  # the usual amplitude, in the recording's unit
    channels: NDArray[np.bool_]  # (n_channels,) those of the cohort's that were recorded
    reference: Any
    n_trials: int


class Kept(NamedTuple):
    """A session's trials from `adapt`."""

    summaries: NDArray
    codes: NDArray[np.intp]


@dataclass(frozen=True)
class Person:
    """Sessions by name, in the order of recording."""

    sessions: dict[str, Calibrated] = field(default_factory=dict)
    settled: dict[str, Calibrated] = field(default_factory=dict)  # as `fit` left them
    kept: dict[str, Kept] = field(default_factory=dict)

    def with_trials(
        self, name: str, prepared: Prepared, codes: NDArray, preparation: Preparation, front: Front
    ) -> "Person":
        """With more trials of one session; `recalibrated` then brings the references up to date."""
        session = self.sessions.get(name)
        if session is None:
            session = Calibrated(usual_amplitude(prepared), prepared.channels, None, 0)
        session = session._replace(channels=session.channels & prepared.channels)
        summaries = front.reduce(preparation.signals(in_unit(prepared, session.unit)))
        # In a file's memory order, so that sums round alike after reloading.
        added = Kept(np.ascontiguousarray(summaries), codes)
        if name in self.kept:
            added = Kept(*map(np.concatenate, zip(self.kept[name], added, strict=True)))
        return replace(
            self, sessions=self.sessions | {name: session}, kept=self.kept | {name: added}
        )

    def recalibrated(self, front: Front) -> tuple["Person", dict[str, NDArray]]:
        """With each reference learned from all its kept trials, and those trials' features."""
        sessions, features = {}, {}
        start, trust = front.unseen, _COHORT_TRUST
        for name, session in self.sessions.items():
            if name in self.kept:
                n_settled = 0
                if name in self.settled:
                    start, n_settled = self.settled[name].reference, self.settled[name].n_trials
                reference, features[name] = front.calibrate(
                    *self.kept[name], start, n_settled or trust
                )
                session = session._replace(
                    reference=reference, n_trials=n_settled + len(features[name])
                )
            sessions[name] = session
            start, trust = session.reference, min(session.n_trials, _EARLIER_TRUST)
        return replace(self, sessions=sessions), features

    def settle(self) -> "Person":
        """Without the trials' summaries."""
        return Person(self.sessions, self.sessions)

    def reference(self, front: Front) -> Any:
        """That of the latest session."""
        return list(self.sessions.values())[-1].reference if self.sessions else front.unseen

    def features(
        self, name: str, prepared: Prepared, preparation: Preparation, front: Front
    ) -> NDArray:
        """Of later trials. A session that has no calibration borrows the latest one's."""
        data, reference = prepared.data, front.unseen
        if self.sessions:
            session = self.sessions.get(name) or list(self.sessions.values())[-1]
            lost = session.channels & ~prepared.channels
            if lost.sum() > (1 - _FEWEST_KEPT) * session.channels.sum() + 1e-9:
                raise InputError(
                    f"The epochs lack channel {listing(np.array(preparation.ch_names)[lost])}, "
                    "which this person was calibrated with. Calibrate on the other channels."
                )
            data, reference = in_unit(prepared, session.unit), session.reference
        return front.transform(front.reduce(preparation.signals(data)), reference)


def usual_amplitude(prepared: Prepared) -> float:
    """The median trial's, in the recording's unit."""
    return float(np.quantile(prepared.amplitudes, 0.5, method="lower"))


def in_unit(prepared: Prepared, unit: float) -> NDArray:
    """The trials at their own amplitudes, in this unit."""
    gains = prepared.amplitudes / unit
    gains = np.where(np.abs(np.log(gains)) < np.log(_OTHER_UNIT), gains, 1)
    return prepared.data * gains[:, None, None]
