"""Means, differences and tests that take the subject as the unit."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from bcimtl.evaluation.scoring.metrics import EXPLAINED, METRICS, Metric
from bcimtl.evaluation.scoring.scores import CONFIDENCE, size_column

FEWEST_SUBJECTS = 6
"""Five subjects all favour one of two equal models in one study out of sixteen."""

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


def compare(
    results: pd.DataFrame,
    tested: Sequence[Metric],
    by_size: bool = False,
    planned: Sequence[tuple[str, str]] = (),
) -> pd.DataFrame:
    """Each `model` minus each earlier `baseline`, paired by subject.

    Differences are averaged over the sizes that both have, unless they are wanted `by_size`. Each
    `tested` score gets `*_p`, from a two-sided paired t test. Both p values and margins have
    Bonferroni's correction over the rows, so p is below 0.05 exactly where the interval excludes
    zero. `n_better` and `n_worse` count subjects by the first tested score.

    The `planned` pairs of (model, baseline) come first, and are corrected only for each other, as
    they were chosen before any score was seen. `n_comparisons` is each row's correction.
    """
    size, names = size_column(results), [each.name for each in METRICS if each.name in results]
    subjects = results["subject"].unique()
    weights = _weights(results).groupby(results["subject"].to_numpy()).mean()
    scores = results.set_index(["model", size, "subject"])
    models = results["model"].unique().tolist()
    pairs = [pair for pair in planned if set(pair) <= set(models)]
    pairs += [(b, a) for a, b in combinations(models, 2) if not {(a, b), (b, a)} & set(planned)]
    rows = []
    for model, baseline in pairs:
        ours, theirs = (scores.xs(name) for name in (model, baseline))
        ours, theirs = (
            one[one.index.isin(two.index)] for one, two in ((ours, theirs), (theirs, ours))
        )
        paired = (ours[names] - theirs[names].reindex(ours.index)).assign(
            converged=ours["converged"] & theirs["converged"].reindex(ours.index)
        )
        for n, own in paired.groupby(level=0, sort=False) if by_size else [(None, paired)]:
            if own.empty:
                continue
            change = own[names].groupby(level=1, sort=False).mean().reindex(subjects)
            gains = tested[0].sign * change[tested[0].name]
            counts = {"n_better": (gains > _TIE).sum(), "n_worse": (gains < -_TIE).sum()}
            pair = {"model": model, "baseline": baseline} | ({size: n} if by_size else {})
            rows.append((pair, change, counts | {"converged": own["converged"].all()}))
    is_planned = [(pair["model"], pair["baseline"]) in planned for pair, _, _ in rows]
    table = []
    for (pair, change, counts), first in zip(rows, is_planned, strict=True):
        n_tests = sum(is_planned) if first else len(rows)
        family = {"planned": first, "n_comparisons": n_tests}
        table.append(pair | _estimates(change, weights, tested, n_tests) | counts | family)
    return pd.DataFrame(table, columns=list(table[0]) if table else ["model", "baseline"])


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
    return t_test(values, weights)[:2]


def t_test(
    values: pd.Series, weights: pd.Series | None = None, n_tests: int = 1
) -> tuple[float, float, float]:
    """The weighted mean, the margin of its t interval, and the two-sided p value of a zero mean.

    With shares w that sum to 1, the mean is m = Σ w·x and its squared standard error is
    n / (n - 1) · Σ w²(x - m)². The margin and p have Bonferroni's correction for `n_tests`.
    """
    values = values.dropna()
    shares = np.ones(len(values)) if weights is None else weights[values.index].to_numpy(float)
    shares, x, n = shares / shares.sum(), values.to_numpy(float), len(values)
    mean = float(shares @ x) if n else np.nan
    if n < 2:
        return mean, np.nan, np.nan
    # The floor keeps rounding errors from counting as a difference without any spread.
    error = max(np.sqrt(n / (n - 1) * np.sum((shares * (x - mean)) ** 2)), _TIE)
    margin = stats.t.isf((1 - CONFIDENCE) / 2 / n_tests, n - 1) * error
    return mean, margin, min(2 * n_tests * stats.t.sf(abs(mean) / error, n - 1), 1.0)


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
    """Weigh a regression's subjects by their test rows, so that the mean R² is that of all rows."""
    return results["n_test"] if EXPLAINED.name in results else pd.Series(1.0, results.index)


def _estimates(
    scores: pd.DataFrame, weights: pd.Series, tested: Sequence[Metric] = (), n_tests: int = 1
) -> dict[str, float]:
    estimates: dict[str, float] = {}
    for metric in (metric for metric in METRICS if metric.name in scores):
        mean, margin, p = t_test(scores[metric.name], weights, n_tests)
        estimates |= {metric.name: mean, f"{metric.name}_margin": margin}
        estimates |= {f"{metric.name}_p": p} if metric in tested else {}
    return estimates
