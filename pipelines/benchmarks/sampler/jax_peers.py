"""NumPyro's NUTS, and BlackJAX's NUTS and ChEES, each compiled whole before it is timed."""

import time
from collections.abc import Callable
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from blackjax.adaptation.base import get_filter_adapt_info_fn
from jax.experimental import io_callback
from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc import hmc
from posterior import Posterior
from race import N_CHAINS, Draws, Length
from shapes import Job

Step = Callable[[Any, jax.Array], tuple[Any, Any]]
"""Takes a state and a key; returns the next state and its position."""


def numpyro_nuts(log_density: Callable, start: Any, key: jax.Array, n: int) -> tuple[Any, Step]:
    initialise, kernel = hmc(lambda position: -log_density(position))
    state = initialise(start, num_warmup=n, rng_key=key)
    state = jax.lax.fori_loop(0, n, lambda _, state: kernel(state), state)
    return state, lambda state, _: (state := kernel(state), state.z)


def blackjax_nuts(log_density: Callable, start: Any, key: jax.Array, n: int) -> tuple[Any, Step]:
    warmup = blackjax.window_adaptation(
        blackjax.nuts, log_density, adaptation_info_fn=get_filter_adapt_info_fn()
    )
    (state, parameters), _ = warmup.run(key, start, n)
    kernel = blackjax.nuts(log_density, **parameters).step
    return state, lambda state, key: (state := kernel(key, state)[0], state.position)


def blackjax_chees(log_density: Callable, start: Any, key: jax.Array, n: int) -> tuple[Any, Step]:
    """All chains at once, since they tune each other."""
    warmup = blackjax.chees_adaptation(
        log_density,
        N_CHAINS,
        adaptation_info_fn=get_filter_adapt_info_fn(),
        mass_matrix_estimation="diagonal",
        _length_floor=False,  # it keeps a dense covariance of all weights, which would not fit
    )
    (state, parameters), _ = warmup.run(key, start, 0.05, optax.adam(0.05, b1=0, b2=0.95), n)
    kernel = jax.vmap(blackjax.dhmc(log_density, **parameters).step)
    return state, lambda s, key: (s := kernel(jax.random.split(key, N_CHAINS), s)[0], s.position)


def sample(warm_up: Callable, job: Job, length: Length, seed: int, form: str) -> Draws:
    """Spread chains over the devices, or for ChEES the repeats; the rest is vectorised."""
    posterior, together = Posterior(job, form, jnp), warm_up is blackjax_chees
    rng, n_repeats = np.random.default_rng(seed), len(job.X)
    _, unravel = ravel_pytree(posterior.start(rng))
    starts = np.array([ravel_pytree(posterior.start(rng))[0] for _ in range(n_repeats * N_CHAINS)])
    starts = starts.reshape(n_repeats, N_CHAINS, -1)

    warmed_up: list[float] = []

    def stamp(_: jax.Array) -> np.float32:
        warmed_up.append(time.perf_counter())
        return np.float32(0)

    def run(key: jax.Array, start: Any, X: jax.Array, targets: jax.Array, X_test: jax.Array) -> Any:
        def log_density(position: jax.Array) -> jax.Array:
            return posterior.log_density(unravel(position), X, targets)

        def observe(position: jax.Array) -> Any:
            return posterior.observe(unravel(position), X_test)

        first, second = jax.random.split(key)
        state, step = warm_up(log_density, start, first, length.n_warmup)

        # The clock is read in between because it takes the state, and the state takes its zero.
        total = sum(x.sum() for x in jax.tree.leaves(state) if x.dtype == jnp.float32)
        zero = io_callback(stamp, jnp.float32(0), total)
        state = jax.tree.map(lambda x: x + zero if x.dtype == jnp.float32 else x, state)

        def draw(state: Any, key: jax.Array) -> tuple[Any, Any]:
            state, position = step(state, key)
            return state, (jax.vmap(observe) if together else observe)(position)

        return jax.lax.scan(draw, state, jax.random.split(second, length.n_draws))[1]

    if together:
        n_devices = min(2, n_repeats)
        inputs = jax.tree.map(
            lambda x: x.reshape(n_devices, -1, *x.shape[1:]), (starts, *posterior.data())
        )
    else:
        n_devices = N_CHAINS
        data = [np.broadcast_to(x, (N_CHAINS, *x.shape)) for x in posterior.data()]
        inputs = (starts.swapaxes(0, 1), *data)
    inputs = (jax.random.split(jax.random.key(seed), inputs[1].shape[:2]), *inputs)
    if n_repeats == 1:  # vectorising a loop has a cost, even over one repeat
        inputs = jax.tree.map(lambda x: x[:, 0], inputs)

    start = time.perf_counter()
    compiled = jax.pmap(jax.vmap(run) if n_repeats > 1 else run).lower(*inputs).compile()
    middle = time.perf_counter()
    results = jax.block_until_ready(compiled(*inputs))
    end = time.perf_counter()

    def arrange(draws: jax.Array) -> np.ndarray:
        if together:
            return np.reshape(draws, (n_repeats, length.n_draws, N_CHAINS, -1)).transpose(
                0, 3, 2, 1
            )
        return np.reshape(draws, (N_CHAINS, n_repeats, length.n_draws, -1)).transpose(1, 3, 0, 2)

    times = end - middle, float(np.mean(warmed_up)) - middle, middle - start
    return Draws(*map(arrange, jax.device_get(results)), *times)
