"""Adding the description of the cohort to a study's result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from bcimtl.data import Cohort
from bcimtl.decoding import Decoder
from bcimtl.effects import cautions
from bcimtl.effects.cautions import Caution
from bcimtl.errors import InputError
from bcimtl.evaluation.alone import decoder_in
from bcimtl.evaluation.assessment import FittedStudy
from bcimtl.evaluation.description import maps
from bcimtl.evaluation.description.outlook import outlook
from bcimtl.evaluation.description.sharing import OUTLIERS, sharing_readers
from bcimtl.evaluation.description.whole_fit import (
    NOTES,
    Tables,
    cached,
    merged,
    notes,
    read_whole_fits,
)
from bcimtl.evaluation.digests import digest
from bcimtl.evaluation.execution.cache import CacheWriteError
from bcimtl.evaluation.execution.inputs import NamedModel, feature_set
from bcimtl.evaluation.execution.workers import Finished, FoldBatch
from bcimtl.evaluation.progress import Progress
from bcimtl.evaluation.result import StudyResult
from bcimtl.evaluation.scoring import topographies
from bcimtl.evaluation.scoring.statistics import FEWEST_SUBJECTS


def describe(
    result: StudyResult,
    study: FittedStudy,
    fit: Callable[[Sequence[FoldBatch]], Finished],
    progress: Progress,
) -> StudyResult:
    """The result with its `CohortDescription`. What cannot be described becomes a note."""
    if not study.protocol.describe:
        return result
    try:
        return _described(result, study, fit, progress)
    except CacheWriteError:
        raise
    except (ValueError, MemoryError) as error:  # The scores may have taken hours.
        return replace(result, cohort_notes=[f"The cohort could not be described. {error}"])


def _described(
    result: StudyResult,
    study: FittedStudy,
    fit: Callable[[Sequence[FoldBatch]], Finished],
    progress: Progress,
) -> StudyResult:
    reason, decoder = _reason_to_skip(study), _decoder(study, result.main_model)
    wanted = [] if reason else list(sharing_readers(study.contenders))
    if decoder:
        wanted.append((decoder, partial(maps.decoder_tables, with_maps=not reason)))
    parts = read_whole_fits(wanted, study.maker, study.protocol.seed, study.cache, fit, progress)
    if reason:
        parts.append(notes(reason))
    else:
        parts += [{} if decoder else _read_maps(study, progress), *outlook(result)]
    tables: dict[str, Any] = merged(parts)
    sentences = tables.pop(NOTES)["text"].tolist()

    similarity, patterns = _from_features(study)
    waves = tables.pop("waves", pd.DataFrame())
    if decoder and "patterns" in tables:
        patterns = topographies.decoder_patterns(decoder, tables["patterns"], waves)
    doubts = pd.DataFrame([] if reason else _cautions(study, tables), columns=Caution._fields)
    tables |= {"similarity": similarity, "patterns": patterns, "traits": _traits(study)}
    return replace(
        result, **tables, effect_cautions=doubts if len(doubts) else None, cohort_notes=sentences
    )


def _reason_to_skip(study: FittedStudy) -> str:
    if study.protocol.shuffle_labels:
        return "The labels were shuffled, so there is nothing to say about the people."
    if (count := len(study.data.subjects)) < FEWEST_SUBJECTS:
        return (
            f"Saying what holds for people in general takes at least {FEWEST_SUBJECTS} subjects, "
            f"and this study has {count}."
        )
    return ""


def _decoder(study: FittedStudy, main: str) -> NamedModel | None:
    """The main model if it is a cohort's Decoder of classes, or else the first that is."""
    decoders = [each for each in study.contenders if isinstance(each.model, Decoder)]
    decoders.sort(key=lambda each: (each.model.features is not None, each.name != main))
    return decoders[0] if decoders and study.classes else None


