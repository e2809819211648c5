"""Ways in which a design, or a fit, can flatter the scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from bcimtl.errors import listing
from bcimtl.evaluation.scoring.scores import SIZE_UNITS, size_column
from bcimtl.evaluation.splitting.splits import Split
from bcimtl.evaluation.splitting.stratification import (
    DEFAULT_BLOCKS,
    are_named_by_target,
    come_in_stretches,
    strata,
    stretches,
)
from bcimtl.evaluation.study_data import StudyData


@dataclass(frozen=True)
class Finding:
    """A row of a study's `controls`."""

    control: str
    finding: str  # in whole sentences
    doubt: str = ""  # a clause for the report's opening, if the finding is a reason for doubt
    score: float = np.nan  # the study's headline score, if the control decodes something
    margin: float = np.nan


SHUFFLED = Finding(
    "Shuffled labels",
    "Labels were shuffled within each subject: this is a control, and should score at chance.",
    "the labels were shuffled, as a control",
)
_ORDERED = 0.25  # the share of the variance in the trials' order that class may explain
_BY_LUCK = 0.01


def design_findings(
    trials: pd.DataFrame, splits: Sequence[Split], data: StudyData
) -> Iterator[Finding]:
    """Find what the trials' order and their recordings could explain, whatever the model."""
    is_table = not data.has_epochs
    runs = trials.groupby(["subject", "session", "run"] if is_table else ["subject", "recording"])
    ids = runs.ngroup().to_numpy()
    divided = _divided(ids, splits)
    if not is_table:
        confound = _target_and_recording if data.is_regression else _recording_confound
        yield confound(trials, ids, divided)
        # One file may hold several runs, whose epochs lie apart.
        by_run = trials.groupby(["subject", "recording", "session", "run"]).ngroup().to_numpy()
        if (unplaced := _divided(by_run, splits) & trials["start"].isna().to_numpy()).any():
            text = (
                f"The times of the trials are unknown for {_who(trials, unplaced)}, so training "
                "epochs that overlap a test epoch could not be dropped. If epochs overlap, or were "
                "filtered together and lie close, the scores are too high."
            )
            yield Finding("Overlap", text, "training and test epochs may overlap")
    if not data.has_independent_rows:
        if is_table and divided.any():
            text = (
                "Rows of one run both train and test. If neighbouring rows come from overlapping "
                "windows or share a slow drift, the scores are too high: give each row its run, "
                'and set split_by = "run".'
            )
            yield Finding("Overlap", text, "rows of one run both train and test")
        if not data.is_regression:
            yield _time_confound(trials, ids, splits)
        elif not is_table:
            yield _target_and_time(trials, ids, divided)
        elif (ordered := _has_sorted_targets(trials, ids)).any():
            text = (
                f"The rows are in the order of their targets for {_who(trials, ordered)}. If that "
                "is the order of recording, any slow change can explain the scores."
            )
            yield Finding("Target and time", text, "the target may be confounded with time")
    if (alone := (trials.groupby("subject")["label"].transform("nunique") == 1).to_numpy()).any():
        text = f"The target never changes for {_who(trials, alone)}, so those scores mean little."
        kind = "value" if data.is_regression else "class"
        yield Finding(f"One {kind} only", text, f"some subjects have only one {kind}")


def _divided(ids: NDArray, splits: Sequence[Split]) -> NDArray[np.bool_]:
    """The test trials that share their id with a training trial of the same split."""
    return np.any([split.test & np.isin(ids, ids[split.trained]) for split in splits], axis=0)


def convergence_finding(results: pd.DataFrame, mixing: pd.DataFrame) -> Finding:
    """Which fits did not converge, if any. `mixing` has each fit's `model`, `rhat` and `ess`."""
    unsettled, size = results[~results["converged"]], size_column(results)
    worst = mixing.dropna().groupby("model", sort=False).agg({"rhat": "max", "ess": "min"})
    sampled = "; ".join(f"{name} {rhat:.4f}, {ess:.0f}" for name, rhat, ess in worst.itertuples())
    sampled = sampled and f" Worst R-hat and fewest effective draws: {sampled}."
    if unsettled.empty:
        return Finding("Convergence", f"Every fit converged.{sampled}")
    sizes = unsettled.groupby("model", sort=False)[size].unique()
    which = "; ".join(f"{model} at {', '.join(map(str, at))}" for model, at in sizes.items())
    text = (
        f"Some fits did not converge (by {SIZE_UNITS[size]}: {which}). {len(unsettled)} of the "
        f"{len(results)} results rest on them and may change with a longer run.{sampled} Raise "
        "max_draws in the overlay network's settings (or n_draws, if that is set), and max_iter "
        "in another model's."
    )
    return Finding("Convergence", text, "some fits did not converge")


