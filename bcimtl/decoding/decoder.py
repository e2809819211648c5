"""The Decoder as a scikit-learn classifier."""

from collections.abc import Mapping, Sequence
from copy import copy
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar, Self

import mne
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bcimtl.decoding.adapter import second_stage
from bcimtl.decoding.continuous import scan
from bcimtl.decoding.expectation import expected_accuracy, share_reaching
from bcimtl.decoding.extraction import LabelledEpochs
from bcimtl.decoding.inputs import Axes, EpochSets
from bcimtl.decoding.interpretation import cohort_maps, subject_maps, table
from bcimtl.decoding.pipeline import DecodingPipeline
from bcimtl.decoding.pretrained import pretrained_path
from bcimtl.decoding.read_settings import ReadSettings
from bcimtl.decoding.replay import Replay
from bcimtl.decoding.replay.arguments import Speller
from bcimtl.decoding.replay.session import play
from bcimtl.decoding.targets import known_stimuli, settle_targets, untrained_probabilities
from bcimtl.errors import InputError, listing
from bcimtl.features.alignment.matching import ChannelMatch
from bcimtl.models.base import MultitaskClassifier, MultitaskTags, known_targets
from bcimtl.models.frequencies import (
    ClassFrequencies,
    check_class_frequencies,
    read_class_frequencies,
)
from bcimtl.models.subjects import (
    SOLE_SUBJECT,
    encode_subjects,
    find_subjects,
    per_subject,
    session_names,
)
from bcimtl.models.traits import given_traits, new_subject_traits
from bcimtl.paradigms import Paradigm, make_paradigm
from bcimtl.paradigms.locked import LockedParadigm
from bcimtl.storage import load, stored
from bcimtl.threads import one_blas_thread

if TYPE_CHECKING:
    from bcimtl.effects import Effects, SubjectMaps


