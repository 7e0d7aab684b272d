"""The calls on a fit to dataCar, each of which may take three times the fit, within 1 GB.

    python benchmarks/results_real.py FOLDER

FOLDER holds dataCar.csv (R package insuranceData) and roaches.csv (rstanarm).
"""

import resource
import sys
import warnings
from functools import partial
from pathlib import Path

import pandas as pd
from glm_real import CAR
from results import seconds
from timing import header, row

from pyrocount import GLM, compare

OUTCOMES = {"poisson": "numclaims", "nb2": "numclaims", "tweedie": "claimcst0"}


def measure(cars, family):
    model = GLM(f"{OUTCOMES[family]} ~ {CAR}", cars, family, exposure="exposure")
    fit = model.fit(progress=False)
    calls = {
        "The NUTS fit, s": partial(model.fit, progress=False),
        **{f"`{name}`": getattr(fit, name) for name in ("predict", "loo", "score", "residuals")},
        "Totals of means, by area": partial(fit.draws, sum_by="area"),
        "Totals of simulated outcomes, by area": partial(fit.draws, of="outcome", sum_by="area"),
        "`predict` for one row": partial(fit.predict, cars[:1]),
    }
    return {name: seconds(call) for name, call in calls.items()} | {
        "Peak GB of the process so far": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "Observed over predicted total": fit.score()["actual_over_expected"],
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cars, roaches = (pd.read_csv(Path(sys.argv[1], f"{x}.csv")) for x in ("dataCar", "roaches"))
    table = pd.DataFrame({family: measure(cars, family) for family in OUTCOMES})
    header("", *table)
    for name, values in table.iterrows():
        row(name, *values)
    model = partial(GLM, "y ~ roach1 + treatment + senior", roaches, exposure="exposure2")
    print(compare({name: model(name).fit(progress=False) for name in ("poisson", "nb2")}).T)
