"""What else could explain a cohort's effects: something that goes with a term, or the eyes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from bcimtl.data.channels import artefact_kind, channel_key
from bcimtl.effects.maps import SubjectMaps
from bcimtl.effects.terms import COMMON

_CONFOUNDED = 0.25  # the share of a term's variance that another must explain
_BY_LUCK = 0.05
_FEWEST_WITH_A_CAP = 3  # subjects; a rarer set of channels is a cap that lost a few
_SAME_CAP = 0.8  # the share of channels that two such sets have in common
_SLOW = 7.0  # Hz; blinks and eye movements have little power above this
_NEARLY_LARGEST = 0.8
_MOST_NAMED = 4  # groups or channels in a sentence


class Caution(NamedTuple):
    """A reason to doubt what a term's effect seems to say."""

    term: str
    cause: str  # another term, a part of the setup such as "cap", or "eyes"
    text: str


def cohort_cautions(maps: SubjectMaps, effects: pd.DataFrame) -> pd.DataFrame:
    """The confounds of a cohort's traits, and the `effects` that could be the eyes, as a table."""
    traits = {
        each.name: pd.Series(each.values).map(dict(enumerate(map(str, each.levels))))
        if each.levels
        else each.values
        for each in maps.traits
    }
    worn = [np.array(maps.ch_names)[own].tolist() for own in maps.counts.max(axis=1) > 0]
    found = confounds(None, pd.DataFrame(traits), setups(worn, maps.sfreqs.tolist()))
    return pd.DataFrame([*found, *eye_cautions(effects)], columns=Caution._fields)


def setups(ch_names: Sequence[Sequence[str]], rates: Sequence[float]) -> pd.DataFrame:
    """Each subject's `cap` and `sampling rate` as labels, from their channels and rate in Hz."""
    own = [frozenset(map(channel_key, names)) for names in ch_names]
    counts = Counter(own)
    caps: dict[frozenset[str], str] = {}
    labels = {}
    for channels in sorted(counts, key=lambda each: (-counts[each], -len(each))):
        overlaps = {cap: len(cap & channels) / max(len(cap | channels), 1) for cap in caps}
        nearest = max(overlaps, key=overlaps.__getitem__, default=channels)
        if counts[channels] >= _FEWEST_WITH_A_CAP or overlaps.get(nearest, 0) < _SAME_CAP:
            n_alike = sum(len(cap) == len(channels) for cap in caps)
            caps[channels] = f"{len(channels)} channels" + f" (set {n_alike + 1})" * (n_alike > 0)
            nearest = channels
        labels[channels] = caps[nearest]
    rates_named = [f"{rate:.4g} Hz" for rate in rates]
    return pd.DataFrame({"cap": [labels[each] for each in own], "sampling rate": rates_named})


def confounds(
    groups: pd.DataFrame | None, covariates: pd.DataFrame | None, setup: pd.DataFrame | None = None
) -> list[Caution]:
    """The groups and covariates that go with each other, or with how the subjects were recorded.

    The tables have the same subjects in the same order. Two columns go together if either explains
    a quarter of the other's variance, and more than it would by luck (p < 0.05).
    """
    terms = [*_columns(groups, True), *_columns(covariates, False)]
    pairs = [(*pair, False) for pair in combinations(terms, 2)]
    pairs += [(*pair, True) for pair in product(terms, _columns(setup, True))]
    found = []
    for term, other, is_setup in pairs:
        if how := association(term, other):
            name = f"the {other.name}" if is_setup else f"“{other.name}”"
            result = (
                f"What seems to be an effect of “{term.name}” could be one of {name}."
                if is_setup
                else "These data say little about which of the two matters."
            )
            text = f"“{term.name}” is confounded with {name}: {how}. {result}"
            found.append(Caution(str(term.name), str(other.name), text))
    return found


