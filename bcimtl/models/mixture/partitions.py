"""Quick guesses at which subjects belong together, from rough estimates of their weights."""

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn.utils.extmath import randomized_svd

N_STEPS = 50
MOST_POINTS = 200  # the chains see a sample of a larger cohort
CENTRE_PULL = 0.1  # how many points' worth of pull draws a group's centre to the cohort's
# One chain for each: the prior variance within a group, as a share of the cohort's.
TIGHTNESS = np.geomspace(0.03, 0.4, 12)


def principal_scores(points: NDArray, n_axes: int) -> NDArray:
    """Coordinates (n_points, at most n_axes) along the main axes of the centred points."""
    n_axes = min(n_axes, *points.shape)
    if not n_axes:
        return points[:, :0]
    left, singular, _ = randomized_svd(points - points.mean(axis=0), n_axes, random_state=0)
    return left * singular


def partition(
    points: NDArray, n_groups: int, n_axes: int, rng: np.random.RandomState
) -> NDArray[np.intp]:
    """A group for each of the points (n_points, n_dimensions). Some groups may stay empty.

    Annealed chains search a mixture of Gaussians, with means and covariances integrated out,
    on `n_axes` main axes. Groups may differ in shape alone, so this separates subspaces that
    cross at their means. Each point is judged by the others, so it cannot hold itself in place.
    """
    if n_groups == 1:
        return np.zeros(len(points), dtype=np.intp)
    scores = principal_scores(_reined_in(points), n_axes)
    scores /= max(np.sqrt(np.mean(scores**2)), 1e-100)
    everyone = np.column_stack([scores, np.ones(len(scores))])
    sample = everyone[rng.permutation(len(everyone))[:MOST_POINTS]]
    groups = _Groups(sample, TIGHTNESS)
    labels = rng.randint(n_groups, size=(len(TIGHTNESS), len(sample)))
    for temperature in np.r_[np.linspace(1.5, 0.5, N_STEPS), np.zeros(5)]:
        members = labels[:, None] == np.arange(n_groups)[:, None]
        fit, log_evidence = groups.judge(members, sample, members)
        proposed = (fit + temperature * rng.gumbel(size=fit.shape)).argmax(axis=1)
        # Moving every point at once would make the chains swing.
        labels = np.where(rng.uniform(size=labels.shape) < 0.6, proposed, labels)
    fit, _ = groups.judge(members, everyone, np.zeros(1))
    return fit[log_evidence.argmax()].argmax(axis=0)


def _reined_in(points: NDArray) -> NDArray:
    """Pull far points towards the centre, or a few outliers would take all the axes."""
    offsets = points - np.median(points, axis=0)
    distance = np.linalg.norm(offsets, axis=1, keepdims=True).clip(min=1e-100)
    return offsets * np.minimum(1, 1.3 * np.median(distance) / distance)


class _Groups:
    """Normal-inverse-Wishart evidence for groups of `sample`, whose last column is 1."""

    def __init__(self, sample: NDArray, tightness: NDArray) -> None:
        n_axes = sample.shape[1] - 1
        self.sample, self.freedom = sample, n_axes + 2.0
        diagonal = np.tile(self.freedom * tightness[:, None], n_axes + 1)
        diagonal[:, -1] = CENTRE_PULL
        self.prior = diagonal[:, None, None] * np.eye(n_axes + 1)
        self.normaliser = self.freedom / 2 * np.log(diagonal).sum(axis=1)[:, None, None]
        sizes = np.arange(len(sample) + 2)
        self.by_size = special.multigammaln((self.freedom + sizes) / 2, n_axes)
        self.by_size += (self.freedom + sizes - n_axes) / 2 * np.log(CENTRE_PULL + sizes)
        self.by_size += special.gammaln(sizes + 1)

    def judge(
        self, members: NDArray, points: NDArray, is_member: NDArray
    ) -> tuple[NDArray, NDArray]:
        """How well each point suits each group without it (n_chains, n_groups, n_points), and
        each chain's log evidence, given masks `members` (n_chains, n_groups, n_sample)."""
        scatter = self.prior + (self.sample.T * members[..., None, :]) @ self.sample
        counts = members.sum(axis=-1, keepdims=True)
        log_determinant = np.linalg.slogdet(scatter).logabsdet[..., None]
        leverage = np.vecdot(points @ np.linalg.inv(scatter), points)
        sign = 1 - 2 * is_member.astype(int)
        now = self._log_evidence(counts, log_determinant)
        toggled = self._log_evidence(counts + sign, log_determinant + np.log1p(sign * leverage))
        return sign * (toggled - now), now.sum(axis=(1, 2))

    def _log_evidence(self, counts: NDArray, log_determinant: NDArray) -> NDArray:
        spread = (self.freedom + counts) / 2 * log_determinant
        return self.by_size[counts] + self.normaliser - spread
