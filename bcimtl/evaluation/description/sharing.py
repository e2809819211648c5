"""How alike the subjects are, according to a study's mixture and its overlay network."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import clone

from bcimtl.evaluation.description.whole_fit import Reader, Tables
from bcimtl.evaluation.execution.inputs import NamedModel
from bcimtl.models.mixture.estimators import SubspaceMixture

OUTLIERS = "none"
"""The mixture's group for subjects who fit nowhere."""

_MOST_DRAWS = 2000  # a chain; two digits of a correlation need fewer than a score does


def sharing_readers(contenders: Sequence[NamedModel]) -> Iterator[tuple[NamedModel, Reader]]:
    """The first mixture, and the first overlay network that has common and own weights."""
    mixtures = [each for each in contenders if isinstance(each.model, SubspaceMixture)]
    for each in mixtures[:1]:
        yield each, partial(_mixture_groups, name=each.name)
    networks = [each for each in contenders if hasattr(each.model, "variance_shares")]
    for each in [each for each in networks if each.model.sharing == "mtl"][:1]:
        limits = {n: getattr(each.model, n) for n in ("n_draws", "max_draws")}
        limits = {name: limit and min(limit, _MOST_DRAWS) for name, limit in limits.items()}
        shorter = replace(each, model=clone(each.model).set_params(**limits))
        yield shorter, partial(_common_share, name=each.name)


def _mixture_groups(mixture: Any, name: str) -> Tables:
    clusters = np.array(list(mixture.clusters_.values()))
    outside = expit(mixture.outlier_scores_)
    inside = (1 - outside) * mixture.responsibilities_.max(axis=1)
    table = {
        "subject": list(mixture.clusters_),
        "group": np.where(clusters < 0, OUTLIERS, (clusters + 1).astype(str)),
        "probability": np.where(clusters < 0, outside, inside),
        "model": name,
        "converged": mixture.converged_,
    }
    return {"mixture_groups": pd.DataFrame(table)}


def _common_share(network: Any, name: str) -> Tables:
    shares = network.variance_shares().reset_index()
    return {"common_share": shares.assign(model=name, rhat=network.rhat_)}
