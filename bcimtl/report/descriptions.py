"""A study's features and models in words, with citations, for the methods paragraph."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from bcimtl import features as f
from bcimtl.decoding import Decoder, GradedDecoder, ParadigmFeatures
from bcimtl.evaluation.alone import Alone
from bcimtl.evaluation.baselines import Baseline
from bcimtl.evaluation.digests import digest
from bcimtl.evaluation.registry import kind_of
from bcimtl.evaluation.result import StudyResult
from bcimtl.paradigms.graded import for_graded_targets
from bcimtl.paradigms.locked import LockedParadigm, LockedSteadyState
from bcimtl.report.wording import counted, joined, named

_FEATURES: dict[type, str] = {
    f.TangentSpace: "spatial covariances in the Riemannian tangent space (Barachant et al., 2012), "
    "recentred on each subject (Zanini et al., 2018)",
    f.FilterBank: "each band's spatial covariances in the Riemannian tangent space (Barachant et "
    "al., 2012), recentred on each subject (Zanini et al., 2018)",
    f.CSP: "the log powers of common spatial patterns (Blankertz et al., 2008)",
    f.XdawnCovariances: "xDAWN covariances (Rivet et al., 2009) in the Riemannian tangent space",
    f.CanonicalCorrelations: "canonical correlations with each flicker rate and its harmonics "
    "(Lin et al., 2006)",
    f.FilterBankCorrelations: "filter-bank canonical correlations with each flicker rate and its "
    "harmonics (Chen et al., 2015)",
    f.BandPower: "each channel's log band powers",
    f.ARCoefficients: "each channel's autoregressive coefficients",
    f.BurgPower: "powers from autoregressive spectra, by Burg's method",
    f.SlowPotentials: "the amplitudes of slow potentials",
    f.Waveforms: "the downsampled waveforms",
}
_SHARINGS = {
    "stl": "a separate network for each subject",
    "pooled": "one network for all subjects",
    "mtl": "weights that were the sum of common ones and each subject's own",
    "caruana": "common hidden layers and each subject's own output weights (Caruana, 1997)",
    "bakker-heskes": "common hidden layers, and output weights with a common and an own part "
    "(Bakker and Heskes, 2003)",
    "no-overlay": "the sum of a common network's output and that of each subject's own",
}
_DISCRIMINANT = (
    "the multitask discriminant, a hierarchical Gaussian model that was developed for bcimtl, in "
    "which each subject's class means depart from the cohort's"
)
_KINDS = {
    "discriminant": _DISCRIMINANT,
    "subspace-mixture": "a linear model whose subjects' weights follow a mixture of subspaces "
    "(after Rai and Daumé), fitted by variational EM",
    "random-coefficients": "a linear mixed model with random coefficients for each subject (Laird "
    "and Ware, 1982), fitted by variational EM",
}


def describe_models(study: StudyResult) -> Iterator[str]:
    """Sentences on every model, and on the features that the study made for them."""
    networks: dict[str, list[str]] = {}
    described: dict[str, str] = {}
    for name in dict.fromkeys([study.main_model, *study.references, *study.models]):
        model = study.models[name]
        if kind_of(model) == "overlay":
            networks.setdefault(_network(model), []).append(name)
        elif not isinstance(model, Alone):
            described[digest(model)] = name
            yield _introduce(name, model)
        elif twin := described.get(digest(model.estimator)):
            yield f"Model “{name}” was the same as “{twin}”, but fitted on each subject alone."
        else:
            yield _introduce(name, model.estimator) + " It was fitted on each subject alone."
    for network, names in networks.items():
        sharings = [f"“{name}” had {_SHARINGS[study.models[name].sharing]}" for name in names]
        start = f"Models {named(names)} were each" if names[1:] else f"Model {named(names)} was"
        yield f"{start} {network}: {joined(sharings)}."
    if study.features:
        users = [name for name, model in study.models.items() if takes_study_features(model)]
        yield f"The features of {named(users)} were {joined([*map(_features, study.features)])}."
    for feature in study.features:
        if isinstance(feature, ParadigmFeatures):
            paradigm = feature.check_settings()
            paradigm = for_graded_targets(paradigm) if feature.graded else paradigm
            if (description := paradigm.description).startswith("Its features"):
                yield description.replace("Its features", "Those", 1)
            if not study.protocol.across_subjects:
                yield "Their cohort stage was learned from all the subjects' training trials."


def takes_study_features(model: Any) -> bool:
    """Whether a model gets the study's `[features]`, and not epochs or features of its own."""
    takes = model.takes if isinstance(model, Baseline) else model.multitask_tags().inputs
    return bool(takes == "features")