@stored(
    "decoder/decoder",
    fitted="classes_ subjects_ ch_names_ span_ is_personal_ traits_ read_settings_ converged_ "
    "_array_axes _event_meanings _own_covariates _fitted",
    optional="_progress subject_maps_",
)
class Decoder(MultitaskClassifier):
    """Learns a paradigm from a cohort, and then decodes a new person from a few of their trials.

    Epochs are `mne.Epochs`, a list of them, or an array (n_trials, n_channels, n_times). They may
    be filtered or not, in any unit, and differ in channels, rate and times. Nothing needs tuning.

    Parameters
    ----------
    paradigm : "motor-imagery", "erp", "ssvep", "cvep" or "mental-task"
    frequencies : sequence of float, or mapping
        For SSVEP, the flicker rates in Hz, in any order. A class may have none, such as rest. A
        mapping from label to rate (None for rest) also lets the Decoder use the response's phase.
    phases : mapping or None
        For SSVEP, each label's phase in radians: the stimulus is sin(2πft + phase) from time 0.
    codes : mapping or None
        For c-VEP, each label's code, such as "1100": a bit a frame from time 0, repeated.
    frame_rate : float or None
        The frames a second of the codes or, for SSVEP, of the screen, which is otherwise 60.
    band : (low, high) in Hz, or None
        The frequencies to use. By default 8–30 for motor imagery, 4–30 for mental tasks, up to 12
        for ERPs and 2–45 for SSVEP, or as high as its second harmonics; 2–55 if it is locked, and
        for c-VEP.
    features : transformer or None
        One of `bcimtl.features`, or another transformer of epochs, in place of the paradigm's own.
    model : classifier or None
        One of bcimtl's classifiers, as a second stage on the `MultitaskDiscriminant`'s scores.
        With `features` that do not learn from labels, it gets those and decides alone.
    class_frequencies : None, "balanced" or mapping
        How often each label is expected in the trials to come, as shares or counts. By default,
        as often as in `fit`.
    sfreq, ch_names, tmin
        The rate (Hz), channels and first time (s) of epochs that come as arrays.
    random_state : int, RandomState or None
        Seeds a replaced model. The Decoder's own always gives the same fit.

    Attributes
    ----------
    classes_, subjects_ : the sorted labels and ids.
    class_frequencies_ : (n_classes,) the shares that predictions start from.
    ch_names_, span_ : the channels and the times (first and last, in s) that are used.
    is_personal_ : whether this is the result of `adapt`.
    traits_ : the tables of `subject_groups` and `covariates`, by those names.
    subject_maps_ : for a cohort, each subject's class means, on which `effects` rests.
    read_settings_ : how the commands read recordings for this model.
    converged_ : bool
    """

    __metadata_request__fit: ClassVar = {
        "X_target_labeled": True,
        "y_target_labeled": True,
        "X_target_unlabeled": True,
    }

    def __init__(
        self,
        paradigm: str = "motor-imagery",
        *,
        frequencies: Sequence[float] | Mapping[Any, float | None] | None = None,
        phases: Mapping[Any, float] | None = None,
        codes: Mapping[Any, Any] | None = None,
        frame_rate: float | None = None,
        band: tuple[float, float] | None = None,
        features: Any = None,
        model: Any = None,
        class_frequencies: ClassFrequencies = None,
        sfreq: float | None = None,
        ch_names: Sequence[str] | None = None,
        tmin: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.paradigm = paradigm
        self.frequencies = frequencies
        self.phases = phases
        self.codes = codes
        self.frame_rate = frame_rate
        self.band = band
        self.features = features
        self.model = model
        self.class_frequencies = class_frequencies
        self.sfreq = sfreq
        self.ch_names = ch_names
        self.tmin = tmin
        self.random_state = random_state

    def check_settings(self) -> Paradigm:
        """Raise an `InputError` that names any setting that is wrong; needs no data."""
        stimuli = {n: getattr(self, n) for n in ("frequencies", "phases", "codes", "frame_rate")}
        paradigm = make_paradigm(self.paradigm, self.band, **stimuli)
        if paradigm.labels and (self.features, self.model) != (None, None):
            raise InputError(
                "features and model cannot replace the response model, which decodes codes and "
                "phases. For SSVEP, give frequencies as a list to use them."
            )
        check_class_frequencies(self.class_frequencies)
        if self.features is not None and not hasattr(self.features, "transform"):
            raise InputError(f"features must be a transformer of epochs, not {self.features!r}.")
        if self.model is not None:
            is_ours = isinstance(self.model, MultitaskClassifier)
            if not is_ours or self.model.multitask_tags().inputs != "features":
                raise InputError(f"model must be one of bcimtl's classifiers, not {self.model!r}.")
            self.model.check_settings()
        return paradigm

    def multitask_tags(self) -> MultitaskTags:
        """What this model takes and does."""
        return MultitaskTags("epochs", uses_sessions=True, continues_subjects=True)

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
        X_target_labeled: Any = None,
        y_target_labeled: ArrayLike | None = None,
        X_target_unlabeled: Any = None,
    ) -> Self:
        """Learn from a cohort, or from one person.

        Parameters
        ----------
        X : epochs, each subject's in the order of recording
        y : (n_trials,) labels; NaN or None where there is none
        subjects, sessions : (n_trials,) ids, or one for each item of a list of epochs
        subject_groups, covariates : labels and numbers that describe the subjects
            A mapping or table by subject id, or one row for each trial.
        X_target_labeled, y_target_labeled, X_target_unlabeled
            A new person's calibration, under MOABB's names. The result is adapted to it.
        """
        paradigm = self.check_settings()
        self.__dict__.pop("converged_", None)  # A failed fit must not leave a half-new model.
        epochs = EpochSets.read(X, Axes(self.sfreq, self.ch_names, self.tmin))
        epochs.check_cohort(has_ids=subjects is not None or sessions is not None)
        y = epochs.per_trial(y)
        self.subjects_, owners = encode_subjects(epochs.per_trial(subjects), len(epochs))
        paradigm = settle_targets(paradigm, epochs, y, owners)
        if paradigm.labels:  # Targets without any trial are classes too.
            self.classes_ = np.array(paradigm.labels)
            codes = self._find_codes(y, len(epochs))
        else:
            codes = self._learn_codes(y, len(epochs))
        self._event_meanings = epochs.event_meanings(y)
        names = session_names(epochs.per_trial(sessions), len(epochs))
        self.traits_ = {
            name: per_subject(values, name, self.subjects_, owners)
            for name, values in given_traits(subject_groups, covariates).items()
        }
        self._own_covariates: dict[str, pd.DataFrame] = {}
        self._array_axes = epochs.shared_axes()
        model, setting = second_stage(self.model, self.random_state, self.class_frequencies)
        expected = read_class_frequencies(setting, self.classes_)
        trials = LabelledEpochs(epochs, codes, names)
        fitted = DecodingPipeline.fit(
            paradigm, self.features, model, trials, self.subjects_, owners, self.traits_
        )
        self._hold(fitted if expected is None else fitted.with_class_frequencies(expected))
        alignment = self._fitted.extractor.alignment
        self.ch_names_, self.span_ = alignment.ch_names, alignment.span
        self.read_settings_ = ReadSettings()
        self.subject_maps_ = subject_maps(
            paradigm, alignment.cap, trials, owners, self.subjects_, self.classes_, self.traits_
        )
        if X_target_labeled is not None or y_target_labeled is not None:
            self.__dict__.update(vars(self.adapt(X_target_labeled, y_target_labeled)))
        if X_target_unlabeled is not None:
            self.__dict__.update(vars(self.adapt(X_target_unlabeled)))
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
        class_frequencies: ClassFrequencies = None,
    ) -> Self:
        """A Decoder for one person, from any calibration or none; this one is unchanged.

        X is epochs, and y and `sessions` are (n_trials,). The trials may be of one class, or
        unlabelled (no y, or NaN or None in it). The person is new, unless `subject` names one from
        `fit`. Adapting the result again adds trials: to the latest session or, with a new id in
        `sessions`, to a new one that starts from the earlier. `class_frequencies` replaces this
        Decoder's, for unlabelled calibration trials too, and holds until it is given again.
        """
        check_is_fitted(self)
        epochs = self._read(X)
        if X is None and y is not None:
            raise InputError("adapt was given y without X.")
        y = epochs.per_trial(y)
        codes = self._find_codes(y, len(epochs))
        member = None if subject is None else find_subjects(subject, self.subjects_, 1)[0]
        adapted = self._personal(member)
        adapted._event_meanings = epochs.event_meanings(y, self._event_meanings)
        fitted = adapted._fitted
        if (expected := read_class_frequencies(class_frequencies, self.classes_)) is not None:
            fitted = fitted.with_class_frequencies(expected)
        given = new_subject_traits(subject_groups, covariates, self.traits_, len(epochs))
        adapted._own_covariates = adapted._own_covariates | given
        names = session_names(
            epochs.per_trial(sessions), len(epochs), list(fitted.people[0].sessions)
        )
        return adapted._hold(
            fitted.adapt(LabelledEpochs(epochs, codes, names), adapted._own_covariates)
        )

    @one_blas_thread()
    def replay(
        self,
        X: Any,
        y: ArrayLike | None = None,
        *,
        sessions: ArrayLike | None = None,
        selections: ArrayLike | None = None,
        stimuli: ArrayLike | None = None,
        stimulus_groups: Sequence[Sequence[Any]] | None = None,
        confidence: float | None = None,
    ) -> Replay:
        """Decode one person's trials in order, learning from each only after it is decoded.

        This Decoder is unchanged. The person is the one whom `predict_proba` would decode.

        Parameters
        ----------
        X : epochs, in the order of recording
        y : (n_trials,) labels, each revealed after its trial or selection; NaN or None for none
        sessions : (n_trials,) ids, or one for all; by default the person's latest
        selections, stimuli : (n_trials,) for a speller, each flash's selection and stimulus
        stimulus_groups : lists of stimuli, such as the rows and the columns
            One stimulus of each group is attended. By default the stimuli are one group, or two
            halves if `class_frequencies_` says that two are attended.
        confidence : float between 0 and 1
            End a selection, or an SSVEP or c-VEP trial, once the choice has this probability.
            What follows a stop is never seen.
        """
        check_is_fitted(self)
        epochs, person = self._read(X), self._personal(self._target_member)
        y = epochs.per_trial(y)
        codes = self._find_codes(y, len(epochs))
        person._event_meanings = epochs.event_meanings(y, self._event_meanings)
        speller = Speller.of(self.paradigm, self.classes_, selections, stimuli, stimulus_groups)
        progress = vars(person).get("_progress")
        played = play(person._fitted, progress, epochs, codes, sessions, speller, confidence)
        person._hold(played.pipeline)._progress = played.progress
        return Replay(person, *played.results)

    @classmethod
    def pretrained(
        cls,
        name: str,
        *,
        sfreq: float | None = None,
        ch_names: Sequence[str] | None = None,
        tmin: float | None = None,
    ) -> Self:
        """A cohort's Decoder that ships with the package, for those who have no cohort.

        "left-right-imagery" has the classes "left" and "right". It was learned from PhysioNet's
        motor imagery (Schalk et al. 2004; Goldberger et al. 2000; ODC-By 1.0). The other arguments
        describe epochs that come as arrays.
        """
        return load(pretrained_path(name)).set_params(sfreq=sfreq, ch_names=ch_names, tmin=tmin)

    def for_sharing(self) -> Self:
        """A copy of a cohort's Decoder that holds only averages over its people, for other labs.

        It serves someone new as before. With the paradigm's own features for imagery or mental
        tasks, it also takes epochs that do not cover `span_`. An array's axes must be given anew.
        """
        check_is_fitted(self)
        if self.is_personal_ or len(self.subjects_) == 1:
            raise InputError("This Decoder is one person's. Only a cohort's can leave people out.")
        shared = copy(self).set_params(sfreq=None, ch_names=None, tmin=None)
        shared.subjects_, shared._array_axes = np.empty(0, dtype=str), None
        shared.traits_ = {name: rows.iloc[:0].copy() for name, rows in self.traits_.items()}
        shared.read_settings_, shared._event_meanings = ReadSettings(), []
        shared.subject_maps_ = None
        return shared._hold(self._fitted.without_members())

    def with_read_settings(self, settings: ReadSettings, subject: str | None = None) -> Self:
        """A copy whose commands read recordings so; `subject` names a personal one's person."""
        check_is_fitted(self)
        other = copy(self)
        other.read_settings_ = settings
        if subject is not None and self.is_personal_:
            other.subjects_ = np.array([subject])
        return other

    @one_blas_thread()
    def predict_proba(
        self, X: Any, subjects: ArrayLike | None = None, sessions: ArrayLike | None = None
    ) -> NDArray:
        """Class probabilities (n_trials, n_classes). Each trial is decoded alone.

        Without `subjects`, the trials are the target's: the adapted person, the one person of
        `fit`, or else someone unseen. Without `sessions`, they belong to that person's latest.
        Before any `fit`, a Decoder that knows its frequencies or codes decodes from those alone.
        """
        if paradigm := self._untrained():
            return untrained_probabilities(paradigm, self._read(X), self.class_frequencies)
        epochs, fitted = self._read(X), self._fitted
        subjects, sessions = epochs.per_trial(subjects), epochs.per_trial(sessions)
        if not len(epochs):
            return np.empty((0, len(self.classes_)))
        if subjects is None and self._target_member is None:
            fitted, owners = self._target(), np.zeros(len(epochs), dtype=np.intp)
        else:
            owners = find_subjects(subjects, self.subjects_, len(epochs))
        names = None if sessions is None else session_names(sessions, len(epochs))
        return fitted.probabilities(epochs, owners, names)

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        sessions: ArrayLike | None = None,
    ) -> float:
        """Accuracy over the labelled trials, from 0 to 1."""
        epochs = self._read(X)
        y = epochs.per_trial(y)
        labels, labelled = known_targets(y, len(epochs))
        epochs.event_meanings(y, getattr(self, "_event_meanings", ()))
        if not np.isin(labels, self.classes_).any():
            self._find_classes(labels)
        predicted = self.predict(epochs, subjects, sessions)[labelled]
        weights = None if sample_weight is None else np.asarray(sample_weight)[labelled]
        return float(np.average(predicted == labels, weights=weights))

    def scan(
        self,
        raw: mne.io.BaseRaw,
        step: float = 0.1,
        *,
        threshold: float = 0.75,
        dwell: float = 0.5,
        repeat: bool = False,
        idle: Any = "auto",
    ) -> pd.DataFrame:
        """Decode a continuous recording of the target, every `step` seconds and from its past only.

        A row has the `time` at which its window ends (as in `raw.times`), a probability under each
        label, and a `command`, which is mostly None. The target is as in `predict_proba`.

        Parameters
        ----------
        threshold, dwell : float
            A label becomes a command once its probability has stayed above `threshold` for `dwell`
            seconds. Commands are at least a window apart.
        repeat : bool
            Whether a command that is held comes again after each window.
        idle : label, "auto" or None
            The class that means no command; by default one that is named like "rest". Without one,
            the idle state is inferred, and in it the probabilities return to the class frequencies.
        """
        target = self._target()
        paradigm = self.check_settings().name
        return scan(target, paradigm, self.classes_, raw, step, threshold, dwell, repeat, idle)

    def expected_accuracy(self, further_trials: Sequence[int] | None = None) -> pd.DataFrame:
        """The target's likely `accuracy`, with a 90% interval from `low` to `high`.

        The rows are by `further_trials` of labelled calibration, of all classes together; the
        first is for none. Accuracy is from 0 to 1, and balanced: the mean over classes of the share
        of single trials that are right, with `class_frequencies="balanced"`. It rests on the cohort
        and the calibration alone. The target is as in `predict_proba`.
        """
        return expected_accuracy(self._target(), self._own_covariates, further_trials)

    @property
    def classes_(self) -> NDArray:
        """The sorted labels. Before `fit`, they are those of the stimuli, if there are any."""
        if "classes_" in vars(self):
            return vars(self)["classes_"]
        if paradigm := self._untrained():
            return np.array(paradigm.labels)
        raise NotFittedError("This Decoder has no classes before fit.")

    @classes_.setter
    def classes_(self, labels: NDArray) -> None:
        self.__dict__["classes_"] = labels

    @property
    def class_frequencies_(self) -> NDArray:
        check_is_fitted(self)
        return self._fitted.model.class_frequencies_

    def match_channels(self, X: Any) -> ChannelMatch:
        """Which channels of these epochs are used, by name or by position; print it for a sentence.

        Of a list of epochs, the first is described.
        """
        check_is_fitted(self)
        if not (axes := self._read(X).axes):
            raise InputError("There are no trials.")
        return self._fitted.match_channels(axes[0])

    def effects(self, **options: Any) -> pd.DataFrame:
        """Where and when the cohort's classes differ, and for whom, with the subject as the unit.

        A row has a `term` ("common", or a covariate's or group's name), a `class`, a `channel`, a
        `frequency` (Hz) and a `time` (s), which are NaN where they do not apply. `value` is that
        class less the mean of the classes, in µV or dB, with a 90% interval from `low` to `high`.
        For a covariate it is the change per unit, and for a group its departure from the mean of
        the groups. `clear` says whether it differs from zero, at 95% over the term's whole map.
        The columns `unit`, `meaning` and `n_subjects` follow.

        Other Parameters
        ----------------
        contrast : (class, class), or a mapping from classes to weights
            The first class less the second, or that weighted sum, in place of each class.
        reference : label
            The group from which the others' differences are taken.
        terms : list of names
            The covariates and groupings to include; by default all.
        interval : float
            The share that the intervals cover, in place of 0.9.
        skip_unusable : bool
            Whether a constant or collinear covariate, or a grouping with a group of one, is left
            out with a note in `effect_maps`. By default it raises an `InputError`.
        """
        return self.effect_maps(**options).to_frame()

    def effect_cautions(self, **options: Any) -> pd.DataFrame:
        """What else could explain `effects`, which takes the same options.

        A row has a `term`, a `cause` (another term, "cap", "sampling rate" or "eyes") and a `text`.
        """
        from bcimtl.effects.cautions import cohort_cautions  # Predicting does not need it.

        table = self.effects(**{"skip_unusable": True} | options)
        assert self.subject_maps_ is not None
        return cohort_cautions(self.subject_maps_, table)

    def effect_maps(self, **options: Any) -> "Effects":
        """As `effects`, but as arrays, with a list of findings and with export to MNE."""
        from bcimtl.effects import estimate_effects  # Adapting and predicting start without it.

        return estimate_effects(self._maps(), **options)

    def responses(self) -> pd.DataFrame:
        """How strongly and when each `subject` shows the response of the rest of the cohort.

        `strength` is a root mean square in `attrs["unit"]`, and is `clear` if it is above zero at
        95%. A clear ERP has a `delay` behind the cohort's, and the `latency` of its peak, both in
        seconds. Their 90% intervals are in columns that end in `_low` and `_high`.
        """
        from bcimtl.individuals.responses import subject_responses

        return subject_responses(self._maps(), has_peak=self.paradigm == "erp")

    def response_effects(self, **options: Any) -> pd.DataFrame:
        """How the `responses` depend on covariates and groups, with the subject as the unit.

        A row has a `measure`, "strength" or "latency", and otherwise the columns of `effects`,
        whose options `reference`, `terms` and `skip_unusable` also apply.
        """
        from bcimtl.individuals.responses import response_effects

        return response_effects(self._maps(), self.paradigm == "erp", **options)

    def share_reaching(self, accuracy: ArrayLike | None = None) -> pd.DataFrame:
        """The share of people like the cohort's whose balanced accuracy would reach each level.

        The table is that of `bcimtl.share_reaching`. It rests on the subjects whom `fit` held out,
        after `attrs["labelled_trials"]` of their own trials.
        """
        self._maps()  # Only a cohort's own Decoder knows its subjects.
        return share_reaching(self._fitted, len(self.subjects_), accuracy)

    def patterns(self) -> pd.DataFrame:
        """Scalp patterns, in columns `subject`, `part`, `class`, `channel` and `value`.

        A value is how a class differs from the mean of the classes, in the band and at the time
        where the common effect peaks. `part` is "common", or "own" for a subject's departure from
        that. Rhythms are in dB, and ERPs in units of the EEG's usual amplitude. SSVEP has one
        pattern for all classes: the response's power over the background's. Locked SSVEP and
        c-VEP have one too: the response's amplitude.
        """
        return self._table("channel")

    def spectra(self) -> pd.DataFrame:
        """As `patterns`, by `frequency` (Hz), at the channel and time of the peak."""
        return self._table("frequency")

    def time_courses(self) -> pd.DataFrame:
        """As `patterns`, by `time` (s), at the channel and band of the peak.

        For c-VEP it is the response to one flash, and for locked SSVEP that to each target. It is
        empty for other SSVEP.
        """
        return self._table("time")

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        if not self.__sklearn_is_fitted__():
            return super().__repr__(N_CHAR_MAX)
        cohort = f"fitted on {len(self.subjects_)} subject{'s' * (len(self.subjects_) > 1)}"
        cohort = cohort if len(self.subjects_) else "pretrained"
        start, stop = (round(time, 3) + 0 for time in self.span_)
        return (
            f"<Decoder for {self.paradigm}, "
            f"{'adapted to one person' if self.is_personal_ else cohort}: classes "
            f"{listing(self.classes_)}; {len(self.ch_names_)} channels; {start:g} to {stop:g} s>"
        )

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """In a notebook, scikit-learn's diagram alone would not say whom this was fitted on."""
        shown = super()._repr_mimebundle_(**options)
        if "text/html" in shown and self.__sklearn_is_fitted__():
            shown["text/html"] = f"<pre>{escape(repr(self))}</pre>{shown['text/html']}"
        return shown

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def _learn_classes(self, y: NDArray) -> NDArray[np.intp]:
        """Flicker rates may be the labels, although scikit-learn takes fractions for amounts."""
        rates = self.check_settings().frequencies
        if y.dtype.kind != "f" or not rates or not np.isin(y[y % 1 != 0], rates).all():
            return super()._learn_classes(y)
        classes, codes = np.unique(y, return_inverse=True)
        super()._learn_classes(codes)
        self.classes_ = classes
        return codes

    @property
    def _target_member(self) -> int | None:
        """The target's place in `subjects_`: that of the only person, or None for someone new."""
        return 0 if len(self.subjects_) == 1 else None

    def _target(self) -> DecodingPipeline:
        """The pipeline of the adapted person, of the one person of `fit`, or of someone unseen."""
        check_is_fitted(self)
        return self._personal(self._target_member)._fitted

    def _personal(self, member: int | None) -> Self:
        """A copy for one member, or for someone new. A personal Decoder keeps its person."""
        person = copy(self)
        if self.is_personal_:
            return person
        person.subjects_, person._own_covariates = np.array([SOLE_SUBJECT]), {}
        if member is not None:
            person.subjects_ = self.subjects_[[member]]
            person._own_covariates = {n: rows.iloc[[member]] for n, rows in self.traits_.items()}
        person.traits_ = {name: rows.iloc[:0] for name, rows in self.traits_.items()}
        person.subject_maps_ = None
        return person._hold(self._fitted.for_subject(member))

    def _hold(self, fitted: DecodingPipeline) -> Self:
        self.__dict__.pop("_progress", None)  # A replay's state describes the pipeline before.
        self._fitted, self.is_personal_ = fitted, fitted.is_personal
        self.converged_ = fitted.model.converged_
        return self

    def _untrained(self) -> LockedParadigm | None:
        """Before `fit`, the paradigm that can decode from its stimuli alone."""
        if self.__sklearn_is_fitted__() or (self.frequencies is None and self.codes is None):
            return None
        if "classes_" in vars(self):  # A fit has failed, which must not go unnoticed.
            return None
        return known_stimuli(self.check_settings())

    def _read(self, X: Any) -> EpochSets:
        if not self._untrained():
            check_is_fitted(self)
        if isinstance(X, EpochSets):
            return X
        fitted = self._array_axes if self.__sklearn_is_fitted__() else None
        sfreq = self.sfreq
        if fitted is not None and self._fitted.extractor.alignment.takes_any_length:
            sfreq = sfreq or fitted.sfreq  # Here another length is no sign of another rate.
        return EpochSets.read(X, Axes(sfreq, self.ch_names, self.tmin), fitted)

    def _maps(self) -> "SubjectMaps":
        check_is_fitted(self)
        return cohort_maps(vars(self).get("subject_maps_"), len(self.subjects_))

    def _table(self, axis: str) -> pd.DataFrame:
        check_is_fitted(self)
        return table(self._fitted, axis, self.subjects_, self.classes_)
