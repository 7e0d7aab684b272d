"""Simulation-based calibration of `GLM.fit`.

    python benchmarks/calibration.py [--simulations 400] [--method nuts] [CASE ...]

Each simulation draws parameters and outcomes from the Pyro model, fits them, and ranks each true
value among thinned posterior draws. If the fit is the exact posterior, the ranks are uniform.

Reference: S. Talts, M. Betancourt, D. Simpson, A. Vehtari and A. Gelman, *Validating Bayesian
inference algorithms with simulation-based calibration* (2018).
"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import timing
from scipy import stats

from pyrocount import GLM, ConvergenceWarning

# The default priors follow the outcome, so a calibration needs fixed ones.
SHARED = {"intercept": dist.Normal(0.5, 0.7), "coef": dist.Normal(0.0, 0.4)}
SPREAD = dist.HalfNormal(0.4)
RING = {site: [(site - 1) % 6, (site + 1) % 6] for site in range(6)}
CASES = {
    "tweedie": (
        "y ~ x + area",
        {"family": "tweedie"},
        {"dispersion": dist.LogNormal(0.0, 0.7), "power": dist.Uniform(1.1, 1.9)},
    ),
    "nb2": ("y ~ x + area", {"family": "nb2"}, {"concentration": dist.LogNormal(1.0, 1.0)}),
    "zip": (
        "y ~ x + area",
        {"family": "zip", "gate": "~ x"},
        {"gate_intercept": dist.Normal(-1.0, 1.0), "gate_coef": dist.Normal(0.0, 0.5)},
    ),
    **{
        family: ("y ~ x + area", {"family": family}, {"dispersion": dist.LogNormal(-0.5, 0.6)})
        for family in ("nb1", "compois", "lognormal")
    },
    "hurdle-poisson": ("y ~ x + area", {"family": "hurdle_poisson"}, {"gate": dist.Beta(2.0, 4.0)}),
    "truncated-nb2": (
        "y ~ x + area",
        {"family": "nb2", "truncated": (0, None)},
        {"concentration": dist.LogNormal(1.0, 1.0)},
    ),
    "bounded-gamma": (
        "y ~ x + area",
        {"family": "gamma", "truncated": (0.3, None), "censored": (None, 6)},
        {"dispersion": dist.LogNormal(-0.5, 0.6)},
    ),
    "nb2-groups": (
        "y ~ x + (1|site)",
        {"family": "nb2"},
        {"concentration": dist.LogNormal(1.0, 1.0), "site_sd": dist.HalfNormal(0.7)},
    ),
    "slopes": ("y ~ x + (x||site)", {}, dict.fromkeys(["site_sd", "site_x_sd"], SPREAD)),
    "ar1": ("y ~ x + ar1(site)", {}, {"site_sd": SPREAD}),
    "rw": ("y ~ x + rw(site)", {}, {"site_sd": SPREAD}),
    "bym2": ("y ~ x + bym2(site)", {"graphs": {"site": RING}}, {"site_sd": SPREAD}),
}
BINS, KEPT, THINNING = 10, 99, 8


def ranks(case, method, simulations, rows=100):
    """A frame of ranks from 0 to KEPT, and how many fits said that they cannot be trusted."""
    formula, options, priors = CASES[case]
    options = {**options, "exposure": "years", "priors": SHARED | priors}
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "x": rng.normal(1, 1, rows),
            "area": rng.choice(list("ABC"), rows),
            "site": np.arange(rows) % 6,
            "years": rng.uniform(0.3, 2, rows),
            "y": rng.poisson(2, rows).clip(1, 6),  # within every case's support
        }
    )
    generator, table, warned = GLM(formula, data, **options), [], 0
    pyro.set_rng_seed(0)
    for seed in range(simulations):
        truth = pyro.poutine.trace(generator).get_trace(observe=False).nodes
        model = GLM(formula, data.assign(y=truth["y"]["value"].numpy()), **options)
        with warnings.catch_warnings(record=True, action="always") as caught:
            fit = model.fit(method, chains=1, draws=KEPT * THINNING, seed=seed, progress=False)
        warned += any(warning.category is ConvergenceWarning for warning in caught)
        table.append({})
        for name, draws in fit.idata.posterior.data_vars.items():
            below = (draws.values[0, ::THINNING] < truth[name]["value"].numpy()).sum(0)
            table[-1] |= {
                f"{name}[{j}]" if below.ndim else name: r for j, r in enumerate(below.flat)
            }
    return pd.DataFrame(table), warned


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--simulations", type=int, default=400)
    parser.add_argument("--method", choices=["nuts", "laplace", "svi"], default="nuts")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    timing.header("Model", "Parameters", "Smallest p", "Corrected", "90% coverage", "Warned")
    failed = False
    for case in args.cases or CASES:
        table, warned = ranks(case, args.method, args.simulations)
        bins = table * BINS // (KEPT + 1)
        p = bins.apply(lambda column: stats.chisquare(np.bincount(column, minlength=BINS)).pvalue)
        corrected = min(1, p.min() * len(p))  # Bonferroni
        covered = ((table >= 5) & (table < 95)).mean(axis=None)
        smallest = f"{p.min():.3f} ({p.idxmin()})"
        timing.row(case, len(p), smallest, f"{corrected:.2f}", f"{covered:.1%}", warned)
        failed |= corrected < 0.01
    sys.exit(int(failed))
