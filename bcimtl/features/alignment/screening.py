"""Finding what has changed in a trial since calibration: an electrode, the reference or the gain.

A noisy electrode adds a signal along one channel, and another reference adds one along all of
them alike. For such a direction a, the session's precision K and a trial x, the part of the trial
that the other directions cannot predict has the relative power

    t = mean over time of (aᵀ K x)² / (aᵀ K a),

which is about the same for every direction of an unchanged trial. A direction whose t stands far
from the median channel's is unobserved. It leaves K, as K − K a aᵀ K / (aᵀ K a), and the test is
repeated. Each trial is judged alone.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bcimtl.features.alignment.base import Aligned
from bcimtl.linalg import mean_diagonal, median
from bcimtl.signal.trends import without_trend
from bcimtl.storage import stored

_NORMAL_90 = 1.645  # Nine in ten normal values lie within this many SDs.


@stored("features/baseline")
class ChannelBaseline(NamedTuple):
    """What the channels of a session's calibration were like."""

    products: NDArray  # (n_channels, n_channels): the sum of the trials' covariances of trace 1
    levels: NDArray  # (n_trials,) log amplitudes, in the recording's unit

    @classmethod
    def of(cls, completed: Aligned, earlier: Self | None) -> Self:
        """Add trials whose missing channels were filled in."""
        usable = completed.live.any(axis=1)
        own = _products(completed)
        sizes = own[usable].trace(0, 1, 2).clip(min=1e-24)
        products, levels = np.tensordot(1 / sizes, own[usable], 1), _levels(completed, own)[usable]
        if earlier is None:
            return cls(products, levels)
        return cls(earlier.products + products, np.concatenate([earlier.levels, levels]))

    def restricted(self, picks: NDArray[np.intp]) -> "ChannelBaseline":
        """The same for only these channels."""
        products = self.products[np.ix_(picks, picks)]
        change = np.log(_median_power(products) / _median_power(self.products)) / 2
        return ChannelBaseline(
            products * len(self.levels) / np.trace(products), self.levels + change
        )


@stored("features/screening")
@dataclass(frozen=True)
class Screening:
    """The limits beyond which a trial counts as changed."""

    limit: float = 5.0  # on t, as a multiple of the median channel's
    quiet_limit: float = 8.0  # on how many times smaller than usual a channel's t may be
    ridge: float = 0.01  # of the mean channel's power; smaller departures do no harm
    prior_samples: float = 2.0  # for each channel: what the cohort's covariance is worth
    least_coupling: float = 0.2  # of the session's mean squared correlation between channels
    spill: float = 5.0  # how fast trust falls with the share of noisy channels beyond the first
    gain_sds: tuple[float, float] = (2.5, 3.5)  # where a level starts and ends to be corrected
    usual_spread: float = 0.15  # the SD of log amplitudes within a session
    prior_trials: float = 4.0  # what that is worth

    def covariance(
        self, cohort: NDArray, baseline: ChannelBaseline | None, n_times: int
    ) -> NDArray:
        """The session's covariance between channels, shrunk towards the cohort's."""
        if baseline is None:
            return cohort
        worth = self.prior_samples * len(cohort) / n_times
        return (baseline.products + worth * cohort) / (len(baseline.levels) + worth)

    def screen(self, aligned: Aligned, covariance: NDArray) -> Aligned:
        """Mark the noisy channels as not live, and the trials that have another reference."""
        n_channels = len(covariance)
        ridge = self.ridge * mean_diagonal(covariance) * np.eye(n_channels)
        precision = np.linalg.inv(covariance + ridge)
        directions = np.vstack([np.eye(n_channels), np.ones(n_channels)])

        lost = np.column_stack([~aligned.live, aligned.rereferenced])
        data, pending = _steady(aligned), np.arange(len(lost))
        while len(pending):
            states, groups = np.unique(lost[pending], axis=0, return_inverse=True)
            changed = [np.empty(0, dtype=np.intp)]
            for group, state in enumerate(states):
                rows = pending[groups == group]
                if n_channels - state.sum() < 3:  # Of two channels, either could be at fault.
                    continue
                own = _without(precision, directions[state])
                worst = self._worst(data[rows], own, covariance, directions[~state], ~state[-1])
                faulty = worst >= 0
                lost[rows[faulty], np.flatnonzero(~state)[worst[faulty]]] = True
                changed.append(rows[faulty])
            pending = np.concatenate(changed)
        return aligned._replace(live=~lost[:, :-1], rereferenced=lost[:, -1])

    def _worst(
        self, x: NDArray, precision: NDArray, usual: NDArray, directions: NDArray, has_common: bool
    ) -> NDArray[np.intp]:
        """Each trial's faultiest direction, or -1. The common direction, if any, comes last."""
        n_channels = len(directions) - int(has_common)
        ratios = _surprises(x, precision, directions) + 1e-12
        ratios /= np.median(ratios[:, :n_channels], axis=1, keepdims=True)
        # An electrode that was noisy in the calibration, and is not now, has changed as well.
        filters = directions @ precision
        expected = np.sum(filters @ usual * filters, axis=1) / np.sum(filters * directions, axis=1)
        falls = (expected / ratios)[:, :n_channels]
        quiet = np.where(falls.max(axis=1) > self.quiet_limit, falls.argmax(axis=1), -1)
        return np.where(ratios.max(axis=1) > self.limit, ratios.argmax(axis=1), quiet)

    def trust(self, noisy: NDArray[np.bool_]) -> NDArray:
        """The share of each trial's log odds to believe, given its noisy channels.

        One is a bad contact. Several at once are usually a muscle, which reaches the others too.
        """
        return 1 / (1 + self.spill * (noisy.sum(axis=1) - 1).clip(min=0) / noisy.shape[1])

    def without_noise(self, aligned: Aligned, covariance: NDArray) -> Aligned:
        """Give up the trials whose channels, unlike the session's, are unrelated to each other.

        A head spreads every source over many electrodes, so these record only the amplifier.
        """
        n_channels, n_times = aligned.data.shape[1:]
        if n_channels < 4:
            return aligned
        own = _coupling(_products(aligned))
        limit = min(self.least_coupling * _coupling(covariance), 5 / n_times)
        return aligned._replace(
            live=aligned.live & ((own >= limit) | aligned.rereferenced)[:, None]
        )

    def with_reference_electrode(
        self, aligned: Aligned, covariance: NDArray, usual: NDArray[np.bool_]
    ) -> Aligned:
        """Where one `usual` channel is flat, decide whether it is dead or is the new reference.

        The two explain the other channels' common signal differently, and the likelier wins.
        """
        n_channels, flat = len(covariance), usual & ~aligned.live
        alone = (flat.sum(axis=1) == 1) & ~aligned.rereferenced & (aligned.live.sum(axis=1) > 1)
        if not alone.any():
            return aligned
        live, rereferenced = aligned.live.copy(), aligned.rereferenced.copy()
        identity, ones = np.eye(n_channels), np.ones(n_channels)
        precision = np.linalg.inv(covariance + self.ridge * mean_diagonal(covariance) * identity)
        for state in np.unique(live[alone], axis=0):
            rows = np.flatnonzero(alone & (aligned.live == state).all(axis=1))
            (channel,), x = np.flatnonzero(usual & ~state), _steady(aligned.take(rows))
            dead = _without(precision, identity[~state])
            moved = _without(precision, np.vstack([identity[~state & ~usual], ones]))
            neither = _without(dead, ones[None])
            level = np.mean(x * (neither @ x), axis=(1, 2)) * n_channels / (state.sum() - 1)
            as_dead, as_reference = (
                _surprises(x, own, a[None])[:, 0] - level * np.log(a @ own @ a)
                for own, a in ((dead, ones), (moved, identity[channel]))
            )
            chosen = rows[as_reference < as_dead]
            live[chosen, channel] = rereferenced[chosen] = True
        return aligned._replace(live=live, rereferenced=rereferenced)

    def with_usual_gain(self, completed: Aligned, baseline: ChannelBaseline) -> Aligned:
        """Bring trials back to the session's level if they are further from it than EEG varies."""
        usual, n_trials = np.median(baseline.levels), len(baseline.levels) - 1
        own = np.quantile(np.abs(baseline.levels - usual), 0.9, method="lower") / _NORMAL_90
        variance = n_trials * own**2 + self.prior_trials * self.usual_spread**2
        spread = np.sqrt(variance / (n_trials + self.prior_trials))
        departures = _levels(completed, _products(completed)) - usual
        shares = np.interp(np.abs(departures) / spread, self.gain_sds, (0, 1))
        return completed._replace(amplitudes=completed.amplitudes * np.exp(-shares * departures))