def _read_maps(study: FittedStudy, progress: Progress) -> Tables:
    cohort, classes, reduced = study.data.source, study.classes, study.maker.reduced
    if not (isinstance(cohort, Cohort) and study.probe):
        return {}
    # The response to a code has no one peak to time.
    parts = [*study.features, *(decoder_in(each) or each for each in study.models.values())]
    has_codes = any(getattr(each, "codes", None) is not None for each in parts)

    def tables() -> Tables:
        axes = [each.axes for each in reduced.outlines.values()]
        progress("Describing the cohort", 0, 1)
        try:
            measure = maps.measure_like(study.probe[0].feature, cohort, axes)
            found = maps.read_maps(cohort, classes, measure, axes)
            return maps.map_tables(found, has_peak=found.unit != "dB" and not has_codes)
        except InputError as error:
            return notes(f"The maps of the effects are left out. {error}")
        finally:
            progress("Describing the cohort", 1, 1)

    samples = [
        (n, each.hashes, each.axes, each.table["label"].tolist())
        for n, each in reduced.outlines.items()
    ]
    settings = study.probe[0].key, cohort.epoching, cohort.groups, cohort.covariates, has_codes
    return cached(study.cache, digest("maps", samples, settings), tables)


def _from_features(study: FittedStudy) -> tuple[pd.DataFrame | None, topographies.Patterns | None]:
    """The subjects' similarity, and the patterns of a study that has no Decoder."""
    similarity, patterns, reduced = None, None, study.maker.reduced
    if study.probe or not study.data.has_epochs:
        found = topographies.effects(study.probe, reduced, study.plan, study.cache)
        if len(found) > 1:
            similarity = topographies.similarity(found, reduced.alike)
        if study.probe and study.classes:
            patterns = topographies.feature_patterns(study.probe, found, reduced, study.classes)
    return similarity, patterns


def _traits(study: FittedStudy) -> pd.DataFrame | None:
    groups, covariates = study.data.groups, study.data.covariates
    if groups is None and covariates is None:
        return None
    labels = None if groups is None else groups.astype(object).map(str, "ignore")
    table = pd.concat([labels, covariates], axis=1).infer_objects()
    return table.loc[:, ~table.columns.duplicated()]


def _cautions(study: FittedStudy, tables: Tables) -> list[Caution]:
    setup, axes = None, [each.axes for each in study.maker.reduced.outlines.values()]
    if axes:
        setup = cautions.setups([each.ch_names for each in axes], [each.sfreq for each in axes])
        setup["reference"] = [each.reference for each in study.maker.reduced.outlines.values()]
    found = cautions.confounds(study.data.groups, study.data.covariates, setup)
    if "effects" in tables:
        found += [*cautions.eye_cautions(tables["effects"]), *_eog_cautions(study, tables)]
    if "mixture_groups" in tables:
        found += _mixture_cautions(study, tables["mixture_groups"], setup)
    return found


def _eog_cautions(study: FittedStudy, tables: Tables) -> Iterator[Caution]:
    """The clear terms that are clear in the EOG too, which only the controls have read."""
    reduced, clear = study.maker.reduced, tables["findings"]["term"].unique()
    stages = feature_set((stage.feature for stage in study.probe), "EOG")
    stages = tuple(stage for stage in stages if stage.key in reduced.summaries)
    if not (stages and study.classes and len(clear)):
        return
    site = reduced.sites["EOG"]
    found = topographies.effects(
        stages, replace(reduced, alike=site.subjects), study.plan, study.cache
    )
    traits = maps.study_traits(study.data.groups, study.data.covariates, site.subjects)
    in_eog = maps.terms_in_eog(found, site.subjects, study.classes, traits)
    for term in (term for term in clear if term in in_eog):
        text = (
            f"{cautions.term_phrase(term)} could be the eyes, at least in part. It is also clear "
            f"in the EOG channels ({', '.join(site.ch_names)})."
        )
        yield Caution(term, "eyes", text)


def _mixture_cautions(
    study: FittedStudy, found: pd.DataFrame, setup: pd.DataFrame | None
) -> Iterator[Caution]:
    """The mixture's groups may only mirror how people were recorded."""
    groups = found.set_index("subject")["group"].reindex(study.data.subjects).rename("group")
    for name, column in () if setup is None else setup.items():
        if how := cautions.association(groups.where(groups != OUTLIERS), column):
            text = (
                f"The mixture's groups go with the {name}, which may be all that they show: {how}."
            )
            yield Caution("mixture", str(name), text)
