"""The PhysioNet study beside pyRiemann's own pipeline, and again with shuffled labels.

python pipelines/benchmarks/physionet.py [STUDY.toml]
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from pyriemann.estimation import Covariances
from pyriemann.tangentspace import TangentSpace
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss
from sklearn.pipeline import make_pipeline

from bcimtl.evaluation.scores import compare
from bcimtl.evaluation.study_file import Study, read_study
from bcimtl.report import print_summary

PEER = "pyriemann"


def peer_results(study: Study) -> pd.DataFrame:
    """Tangent space and logistic regression on each subject alone, with its own splitting."""
    rows = []
    for subject in study.cohort.subjects:
        trials = study.cohort.load(subject)
        labels, runs = trials.table["label"], trials.table["run"]
        classes = np.unique(labels)
        for size in study.protocol.n_per_class:
            probabilities = np.empty((len(labels), len(classes)))
            for run in runs.unique():
                others = labels[runs != run]
                train = others if size == "all" else others.groupby(others).head(size)
                pipeline = make_pipeline(Covariances("oas"), TangentSpace(), LogisticRegression())
                pipeline.fit(trials.data[train.index], train.to_numpy())
                probabilities[runs == run] = pipeline.predict_proba(trials.data[runs == run])
            accuracy = accuracy_score(labels, classes[probabilities.argmax(axis=1)])
            rows.append([subject, PEER, size, accuracy, log_loss(labels, probabilities), True])
    columns = ["subject", "model", "n_per_class", "accuracy", "log_loss", "converged"]
    return pd.DataFrame(rows, columns=columns)


def print_means(results: pd.DataFrame) -> None:
    """Accuracy and log loss by model and size, and their means over sizes."""
    for metric, unit, digits in ("accuracy", 100, 1), ("log_loss", 1, 3):
        table = unit * results.pivot_table(metric, "model", "n_per_class", sort=False)
        table = table.assign(mean=table.mean(axis=1)).round(digits)
        print(f"\n{metric}\n{table.to_string()}")


def main(path: Path) -> None:
    """Print the scores, and each goal with whether it is met."""
    study = read_study(path)
    start = time.perf_counter()
    real = study.run()
    print(f"The study took {time.perf_counter() - start:.0f} s.")
    print_summary(real)
    results = pd.concat([peer_results(study), real.results])
    print_means(results)

    change = compare(results).set_index(["model", "baseline"])
    print()
    for pair, metric, goal, is_met in [
        (("mtl", "stl"), "accuracy", "at least +0.01", lambda d: d >= 0.01),
        (("mtl", "stl"), "log_loss", "below 0", lambda d: d < 0),
        (("mtl", "pooled"), "log_loss", "below 0", lambda d: d < 0),
        (("stl", PEER), "accuracy", "at least -0.02", lambda d: d >= -0.02),
    ]:
        value, margin = change.loc[pair, [metric, f"{metric}_margin"]]
        verdict = "met" if is_met(value) else "MISSED"
        print(f"{' - '.join(pair)}, {metric}: {value:+.4f} ± {margin:.4f} ({goal}: {verdict})")

    print("\nWith shuffled labels", flush=True)
    control = study.run(shuffle_labels=True)
    print_summary(control)
    print_means(control.results)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "physionet.toml")
