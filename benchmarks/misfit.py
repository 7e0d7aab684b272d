"""The checks for misfit: their false alarms on correct models, and their share of a fit's time.

python benchmarks/misfit.py alarms 1400
python benchmarks/misfit.py cost
"""

import collections
import sys
import time
import warnings

import numpy as np
import pandas as pd
from timing import header, row

from pyrocount import GLM
from pyrocount.results.misfit import misfit_problems

FAMILIES = "poisson", "nb2", "zip", "zinb", "tweedie", "gamma", "inverse_gaussian"


def outcomes(rng, family, mean, weights):
    """Drawn by NumPy. For amounts, the weights divide the dispersion."""
    dispersion = rng.choice([0.2, 1.0, 3.0]) / weights
    if family == "gamma":
        return np.maximum(rng.gamma(1 / dispersion, mean * dispersion), 1e-300)
    if family == "inverse_gaussian":
        return rng.wald(mean, np.median(mean) / dispersion)
    if family == "tweedie":
        p = rng.uniform(1.2, 1.8)
        counts = rng.poisson(mean ** (2 - p) / (dispersion * (2 - p)))
        return rng.gamma(counts * (2 - p) / (p - 1), dispersion * (p - 1) * mean ** (p - 1))
    if family in ("nb2", "zinb"):
        concentration = rng.choice([0.3, 2.0, 20.0])
        mean = rng.gamma(concentration, mean / concentration)
    kept = rng.random(len(mean)) > rng.choice([0.1, 0.5]) * family.startswith("zi")
    return rng.poisson(mean) * kept


def correct_model(seed):
    rng, family = np.random.default_rng(seed), FAMILIES[seed % len(FAMILIES)]
    n = rng.choice([20, 60, 200, 1000, 4000], p=[0.2, 0.25, 0.25, 0.2, 0.1])
    n_levels = min(rng.choice([3, 10, 40]), n // 5)
    level = rng.choice(n_levels, n, p=rng.dirichlet(np.ones(n_levels)))  # some are sparse
    x = rng.normal(size=n) if rng.random() < 0.5 else rng.exponential(size=n)
    d = (rng.random(n) < rng.choice([0.05, 0.5])) | (np.arange(n) == 0)
    data = pd.DataFrame({"x": x.round(1), "d": 1 * d, "f": level, "t": rng.integers(1, 20, n)})
    log_mean = rng.choice([-2.5, 0, 2.5]) + 0.3 * data.x - 0.5 * d
    log_mean += rng.normal(0, 0.5, n_levels)[level]
    formula, weights, options = "y ~ x + d + C(f)", 1.0, {}
    if rng.random() < 0.4:
        n_groups = n // rng.choice([1, 3, 10])
        data["g"] = rng.integers(n_groups, size=n)
        log_mean += rng.normal(0, rng.choice([0.3, 1.0]), n_groups)[data.g]
        formula += " + (1|g)"
    if rng.random() < 0.5:
        formula, log_mean = formula + " + offset(log(t))", log_mean + np.log(data.t / 10)
    weighted, is_count = rng.random() < 0.35, family in FAMILIES[:4]
    if weighted and not is_count:
        data["w"] = weights = rng.lognormal(0.5, 0.5, n)
    data["y"] = outcomes(rng, family, np.exp(log_mean.to_numpy()), weights)
    if weighted and is_count:
        data = data.value_counts().rename("w").reset_index()
    if weighted:
        options["weights"] = "w"
    return GLM(formula, data, family, **options)


def problems_of(model, fit):
    return misfit_problems(model.spec, model.rows, model._data, fit.idata["posterior"])


def alarms(count):
    fits, fired = collections.Counter(), collections.Counter()
    for seed in range(count):
        try:
            model = correct_model(seed)
        except ValueError:  # such as a sample with only zeros
            continue
        method = "nuts" if seed % 10 == 0 else "laplace"
        fit = model.fit(method, chains=2, draws=250, seed=seed, progress=False)
        fits[model.spec.family.name] += 1
        if problems := problems_of(model, fit):
            fired[model.spec.family.name] += 1
            print(seed, len(model.rows), model.spec.family.name, problems, file=sys.stderr)
    header("Family", "Fits", "With a warning")
    for family, number in fits.items():
        row(family, str(number), str(fired[family]))


def cost():
    """The outcomes are overdispersed, so that every check runs to its end."""
    rng = np.random.default_rng(0)
    header("Rows", "Levels", "Method", "Fit, CPU s", "Checks, CPU s", "Share")
    for n, n_levels, term, method in [
        (1000, 5, "C(f)", "nuts"),
        (1000, 5, "C(f)", "laplace"),
        (30_000, 40, "C(f)", "laplace"),
        (680_000, 40, "C(f)", "laplace"),
        (100_000, 20_000, "C(f)", "laplace"),
        (100_000, 20_000, "(1|f)", "laplace"),
    ]:
        data = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd"))
        data["f"], data["t"] = rng.integers(n_levels, size=n), rng.integers(1, 5, n)
        data["y"] = rng.poisson(rng.gamma(0.5, data.t * np.exp(0.3 * data.a)))
        model = GLM(f"y ~ a + b + c + d + {term} + offset(log(t))", data)
        for _ in range(2 if n <= 1000 else 1):  # the first loads the compiled loops
            start = time.process_time()
            fit = model.fit(method, progress=False)
            middle = time.process_time()
            problems_of(model, fit)
            checks = time.process_time() - middle
        rest = middle - start - checks
        cells = f"{n:,}", f"{n_levels:,} in `{term}`", method, f"{rest:.3f}", f"{checks:.3f}"
        row(*cells, f"{checks / rest:.1%}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    alarms(int(sys.argv[2])) if sys.argv[1] == "alarms" else cost()