def association(first: pd.Series, second: pd.Series) -> str:
    """A clause on how two columns of numbers or labels go together, or "" if they do not."""
    known = first.notna().to_numpy() & second.notna().to_numpy()
    first, second = (each[known].reset_index(drop=True) for each in (first, second))
    if min(first.nunique(), second.nunique()) < 2:
        return ""
    a, b = _coded(first), _coded(second)
    share, p = max(_explained(a, b), _explained(b, a)), _pillai_p(a, b)
    if not (share >= _CONFOUNDED and p < _BY_LUCK):
        return ""
    labels, other = sorted((first, second), key=_holds_numbers)
    if _holds_numbers(labels):
        return f"they correlate at {labels.corr(other):.2f}"
    parts = [
        f"in “{level}” the mean {other.name} is {own.mean():.3g}"
        if _holds_numbers(other)
        else f"{own.value_counts().iloc[0]} of {len(own)} in “{level}” have “{own.mode()[0]}”"
        for level, own in other.groupby(labels, sort=False)
    ]
    return ", ".join(parts[:_MOST_NAMED]) + ", and so on" * (len(parts) > _MOST_NAMED)


def eye_cautions(effects: pd.DataFrame) -> list[Caution]:
    """The terms of a table of effects whose clear findings look like those of the eyes.

    Such a finding is in an EOG channel, or is slow and, at its time, about as large at a channel
    beside the eyes as at any other that is clear. A row without a frequency counts as slow.
    """
    found = []
    for term, rows in effects.groupby("term", sort=False, observed=True):
        kinds = rows["channel"].map({n: artefact_kind(n) for n in rows["channel"].unique()})
        size = rows["value"].abs()
        moments = [rows[column] for column in ("class", "frequency", "time")]
        elsewhere = size.where(rows["clear"] & ~kinds.isin(["frontal", "EOG"]), 0)
        largest = elsewhere.groupby(moments, dropna=False, observed=True).transform("max")
        is_frontal = (kinds == "frontal") & ~(rows["frequency"] > _SLOW)
        is_frontal &= size >= _NEARLY_LARGEST * largest
        suspects = rows[rows["clear"] & (is_frontal | (kinds == "EOG"))]
        if len(suspects):
            by_size = suspects["channel"][size[suspects.index].sort_values(ascending=False).index]
            start, stop = suspects["time"].agg(["min", "max"])
            when = f" at {start:.2f} s" if start == stop else f" from {start:.2f} to {stop:.2f} s"
            text = (
                f"{term_phrase(str(term))} could be the eyes, at least in part. It is clear and "
                f"strong beside them, at {', '.join(by_size.unique()[:_MOST_NAMED])}"
                f"{'' if np.isnan(start) else when}, as blinks and eye movements would be."
            )
            found.append(Caution(str(term), "eyes", text))
    return found


def term_phrase(term: str) -> str:
    """A term as the subject of a sentence."""
    return "The common effect" if term == COMMON else f"The effect of “{term}”"


def _columns(table: pd.DataFrame | None, all_labels: bool) -> Iterator[pd.Series]:
    for _, column in () if table is None else table.infer_objects().items():
        is_number = _holds_numbers(column) and not all_labels
        if is_number:
            yield column.astype(float).replace([np.inf, -np.inf], np.nan)
        else:
            yield column.astype(object).map(str, "ignore")


def _holds_numbers(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column)


def _coded(column: pd.Series) -> NDArray:
    """Centred numbers (n, 1), or centred indicators of labels (n, n_labels)."""
    coded = (column.to_frame() if _holds_numbers(column) else pd.get_dummies(column)).astype(float)
    return (coded - coded.mean()).to_numpy()


def _basis(coded: NDArray) -> NDArray:
    """An orthonormal basis of the columns. Centred indicators have one column too many."""
    return np.linalg.svd(coded, full_matrices=False)[0][:, : max(coded.shape[1] - 1, 1)]


def _explained(target: NDArray, by: NDArray) -> float:
    """R², which for labels is Goodman and Kruskal's tau."""
    return float(np.sum((_basis(by).T @ target) ** 2) / np.sum(target**2))


def _pillai_p(first: NDArray, second: NDArray) -> float:
    """The p value of Pillai's trace V, the sum of the squared canonical correlations.

    With ranks a and b, s = min(a, b) and n rows, V / s is about Beta(ab / 2, (s(n - 1) - ab) / 2)
    for unrelated columns. That is the test of a correlation for two numbers, and the analysis of
    variance for a number and a label. It is NaN if every subject has a label of their own.
    """
    a, b = _basis(first), _basis(second)
    s, cells = min(a.shape[1], b.shape[1]), a.shape[1] * b.shape[1]
    trace = np.sum((a.T @ b) ** 2)
    return float(stats.beta.sf(trace / s, cells / 2, (s * (len(a) - 1) - cells) / 2))
