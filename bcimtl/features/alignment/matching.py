"""Which of a recording's channels stands for which of a model's: by name, or else by position."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from bcimtl.data.channels import channel_key, has_montage
from bcimtl.data.positions import Positions, directions
from bcimtl.data.trials import Signals
from bcimtl.errors import listing
from bcimtl.storage import stored

_SAME_PLACE = 0.02  # head radii, or about 2 mm


@dataclass(frozen=True)
class ChannelMatch:
    """How a recording's channels serve a model. Printing it gives a sentence.

    Attributes
    ----------
    by_name, by_position : for each of the model's channels that was matched so, the recording's.
    unobserved : the model's channels that the recording lacks.
    unused : the recording's channels that the model does not read.
    """

    by_name: dict[str, str]
    by_position: dict[str, str]
    unobserved: list[str]
    unused: list[str]

    @property
    def pairs(self) -> dict[str, str]:
        """The recording's channel for each of the model's that has one."""
        return self.by_name | self.by_position

    def __str__(self) -> str:
        moved = [f"{own} as {name}" for name, own in self.by_position.items()]
        groups = {
            "matched by position": moved,
            "unobserved": self.unobserved,
            "unused": self.unused,
        }
        others = (
            f"; {len(each)} {kind} ({listing(each)})" for kind, each in groups.items() if each
        )
        return f"Channels: {len(self.by_name)} matched by name{''.join(others)}."


@stored("features/cap")
@dataclass(frozen=True)
class Cap:
    """A model's channels and where they lie."""

    names: list[str]
    directions: NDArray  # (n_channels, 3) unit vectors; NaN where unknown
    pinned: dict[str, str] | None = None  # once calibrated: the person's name for each channel
    reach: float = 0.65  # radians, about 6 cm: a little less than a step of the 10-20 system
    smoothness: float = 0.8  # the length, in head radii, over which the scalp's potential is alike

    @classmethod
    def of(cls, names: Sequence[str], positions: Positions | None = None) -> Self:
        """The channels at these positions, or else where their names place them."""
        return cls(list(names), directions(names, positions))

    def match(self, part: Signals) -> ChannelMatch:
        """Pair the channels, each at most once.

        Positions are used only for another kind of cap, which shares under half of its names.
        Otherwise a bad electrode would be replaced by its neighbour, whose signal is not the same.
        """
        own = list(part.ch_names)
        if pairs := self._as_pinned(own):
            named = {n: o for n, o in pairs.items() if channel_key(n) == channel_key(o)}
        else:
            named = _namesakes({name: name for name in self.names}, own)
            named = named if self._agree(named, part) else {}
            is_other_kind = 2 * len(named) < min(len(own), len(self.names))
            pairs = named | (self._nearest(named, part) if is_other_kind else {})
        used = set(pairs.values())
        return ChannelMatch(
            named,
            {name: each for name, each in pairs.items() if name not in named},
            [name for name in self.names if name not in pairs],
            [name for name in own if name not in used],
        )

    def read(self, part: Signals, match: ChannelMatch, x: NDArray) -> NDArray:
        """Map trials (n, n_own_channels, n_times) to these channels; unobserved ones are zero.

        Where a channel's partner lies elsewhere, the signal is interpolated from all the trial's
        channels that vary.
        """
        if [match.by_name.get(name) for name in self.names] == list(part.ch_names):
            return x.astype(float, copy=False)
        places = np.array([self.names.index(name) for name in match.pairs])
        picks = np.array([part.ch_names.index(own) for own in match.pairs.values()])
        found = np.zeros((len(x), len(self.names), x.shape[2]))
        found[:, places] = x[:, picks]
        if not match.by_position:
            return found
        own = directions(part.ch_names, part.positions)
        is_moved = np.linalg.norm(self.directions[places] - own[picks], axis=1) > _SAME_PLACE
        usable = (np.ptp(x, axis=2) > 0) & np.isfinite(own).all(axis=1)
        for state in np.unique(usable, axis=0):
            rows = np.flatnonzero((usable == state).all(axis=1))
            if len(moved := places[is_moved & state[picks]]):
                weights = self._interpolation(own[state], self.directions[moved])
                found[np.ix_(rows, moved)] = weights @ x[rows][:, state]
        return found

    def _interpolation(self, known: NDArray, wanted: NDArray) -> NDArray:
        """Ordinary kriging's weights (n_wanted, n_known), under a Matérn 3/2 covariance.

        They sum to 1, so the reference stays the same.
        """
        distances = cdist(known, np.vstack([known, wanted])) / self.smoothness
        covariances = np.pad(
            (1 + distances) * np.exp(-distances), ((0, 1), (1, 0)), constant_values=1
        )
        covariances[-1, 0] = 0
        system, targets = np.split(covariances, [len(known) + 1], axis=1)
        return np.linalg.lstsq(system, targets)[0][1:].T

    def _as_pinned(self, own: Sequence[str]) -> dict[str, str]:
        """The pairs of the person's calibration, unless this is another kind of cap."""
        if not self.pinned or has_montage(list(self.pinned.values())) != has_montage(own):
            return {}
        is_renamed = any(channel_key(n) != channel_key(o) for n, o in self.pinned.items())
        others = {} if is_renamed else {name: name for name in self.names}
        return _namesakes(others | {n: o for n, o in self.pinned.items() if n in self.names}, own)

    def _angles(self, part: Signals) -> NDArray:
        """(n_channels, n_own_channels) in radians; NaN where a position is unknown."""
        cosines = self.directions @ directions(part.ch_names, part.positions).T
        return np.arccos(cosines.clip(-1, 1))

    def _agree(self, pairs: Mapping[str, str], part: Signals) -> bool:
        """Whether the same names mean the same places. BioSemi's C3 is on the forehead."""
        if not pairs or (list(part.ch_names) == self.names and part.positions is None):
            return True
        if _has_montage(tuple(self.names)) and _has_montage(tuple(part.ch_names)):
            return True
        rows = [self.names.index(name) for name in pairs]
        angles = self._angles(part)[rows, [part.ch_names.index(own) for own in pairs.values()]]
        return bool(np.sum(angles > self.reach / 2) <= np.sum(angles <= self.reach / 2))

    def _nearest(self, taken: Mapping[str, str], part: Signals) -> dict[str, str]:
        """Pair the remaining channels so that their squared distances are least."""
        costs = np.nan_to_num(self._angles(part) / self.reach, nan=1).clip(max=1) ** 2
        costs[np.isin(self.names, list(taken))] = 1
        costs[:, np.isin(part.ch_names, list(taken.values()))] = 1
        pairs = zip(*linear_sum_assignment(costs), strict=True)
        return {self.names[i]: part.ch_names[j] for i, j in pairs if costs[i, j] < 1}


_has_montage = lru_cache(maxsize=32)(has_montage)  # A cohort asks about one cap many times.


def channel_keys(names: Sequence[str]) -> list[str]:
    """What identifies each channel. `C3-A1` and `C3-A2` keep their full names."""
    keys = [channel_key(name) for name in names]
    counts = Counter(keys)
    return [key if counts[key] == 1 else name for key, name in zip(keys, names, strict=True)]


def _namesakes(wanted: Mapping[str, str], own: Sequence[str]) -> dict[str, str]:
    """For each key of `wanted`, the channel of `own` that spells its value in any way."""
    if set(wanted.values()) <= set(own):
        return dict(wanted)
    index = dict(zip(channel_keys(own), own, strict=True))
    keys = channel_keys(list(wanted.values()))
    found = (
        (name, value if value in own else index.get(key))
        for (name, value), key in zip(wanted.items(), keys, strict=True)
    )
    return {name: each for name, each in found if each is not None}
