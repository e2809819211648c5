"""Effective draws per second of bcimtl, NumPyro, BlackJAX and Pyro on the same posterior.

python pipelines/benchmarks/sampler [SHAPE ...] [--seeds N ...] [--peers NAME ...]

Each run has a fresh process and both cores. Its time includes warm-up and leaves out compiling.
Every sampler gets the same warm-up and the same first length. One that has not converged starts
again with twice the draws, until its budget is spent, and only its last run counts.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
import pandas as pd
from posterior import FORMS
from race import JAX_PEERS, N_CHAINS, OURS, PYRO, Draws, Length, enter
from shapes import SHAPES, Job

from bcimtl.sampling import diagnostics
from bcimtl.sampling.run import MAX_RHAT

RATES = ["median", "worst", "worst sigma"]
MAX_GAP = 5.0
"""Monte Carlo standard errors by which a peer's mean prediction may differ from ours."""


class Summary(NamedTuple):
    """Of one run; each is (n_repeats, n_quantities)."""

    mean: np.ndarray
    sd: np.ndarray
    rhat: np.ndarray
    effective: np.ndarray
    effective_sigmas: np.ndarray

    @classmethod
    def of(cls, draws: Draws) -> "Summary":
        def effective(repeats: np.ndarray) -> np.ndarray:
            return np.array(
                [np.minimum(diagnostics.ess_bulk(x), diagnostics.ess_tail(x)) for x in repeats]
            )

        predictions = draws.predictions
        return cls(
            predictions.mean((2, 3)),
            predictions.std((2, 3)),
            np.array([diagnostics.rhat(repeat) for repeat in predictions]),
            effective(predictions),
            effective(draws.log_hyperparameters),
        )

    @property
    def worst_rhat(self) -> float:
        """With repeats, the median repeat's."""
        return np.median(self.rhat.max(axis=1))


def score(draws: Draws, run: Summary, ours: Summary) -> dict[str, float]:
    """Rates over the test predictions and the sigmas; with repeats, the median repeat's."""
    sizes = np.median(run.effective, 1), run.effective.min(1), run.effective_sigmas.min(1)
    error = ours.sd * np.sqrt(1 / run.effective + 1 / ours.effective)
    return {
        **{name: np.median(size) / draws.seconds for name, size in zip(RATES, sizes, strict=True)},
        "rhat": run.worst_rhat,
        "draws": draws.predictions.shape[-1],
        "gap": np.median(np.abs((run.mean - ours.mean) / error).max(axis=1)),
        "seconds": draws.seconds,
        "of which warm-up": draws.warmup_seconds,
        "compiling": draws.compile_seconds,
    }


def converge(
    name: str, form: str, job: Job, seed: int, options: argparse.Namespace
) -> tuple[Draws, Summary]:
    """The first run that converges, or else the last that the budget allows."""
    length = Length(*options.length)
    while True:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            draws = pool.submit(enter, name, form, job, length, seed).result()
        summary = Summary.of(draws)
        length = length._replace(n_draws=2 * length.n_draws)
        is_spent = length.n_draws > options.max_draws or draws.seconds > options.max_seconds / 2
        if summary.worst_rhat < MAX_RHAT or is_spent:
            return draws, summary


def race(shape: str, options: argparse.Namespace) -> pd.DataFrame:
    """One row for each sampler, parametrisation and seed, printed as it comes."""
    entries, rows = [(OURS, options.device), *product(options.peers, options.forms)], {}
    for seed in options.seeds:
        job, results = SHAPES[shape](seed), {}
        for name, form in entries:
            draws, results[name] = converge(name, form, job, seed, options)
            rows[name, form, seed] = row = score(draws, results[name], results[OURS])
            figures = ", ".join(f"{key} {value:.4g}" for key, value in row.items())
            print(f"{shape}, seed {seed}, {name} {form}: {figures}", flush=True)
    return pd.DataFrame.from_dict(rows, "index").rename_axis(["sampler", "form", "seed"])


def summarise(shape: str, table: pd.DataFrame) -> None:
    """Our rates over those of each peer's best parametrisation, among runs that agree with ours."""
    ours, peers = table.loc[OURS].droplevel("form"), table.drop(OURS, level="sampler")
    print(f"\n{shape}: our R-hat is at most {ours['rhat'].max():.3f}")
    contenders = [*peers.groupby("sampler")]
    if len(contenders) > 1:
        contenders.append(("the best of them on each measure", peers))
    for name, rows in contenders:
        if (agreeing := rows[rows["gap"] <= MAX_GAP]).empty:
            print(f"  {name}: its predictions differ from ours, so speed is not compared")
            continue
        ratios = ours[RATES] / agreeing[RATES].groupby("seed").max()
        spread = (f"{k} {r.median():.1f}× ({r.min():.1f}–{r.max():.1f})" for k, r in ratios.items())
        converged = agreeing["rhat"].groupby("seed").min().max() < MAX_RHAT
        print(f"  over {name}{'' if converged else ' (not converged)'}: {', '.join(spread)}")
        share = (agreeing["of which warm-up"] / agreeing["seconds"]).max()
        print(f"    warm-up took up to {share:.0%} of its time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("shapes", nargs="*", default=["osman", "keirn", "physionet"], help=", ".join(SHAPES))
    add("--seeds", nargs="+", type=int, default=[0, 1, 2])
    add("--peers", nargs="*", choices=[*JAX_PEERS, PYRO], default=JAX_PEERS)
    add("--forms", nargs="+", choices=FORMS, default=["non-centred"], help="for the peers")
    add("--device", default="cpu", help="for bcimtl")
    add("--length", type=int, nargs=2, default=(200, 1000), metavar=("WARMUP", "DRAWS"))
    add("--max-draws", type=int, default=8000, help="in a chain")
    add("--max-seconds", type=float, default=300, help="expected of a repeated run")
    args = parser.parse_args()
    if unknown := set(args.shapes) - set(SHAPES):
        parser.error(f"there is no shape {unknown.pop()!r}")
    os.environ["JAX_NUM_CPU_DEVICES"] = str(N_CHAINS)
    for each in args.shapes:
        summarise(each, race(each, args))
