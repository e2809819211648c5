"""The tables in which a study describes its cohort."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from bcimtl.evaluation.scoring.topographies import Patterns


@dataclass(frozen=True, kw_only=True, repr=False)
class CohortDescription:
    """The part of a study's result that is about the people. What a study lacks is None."""

    effects: pd.DataFrame | None = None  # as `Decoder.effects`
    effect_tests: pd.DataFrame | None = None  # each term's p value over its whole map
    findings: pd.DataFrame | None = None  # each stretch of a map that is clear, with its peak
    electrodes: pd.DataFrame | None = None  # each `channel` of the maps, and its direction x, y, z
    responses: pd.DataFrame | None = None  # each subject's strength and latency
    response_effects: pd.DataFrame | None = None  # how those depend on covariates and groups
    share_reaching: pd.DataFrame | None = None  # of people like these, by accuracy
    subjects_needed: pd.DataFrame | None = None  # for the main comparison, by its true difference
    mixture_groups: pd.DataFrame | None = None  # each subject's group in the first mixture
    common_share: pd.DataFrame | None = None  # the first overlay network's `variance_shares`
    effect_cautions: pd.DataFrame | None = None  # a term, what else could cause it, and a sentence
    traits: pd.DataFrame | None = None  # the groups, as text, and the covariates, by subject
    similarity: pd.DataFrame | None = None  # (n_subjects, n_subjects) how alike classes differ
    patterns: Patterns | None = None
    cohort_notes: Sequence[str] = ()  # what could not be described, and why