def _recording_confound(trials: pd.DataFrame, ids: NDArray, divided: NDArray[np.bool_]) -> Finding:
    one_class = trials["label"].groupby(ids).transform("nunique") == 1
    of_class = pd.Series(ids).groupby([trials["subject"], trials["label"]]).transform("nunique")
    confounded = (one_class & (divided | (of_class == 1))).to_numpy()
    if not confounded.any():
        return Finding("Class and recording", "No class is tied to a single recording.")
    text = (
        f"Class is confounded with recording for {_who(trials, confounded)}: a class has a "
        "recording to itself, which is its only one or both trains and tests. Anything that "
        "differs between recordings, such as electrode contact or drowsiness, can explain the "
        "scores."
    )
    return Finding("Class and recording", text, "class is confounded with recording")


def _target_and_recording(
    trials: pd.DataFrame, ids: NDArray, divided: NDArray[np.bool_]
) -> Finding:
    """Whether knowing a trial's recording tells its target, and a model could have learned that."""
    title, recordings = "Target and recording", pd.Series(ids, trials.index)
    are_few = recordings.groupby(trials["subject"]).transform("nunique") < DEFAULT_BLOCKS
    is_tied = _follows(trials["label"], trials.assign(label=recordings))
    if not (confounded := is_tied & (divided | are_few.to_numpy())).any():
        return Finding(title, "No recording that trains gives away the targets of test trials.")
    text = (
        f"The target is confounded with recording for {_who(trials, confounded)}: it differs "
        "between recordings that are few, or that both train and test. Anything else that differs "
        "between them, such as electrode contact or drowsiness, can explain the scores."
    )
    return Finding(title, text, "the target is confounded with recording")


def _target_and_time(trials: pd.DataFrame, ids: NDArray, divided: NDArray[np.bool_]) -> Finding:
    """Whether the target has a trend in time, or changes so slowly that neighbours tell it."""
    targets, subjects = trials["label"], trials["subject"]
    sessions = trials.groupby(["subject", "session"]).ngroup().to_numpy()
    within = targets - targets.groupby(ids).transform("mean")
    varies = targets.groupby(ids).transform("nunique") > 1
    is_ordered = ~are_named_by_target(trials)
    has_trend = np.any(
        [
            _correlates(targets.where(known), targets.groupby(part).cumcount(), subjects)
            for part, known in [(ids, varies), (sessions, is_ordered), (subjects, is_ordered)]
        ],
        axis=0,
    )
    is_slow = _correlates(within.where(varies), within.groupby(ids).shift(), subjects, rising=True)
    causes = {
        "it rises or falls over the recordings": has_trend,
        "it changes slowly within recordings that both train and test": is_slow
        & divided
        & ~has_trend,
    }
    if not (found := [cause for cause, mask in causes.items() if mask.any()]):
        return Finding("Target and time", "The target does not follow the time of recording.")
    who = _who(trials, np.any([*causes.values()], axis=0))
    text = (
        f"The target is confounded with time for {who}: {', or '.join(found)}. Slow changes, such "
        "as fatigue or drying electrodes, can explain part of the scores."
    )
    return Finding("Target and time", text, "the target is confounded with time")


def _correlates(
    first: pd.Series, second: pd.Series, subjects: pd.Series, rising: bool = False
) -> NDArray[np.bool_]:
    """The trials of those subjects for whom one series explains much of the other, beyond luck."""
    pairs, found = pd.DataFrame({"first": first, "second": second}).dropna(), []
    for subject, own in pairs.groupby(subjects):
        if len(own) > 3 and (own.nunique() > 1).all():
            fit = stats.linregress(own["first"], own["second"])
            is_clear = fit.rvalue**2 > _ORDERED and fit.pvalue < _BY_LUCK / subjects.nunique()
            found += [subject] * bool(is_clear and (fit.rvalue > 0 or not rising))
    return subjects.isin(found).to_numpy()


