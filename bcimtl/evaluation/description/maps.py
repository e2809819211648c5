"""Where and when a study's classes differ, and in whom, from the subjects' maps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl import features as f
from bcimtl.data import Cohort, Signals
from bcimtl.effects import SubjectMaps, estimate_effects
from bcimtl.effects.gathering import gather_maps, widened_cap
from bcimtl.effects.measures import Measure, plan_measure
from bcimtl.effects.terms import Trait, read_traits
from bcimtl.errors import InputError
from bcimtl.evaluation.description.whole_fit import Tables, merged, notes
from bcimtl.evaluation.scoring.metrics import are_uneven
from bcimtl.evaluation.scoring.statistics import FEWEST_SUBJECTS
from bcimtl.features.alignment.matching import Cap
from bcimtl.individuals.responses import response_effects, subject_responses
from bcimtl.models.traits import given_traits
from bcimtl.paradigms.locked import LockedParadigm

HALVES = ("high target", "low target")
"""The classes that stand for numbers: above each subject's mean, and the rest."""

_CONTROLS = {"control", "controls", "ctrl", "hc", "healthy", "placebo", "sham"}
_RHYTHMS = (4.0, 30.0)  # Hz, where the study's own filters set no limit
_LOWEST, _HIGHEST = 2.0, 45.0  # Hz


def decoder_tables(decoder: Any, with_maps: bool) -> Tables:
    """The patterns of a Decoder that was fitted on all trials and, if wanted, its effects."""
    tables = {}
    if decoder.features is None:  # With features of one's own, a Decoder has no patterns.
        tables["patterns"] = decoder.patterns()
        if isinstance(decoder.check_settings(), LockedParadigm):
            tables["waves"] = decoder.time_courses()
    if with_maps:
        tables |= map_tables(decoder.subject_maps_, has_peak=decoder.paradigm == "erp")
    return tables


def map_tables(maps: SubjectMaps, has_peak: bool) -> Tables:
    """The effects, and each subject's response; an ERP `has_peak`. Either can fail alone."""
    maps = replace(maps, traits=as_differences(maps.traits))
    parts = []
    for estimate in _effects, partial(_responses, has_peak=has_peak):
        try:
            parts.append(estimate(maps))
        except InputError as error:
            parts.append(notes(str(error)))
    return merged(parts)


def _responses(maps: SubjectMaps, has_peak: bool) -> Tables:
    responses = subject_responses(maps, has_peak)
    terms = response_effects(maps, has_peak, skip_unusable=True)
    tables = {"responses": responses.assign(unit=maps.unit)} | notes(*terms.attrs["notes"])
    return tables | ({"response_effects": terms} if len(terms) else {})


def _effects(maps: SubjectMaps) -> Tables:
    effects = estimate_effects(maps, contrast=_contrast(maps), skip_unusable=True)
    findings = effects.findings()
    tests = {each.term: [each.p_value, int(each.n_subjects.max())] for each in effects.maps}
    rows = [[term, *values] for term, values in tests.items()]
    return notes(*effects.notes) | {
        "effects": effects.to_frame(),
        "effect_tests": pd.DataFrame(rows, columns=["term", "p_value", "n_subjects"]),
        "findings": findings.assign(
            n_channels=findings["channels"].map(len), channels=findings["channels"].map(", ".join)
        ),
        "electrodes": pd.DataFrame(maps.directions, columns=[*"xyz"]).assign(channel=maps.ch_names),
    }


def as_differences(traits: Sequence[Trait]) -> list[Trait]:
    """Make two groups one term: the second less the first, or the other less the controls."""
    found = []
    for trait in traits:
        if len(levels := trait.levels or []) == 2:
            trait = replace(trait, is_grouping=False)
            if str(levels[1]).lower() in _CONTROLS:
                trait = replace(trait, values=1 - trait.values, levels=levels[::-1])
        found.append(trait)
    return found


def study_traits(
    groups: pd.DataFrame | None, covariates: pd.DataFrame | None, subjects: Sequence[str]
) -> list[Trait]:
    """These subjects' groups and covariates."""
    tables = given_traits(groups, covariates)
    return read_traits({name: table.loc[list(subjects)] for name, table in tables.items()})


def measure_like(feature: f.EpochFeatures, cohort: Cohort, axes: Sequence[Signals]) -> Measure:
    """Waveforms or powers, whichever shows what this feature of the controls responds to."""
    if isinstance(feature, f.Waveforms):
        return plan_measure("waveform", (0.0, 0.0), (), axes)
    if isinstance(feature, f.CanonicalCorrelations):
        return plan_measure("spectrum", (_LOWEST, _HIGHEST), list(feature.frequencies), axes)
    cut = cohort.epoching
    low, high = cut and cut.l_freq, cut and cut.h_freq
    high = high or _RHYTHMS[1]
    band = max(low or min(_RHYTHMS[0], high / 2), _LOWEST), high
    return plan_measure("spectrogram", band, (), axes)


def read_maps(
    cohort: Cohort, classes: Sequence[str] | None, measure: Measure, axes: Sequence[Signals]
) -> SubjectMaps:
    """The maps of a study that has no Decoder, for which the recordings are read once more."""

    def labelled() -> Iterator[tuple[list[Signals], NDArray]]:
        for trials in map(cohort.load, cohort.subjects):
            labels = trials.table["label"]
            codes = pd.Index(classes).get_indexer(labels) if classes else labels <= labels.mean()
            yield [trials], np.asarray(codes, dtype=np.intp)

    cap = widened_cap(Cap.of(axes[0].ch_names, axes[0].positions), axes)
    traits = study_traits(cohort.groups, cohort.covariates, cohort.subjects)
    ids = np.array(cohort.subjects)
    return gather_maps(labelled(), ids, np.array(classes or HALVES), cap, measure, traits)


def terms_in_eog(
    found: NDArray, subjects: Sequence[str], classes: Sequence[str], traits: Sequence[Trait]
) -> list[str]:
    """The terms that are clear in the EOG's features, `found` (n_subjects, n_classes, n)."""
    if len(subjects) < FEWEST_SUBJECTS:
        return []
    maps = SubjectMaps(
        subjects=np.array(subjects),
        classes=np.array(classes),
        ch_names=["EOG"],
        directions=np.full((1, 3), np.nan),
        frequencies=np.array([np.nan]),
        times=np.arange(found.shape[2], dtype=float),
        unit="SD",
        means=found[:, :, None, None],
        counts=np.ones((*found.shape[:2], 1), dtype=int),
        variances=np.ones((len(found), 1, 1)),
        sfreqs=np.ones(len(found)),
        traits=as_differences(traits),
        notes=[],
    )
    return [
        each.term for each in estimate_effects(maps, skip_unusable=True).maps if each.clear.any()
    ]


def _contrast(maps: SubjectMaps) -> tuple[str, str] | None:
    """The first of two classes less the second, or a rare one, such as targets, less the other."""
    if len(maps.classes) != 2:
        return None
    if tuple(maps.classes) == HALVES:
        return HALVES
    counts = maps.counts.max(axis=2).sum(axis=0)
    first, second = maps.classes.tolist()
    is_second_rare = counts[1] < counts[0] and are_uneven(pd.Series(counts[0] / counts.sum()), 2)
    return (second, first) if is_second_rare else (first, second)
