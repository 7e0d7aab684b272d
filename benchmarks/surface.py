"""Every public call beside its fastest peer, worst ratio first.

    python benchmarks/surface.py [PART ...] [--only REGEX]

`make bench` installs the peers and runs this. Each part is a module of this folder whose
`surface(wanted)` yields a `Timing` for every case that `wanted(call, inputs)` accepts.
"""

import argparse
import importlib
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor

from timing import header, row

PARTS = ["distributions", "losses", "glm", "results", "elastic_net", "start_up"]
TARGET = 2


def measure(part, only):
    def wanted(call, inputs):
        return re.search(only, f"{call} {inputs}") is not None

    timings = []
    for timing in importlib.import_module(part).surface(wanted):
        print(f"{timing.ratio:8.2f}× {timing.call}, {timing.inputs}", file=sys.stderr)
        timings.append(timing)
    return timings


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--only", default="", help="a pattern in the call and its inputs")
    arguments = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:  # a fresh process a part
        parts = [pool.submit(measure, part, arguments.only) for part in arguments.parts]
        timings = sorted((t for part in parts for t in part.result()), key=lambda t: t.ratio)
    header("Speed-up", "Call", "Inputs", "pyrocount", "Peer", "Its time")
    for t in timings:
        row(f"{t.ratio:,.2f}×", t.call, t.inputs, duration(t.ours), t.peer, duration(t.theirs))
    print(f"\n{sum(t.ratio >= TARGET for t in timings)} of {len(timings)} reach {TARGET}×.")


if __name__ == "__main__":
    main()
