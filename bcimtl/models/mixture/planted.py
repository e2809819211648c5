"""Simulated cohorts whose components and subspaces are known."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Planted:
    """Training and test trials of the same subjects, with the truth behind them."""

    X: NDArray  # (n_trials, n_features)
    y: NDArray
    subjects: NDArray[np.intp]
    X_test: NDArray
    y_test: NDArray
    subjects_test: NDArray[np.intp]
    components: NDArray[np.intp]  # (n_subjects,); -1 marks an outlier
    loadings: NDArray  # (n_components, n_factors, n_features, n_outputs)


def plant(
    seed: int,
    n_subjects: int = 60,
    n_features: int = 20,
    n_trials: int = 30,
    n_components: int = 3,
    n_factors: int = 2,
    mean_sd: float = 1.0,
    own_sd: float = 0.1,
    noise_sd: float = 0.5,
    n_classes: int | None = None,
    n_outliers: int = 0,
    outlier_sd: float = 3.0,
    n_test: int = 100,
) -> Planted:
    """Draw from the mixture of subspaces, with standard normal features and loadings.

    Targets are continuous unless `n_classes` is given. Outliers have unrelated weights. They
    come after the other subjects, whose trials they leave as they are.
    """
    rng = np.random.default_rng(seed)
    shape = (n_features, n_classes if n_classes and n_classes > 2 else 1)
    means = rng.normal(0, mean_sd, (n_components, *shape))
    loadings = rng.normal(size=(n_components, n_factors, *shape))
    components = np.r_[np.arange(n_subjects) % n_components, np.full(n_outliers, -1)]
    X, y = [], []
    for component in components:
        if component < 0:
            weights = rng.normal(0, outlier_sd, shape)
        else:
            weights = means[component] + rng.normal(0, own_sd, shape)
            weights += np.tensordot(rng.normal(size=n_factors), loadings[component], 1)
        X.append(rng.normal(size=(n_trials + n_test, n_features)))
        outputs = X[-1] @ weights
        if n_classes is None:
            y.append(rng.normal(outputs[:, 0], noise_sd))
        else:
            logits = np.pad(outputs, ((0, 0), (n_classes - shape[1], 0)))
            y.append((logits + rng.gumbel(size=logits.shape)).argmax(axis=1))
    features, targets = np.concatenate(X), np.concatenate(y)
    subjects, trial = np.divmod(np.arange(len(targets)), n_trials + n_test)
    train, test = trial < n_trials, trial >= n_trials
    return Planted(
        features[train],
        targets[train],
        subjects[train],
        features[test],
        targets[test],
        subjects[test],
        components,
        loadings,
    )
