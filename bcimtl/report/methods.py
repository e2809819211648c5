"""A study's methods as a paragraph for a paper."""

from collections.abc import Iterable, Iterator

from bcimtl.decoding import ParadigmFeatures
from bcimtl.evaluation.alone import decoder_in
from bcimtl.evaluation.result import StudyResult
from bcimtl.evaluation.scoring.scores import SIZE_UNITS
from bcimtl.evaluation.software import versions
from bcimtl.evaluation.splitting.across_subjects import SUBJECT_FOLDS
from bcimtl.evaluation.splitting.plan import WHOLE_STRETCHES
from bcimtl.evaluation.splitting.sizes import SPREAD
from bcimtl.models.base import MultitaskEstimator
from bcimtl.report.descriptions import describe_models, takes_study_features
from bcimtl.report.wording import counted, decision_noun, joined, named, size_phrase, too_few

_MOST_COUNTED = 8  # classes


def methods(study: StudyResult) -> str:
    """The data, models, protocol, statistics, seed and software versions, in prose."""
    parts: tuple[Iterable[str], ...]
    parts = _data(study), describe_models(study), _splits(study), _guards(study)
    parts += _statistics(study), _effects(study)
    software = joined([f"{name} {number}" for name, number in versions().items()])
    closing = f"The seed was {study.protocol.seed}, and the software {software}."
    return " ".join([*(sentence for part in parts for sentence in part), closing])


def _data(study: StudyResult) -> Iterator[str]:
    subjects = counted(study.n_subjects, "subject")
    if study.class_counts:
        counts = joined([f"{n:,} of “{name}”" for name, n in study.class_counts.items()])
        if len(study.class_counts) > _MOST_COUNTED:
            fewest, most = min(study.class_counts.values()), max(study.class_counts.values())
            each = f"{fewest:,}" + f" to {most:,}" * (most > fewest)
            counts = f"{each} of each of {len(study.class_counts)} classes"
        yield f"The data were {sum(study.class_counts.values()):,} trials of {subjects}: {counts}."
    else:
        yield f"The data were numeric targets of {subjects}."
    if study.datasets is not None:
        sizes = study.datasets.value_counts(sort=False).items()
        yield f"The subjects came from {joined([f'“{name}” ({n})' for name, n in sizes])}."
    if study.protocol.shuffle_labels:
        yield "As a control, the targets were shuffled within each subject."
    if (axes := study.axes) is None:
        yield f"Each trial had {counted(len(study.columns), 'feature')}, computed beforehand."
        return
    tmax = axes.tmin + (axes.data.shape[2] - 1) / axes.sfreq
    channels = counted(len(axes.ch_names), "channel")
    shape = f"ran from {axes.tmin:.3g} to {tmax:.3g} s, with {channels} at {axes.sfreq:g} Hz"
    decoders = [name for name, model in study.models.items() if decoder_in(model)]
    own = "each subject's own channels, rate and reference"
    if not study.has_own_axes:
        yield f"Epochs {shape}."
    elif len(decoders) == len(study.models):
        yield f"Models were given {own}. Most commonly, epochs {shape}."
    else:
        yield f"Epochs {shape}, except that {named(decoders)} had {own}."
    if cut := study.epoching:
        edges = {"high-pass": cut.l_freq, "low-pass": cut.h_freq}
        if filters := [f"{kind} filtered at {edge:g} Hz" for kind, edge in edges.items() if edge]:
            yield f"Each recording was {joined(filters)} on its own, by a zero-phase FIR filter."
        if cut.reject:
            yield f"Any trial above {cut.reject:g} µV from peak to peak was rejected."


def _splits(study: StudyResult) -> Iterator[str]:
    protocol, n_folds = study.protocol, study.predictions["fold"].nunique()
    parts = "runs" if protocol.split_by == "run" else "consecutive blocks"
    sizes = f"{joined(protocol.sizes)} {SIZE_UNITS[protocol.size_name]}"
    if protocol.is_replay:
        yield from _replay(study)
    elif protocol.split_by == "random":
        yield (
            f"Each subject's training set ({sizes}) was drawn at random {n_folds} times, and their "
            "other trials were tested."
        )
    elif protocol.protocol == "within-subject":
        how = f"{n_folds} folds of {parts}, so that each trial was tested once"
        how = counted(n_folds, "fixed split") if protocol.split_by == "fixed" else how
        yield f"Models were evaluated within subjects, on {how}."
        yield f"Every subject trained on their first trials outside the test set ({sizes})."
    elif protocol.protocol == "cross-session" and protocol.sizes == (0,):
        yield (
            "Models were evaluated across sessions: each session after a subject's first was "
            "tested, after training on earlier sessions only."
        )
    elif protocol.protocol == "cross-session":
        yield (
            "Models were evaluated across sessions: each session after a subject's first was "
            f"tested, after training on earlier sessions and on its own first trials ({sizes}). "
            "Only the trials after the largest of these sizes were tested."
        )
    else:
        yield f"Models were fitted on source subjects and tested on {_targets(study)}."
        if protocol.sizes != (0,):
            yield (
                f"Each of a tested subject's {parts} was the test set once, with the model "
                f"adapted to the first trials of the others ({sizes})."
            )
        if protocol.n_sources:
            yield f"Each fold learned from at most {counted(protocol.n_sources, 'source subject')}."
        if alone := [name for name, model in study.models.items() if _learns_alone(model)]:
            yield f"No source subject was used by {named(alone)}."
        if 0 in protocol.sizes:
            yield from _without_calibration(study)


