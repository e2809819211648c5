"""Pyro's NUTS, on a traced potential, with the chains spread over one process a core."""

import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context

import numpy as np
import torch
from posterior import Posterior
from pyro.infer import MCMC, NUTS
from race import N_CHAINS, N_CORES, Draws, Length
from shapes import Job


def sample(job: Job, length: Length, seed: int, form: str) -> Draws:
    """The time is the chains' own, as if they were shared evenly over the cores."""
    plan = zip(*product(range(len(job.X)), range(N_CHAINS)), strict=True)
    with ProcessPoolExecutor(N_CORES, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        chains = pool.map(partial(_chain, job, length, form, seed), *plan)
        *draws, seconds, warmup = zip(*chains, strict=True)
    shape = (len(job.X), N_CHAINS, length.n_draws, -1)
    arranged = (np.reshape(d, shape).transpose(0, 3, 1, 2) for d in draws)
    return Draws(*arranged, sum(seconds) / N_CORES, sum(warmup) / N_CORES)


def _chain(
    job: Job, length: Length, form: str, seed: int, repeat: int, chain: int
) -> tuple[np.ndarray, np.ndarray, float, float]:
    rng, posterior = np.random.default_rng([seed, repeat, chain]), Posterior(job, form, torch)
    torch.manual_seed(rng.integers(2**31))
    X, targets, X_test = (torch.from_numpy(array[repeat]) for array in posterior.data())
    parts = posterior.start(rng)
    sizes = [part.size for part in parts.values()]
    start = torch.from_numpy(np.concatenate([part.ravel() for part in parts.values()]))

    def unravel(flat: torch.Tensor) -> dict[str, torch.Tensor]:
        pieces = zip(parts.items(), flat.split(sizes), strict=True)
        return {name: piece.view(part.shape) for (name, part), piece in pieces}

    with warnings.catch_warnings(action="ignore"):
        potential = torch.jit.trace(lambda x: -posterior.log_density(unravel(x), X, targets), start)
    kernel = NUTS(potential_fn=lambda position: potential(position["flat"]))
    times: list[float] = []
    mcmc = MCMC(
        kernel,
        length.n_draws,
        length.n_warmup,
        {"flat": start},
        disable_progbar=True,
        hook_fn=lambda *_: times.append(time.perf_counter()),
    )
    began = time.perf_counter()
    mcmc.run()
    observed = [posterior.observe(unravel(x), X_test) for x in mcmc.get_samples()["flat"]]
    predictions, logs = (torch.stack(draws).numpy() for draws in zip(*observed, strict=True))
    return predictions, logs, time.perf_counter() - began, times[length.n_warmup - 1] - began