def _steady(aligned: Aligned) -> NDArray:
    """The trials without the drift that a band from 0 Hz lets through, which is no fault."""
    return without_trend(aligned.data, min(2, aligned.data.shape[2] // 6))


def _products(aligned: Aligned) -> NDArray:
    """Each steady trial's products between channels, (n_trials, n_channels, n_channels)."""
    data = _steady(aligned)
    return data @ data.mT


def _without(precision: NDArray, directions: NDArray) -> NDArray:
    """The precision of what is left when anything may be added along the directions (n, n_ch)."""
    cross = directions @ precision
    return precision - cross.T @ np.linalg.solve(cross @ directions.T, cross)


def _surprises(x: NDArray, precision: NDArray, directions: NDArray) -> NDArray:
    """The statistic t of each trial along each direction, (n_trials, n_directions)."""
    filters = directions @ precision
    return np.mean((filters @ x) ** 2, axis=2) / np.sum(filters * directions, axis=1)


def _coupling(covariances: NDArray) -> NDArray:
    """The mean squared correlation between the channels that vary; 1 if they are few."""
    sizes = np.sqrt(np.diagonal(covariances, axis1=-2, axis2=-1)).clip(min=1e-12)
    squares = (covariances / sizes[..., None] / sizes[..., None, :]) ** 2
    n = np.sum(sizes > 1e-12, axis=-1)
    return np.where(n > 3, (squares.sum(axis=(-2, -1)) - n) / (n * (n - 1)).clip(min=1), 1)


def _levels(completed: Aligned, products: NDArray) -> NDArray:
    """Each trial's log amplitude, whatever the reference and despite a noisy electrode."""
    # The zeros that pad a short trial would pass for a lower gain.
    n_times = np.count_nonzero(completed.data.any(axis=1), axis=1).clip(min=1)
    powers = _median_power(products) / n_times
    return np.log(completed.amplitudes) + np.log(powers) / 2


def _median_power(covariances: NDArray) -> NDArray:
    """The median power of the differences between channels, or that of the only channel."""
    powers = np.diagonal(covariances, axis1=-2, axis2=-1)
    if powers.shape[-1] > 1:
        i, j = np.triu_indices(powers.shape[-1], 1)
        powers = powers[..., i] + powers[..., j] - 2 * covariances[..., i, j]
    return median(powers.T).clip(min=1e-12)
