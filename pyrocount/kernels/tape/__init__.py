"""Replays a traced torch function in one compiled loop, without Python or the GIL."""

from pyrocount.kernels.tape.machine import run_tape
from pyrocount.kernels.tape.traced import Tape

__all__ = ["Tape", "run_tape"]
