"""Every public call beside its fastest peer, worst ratio first.

    python benchmarks/surface.py [PART ...] [--only REGEX] [--all]

`make bench` installs the peers and runs this. Each part is a module of this folder whose
`surface(wanted)` yields a `Timing` for every case that `wanted(call, inputs)` accepts.
"""

import argparse
import importlib
import multiprocessing
import re
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

from timing import header, row

PARTS = ["distributions", "losses", "glm", "results", "elastic_net", "start_up"]
TARGET = 2
COLUMNS = "Inputs", "pyrocount", "Peer", "Its time"


def measure(part, only):
    def wanted(call, inputs):
        return re.search(only, f"{call} {inputs}") is not None

    timings = []
    for timing in importlib.import_module(part).surface(wanted):
        print(*cells(timing), sep="  ", file=sys.stderr)
        timings.append(timing)
    return timings


def duration(seconds):
    seconds = float(f"{seconds:.3g}")
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def times(ratio):
    return f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.{1 if ratio >= TARGET else 2}f}×"


def cells(t):
    return f"`{t.call}`", times(t.ratio), t.inputs, duration(t.ours), t.peer, duration(t.theirs)


def by_call(timings):
    """From sorted timings: each call's worst case, its median and best, and its share on target."""
    header("Call", "Worst", *COLUMNS, "Median", "Best", f"At {TARGET}×")
    for call in dict.fromkeys(t.call for t in timings):
        own = [t for t in timings if t.call == call]
        middle, reached = statistics.median(t.ratio for t in own), on_target(own)
        row(*cells(own[0]), times(middle), times(own[-1].ratio), reached)


def on_target(timings):
    return f"{sum(t.ratio >= TARGET for t in timings)} of {len(timings)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--only", default="", help="a pattern in the call and its inputs")
    parser.add_argument("--all", action="store_true", help="a row for each case, not each call")
    arguments = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:  # a fresh process a part
        parts = [pool.submit(measure, part, arguments.only) for part in arguments.parts]
        timings = sorted((t for part in parts for t in part.result()), key=lambda t: t.ratio)
    if arguments.all:
        header("Call", "Speed-up", *COLUMNS)
        for timing in timings:
            row(*cells(timing))
    else:
        by_call(timings)
    print(f"\n{on_target(timings)} cases reach {TARGET}×.")


if __name__ == "__main__":
    main()
