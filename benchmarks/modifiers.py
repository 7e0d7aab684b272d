"""`log_prob` with gradients at 1e6 rows: the modifiers beside NumPyro's, and beside their bases.

    python benchmarks/modifiers.py

All is in float64. The mean has one value for each row, and the other parameters are shared.
NumPyro runs in the environment of `make peers`, or in the Python that the first argument names.
"""

import json
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import torch

import pyrocount as pc

ROWS = 1_000_000
HERE = Path(__file__).parent


def gamma(eta, phi):
    return pc.Tweedie(log_mean=eta, dispersion=phi, power=2)


def claims(eta, phi, p):
    return pc.Tweedie(log_mean=eta + np.log(300), dispersion=phi, power=p)


CASES = {  # the distribution, and its shared parameters
    "hurdle Poisson": (lambda eta, gate: pc.Hurdle(pc.Poisson(log_rate=eta), gate=gate), 0.3),
    "hurdle NB2": (
        lambda eta, r, gate: pc.Hurdle(pc.NegativeBinomial2(None, r, log_mean=eta), gate=gate),
        *(2.0, 0.3),
    ),
    "hurdle gamma": (lambda eta, phi, gate: pc.Hurdle(gamma(eta, phi), gate=gate), 0.5, 0.3),
    "truncated normal": (lambda eta, phi: pc.Truncated(pc.Tweedie(eta, phi, 0), -1.0, 3.0), 2.0),
    "censored gamma": (lambda eta, phi: pc.Censored(gamma(eta, phi), upper=2.5), 0.5),
    "COM-Poisson": (lambda eta, phi: pc.ConwayMaxwellPoisson(None, phi, log_mean=eta), 3.0),
    "Tweedie": (claims, 300.0, 1.6),
    "censored Tweedie, high limit": (lambda *x: pc.Censored(claims(*x), upper=23e3), 300.0, 1.6),
    "censored Tweedie, low limit": (lambda *x: pc.Censored(claims(*x), upper=10e3), 300.0, 1.6),
    "censored Tweedie, very low limit": (lambda *x: pc.Censored(claims(*x), upper=1e3), 300.0, 1.6),
}


def measure(make, y, *parameters):
    parameters = [x.clone().requires_grad_() for x in parameters]

    def run():
        total = make(*parameters).log_prob(y).sum()
        torch.autograd.grad(total, parameters)
        return total.item()

    return run(), 1e3 * min(timeit.repeat(run, number=1, repeat=3))


def main(python=HERE.parent / ".venv-peers/bin/python"):
    torch.manual_seed(0)
    eta, ours, notes = torch.randn(ROWS, dtype=torch.float64) / 2, {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for name, (make, *shared) in CASES.items():
            parameters = [eta, *torch.tensor(shared, dtype=torch.float64)]
            y = (distribution := make(*parameters)).sample()
            np.savez(f"{folder}/{name}", y, *parameters)
            ours[name] = measure(make, y, *parameters)
            if isinstance(distribution, pc.Censored):
                notes[name] = f"{(y == distribution.upper).double().mean():.2%} of rows censored"
        theirs = json.loads(
            subprocess.check_output([python, HERE / "modifiers_numpyro.py", folder])
        )
    for name, (value, ms) in ours.items():
        line = f"{name:33} {ms:7.1f} ms  {notes.get(name, ''):24}"
        if name in theirs:
            other, peer = theirs[name]
            line += (
                f"NumPyro {peer:7.1f} ms, {peer / ms:4.1f}×; sums differ by {other / value - 1:.0e}"
            )
        print(line)


if __name__ == "__main__":
    main(*sys.argv[1:])
