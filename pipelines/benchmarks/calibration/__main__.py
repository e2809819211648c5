"""The Decoder beside its peers, as a new person's calibration grows from nothing.

This runs the study files beside it, and prints their scores as Markdown. Each model's scores stay
in the output folder until that model is run again, and the tables show all that are there. So
`--models decoder` measures a changed Decoder against the peers of an earlier run.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
from sets import DECODER, OVERLAY, SMALL_CAPS, study_of
from speed import RACES, race, timings
from tables import comparison, leads, markdown, read_scores, save_scores

_HEADLINE_SIZE = "5"
_HEADLINE_SETS = {"imagery", "ssvep", "speller", "pictures"}


def run(name: str, options: argparse.Namespace) -> float:
    """Run one study's chosen models and print its table. Return the Decoder's lead at k = 5."""
    study = study_of(name, options.channels, options.overlay)
    is_cut = bool(options.cohort) and options.cohort < len(study.cohort.subjects) - 1
    variant = name + f"-cohort{options.cohort}" * is_cut
    variant += f"-channels{options.channels}" * bool(options.channels)
    wanted = {*study.models} if options.models is None else {*options.models, OVERLAY}
    if "peers" in wanted:
        wanted |= {model for model in study.models if not model.startswith(DECODER)}
    if unknown := wanted - {*study.models, OVERLAY, "peers"}:
        print(f"\n{name}.toml has no model {', '.join(sorted(unknown))}.")
    is_evoked = study.models[DECODER].paradigm == "erp"
    if models := {key: model for key, model in study.models.items() if key in wanted}:
        settings = {"n_per_class": options.sizes} if options.sizes else {}
        if is_cut:
            settings["n_sources"] = options.cohort
        result = replace(study, models=models).run(
            n_jobs=options.jobs, cache=options.out / "cache", **settings
        )
        save_scores(result, "auc" if is_evoked else "accuracy", options.out / variant)
    scores = read_scores(options.out / variant)
    corner = f"{study.title}, {'AUC' if is_evoked else 'accuracy'} % (log loss)"
    print(f"\n{markdown(comparison(scores), corner)}", flush=True)
    if not scores["converged"].all():
        print("\n† Some fits did not converge.")
    return leads(scores[scores["k"] == _HEADLINE_SIZE]).mean()


def parse_options() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sets", nargs="*", default=list(SMALL_CAPS), help=", ".join(SMALL_CAPS))
    add("--out", type=Path, default=Path("results/calibration"), help="where scores are kept")
    add("--models", nargs="*", help='names, or "peers"; without any, only print the tables')
    add("--sizes", nargs="+", help="the values of k, in place of the study file's")
    add("--cohort", type=int, metavar="N", help="learn from at most N other people")
    add("--channels", type=int, choices=(2, 3), help="give everyone a cap this small")
    add("--overlay", action="store_true", help="also run Decoder(model=OverlayClassifier())")
    add("--jobs", type=int, help="the number of processes; by default, one a core")
    add("--speed", action="store_true", help="time the Decoder instead")
    add(
        "--race", nargs="*", choices=RACES, help="time fit against pooling instead; by default, all"
    )
    add("--repeats", type=int, default=3, help="of each fit in a race")
    add("--cpu", action="store_true", help="race on one thread by CPU time, for a busy machine")
    options = parser.parse_args()
    if unknown := set(options.sets) - SMALL_CAPS.keys():
        parser.error(f"There is no set {', '.join(sorted(unknown))}.")
    return options


if __name__ == "__main__":
    options = parse_options()
    if options.race is not None:
        clock = time.process_time if options.cpu else time.perf_counter
        rows = {name: race(name, options.repeats, clock) for name in options.race or RACES}
        print(markdown(pd.DataFrame(rows).T.map("{:.2f}".format), "Cohort"))
    elif options.speed:
        times = pd.DataFrame({name: timings(study_of(name)) for name in options.sets}).T
        print(markdown(times.map("{:.1f}".format).replace(r"\.0$", "", regex=True), "Cohort"))
    else:
        at_five = pd.Series({name: run(name, options) for name in options.sets}).dropna()
        if _HEADLINE_SETS.issubset(at_five.index):
            lead = at_five[list(_HEADLINE_SETS)].mean()
            print(f"\nMean lead at k = 5 on {', '.join(sorted(_HEADLINE_SETS))}: {lead:+.1f}")
