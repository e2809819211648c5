"""`bcimtl adapt` and `predict`, imports included, against those of another checkout.

python pipelines/benchmarks/commands.py CHECKOUT [--repeats N] [--paradigms ...] [--cpu]

Both packages are copied and compiled, as pip would do, and each fits its own model on five
subjects. The sixth subject's two runs come as EDF, FIF or CSV files, or through the study file. The
checkouts take turns, and each time is the median of the repeats.
"""

import argparse
import compileall
import shutil
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from measuring import markdown, run_command, run_python
from recordings import DESIGNS, recording, write, write_study

OURS = Path(__file__).parents[2]
PARADIGMS = "motor-imagery", "mental-task", "erp", "ssvep"  # Release 0.1.0 has no c-VEP.
ENDINGS = {"EDF": ".edf", "FIF": "_raw.fif", "CSV": ".csv"}
SOURCES = {name: f"new{{}}{ending}" for name, ending in ENDINGS.items()}
SOURCES["study"] = "study.toml --subject 6 --run {}"
COMMANDS = {
    "adapt": "adapt {tree}/cohort.bcimtl {source} --out {tree}/person.bcimtl",
    "predict": "predict {tree}/person.bcimtl {source} --out {tree}/probabilities.csv",
}
LIBRARIES = "import gc; gc.disable(); import sklearn.base, scipy.signal, mne.io.base; gc.freeze()"


def compiled_copy(checkout: Path, folder: Path) -> Path:
    shutil.copytree(checkout / "bcimtl", folder / "bcimtl")
    compileall.compile_dir(folder, quiet=1, force=True)
    return folder


def compare(paradigm: str, folder: Path, trees: list[Path], n_repeats: int, clock: str) -> list:
    """A row for each source of trials: both checkouts' seconds and their ratio, by command."""
    folder.mkdir()
    write_study(folder, paradigm, 6)
    for run in 1, 2:
        for ending in ENDINGS.values():
            write(recording(paradigm, 6, run), folder / f"new{run}{ending}")
    for tree in trees:
        run_command(f"fit study.toml --exclude 6 --out {tree.name}/cohort.bcimtl", folder, tree)

    rows = []
    for name, source in SOURCES.items():
        row = {"Paradigm": paradigm, "Trials from": name}
        for run, (command, line) in enumerate(COMMANDS.items(), start=1):
            lines = {tree: line.format(tree=tree.name, source=source.format(run)) for tree in trees}
            times = [
                [getattr(run_command(lines[tree], folder, tree), clock) for tree in trees]
                for _ in range(n_repeats)
            ]
            theirs, ours = map(median, zip(*times, strict=True))
            row[f"`{command}`: theirs, s"] = f"{theirs:.2f}"
            row[f"`{command}`: ours, s"] = f"{ours:.2f}"
            row[f"`{command}`: ratio"] = f"{theirs / ours:.1f}×"
        rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--paradigms", nargs="+", choices=DESIGNS, default=PARADIGMS)
    parser.add_argument("--cpu", action="store_true", help="report CPU time, for a busy machine")
    options = parser.parse_args()
    clock, rows = "cpu" if options.cpu else "wall", []
    with TemporaryDirectory() as name:
        checkouts = {"theirs": options.checkout, "ours": OURS}
        trees = [compiled_copy(path, Path(name, whose)) for whose, path in checkouts.items()]
        for paradigm in options.paradigms:
            rows += compare(paradigm, Path(name, paradigm), trees, options.repeats, clock)
        floor = median(getattr(run_python(["-c", LIBRARIES], Path(name)), clock) for _ in range(3))
    print(markdown(rows))
    print(f"\nImporting scikit-learn's base, SciPy's filters and MNE's base takes {floor:.2f} s.")


if __name__ == "__main__":
    main()
