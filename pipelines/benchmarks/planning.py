"""The measurements in docs/planning.md.

python pipelines/benchmarks/planning.py physionet   # needs BCIMTL_DATA
python pipelines/benchmarks/planning.py coverage    # small pilots against a large cohort
python pipelines/benchmarks/planning.py power
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import bcimtl

PIPELINES = Path(__file__).parents[1]


def physionet() -> None:
    """The default plan for 20 people, and its time."""
    study = bcimtl.read_study(PIPELINES / "physionet_calibration.toml", with_models=False)
    started = time.process_time()
    print(bcimtl.plan_cohort(bcimtl.Decoder("motor-imagery"), study.cohort, n_jobs=1))
    print(f"{time.process_time() - started:.0f} s on one core")


def coverage(n_pilots: int = 20, n_people: int = 8) -> None:
    """Each pilot has its own people from one population, whose truth is the other pilots' mean."""
    everyone = bcimtl.simulate_cohort(
        n_subjects=n_pilots * n_people, n_channels=3, n_runs=3, n_trials=6, duration=1, effect=0.6
    )
    plans = []
    for subjects in np.split(np.array(everyone.subjects), n_pilots):
        pilot = bcimtl.Cohort({s: lambda s=s: everyone.load(s) for s in subjects.tolist()})
        sizes = {"n_subjects": [3, 6], "n_trials": [12, 24], "n_jobs": 1}
        plans.append(bcimtl.plan_cohort(bcimtl.Decoder(band=(8, 14)), pilot, **sizes))
    for name, keys in ("curves", ["n_subjects", "n_trials"]), ("gains", ["more"]):
        tables = [getattr(plan, name).reset_index(drop=name == "curves") for plan in plans]
        value, low, high = np.moveaxis([table.set_index(keys) for table in tables], 2, 0)
        true = (value.sum(axis=0) - value) / (n_pilots - 1)
        covered = np.mean((low <= true) & (true <= high), axis=0)
        print(tables[0][keys].assign(mean=value.mean(axis=0), covered=covered).round(3))


def power(n_pilots: int = 400, difference: float = 0.03, sd: float = 0.06) -> None:
    """How often a pilot's interval holds the true number, and the power that its advice gives."""
    rng, rows = np.random.default_rng(0), {}
    needed = 34  # for half an SD, in any table of the paired t test
    for name, shape in ("normal", stats.norm()), ("heavy tails (t, 5)", stats.t(5)):
        found = []
        for pilot in shape.rvs((n_pilots, 12), random_state=rng) / shape.std() * sd:
            n, low, high = bcimtl.subjects_needed(pilot, difference=difference).iloc[0]
            studies = (shape.rvs((each, 50), random_state=rng) / shape.std() for each in (n, high))
            tests = (stats.ttest_1samp(difference + sd * each, 0) for each in studies)
            found.append([low <= needed <= high, *(np.mean(t.pvalue < 0.05) for t in tests)])
        rows[name] = np.mean(found, axis=0)
    print(pd.DataFrame(rows, ["covered", "power with n_subjects", "power with high"]).round(3))


if __name__ == "__main__":
    {"physionet": physionet, "coverage": coverage, "power": power}[sys.argv[1]]()
