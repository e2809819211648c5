"""Means, differences and tests that take the subject as the unit."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats
from statsmodels.stats.multitest import multipletests

from bcimtl.evaluation.metrics import EXPLAINED, METRICS, Metric
from bcimtl.evaluation.scores import CONFIDENCE, size_column

N_PERMUTATIONS = 9999
_N_RESAMPLES = 2000
_TIE = 1e-9


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Means over subjects for each model and size, with `*_margin`, half a 95% t interval."""
    size = size_column(results)
    rows = [
        {"model": model, size: n, **_estimates(own, _weights(own))}
        | {"converged": own["converged"].all()}
        for (model, n), own in results.groupby(["model", size], sort=False)
    ]
    return pd.DataFrame(rows)


def compare(results: pd.DataFrame, tested: Sequence[Metric], by_size: bool = False) -> pd.DataFrame:
    """Each `model` minus each earlier `baseline`, paired by subject.

    Differences are averaged over the sizes that both have, unless they are wanted `by_size`. Each
    `tested` score gets `*_p`, from a two-sided permutation test with Holm's correction over the
    rows. `n_better` and `n_worse` count subjects by the first of them.
    """
    size, names = size_column(results), [each.name for each in METRICS if each.name in results]
    subjects = results["subject"].unique()
    weights = _weights(results).groupby(results["subject"].to_numpy()).mean()
    scores = results.set_index(["model", size, "subject"])
    rows, changes = [], []
    for baseline, model in combinations(results["model"].unique(), 2):
        ours, theirs = (scores.xs(name) for name in (model, baseline))
        ours, theirs = (
            one[one.index.isin(two.index)] for one, two in ((ours, theirs), (theirs, ours))
        )
        paired = (ours[names] - theirs[names].reindex(ours.index)).assign(
            converged=ours["converged"] & theirs["converged"].reindex(ours.index)
        )
        for n, own in paired.groupby(level=0, sort=False) if by_size else [(None, paired)]:
            change = own[names].groupby(level=1, sort=False).mean().reindex(subjects)
            gains = tested[0].sign * change[tested[0].name]
            counts = {"n_better": (gains > _TIE).sum(), "n_worse": (gains < -_TIE).sum()}
            pair = {"model": model, "baseline": baseline} | ({size: n} if by_size else {})
            rows.append(pair | _estimates(change, weights) | counts)
            rows[-1]["converged"] = own["converged"].all()
            changes.append(change.mul(weights[subjects], axis=0))
    table = pd.DataFrame(rows, columns=list(rows[0]) if rows else ["model", "baseline"])
    for metric in tested if rows else ():
        p = paired_p(np.array([change[metric.name] for change in changes]))
        known = table[metric.name].notna().to_numpy()
        p[known], p[~known] = (
            multipletests(p[known], method="holm")[1] if known.any() else [],
            np.nan,
        )
        table.insert(table.columns.get_loc(f"{metric.name}_margin") + 1, f"{metric.name}_p", p)
    return table


def paired_p(differences: NDArray) -> NDArray:
    """Two-sided p values (n_tests,) from flipping the signs of differences (n_tests, n_subjects).

    They are exact for up to 13 subjects. NaN counts as no difference.
    """
    values = np.nan_to_num(differences)
    if values.shape[1] < 2:
        return np.ones(len(values))
    values = values / np.abs(values).sum(axis=1, keepdims=True).clip(min=_TIE)
    # Accuracies are fractions, so many flips tie with the observed sum up to rounding.
    test = stats.permutation_test(
        (values,),
        lambda flipped, axis: np.abs(flipped.sum(axis=axis)).round(10),
        permutation_type="samples",
        alternative="greater",
        n_resamples=N_PERMUTATIONS,
        batch=max(4_000_000 // values.size, 1),
        axis=1,
        random_state=0,
    )
    return test.pvalue


def trials_saved(results: pd.DataFrame, alone: str, metric: Metric) -> pd.DataFrame:
    """How many own training trials the model `alone` needs, to score as each other one does.

    `needed` is read off its mean learning curve, and is inf beyond the curve's end. `needed_low`
    and `needed_high` are a 95% bootstrap interval over subjects; `saved` is `needed` - `used`.
    """
    size, subjects = size_column(results), results["subject"].unique()
    rng = np.random.default_rng(0)
    counts = rng.multinomial(len(subjects), np.full(len(subjects), 1 / len(subjects)), _N_RESAMPLES)
    weights = _weights(results).groupby(results["subject"].to_numpy()).mean()[subjects].to_numpy()
    weights = np.vstack([np.ones(len(subjects)), counts]) * weights

    means, used = {}, {}
    for key, own in results.groupby(["model", size], sort=False):
        values = metric.sign * own.set_index("subject")[metric.name].reindex(subjects).to_numpy()
        known = weights * ~np.isnan(values)
        means[key] = known @ np.nan_to_num(values) / known.sum(axis=1).clip(min=_TIE)
        used[key] = own["n_own_trials"].mean()
    on_curve = sorted((key for key in means if key[0] == alone), key=used.__getitem__)
    curve = np.maximum.accumulate([means[key] for key in on_curve])
    sizes = np.array([used[key] for key in on_curve])
    rows = []
    for key in [key for key in means if key[0] != alone and used[key] < sizes[-1]]:
        needed = _first_reaching(sizes, curve, means[key])
        tails = (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2
        low, high = np.quantile(needed[1:], tails, method="inverted_cdf")
        rows.append([*key, used[key], needed[0], low, high, needed[0] - used[key]])
    columns = ["model", size, "used", "needed", "needed_low", "needed_high", "saved"]
    return pd.DataFrame(rows, columns=columns)


def mean_and_margin(values: pd.Series, weights: pd.Series | None = None) -> tuple[float, float]:
    """The weighted mean and half the width of its t interval, which is NaN for a single value."""
    values = values.dropna()
    shares = np.ones(len(values)) if weights is None else weights[values.index].to_numpy(float)
    shares, x, n = shares / shares.sum(), values.to_numpy(float), len(values)
    mean = float(shares @ x) if n else np.nan
    if n < 2:
        return mean, np.nan
    error = np.sqrt(n / (n - 1) * np.sum((shares * (x - mean)) ** 2))
    return mean, stats.t.ppf((1 + CONFIDENCE) / 2, n - 1) * error


def _first_reaching(sizes: NDArray, curves: NDArray, levels: NDArray) -> NDArray:
    """Where rising curves (n_sizes, n) first reach their levels (n,), by linear interpolation."""
    reached, each = curves >= levels - _TIE, np.arange(len(levels))
    after = reached.argmax(axis=0)
    before = np.maximum(after - 1, 0)
    rise = (curves[after, each] - curves[before, each]).clip(min=_TIE)
    share = ((levels - curves[before, each]) / rise).clip(0, 1)
    needed = sizes[before] + share * (sizes[after] - sizes[before])
    return np.where(reached.any(axis=0), needed, np.inf)


def _weights(results: pd.DataFrame) -> pd.Series:
    """Regression weighs subjects by their test rows, which gives the share of total variance."""
    return results["n_test"] if EXPLAINED.name in results else pd.Series(1.0, results.index)


def _estimates(scores: pd.DataFrame, weights: pd.Series) -> dict[str, float]:
    estimates = {}
    for name in (metric.name for metric in METRICS if metric.name in scores):
        estimates[name], estimates[f"{name}_margin"] = mean_and_margin(scores[name], weights)
    return estimates
