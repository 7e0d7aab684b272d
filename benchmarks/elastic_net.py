"""The Poisson elastic-net path against R's glmnet and glum, on glmnet's own lambdas.

    python benchmarks/elastic_net.py DATA_FOLDER [CASE ...]

DATA_FOLDER holds dataCar.csv. RSCRIPT names an R with glmnet, and GLUM_PYTHON, if set, a Python
with glum.
"""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import xlogy
from timing import header, race, ratio, row

from pyrocount import elastic_net, elastic_net_cv
from pyrocount.design import build_design

HERE = Path(__file__).parent
GLUM_SECONDS = 15


def simulate(n_rows, n_columns, signals, size, density=None, correlation=0.0):
    rng = np.random.default_rng(2024)
    if density:
        shape, sampler = (n_rows, n_columns), rng.standard_normal
        X = sp.random_array(shape, density=density, format="csc", rng=rng, data_sampler=sampler)
    else:
        X = (1 - correlation) ** 0.5 * rng.normal(size=(n_rows, n_columns))
        X += correlation**0.5 * rng.normal(size=(n_rows, 1))
    coef = np.zeros(n_columns)
    coef[rng.choice(n_columns, signals, replace=False)] = size * (-1) ** np.arange(signals)
    offset = np.log(rng.uniform(0.5, 2, n_rows))
    return X, rng.poisson(np.exp(X @ coef + offset)), offset


def data_car(expand):
    data = pd.read_csv(Path(sys.argv[1], "dataCar.csv"))
    X = data[["veh_value", "veh_body", "veh_age", "gender", "area", "agecat"]]
    X = X.astype({"veh_age": "category", "agecat": "category"})
    return as_array(X) if expand else X, data["numclaims"].to_numpy(), np.log(data["exposure"])


def as_array(X):
    return build_design(None, X).matrix.toarray() if isinstance(X, pd.DataFrame) else X


# name: (data, l1_ratio, whether to cross-validate)
CASES = {
    "dataCar": (lambda: data_car(expand=True), 1.0, False),
    "dataCar-frame": (lambda: data_car(expand=False), 1.0, False),
    "tall": (lambda: simulate(100_000, 100, 10, 0.2), 1.0, False),
    "wide": (lambda: simulate(500, 10_000, 10, 0.2), 1.0, False),
    "sparse": (lambda: simulate(100_000, 10_000, 100, 0.3, density=0.001), 1.0, False),
    "tall-correlated": (lambda: simulate(100_000, 100, 50, 0.1, correlation=0.5), 1.0, False),
    "wide-correlated": (lambda: simulate(500, 10_000, 20, 0.3, correlation=0.5), 1.0, False),
    "wide-mixed": (lambda: simulate(500, 10_000, 10, 0.2), 0.5, False),
    "wide-ridge": (lambda: simulate(500, 10_000, 10, 0.2), 0.0, False),
    "sparse-1%": (lambda: simulate(100_000, 10_000, 100, 0.2, density=0.01), 1.0, False),
    "small": (lambda: simulate(500, 20, 5, 0.5), 1.0, False),
    "dataCar-cv": (lambda: data_car(expand=True), 1.0, True),
}


def objectives(X, y, offset, l1_ratio, lambdas, intercepts, coefs):
    variance = (X * X).mean(axis=0) - X.mean(axis=0) ** 2
    mean = np.exp(X @ coefs.T + intercepts + np.asarray(offset)[:, None])
    loss = (xlogy(y[:, None], y[:, None] / mean) - y[:, None] + mean).mean(axis=0)
    penalty = (1 - l1_ratio) / 2 * coefs**2 @ variance + l1_ratio * abs(coefs) @ variance**0.5
    return loss + lambdas * penalty


def run_peers(X, y, offset, l1_ratio, folds):
    """glmnet's seconds, lambdas and coefficients, and glum's seconds."""
    files = {"y": y, "offset": offset, "settings": [X.shape[1], l1_ratio]}
    files |= (
        {"X": X.data, "indices": X.indices, "indptr": X.indptr} if sp.issparse(X) else {"X": X.T}
    )
    files |= {} if folds is None else {"folds": folds}
    with tempfile.TemporaryDirectory() as folder:
        for name, values in files.items():
            np.ascontiguousarray(values, float).tofile(Path(folder, name))
        command = [os.environ.get("RSCRIPT", "Rscript"), HERE / "elastic_net_glmnet.R", folder]
        glmnet, glum = float(subprocess.check_output(command)), None
        if "GLUM_PYTHON" in os.environ and folds is None:
            command = [os.environ["GLUM_PYTHON"], HERE / "elastic_net_glum.py", folder]
            try:
                glum = float(subprocess.check_output(command, timeout=GLUM_SECONDS))
            except subprocess.TimeoutExpired:
                glum = f"not done in {GLUM_SECONDS}"
        lambdas, coefs = np.fromfile(Path(folder, "lambdas")), np.fromfile(Path(folder, "coefs"))
    return glmnet, lambdas, coefs.reshape(len(lambdas), -1), glum


def compare(name):
    make, l1_ratio, cross_validate = CASES[name]
    X, y, offset = make()
    array, folds = as_array(X), np.arange(len(y)) % 10 if cross_validate else None
    glmnet, lambdas, theirs, glum = run_peers(array, y, offset, l1_ratio, folds)
    options = {"offset": offset, "l1_ratio": l1_ratio, "lambdas": lambdas}

    def fit():
        if cross_validate:
            return elastic_net_cv(X, y, folds, progress=False, **options).path
        return elastic_net(X, y, **options)

    (ours,) = race(fit)
    tracemalloc.start()
    path = fit()
    extra = tracemalloc.get_traced_memory()[1] - path.coefs.nbytes
    tracemalloc.stop()
    size = sum(a.nbytes for a in ((X.data, X.indices, X.indptr) if sp.issparse(X) else (array,)))
    shared = array, y, offset, l1_ratio, lambdas
    excess = objectives(*shared, path.intercepts, path.coefs)
    excess = excess / objectives(*shared, theirs[:, 0], theirs[:, 1:]) - 1
    fastest = min(glmnet, glum) if isinstance(glum, float) else glmnet
    shape = f"{array.shape[0]:,} × {array.shape[1]:,}"
    times = ours, glmnet, glum or "not run", ratio(fastest, ours, 2)
    row(name, shape, len(lambdas), *times, f"{excess.max():.0e}", f"{extra / size:.2f}×")


if __name__ == "__main__":
    times = "pyrocount, s", "glmnet, s", "glum, s", "Speed-up"
    header("Case", "X", "λs", *times, "Worst objective over glmnet's, less 1", "Memory over X")
    for case in sys.argv[2:] or CASES:
        compare(case)
