"""The Decoder's sibling for a number on each trial, as a scikit-learn regressor."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bcimtl.data.trials import Signals
from bcimtl.decoding.caps import group_by_cap
from bcimtl.decoding.extraction import Extractor, LabelledEpochs, SubjectState, session_rows
from bcimtl.decoding.inputs import Axes, EpochSets
from bcimtl.decoding.read_settings import ReadSettings
from bcimtl.errors import InputError
from bcimtl.features import EpochFeatures
from bcimtl.features.alignment.matching import ChannelMatch
from bcimtl.models.base import MultitaskRegressor, MultitaskTags, numeric_targets
from bcimtl.models.subjects import (
    SOLE_SUBJECT,
    encode_subjects,
    find_subjects,
    for_one_subject,
    per_subject,
    session_names,
)
from bcimtl.models.traits import check_known, given_traits, of_members
from bcimtl.paradigms import Paradigm, make_paradigm
from bcimtl.paradigms.graded import check_graded, for_graded_targets
from bcimtl.storage import stored
from bcimtl.threads import one_blas_thread

_TOLERANCE = 1e-5  # nats a trial; further iterations change no prediction that matters
_SLOPE_TOLERANCE = 1e-3
_SLOPE_FOLDS = 4


@stored(
    "decoder/graded-decoder",
    fitted="subjects_ ch_names_ span_ is_personal_ traits_ read_settings_ converged_ model_ "
    "_array_axes _extractor _levels _own_covariates _people _spread _stranger_share _targets "
    "_unadapted _widening",
)
class GradedDecoder(MultitaskRegressor):
    """Learns from a cohort how EEG follows a number, such as workload, a rating or a reaction time.

    It aligns epochs and makes their features as a `Decoder` does, and takes them in the same forms.
    Each person has weights and an offset of their own, under a prior that the cohort teaches.

    Parameters
    ----------
    paradigm : "mental-task", "motor-imagery" or "erp"
        Whether the number shows in rhythms at 4–30 Hz, in those at 8–30 Hz, or in the waveform.
    band : (low, high) in Hz, or None
        The frequencies to use, in place of the paradigm's.
    features : transformer or None
        One of `bcimtl.features` that reads no labels, in place of the paradigm's own.
    model : regressor or None
        One of bcimtl's regressors; by default a `RandomCoefficientsRegressor`.
    sfreq, ch_names, tmin
        The rate (Hz), channels and first time (s) of epochs that come as arrays.
    random_state : int, RandomState or None
        Seeds a replaced model. The default one always gives the same fit.

    Attributes
    ----------
    subjects_, ch_names_, span_, is_personal_, traits_, read_settings_, converged_
        As for the `Decoder`.
    model_ : the fitted regressor, whose subjects are numbered in the order of `subjects_`.
    """

    def __init__(
        self,
        paradigm: str = "mental-task",
        *,
        band: tuple[float, float] | None = None,
        features: Any = None,
        model: Any = None,
        sfreq: float | None = None,
        ch_names: Sequence[str] | None = None,
        tmin: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.paradigm = paradigm
        self.band = band
        self.features = features
        self.model = model
        self.sfreq = sfreq
        self.ch_names = ch_names
        self.tmin = tmin
        self.random_state = random_state

    def check_settings(self) -> Paradigm:
        """Raise an `InputError` that names any setting that is wrong; needs no data."""
        check_graded(self.paradigm)
        features, model = self.features, self.model
        if features is not None and (
            not isinstance(features, EpochFeatures) or features.uses_labels
        ):
            raise InputError(
                f"features must be one of bcimtl.features that needs no classes, not {features!r}."
            )
        if model is not None:
            if not isinstance(model, MultitaskRegressor) or isinstance(model, GradedDecoder):
                raise InputError(f"model must be one of bcimtl's regressors, not {model!r}.")
            model.check_settings()
        return make_paradigm(self.paradigm, self.band)

    def multitask_tags(self) -> MultitaskTags:
        """What this model takes and does."""
        return MultitaskTags("epochs", uses_sessions=True, gives_sd=True)

    @one_blas_thread()
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        subjects: ArrayLike | None = None,
        *,
        sessions: ArrayLike | None = None,
        subject_groups: Any = None,
        covariates: Any = None,
    ) -> Self:
        """Learn from a cohort, or from one person.

        y is (n_trials,) numbers, with NaN or None where there is none. The other arguments are
        those of `Decoder.fit`.
        """
        paradigm = self.check_settings()
        self.__dict__.pop("converged_", None)  # A failed fit must not leave a half-new model.
        epochs = EpochSets.read(X, Axes(self.sfreq, self.ch_names, self.tmin))
        epochs.check_cohort(subjects is not None or sessions is not None)
        self.subjects_, owners = encode_subjects(epochs.per_trial(subjects), len(epochs))
        self.traits_ = {
            name: per_subject(values, name, self.subjects_, owners)
            for name, values in given_traits(subject_groups, covariates).items()
        }
        usable = np.concatenate([each.any(axis=1) for each in epochs.varying])
        targets = np.where(usable, numeric_targets(epochs.per_trial(y), len(epochs)), np.nan)
        if len(np.unique(targets[~np.isnan(targets)])) < 2:
            raise InputError("y needs two different numbers or more, on trials that are not flat.")
        names = session_names(epochs.per_trial(sessions), len(epochs))
        trials = LabelledEpochs(epochs, np.arange(len(epochs)), names)
        paradigm = for_graded_targets(paradigm, targets)
        cap = group_by_cap(epochs, owners, 0 * trials.codes, self.subjects_)[0].cap
        rows = np.flatnonzero(usable | ~np.isin(owners, owners[usable]))
        self._extractor, self._people, features = Extractor.fit(
            paradigm, self.features, cap, trials.take(rows), self.subjects_, owners[rows]
        )
        everyone = np.arange(len(self.subjects_))
        traits = {name: of_members(name, table, everyone) for name, table in self.traits_.items()}
        self.model_ = self._unfitted_model().fit(features, targets[rows], owners[rows], **traits)
        self._unadapted = self.model_.adapt()
        self._levels = np.array([_mean(targets[owners == each], targets) for each in everyone])
        self._spread, self._targets = float(np.nanstd(targets)), np.empty(0)
        self._stranger_share = _held_out_slope(
            self._default_model(_SLOPE_TOLERANCE), features, targets[rows], owners[rows]
        )
        # The model takes its variances and the features' scaling as known, although n people gave
        # them. As in a prediction interval from a sample of n, the variance grows by 1 / n.
        self._widening = 1 + 1 / len(np.unique(owners[~np.isnan(targets)]))
        self._own_covariates: dict[str, Any] = {}
        self._array_axes, alignment = epochs.shared_axes(), self._extractor.alignment
        self.ch_names_, self.span_ = alignment.ch_names, alignment.span
        self.is_personal_, self.read_settings_ = False, ReadSettings()
        self.converged_ = self.model_.converged_
        return self

    @one_blas_thread()
    def adapt(
        self,
        X: Any = None,
        y: ArrayLike | None = None,
        *,
        sessions: ArrayLike | None = None,
        subject: Any = None,
        subject_groups: Any = None,
        covariates: Any = None,
    ) -> Self:
        """A model of one new person, from any calibration or none; this one is unchanged.

        Trials without a number (no y, or NaN or None in it) teach only their session's reference.
        Adapting the result again adds trials: to the latest session, or to a new id in `sessions`.
        """
        epochs, person = self._read(X), copy(self)
        self._check_new_subject(subject)
        if X is None and y is not None:
            raise InputError("adapt was given y without X.")
        if not self.is_personal_:
            person.subjects_, person.is_personal_ = np.array([SOLE_SUBJECT]), True
            person.traits_ = {name: rows.iloc[:0] for name, rows in self.traits_.items()}
            person._people, person._levels = [SubjectState()], self._levels.mean(keepdims=True)
        for name, values in given_traits(subject_groups, covariates).items():
            check_known(name, self.traits_)
            row = for_one_subject(values, name, len(epochs), self.traits_[name].shape[1])
            person._own_covariates = person._own_covariates | {name: row}
        added = np.full(len(epochs), np.nan)
        if y is not None:
            added = numeric_targets(epochs.per_trial(y), len(epochs))
        person._targets = np.append(self._targets, added)

        # A trial's code is its place among the targets, which survives the loss of flat trials.
        codes, state = len(self._targets) + np.arange(len(epochs)), person._people[0]
        names = session_names(epochs.per_trial(sessions), len(epochs), list(state.sessions))
        state, features = self._extractor.calibrate(state, LabelledEpochs(epochs, codes, names))
        targets = person._targets[[code for name in features for code in state.kept[name].codes]]
        calibration: tuple[NDArray, ...] = ()
        if (known := ~np.isnan(targets)).any():
            calibration = np.concatenate(list(features.values()))[known], targets[known]
        person.model_ = self._unadapted.adapt(*calibration, **person._own_covariates)
        person._people, person._levels = [state], np.array([_mean(targets, person._levels)])
        person.converged_ = self.converged_ and person.model_.converged_
        return person

    @one_blas_thread()
    def predict(
        self,
        X: Any,
        subjects: ArrayLike | None = None,
        return_std: bool = False,
        *,
        sessions: ArrayLike | None = None,
    ) -> NDArray | tuple[NDArray, NDArray]:
        """Each trial's expected number (n_trials,) and, if asked, the SD of the true one around it.

        Without `subjects`, the trials are those of the adapted person, of the one person of `fit`,
        or else of someone unseen. Without `sessions`, they belong to that person's latest.
        """
        epochs = self._read(X)
        if subjects is None and len(self.subjects_) > 1:
            return self.adapt().predict(epochs, return_std=return_std)
        owners = find_subjects(epochs.per_trial(subjects), self.subjects_, len(epochs))
        names = session_names("" if sessions is None else epochs.per_trial(sessions), len(epochs))
        mean, std = np.empty((2, len(epochs)))
        for owner, name, rows in session_rows(owners, names):
            parts = [self._predicted(part, owner, name) for part in epochs.select(rows)]
            mean[rows], std[rows] = np.hstack(parts)
        return (mean, std) if return_std else mean

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        sessions: ArrayLike | None = None,
    ) -> float:
        """The coefficient of determination, R², over the trials that have a number."""
        from sklearn.metrics import r2_score  # It is slow to import.

        epochs = self._read(X)
        targets = numeric_targets(epochs.per_trial(y), len(epochs))
        known, predicted = ~np.isnan(targets), self.predict(epochs, subjects, sessions=sessions)
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(r2_score(targets[known], predicted[known], sample_weight=weights))

    def match_channels(self, X: Any) -> ChannelMatch:
        """Which channels of these epochs are used, as for the `Decoder`."""
        if not (axes := self._read(X).axes):
            raise InputError("There are no trials.")
        return self._extractor.alignment.cap.match(axes[0])

    def with_read_settings(self, settings: ReadSettings, subject: str | None = None) -> Self:
        """A copy whose commands read recordings so; `subject` names a personal one's person."""
        check_is_fitted(self)
        other = copy(self)
        other.read_settings_ = settings
        if subject is not None and self.is_personal_:
            other.subjects_ = np.array([subject])
        return other

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def _unfitted_model(self) -> Any:
        if self.model is not None:
            seed = self.random_state if self.model.random_state is None else self.model.random_state
            return clone(self.model).set_params(random_state=seed)
        return self._default_model(_TOLERANCE)

    def _default_model(self, tol: float) -> Any:
        from bcimtl.models.mixture import RandomCoefficientsRegressor  # It is slow to import.

        standardize = self._extractor.features.standardize
        return RandomCoefficientsRegressor(standardize=standardize, tol=tol)

    def _predicted(self, part: Signals, owner: int, name: str) -> NDArray:
        """The means and SDs (2, n_trials) of one person's trials in one session.

        Lost or faulty channels leave a share t of a trial's evidence credible. The prediction keeps
        that share of its distance from the person's mean, and its variance gains the rest. Without
        any number of the person's, nothing cancels the way in which their EEG always differs from
        the cohort's, so the prediction is shrunk by the slope that held-out subjects show.
        """
        extractor, session = self._extractor, self._people[owner].session(name)
        aligned, trust = extractor.screen(extractor.alignment.align([part]), session)
        live = np.any(aligned.live & extractor.usual_channels(session), axis=1)
        mean, std = np.zeros((2, len(live)))
        if live.any():
            features, shares = extractor.transform(aligned.take(live), session)
            subjects = None if self.is_personal_ else np.full(len(features), owner)
            mean[live], std[live] = self.model_.predict(features, subjects, return_std=True)
            trust[live] *= shares
        trust, level = trust * live, self._levels[owner]
        if self.is_personal_ and np.isnan(self._targets).all():
            trust, std = trust * self._stranger_share, np.full(len(live), self._spread)
        variance = (trust * std) ** 2 + (1 - trust**2) * np.maximum(std, self._spread) ** 2
        return np.array([level + trust * (mean - level), np.sqrt(self._widening * variance)])

    def _read(self, X: Any) -> EpochSets:
        check_is_fitted(self)
        if isinstance(X, EpochSets):
            return X
        return EpochSets.read(X, Axes(self.sfreq, self.ch_names, self.tmin), self._array_axes)


def _held_out_slope(model: Any, features: NDArray, targets: NDArray, owners: NDArray) -> float:
    """The slope, from 0 to 1, of subjects' targets on what a model of the others predicts."""
    known = ~np.isnan(targets)
    X, y, owners = features[known], targets[known], np.unique_inverse(owners[known]).inverse_indices
    if not owners.any():
        return 0.0
    predicted, folds = np.empty(len(y)), owners % _SLOPE_FOLDS
    for tested in (folds == fold for fold in np.unique(folds)):
        others = clone(model).fit(X[~tested], y[~tested], owners[~tested])
        predicted[tested] = others.adapt().predict(X[tested]) - y[~tested].mean()
    (variance, covariance), _ = np.cov(predicted, y)
    return float(np.clip(covariance / variance, 0, 1)) if variance > 0 else 0.0


def _mean(own: NDArray, otherwise: NDArray) -> float:
    """The mean of the known values, or of others if none is known."""
    return float(np.nanmean(otherwise if np.isnan(own).all() else own))