def _replay(study: StudyResult) -> Iterator[str]:
    protocol = study.protocol
    yield f"Models were fitted on source subjects and tested on {_targets(study)}."
    if protocol.n_sources:
        yield f"Each fold learned from at most {counted(protocol.n_sources, 'source subject')}."
    yield (
        f"Each tested subject was replayed in the order of recording, with "
        f"{joined([size_phrase(study, size) for size in protocol.sizes])}. Every "
        f"{decision_noun(study)} was decoded before it or its label was learned from."
    )
    if protocol.confidence:
        yield (
            f"After calibration, models that could do so stopped at a confidence of "
            f"{protocol.confidence:g}, and never saw what followed."
        )
    yield from study.replay_notes


def _without_calibration(study: StudyResult) -> Iterator[str]:
    yield "Without calibration, no trial of the tested subject was learned from."
    sharing = {name: model for name, model in study.models.items() if not _learns_alone(model)}
    decoders = [name for name, model in sharing.items() if decoder_in(model)]
    on_features = [
        name for name, model in sharing.items() if model.multitask_tags().inputs == "features"
    ]
    if study.features and all(isinstance(each, ParadigmFeatures) for each in study.features):
        decoders += [name for name in on_features if takes_study_features(sharing[name])]
        on_features = [name for name in on_features if name not in decoders]
    if on_features and study.axes:
        yield (
            f"For {named(on_features)}, any reference for the features was then learned from all "
            "the sources together, and used for everyone."
        )
    if decoders:
        yield (
            f"In {named(decoders)}, each source session kept its own reference, and the tested "
            "subject was given the cohort's."
        )


def _learns_alone(model: MultitaskEstimator) -> bool:
    return model.multitask_tags().sharing == "stl"


def _targets(study: StudyResult) -> str:
    protocol = study.protocol
    if protocol.protocol == "source-target":
        return f"a fixed cohort of {counted(study.results['subject'].nunique(), 'other')}"
    if protocol.protocol == "leave-groups-out":
        return "the others, leaving out one group at a time"
    n_folds = min(protocol.subject_folds or SUBJECT_FOLDS, study.n_subjects)
    return f"the others, with the subjects dealt into {n_folds} folds in turn"


def _guards(study: StudyResult) -> Iterator[str]:
    protocol = study.protocol
    if protocol.is_replay:
        return
    if protocol.split_by != "random":
        yield "Every model and size was scored on the same test trials."
    yield from (note for note in (WHOLE_STRETCHES, SPREAD) if note in study.notes)
    if protocol.by_class:
        yield "Each class was cut into blocks of its own."
    elif protocol.split_by == "block" and protocol.sizes != (0,) and study.class_counts:
        yield "Where classes were unevenly spread over a recording, blocks were cut class by class."
    if (
        study.speller is not None
        and protocol.whole_selections
        and protocol.size_name != "n_selections"
    ):
        yield "Training sizes were rounded up to whole selections."
    if study.is_trimmed:
        yield (
            "Where the classes' shares differed between folds, training trials were left out to "
            "make them the same."
        )
    fitted = "Any recentring, spatial filters, scaling and tuning"
    fitted = fitted if study.axes else "The models' own scaling and tuning"
    yield f"{fitted} used training trials only."
    if study.axes:
        yield (
            "Where their times were known, training epochs that shared samples with a test epoch, "
            "the filters' reach included, were dropped."
        )
    if study.trial_lengths is not None:
        lengths = joined([f"{each:g}" for each in protocol.trial_lengths or ()])
        yield f"Where a model allowed it, test trials were also cut off after {lengths} s."
    if protocol.window:
        scored = "each window was scored"
        if protocol.score_by == "trial":
            outputs = "probabilities" if study.class_counts else "predictions"
            scored = f"a trial was scored on the mean of its windows' {outputs}"
        yield f"Windows of {protocol.window:g} s stayed with their trial, and {scored}."


def _statistics(study: StudyResult) -> Iterator[str]:
    if study.results["subject"].nunique() == 1:
        return
    yield "The subject was the unit of analysis, and means have 95% t intervals."
    if not study.class_counts:
        yield "Subjects were weighted by their numbers of test trials."
    if study.differences.empty:
        return
    if too_few(study):
        yield "There were too few subjects to test the differences between models."
    else:
        n_pairs = len(study.differences)
        corrected = f", both with Bonferroni's correction for {n_pairs} pairs of models"
        if 0 < (n_planned := study.differences["planned"].sum()) < n_pairs:
            corrected = (
                f". The primary comparisons were of “{study.main_model}” with "
                f"{named(study.references)}, with Bonferroni's correction for "
                f"{counted(n_planned, 'pair')}; any other pair had the correction for all {n_pairs}"
            )
        yield (
            "Models were compared by two-sided paired t tests and the matching 95% intervals"
            f"{corrected * (n_pairs > 1)}."
        )
    if study.guessed.any():
        yield "A model was not compared at sizes where it had too few trials to do more than guess."


def _effects(study: StudyResult) -> Iterator[str]:
    if study.effects is None:
        return
    measure = "log power" if study.effects["unit"].iloc[0] == "dB" else "potential"
    has_traits = study.effects["term"].nunique() > 1
    yield (
        f"To describe the cohort, each subject's difference between the classes in mean {measure} "
        f"was {'regressed on the groups and covariates' if has_traits else 'averaged'} across "
        "subjects, and tested by sign flipping, with a family-wise error rate of 5% over each map."
    )
