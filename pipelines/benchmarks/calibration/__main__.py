"""The Decoder beside its peers, as a new person's calibration grows from nothing.

python pipelines/benchmarks/calibration [imagery ssvep p300] [--ingredients | --speed] [--keep DIR]
"""

import argparse
from pathlib import Path

import pandas as pd
import scores
from ingredients import ingredients, ours
from peers import peers
from protocol import SETS, Method, Size, predictions
from speed import timings


def run(
    name: str, methods: dict[str, Method], sizes: tuple[Size, ...], keep: Path | None
) -> pd.DataFrame:
    """Every method's test trials; those that are in `keep` already are not computed again."""
    tables = []
    for label, method in methods.items():
        stem = "".join(filter(str.isalnum, f"{name}{label}{sizes}"))
        path = keep and keep / f"{stem}.csv"
        if path and path.exists():
            tables.append(pd.read_csv(path, dtype={"k": str, "subject": str}))
            continue
        tables.append(predictions(SETS[name], method, sizes).assign(method=label))
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            tables[-1].to_csv(path, index=False)
    return pd.concat(tables, ignore_index=True)


def compare(name: str, keep: Path | None) -> float:
    """Print one set's scores, and return the Decoder's lead at k = 5."""
    data = SETS[name]
    trials = run(name, {scores.DECODER: ours()} | peers(data), data.sizes, keep)
    results, sizes = scores.by_subject(trials, data.paradigm == "erp"), list(map(str, data.sizes))
    print(f"\n{name}: {'AUC' if data.paradigm == 'erp' else 'accuracy'} % (log loss)")
    print(scores.table(results, sizes).to_string())
    leads = pd.DataFrame({size: scores.lead_at(results, size) for size in sizes}).T.infer_objects()
    decoder = trials[trials["method"] == scores.DECODER]
    leads["calibration error"] = decoder.groupby("k").apply(scores.calibration_error)
    print(leads.round(3).to_string())
    print(
        "Least lead over one peer, averaged over k: {}, {:+.1f}".format(
            *scores.lead_over_sizes(results)
        )
    )
    print(f"Calibration error over all k: {scores.calibration_error(decoder):.3f}")
    print("Own trials alone match the Decoder's k = 5 at", scores.trials_to_match(results, sizes))
    return leads.loc["5", "lead"]


def take_apart(name: str, keep: Path | None) -> None:
    """Print one set's scores at k = 5 with each ingredient left out in turn."""
    data = SETS[name]
    results = scores.by_subject(run(name, ingredients(data), (5,), keep), data.paradigm == "erp")
    print(f"\n{name}\n{scores.table(results, ['5']).to_string()}")


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("sets", nargs="*", default=list(SETS), help=", ".join(SETS))
parser.add_argument("--ingredients", action="store_true", help="leave out parts of the Decoder")
parser.add_argument("--speed", action="store_true", help="time the Decoder instead")
parser.add_argument("--keep", type=Path, help="a folder of predictions, to resume from")
arguments = parser.parse_args()
if arguments.speed:
    print(pd.DataFrame({each: timings(SETS[each]) for each in arguments.sets}).round(1).to_string())
elif arguments.ingredients:
    for each in arguments.sets:
        take_apart(each, arguments.keep)
else:
    at_five = {each: compare(each, arguments.keep) for each in arguments.sets}
    if {"imagery", "ssvep"} <= at_five.keys():
        mean = (at_five["imagery"] + at_five["ssvep"]) / 2
        print(f"\nLead at k = 5, averaged over imagery and SSVEP: {mean:+.1f}")
