import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bcimtl.sampling import hmc
from bcimtl.sampling.precisions import _gig_step
from bcimtl.sampling.records import ThinnedSample, Trace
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


def integrated(start, momentum, step, steps, precision=1.0):
    density, momentum = Normal(start, precision), momentum.clone()
    sizes = np.full(start.shape[:2], step)
    hmc.integrate(density, momentum, sizes, np.array(steps))
    return density.position, momentum


@given(st.floats(0.01, 2), st.integers(1, 20))
def test_each_coordinate_of_a_standard_normal_keeps_its_energy(step, n_steps):
    start, momentum = streams(2).normal(2, 1, 5).unbind(1)
    end, end_momentum = integrated(start, momentum, step, [n_steps, 3])
    np.testing.assert_allclose(end**2 + end_momentum**2, start**2 + momentum**2, atol=1e-9)


def test_each_fit_follows_the_exact_path_for_its_own_number_of_steps():
    start, momentum = streams(2).normal(2, 1, 5).unbind(1)
    end, _ = integrated(start, momentum, 0.02, [50, 20], precision=9.0)
    angle = 3 * 0.02 * torch.tensor([50, 20])[:, None, None]
    np.testing.assert_allclose(end, start * angle.cos() + momentum / 3 * angle.sin(), atol=2e-3)


@given(st.floats(0.01, 1.4), st.integers(1, 8))
def test_a_trajectory_can_be_retraced(step, n_steps):
    start, momentum = streams(1).normal(2, 1, 5).unbind(1)
    end, end_momentum = integrated(start, momentum, step, [n_steps], precision=9.0)
    back, back_momentum = integrated(end, -end_momentum, step, [n_steps], precision=9.0)
    np.testing.assert_allclose([back, -back_momentum], [start, momentum], atol=1e-8)


def test_a_divergent_chain_turns_back_and_spares_the_others():
    start, momentum = streams(1).normal(2, 2, 3).unbind(1)
    density = Normal(start, precision=torch.tensor([[[1.0], [1e200]]], dtype=torch.float64))
    moved, steps = momentum.clone(), np.full((1, 2), 0.5)
    result = hmc.transition(density, moved, steps, np.array([8]), streams(1))
    assert result.diverged.tolist() == [[False, True]]
    assert (density.position == start).all(-1).tolist() == [[False, True]]
    assert (moved == -momentum).all(-1).tolist() == [[False, True]]
    assert torch.equal(density.gradient, -density.precision * density.position)


def test_persistent_momentum_keeps_a_stiff_normal_through_many_rejections():
    random, n_chains = streams(1), 20_000
    start, momentum = random.normal(2, n_chains, 1).unbind(1)
    density, acceptance = Normal(start / 3, precision=9.0), []
    steps = np.full((1, n_chains), 1.58)
    for _ in range(20):
        hmc.refresh(momentum, torch.tensor(0.9), random)
        result = hmc.transition(density, momentum, steps, np.array([1]), random)
        acceptance.append(result.acceptance.mean())
    assert 0.3 < np.mean(acceptance) < 0.85
    for values in (3 * density.position, momentum):
        assert stats.kstest(values.flatten(), "norm").pvalue > 1e-3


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


@given(st.integers(1, 40))
def test_a_trace_keeps_every_draw_of_each_fit(n):
    draws, trace = np.arange(n * 24, dtype=np.float32).reshape(n, 2, 3, 4), Trace()
    for draw in draws:
        trace.add(draw)
    np.testing.assert_array_equal(trace.of(1), draws[:, 1].swapaxes(0, 1), strict=True)
