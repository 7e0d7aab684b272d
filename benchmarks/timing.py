"""Timing and tables for the benchmarks."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

PEERS = Path(os.environ.get("PEERS", Path(__file__).parents[1] / ".venv-peers"))
"""The environment that `make peers` fills."""
PEER_PYTHON, RSCRIPT = PEERS / "bin/python", PEERS / "bin/Rscript"


class Timing(NamedTuple):
    """The seconds of one call on one kind of input, and of the fastest peer at the same job."""

    call: str
    inputs: str
    ours: float
    peer: str
    theirs: float

    @property
    def ratio(self):
        return self.theirs / self.ours


def against(call, inputs, ours, peers, seconds=0.1):
    """Race `ours` with `peers`, a dictionary of named calls."""
    mine, *others = race(ours, *peers.values(), seconds=seconds)
    theirs, peer = min(zip(others, peers, strict=True))
    return Timing(call, inputs, mine, peer, theirs)


def race(*calls, seconds=0.5):
    """The median seconds of each call. They take turns in bursts, so that drift hits all alike."""
    times = [[] for _ in calls]
    for call in calls:
        call()
    for _ in range(5):
        for call, taken in zip(calls, times, strict=True):
            stop = time.perf_counter() + seconds / 5
            while (start := time.perf_counter()) < stop:
                call()
                taken.append(time.perf_counter() - start)
    return [float(np.median(taken)) for taken in times]


def in_peer(command, script, columns):
    """Run a script on a file of float64 columns, and read the numbers that it prints."""
    with tempfile.TemporaryDirectory() as folder:
        data, source = Path(folder, "data"), Path(folder, "script")
        np.array(columns, dtype=float).tofile(data)
        source.write_text(script)
        return [float(x) for x in subprocess.check_output([command, source, data]).split()]


def in_r(library, columns, *expressions, repeats=3):
    """The median seconds of R expressions over named columns."""
    rows = len(next(iter(columns.values())))
    lines = [f"suppressMessages(library({library})); file <- file(commandArgs(TRUE), 'rb')"]
    lines += [f"{name} <- readBin(file, 'double', {rows})" for name in columns]
    for expression in expressions:
        once = (
            f"{{start <- Sys.time(); {expression}; as.numeric(Sys.time() - start, units='secs')}}"
        )
        lines.append(f"cat(median(replicate({repeats}, {once})), '\\n')")
    return in_peer(RSCRIPT, "\n".join(lines), list(columns.values()))


def header(*titles):
    print(f"\n| {' | '.join(titles)} |\n|{'---|' * len(titles)}")


def row(*cells):
    shown = [x if isinstance(x, str) else f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in cells]
    print(f"| {' | '.join(shown)} |", flush=True)


def ratio(peer, ours, target):
    return f"{peer / ours:,.1f}×" + ("" if peer / ours >= target else f" (target {target}×)")