def _introduce(name: str, model: Any) -> str:
    if isinstance(model, Decoder):
        return f"Model “{name}” was {_decoder(model)}"
    if isinstance(model, GradedDecoder):
        return f"Model “{name}” was {_graded_decoder(model)}"
    if not isinstance(model, Baseline):
        return f"Model “{name}” was {_classifier(model)}."
    if model.description and model.description.startswith("It "):
        return f"Model “{name}”{model.description.removeprefix('It')}"
    if model.description:
        return f"Model “{name}” was a baseline. {model.description}"
    inputs = f" on {_features(model.inputs)}" if isinstance(model.inputs, f.EpochFeatures) else ""
    whom = "each subject alone" if model.sharing == "stl" else "all subjects as one"
    tuning = ", with settings tuned on held-out subjects"
    tuning *= bool(model.tune) and model.sharing == "pooled"
    return f"Model “{name}” was {_foreign(model.estimator)}{inputs}, fitted on {whom}{tuning}."


def _decoder(model: Decoder) -> str:
    paradigm = model.check_settings()
    opening = "bcimtl's Decoder for the “{}” paradigm, at {:g} to {:g} Hz"
    opening = opening.format(paradigm.name, *paradigm.band)
    if paradigm.frequencies:
        opening += f", with flicker at {joined([f'{rate:g}' for rate in paradigm.frequencies])} Hz"
    if isinstance(paradigm, LockedSteadyState):
        return (
            f"{opening}. {paradigm.description} If the training trials' responses did not keep "
            "their phase, it decoded their power instead."
        )
    if isinstance(paradigm, LockedParadigm):
        return f"{opening}. {paradigm.description}"
    features = paradigm.description
    if model.features is not None:
        features = f"Its features were {_features(model.features)}."
    classifier = _DISCRIMINANT if model.model is None else _classifier(model.model)
    reads_labels = getattr(model.features, "uses_labels", True)
    if reads_labels and kind_of(model.model) not in (None, "discriminant"):
        classifier += f"; it was stacked (Wolpert, 1992) on {_DISCRIMINANT}"
    return f"{opening}. {features} Its classifier was {classifier}."


def _graded_decoder(model: GradedDecoder) -> str:
    paradigm = model.check_settings()
    features = for_graded_targets(paradigm).description
    if model.features is not None:
        features = f"Its features were {_features(model.features)}."
    regressor = _KINDS["random-coefficients"] if model.model is None else _classifier(model.model)
    return (
        "bcimtl's GradedDecoder for the “{}” paradigm, at {:g} to {:g} Hz. ".format(
            paradigm.name, *paradigm.band
        )
        + f"{features} Its regressor was {regressor}."
    )


def _classifier(model: Any) -> str:
    if (kind := kind_of(model)) == "overlay":
        return f"{_network(model)}, which had {_SHARINGS[model.sharing]}"
    return _KINDS.get(kind or "") or _foreign(model)


def _network(model: Any) -> str:
    units = [int(n) for n in np.ravel(model.hidden) if n]
    layers = "no hidden layer"
    if units:
        layers = f"{counted(len(units), 'hidden layer')} of {joined(units)} units"
    return (
        f"a Bayesian overlay network (Kovac, 2005) with {layers}, sampled by Hamiltonian Monte "
        "Carlo (Neal, 1996)"
    )


def _features(feature: Any) -> str:
    if isinstance(feature, ParadigmFeatures):
        return f"those of bcimtl's Decoder for the “{feature.paradigm}” paradigm"
    kinds = (kind for kind in type(feature).__mro__ if kind in _FEATURES)
    return _FEATURES.get(next(kinds, object)) or f"the output of {_foreign(feature)}"


def _foreign(estimator: Any) -> str:
    """Name an estimator that came without a description, and the library that it is from."""
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
        return f"a pipeline of {joined([*map(_foreign, steps)])}"
    library = type(estimator).__module__.partition(".")[0]
    known = {"sklearn": "scikit-learn's", "pyriemann": "pyRiemann's", "mne": "MNE's"}
    return f"{known.get(library, 'the estimator')} {type(estimator).__name__}"
