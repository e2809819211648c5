"""The time and memory of each feature, at a small, a usual and a ten times larger size.

python pipelines/benchmarks/timing.py [GROUP ...] [--sizes small usual large] [--cpu]

A cohort has 3, 10 or 100 subjects with two runs each, and a newcomer has 1, 2 or 20 runs.
`recordings.py` describes the runs. Each group of `workloads.py` runs in a fresh process. Times
leave out imports, except for the commands. Memory is the peak of that process by the end of the
row, at the largest size, with its libraries and inputs.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from fresh import in_fresh_process, peak_gigabytes
from measuring import Seconds, markdown
from workloads import GROUPS, Size

SIZES = {"small": Size(3, 1), "usual": Size(10, 2), "large": Size(100, 20)}


def measure(group: str, size: str, clock: str) -> dict[str, tuple[float, float]]:
    """The seconds and the peak gigabytes of each step."""
    with TemporaryDirectory() as folder:
        steps, start = {}, Seconds.now()
        for name in GROUPS[group](SIZES[size], Path(folder)):
            if name:
                steps[name] = getattr(start.elapsed(), clock), peak_gigabytes()
            start = Seconds.now()
    return steps


def rows_of(group: str, sizes: list[str], clock: str) -> list[dict[str, str]]:
    if group != "commands":
        measure(group, "small", clock)  # Some imports wait for the first call.
    measured = {size: measure(group, size, clock) for size in sizes}
    rows = [{"Work": f"**{group}**"}]
    largest = {name: step for steps in measured.values() for name, step in steps.items()}
    for name, (_, gigabytes) in largest.items():
        seconds = {size: steps[name][0] for size, steps in measured.items() if name in steps}
        row = {f"{size.capitalize()}, s": _rounded(each) for size, each in seconds.items()}
        if {"usual", "large"} <= seconds.keys():
            row["Large ÷ usual"] = f"{seconds['large'] / seconds['usual']:.1f}"
        rows.append({"Work": name, **row, "Peak, GB": f"{gigabytes:.1f}"})
    return rows


def _rounded(seconds: float) -> str:
    """Two significant digits, down to a millisecond."""
    return f"{seconds:.{sum(seconds < limit for limit in (9.95, 0.995, 0.0995))}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=", ".join(GROUPS))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--cpu", action="store_true", help="report CPU time, for a busy machine")
    options, rows = parser.parse_args(), []
    if unknown := set(options.groups) - GROUPS.keys():
        parser.error(f"There is no group {', '.join(unknown)}.")
    for group in options.groups or GROUPS:
        start = Seconds.now()
        rows += in_fresh_process(rows_of, group, options.sizes, "cpu" if options.cpu else "wall")
        print(f"{group}: {start.elapsed().cpu:.0f} s of CPU", file=sys.stderr)
    print(markdown(rows))


if __name__ == "__main__":
    main()
