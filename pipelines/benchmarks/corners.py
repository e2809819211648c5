"""The overlay network's slowest known work, against the package in another checkout.

python pipelines/benchmarks/corners.py CHECKOUT [WORK ...] [--seeds N ...]

Each run has a fresh process, and its time leaves out imports. Landmine and the speller are read
from $BCIMTL_DATA.
"""

import argparse
import json
import os
import sys
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import markdown, run_python
from sklearn.metrics import log_loss

import bcimtl

OURS = Path(__file__).parents[2]
N_CALIBRATION = 30


def landmine_inputs(seed: int) -> dict[str, np.ndarray]:
    """300 training rows from each of the 19 fields."""
    import tabular

    table = tabular.read_landmine(Path(os.environ["BCIMTL_DATA"], "landmine"))
    table = table[table["subject"].isin(tabular.LANDMINE_BENCHMARK_SUBJECTS)]
    train, test = tabular.landmine_split(table, 300, seed)
    fold = tabular.make_fold(table, train, test, seed)
    names = "X", "y", "subjects", "X_test", "subjects_test"
    return {name: getattr(fold, name) for name in names} | {"y_test": table["target"].iloc[test]}


def speller_inputs(seed: int) -> dict[str, np.ndarray]:
    """Four subjects' epochs, and those of a newcomer whom the seed chooses."""
    cohort = bcimtl.read_study(Path(__file__).parent / "calibration/speller.toml").cohort
    people = [cohort.load(subject) for subject in cohort.subjects]
    new = people.pop(seed % len(people))
    return {
        "X": np.concatenate([each.data for each in people]),
        "y": np.concatenate([each.table["label"].to_numpy(str) for each in people]),
        "subjects": np.repeat(range(len(people)), [len(each.data) for each in people]),
        "X_test": new.data,
        "y_test": new.table["label"].to_numpy(str),
        "sfreq": np.array(new.sfreq),
    }


def physionet(seed: int, _: dict) -> tuple[bool, float]:
    results = bcimtl.read_study(OURS / "pipelines/physionet.toml").run(seed=seed).results
    return results["converged"].all(), results.query("model == 'mtl'")["log_loss"].mean()


def landmine(seed: int, data: dict) -> tuple[bool, float]:
    model = bcimtl.OverlayClassifier(random_state=seed).fit(data["X"], data["y"], data["subjects"])
    probabilities = model.predict_proba(data["X_test"], data["subjects_test"])
    return model.converged_, log_loss(data["y_test"], probabilities)


def speller(seed: int, data: dict) -> tuple[bool, float]:
    """A Decoder whose model is the network, with its hidden layer."""
    model, sfreq = bcimtl.OverlayClassifier(), float(data["sfreq"])
    decoder = bcimtl.Decoder("erp", model=model, sfreq=sfreq, random_state=seed)
    decoder.fit(data["X"], data["y"], data["subjects"])
    (X, X_later), (y, y_later) = (np.split(data[k], [N_CALIBRATION]) for k in ("X_test", "y_test"))
    return decoder.converged_, log_loss(y_later, decoder.adapt(X, y).predict_proba(X_later))


WORK = {
    "physionet": (lambda seed: {}, physionet),
    "landmine": (landmine_inputs, landmine),
    "speller": (speller_inputs, speller),
}


def time_here(name: str, seed: int) -> None:
    """Do the work on the inputs in this folder, with whichever package was imported."""
    data = dict(np.load("inputs.npz"))
    bcimtl.OverlayClassifier(), bcimtl.Decoder, bcimtl.read_study
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        converged, loss = WORK[name][1](seed, data)
    Path("result.json").write_text(json.dumps([time.perf_counter() - start, bool(converged), loss]))


def compare(name: str, seed: int, checkout: Path) -> dict[str, str]:
    row, times = {"Work": name, "Seed": str(seed)}, []
    with TemporaryDirectory() as folder:
        np.savez(Path(folder, "inputs.npz"), **WORK[name][0](seed))
        for whose, tree in {"Theirs": checkout, "Ours": OURS}.items():
            run_python([__file__, "--here", name, str(seed)], Path(folder), tree.resolve())
            seconds, converged, loss = json.loads(Path(folder, "result.json").read_text())
            row[f"{whose}, s"] = f"{seconds:.0f}{'' if converged else ', not converged'}"
            row[f"{whose}, log loss"] = f"{loss:.4f}"
            times.append(seconds)
    row["Ratio"] = f"{times[0] / times[1]:.1f}×"
    print(row, file=sys.stderr)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("work", nargs="*", default=list(WORK), help=", ".join(WORK))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    if unknown := set(options.work) - WORK.keys():
        parser.error(f"There is no work {', '.join(unknown)}.")
    pairs = [(name, seed) for name in options.work for seed in options.seeds]
    print(markdown([compare(*pair, options.checkout) for pair in pairs]))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        time_here(sys.argv[2], int(sys.argv[3]))
    else:
        main()