def subjects_open_to_drift(trials: pd.DataFrame) -> list[str]:
    """The subjects for whom a slow drift moves many trials of one class together."""
    place = trials.groupby("subject").cumcount()
    return [*trials["subject"][_follows(place, trials)].unique(), *_subjects_in_stretches(trials)]


def _subjects_in_stretches(trials: pd.DataFrame) -> list[str]:
    """The subjects whose classes come in long stretches, within or across their recordings."""
    by_subject = trials.groupby("subject", sort=False)["label"]
    return [subject for subject, own in by_subject if come_in_stretches(pd.factorize(own)[0])]


def _has_sorted_targets(trials: pd.DataFrame, ids: NDArray) -> NDArray[np.bool_]:
    by_run = trials["label"].groupby(ids)
    is_sorted = by_run.transform(lambda own: strata(own.to_numpy(), is_regression=True).max())
    return ((is_sorted > 0) & (by_run.transform("size") > DEFAULT_BLOCKS)).to_numpy()


def _has_telling_stretches(trials: pd.DataFrame, splits: Sequence[Split]) -> NDArray[np.bool_]:
    """The trials of subjects whose classes come in few stretches, or in ones that a split cuts."""
    found = np.zeros(len(trials), dtype=bool)
    rows_of = trials.groupby("subject").indices
    for rows in map(rows_of.get, _subjects_in_stretches(trials)):
        labels = trials["label"].to_numpy()[rows]
        numbers = stretches(labels)
        are_few = pd.Series(numbers).groupby(labels).nunique().min() < DEFAULT_BLOCKS
        # A class may run on from one recording into the next, which is no shared drift.
        numbers += stretches(trials["recording"].to_numpy()[rows])
        found[rows] = are_few or any(
            np.isin(numbers[split.test[rows]], numbers[split.trained[rows]]).any()
            for split in splits
        )
    return found


def _time_confound(trials: pd.DataFrame, ids: NDArray, splits: Sequence[Split]) -> Finding:
    """Whether class follows a trial's place in its recording, or a run's place in its session."""
    by_recording = trials["label"].groupby(ids)
    in_recording = (by_recording.cumcount() + 0.5) / by_recording.transform("size")
    runs = trials.groupby(["subject", "session", "run"], sort=False).ngroup()
    in_session = runs.groupby([trials["subject"], trials["session"]]).rank("dense")
    ordered = _follows(in_recording, trials) | _follows(in_session, trials)
    causes = {
        "some class comes mostly early or mostly late": ordered,
        "the classes come in long stretches": _has_telling_stretches(trials, splits) & ~ordered,
    }
    if not (found := [cause for cause, mask in causes.items() if mask.any()]):
        return Finding("Class and time", "The classes are spread over the time of recording.")
    text = (
        f"Class is confounded with time for {_who(trials, np.any([*causes.values()], axis=0))}: "
        f"{', or '.join(found)}. Slow changes, such as fatigue or drying electrodes, can explain "
        "part of the scores."
    )
    return Finding("Class and time", text, "class is confounded with time")


def _follows(times: pd.Series, trials: pd.DataFrame) -> NDArray[np.bool_]:
    """The trials of those subjects whose classes explain much of `times`, by an F test."""
    subjects, labels = trials["subject"], trials["label"]
    mean = times.groupby(subjects).transform("mean")
    explained = (times.groupby([subjects, labels]).transform("mean") - mean) ** 2
    share = explained.groupby(subjects).sum() / ((times - mean) ** 2).groupby(subjects).sum()
    n_trials, n_classes = labels.groupby(subjects).size(), labels.groupby(subjects).nunique()
    by_luck = stats.beta.sf(share, (n_classes - 1) / 2, (n_trials - n_classes) / 2)
    return subjects.map((share > _ORDERED) & (by_luck < _BY_LUCK / len(share))).to_numpy(bool)


def _who(trials: pd.DataFrame, mask: NDArray[np.bool_]) -> str:
    subjects = trials["subject"][mask].unique()
    everyone = len(subjects) == trials["subject"].nunique()
    return "every subject" if everyone else f"subject {listing(subjects)}"
