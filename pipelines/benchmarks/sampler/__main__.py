"""Effective draws per second of bcimtl, NumPyro, BlackJAX and Pyro on the same posterior.

python pipelines/benchmarks/sampler [SHAPE ...] [--seeds N] [--peers NAME ...] [--forms NAME ...]

Each run has a fresh process and both cores. Its time includes warm-up and leaves out compiling.
Options replace the settings of `HEATS`, in race.py.
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
import pandas as pd
from posterior import FORMS
from race import HEATS, JAX_PEERS, N_CHAINS, OURS, PYRO, Draws, Heat, Length, enter
from shapes import SHAPES

from bcimtl.sampling import diagnostics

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


def score(draws: Draws, run: Summary, ours: Summary) -> dict[str, float]:
    """Rates over the test predictions and the sigmas; with repeats, the median repeat's."""
    sizes = np.median(run.effective, 1), run.effective.min(1), run.effective_sigmas.min(1)
    error = ours.sd * np.sqrt(1 / run.effective + 1 / ours.effective)
    return {
        **{name: np.median(size) / draws.seconds for name, size in zip(RATES, sizes, strict=True)},
        "rhat": np.median(run.rhat.max(axis=1)),
        "gap": np.median(np.abs((run.mean - ours.mean) / error).max(axis=1)),
        "seconds": draws.seconds,
        "of which warm-up": draws.warmup_seconds,
        "compiling": draws.compile_seconds,
    }


def run_alone(*arguments: object) -> Draws:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(enter, *arguments).result()


def race(heat: Heat, device: str) -> pd.DataFrame:
    """One row for each sampler, parametrisation and seed, printed as it comes."""
    entries = [(OURS, device)] + [(peer, form) for peer in heat.peers for form in heat.forms]
    rows = {}
    for seed in range(heat.seeds):
        job, results = SHAPES[heat.shape](seed), {}
        for name, form in entries:
            length = Length(*(heat.length if name == OURS else heat.peer_length))
            draws = run_alone(name, form, job, length, seed)
            results[name] = Summary.of(draws)
            rows[name, form, seed] = row = score(draws, results[name], results[OURS])
            figures = ", ".join(f"{key} {value:.4g}" for key, value in row.items())
            print(f"{heat.shape}, seed {seed}, {name} {form}: {figures}", flush=True)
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
        converged = agreeing["rhat"].groupby("seed").min().max() < 1.01
        print(f"  over {name}{'' if converged else ' (not converged)'}: {', '.join(spread)}")
        share = (agreeing["of which warm-up"] / agreeing["seconds"]).max()
        print(f"    warm-up took up to {share:.0%} of its time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help=", ".join(SHAPES))
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--peers", nargs="*", choices=[*JAX_PEERS, PYRO])
    parser.add_argument("--forms", nargs="+", choices=FORMS)
    parser.add_argument("--device", default="cpu", help="for bcimtl")
    for option in ("--length", "--peer-length"):
        parser.add_argument(option, type=int, nargs=2, metavar=("WARMUP", "DRAWS"))
    args = parser.parse_args()
    if unknown := set(args.shapes) - set(SHAPES):
        parser.error(f"there is no shape {unknown.pop()!r}")
    given = {k: v for k, v in vars(args).items() if k in Heat._fields and v is not None}
    os.environ["JAX_NUM_CPU_DEVICES"] = str(N_CHAINS)
    for heat in HEATS:
        if heat.shape in args.shapes and not ("peers" in given and PYRO in heat.peers):
            summarise(heat.shape, race(heat._replace(**given), args.device))
