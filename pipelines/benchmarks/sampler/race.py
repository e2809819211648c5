"""What every sampler is asked to do, and what it returns."""

from typing import NamedTuple

from numpy.typing import NDArray
from shapes import Job

N_CHAINS, N_CORES = 4, 2
OURS, PYRO = "bcimtl", "pyro-nuts"
JAX_PEERS = ("numpyro-nuts", "blackjax-nuts", "blackjax-chees")


class Length(NamedTuple):
    """Iterations of each chain."""

    n_warmup: int
    n_draws: int


class Draws(NamedTuple):
    """Arrays are (n_repeats, n_quantities, n_chains, n_draws)."""

    predictions: NDArray
    log_hyperparameters: NDArray
    seconds: float
    warmup_seconds: float  # a part of `seconds`
    compile_seconds: float = 0.0


def enter(name: str, form: str, job: Job, length: Length, seed: int) -> Draws:
    """Run one sampler, importing no other's library. Our `form` is a device."""
    if name == OURS:
        import ours

        return ours.sample(job, length, seed, device=form)
    if name == PYRO:
        import pyro_peer

        return pyro_peer.sample(job, length, seed, form)
    import jax_peers

    return jax_peers.sample(getattr(jax_peers, name.replace("-", "_")), job, length, seed, form)
