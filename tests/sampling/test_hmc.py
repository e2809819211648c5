import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bcimtl.sampling import hmc
from bcimtl.sampling.precisions import _gig_step
from bcimtl.sampling.records import ThinnedSample
from bcimtl.sampling.streams import Streams


class Normal:
    def __init__(self, position, precision=1.0):
        self.position, self.precision = position.clone(), precision
        self.differentiate()

    def differentiate(self):
        self.gradient = -self.precision * self.position

    def log_density(self):
        return -(self.precision * self.position**2).sum(-1) / 2


def streams(n_fits):
    return Streams(np.random.SeedSequence(0).spawn(n_fits), torch.float64)


@given(st.floats(0.01, 1), st.integers(1, 20))
def test_leapfrog_rotates_a_standard_normal_exactly_for_each_fits_own_steps(step, n_steps):
    start, momentum = streams(2).normal(2, 1, 5).unbind(1)
    steps = torch.tensor([n_steps, 3])
    angle = (step * steps.double())[:, None, None]
    expected = start * angle.cos() + momentum * angle.sin()
    density = Normal(start)
    hmc.leapfrog(density, momentum, torch.full((2, 1), step, dtype=torch.float64), steps)
    np.testing.assert_allclose(density.position, expected, atol=1e-9)


def test_a_divergence_is_rejected_and_spares_the_other_chains():
    start = streams(1).normal(2, 3)
    density = Normal(start, precision=torch.tensor([[[1.0], [1e200]]], dtype=torch.float64))
    result = hmc.transition(density, torch.full((1, 2), 0.5), torch.tensor([8]), streams(1))
    assert result.diverged.tolist() == [[False, True]]
    assert (density.position == start).all(-1).tolist() == [[False, True]]


@given(st.floats(-30, 5), st.floats(0.05, 20), st.floats(0.05, 20))
def test_the_step_for_a_parent_precision_reaches_scipys_distribution(power, rising, falling):
    x, random = torch.zeros(1, 1500, dtype=torch.float64), streams(1)
    for _ in range(12):
        x += _gig_step(x * 0 + power, rising * x.exp(), falling / x.exp(), random.uniform(2, 1500))
    exact = stats.geninvgauss(power, 2 * (rising * falling) ** 0.5, scale=(falling / rising) ** 0.5)
    assert stats.ks_2samp(x[0].exp(), exact.rvs(3000, random_state=0)).pvalue > 1e-4


@given(st.integers(2, 30), st.integers(1, 300))
def test_thinning_keeps_an_even_sample_within_its_capacity(capacity, n):
    sample = ThinnedSample(capacity)
    for draw in range(n):
        sample.add({"x": torch.full((1, 1), draw)})
    kept = sample.of(0)["x"]
    spacing = kept[1] if len(kept) > 1 else n
    assert min(n, capacity / 2) <= len(kept) <= capacity
    assert kept.tolist() == list(range(0, n, spacing))
