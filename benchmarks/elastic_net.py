"""The elastic net against R's glmnet and glum, on the lambdas of glmnet's default path.

python benchmarks/surface.py elastic_net    # the speed of every call
python benchmarks/elastic_net.py            # accuracy, the speed at like accuracy, and memory
"""

import io
import subprocess
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import xlogy
from timing import PEER_PYTHON, RSCRIPT, Timing, header, race, row

from pyrocount import elastic_net, elastic_net_cv

HERE = Path(__file__).parent
# Our options, and the family in R and in glum. glmnet is compiled throughout only for the Poisson.
FAMILIES = {
    "poisson": ({}, "'poisson'", None),
    "tweedie": ({"power": 1.5}, "mgcv::Tweedie(1.5, 'log')", "tweedie (1.5)"),
    "gamma": ({}, "Gamma('log')", "gamma"),
    "nb2": ({"concentration": 2}, "MASS::negative.binomial(2)", "negative.binomial (0.5)"),
}


class Case(NamedTuple):
    n_rows: int
    n_columns: int
    form: str = "float64"  # or "float32", "correlated", "frame", or a sparse matrix's density
    l1_ratio: float = 1.0
    family: str = "poisson"

    def __str__(self):
        penalty = {1: "lasso", 0: "ridge"}.get(self.l1_ratio, "mixed")
        return f"{self.family} {penalty}, {self.n_rows:,} × {self.n_columns:,} {self.form}"

    def simulate(self):
        """X, the outcome and the offset."""
        rng, shape = np.random.default_rng([*self[:2], 7]), self[:2]
        if self.form.endswith("% filled"):
            density, sampler = float(self.form.split("%")[0]) / 100, rng.standard_normal
            X = sp.random_array(shape, density=density, format="csc", rng=rng, data_sampler=sampler)
        elif self.form == "frame":  # two numbers, and factors that each make six columns
            levels = rng.integers(7, size=(self.n_rows, self.n_columns // 6))
            X = pd.DataFrame(levels).add_prefix("f").astype("category")
            X[["u", "v"]] = rng.normal(size=(self.n_rows, 2))
        else:
            X = rng.normal(size=shape).astype("f4" if self.form == "float32" else "f8")
            if self.form == "correlated":
                X = (X + rng.normal(size=(self.n_rows, 1))) / 2**0.5
        matrix = pd.get_dummies(X, drop_first=True).to_numpy(float) if self.form == "frame" else X
        coef, effects = np.zeros(self.n_columns), 100 if sp.issparse(X) else min(shape[1] // 2, 12)
        coef[rng.choice(len(coef), effects, replace=False)] = 0.25 * (-1) ** np.arange(effects)
        offset = np.log(rng.uniform(0.5, 2, self.n_rows))
        y = np.exp(matrix @ coef + offset)
        y = y * rng.gamma(2, 0.5, len(y)) if self.family in ("gamma", "nb2") else y
        y = y if self.family == "gamma" else rng.poisson(y)
        return X, rng.gamma(2 * y, 0.5) if self.family == "tweedie" else y, offset


TINY, SMALL, TALL, WIDE = Case(60, 5), Case(700, 25), Case(120_000, 80), Case(400, 12_000)
FRAME, SPARSE = Case(50_000, 38, "frame"), Case(80_000, 8_000, "0.1% filled")
SMALL_WIDE, SMALL_SPARSE = Case(150, 400), Case(20_000, 1_000, "0.5% filled")
FULLER, WIDE_SPARSE = Case(50_000, 4_000, "1% filled"), Case(2_000, 30_000, "1% filled")
SQUARE = Case(3_000, 1_500)
PATHS = [
    *(c._replace(l1_ratio=a) for c in (SMALL, TALL, WIDE, SPARSE) for a in (1, 0.5, 0)),
    *(c._replace(form=form) for c in (TALL, WIDE) for form in ("float32", "correlated")),
    *(c._replace(family=f) for c in (SMALL, Case(20_000, 40)) for f in list(FAMILIES)[1:]),
    *(
        TINY,
        SMALL_WIDE,
        Case(3_000, 300),
        SQUARE,
        Case(300, 14, "frame"),
        FRAME,
        FULLER,
        WIDE_SPARSE,
    ),
]
CROSS_VALIDATED = [TINY, SMALL, FRAME, Case(200, 3_000), SMALL_SPARSE]


def run_peers(case, X, y, offset, jobs=(), thresh=1e-7):
    """glmnet's lambdas and coefficients, and each peer's seconds for its path and then `jobs`."""
    _, in_r, in_glum = FAMILIES[case.family]
    arguments = f"x = X, y = y, family = {in_r}, offset = offset, alpha = {case.l1_ratio}"
    jobs = [
        job.replace("...", arguments) for job in [f"fit <- glmnet(..., thresh = {thresh})", *jobs]
    ]
    if sp.issparse(X):
        files = {"X": X.data, "indices": X.indices, "indptr": X.indptr}
    else:
        files = {"X": X.T} | ({"factors": range(X.shape[1] - 2)} if case.form == "frame" else {})
    with tempfile.TemporaryDirectory() as folder:
        for name, values in (files | {"y": y, "offset": offset}).items():
            np.ascontiguousarray(values, float).tofile(Path(folder, name))
        runs = {"R glmnet": [RSCRIPT, HERE / "elastic_net_glmnet.R", folder, *jobs]}
        if in_glum:
            script = HERE / "elastic_net_glum.py"
            runs["glum"] = [PEER_PYTHON, script, folder, in_glum, str(case.l1_ratio)]
        seconds = {k: [*map(float, subprocess.check_output(v).split())] for k, v in runs.items()}
        lambdas, coefs = np.fromfile(Path(folder, "lambdas")), np.fromfile(Path(folder, "coefs"))
    return lambdas, coefs.reshape(len(lambdas), -1), seconds


def draw(fit):
    figure = fit.plot().figure
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)


def further_calls(case):
    """name: (R's expression, ours), where ours sees X, the offset, the path and its validation."""
    calls = {}
    if case in (SMALL, TALL, WIDE, SPARSE):
        between = "x = X, y = y, offset = offset, s = sqrt(fit$lambda[30] * fit$lambda[31])"
        calls["path.coef on the grid"] = (
            "coef(fit, s = fit$lambda[30])",
            lambda path, **_: path.coef(path.lambdas[29]),
        )
        calls["path.coef off the grid"] = (
            f"coef(fit, exact = TRUE, {between})",
            lambda path, **_: path.coef(np.sqrt(path.lambdas[29] * path.lambdas[30])),
        )
    if case in (SMALL, TALL, WIDE, SPARSE, FRAME):
        calls["path.predict at one λ"] = (
            "predict(fit, X, fit$lambda[30], 'response', newoffset = offset)",
            lambda path, X, offset, **_: path.predict(
                X, path.lambdas[29], offset=offset, type="response"
            ),
        )
        calls["path.predict at every λ"] = (
            "predict(fit, X, newoffset = offset)",
            lambda path, X, offset, **_: path.predict(X, offset=offset),
        )
    if case in (SMALL, WIDE):
        calls["path.plot to a PNG"] = "draw(fit)", lambda path, **_: draw(path)
    if case in CROSS_VALIDATED:
        calls["elastic_net_cv"] = "cv <- cv.glmnet(...)", lambda validate, **_: validate()
    if case == SMALL:
        calls["cv.plot to a PNG"] = "draw(cv)", lambda cv, **_: draw(cv)
    return calls


def surface(wanted):
    for case in dict.fromkeys(PATHS + CROSS_VALIDATED):
        calls, inputs = further_calls(case), str(case)
        if not any(wanted(name, inputs) for name in ["elastic_net", *calls]):
            continue
        X, y, offset = case.simulate()
        lambdas, _, peers = run_peers(case, X, y, offset, [job for job, _ in calls.values()])
        options = {"family": case.family, "l1_ratio": case.l1_ratio, **FAMILIES[case.family][0]}
        options |= {"offset": offset, "lambdas": lambdas}
        fit = partial(elastic_net, X, y, **options)
        validate = partial(elastic_net_cv, X, y, progress=False, **options)
        given = {"X": X, "offset": offset, "path": fit(), "validate": validate}
        given["cv"] = validate() if case == SMALL else None
        ours = {"elastic_net": fit} | {name: partial(f, **given) for name, (_, f) in calls.items()}
        for at, (name, call) in enumerate(ours.items()):
            if wanted(name, inputs):
                theirs, peer = min((s[at], peer) for peer, s in peers.items() if at < len(s))
                yield Timing(name, inputs, *race(call, seconds=0.2), peer, theirs)


def objectives(X, y, offset, l1_ratio, lambdas, sd, fits):
    """Poisson's, for each row of `fits`: an intercept and coefficients."""
    mean, coefs = np.exp(X @ fits[:, 1:].T + fits[:, 0] + offset[:, None]), fits[:, 1:] * sd
    loss = (xlogy(y[:, None], y[:, None] / mean) - y[:, None] + mean).mean(axis=0)
    return loss + lambdas * ((1 - l1_ratio) / 2 * coefs**2 + l1_ratio * abs(coefs)).sum(axis=1)


def compare_accuracy(case, thresh):
    """Errors are of standardised coefficients, from our path at a tolerance of 1e-12."""
    X, y, offset = case.simulate()
    sd = np.sqrt((X * X).mean(axis=0) - X.mean(axis=0) ** 2)
    lambdas, default, peers = run_peers(case, X, y, offset)
    _, tight, slow = run_peers(case, X, y, offset, thresh=thresh)
    fit = partial(elastic_net, X, y, l1_ratio=case.l1_ratio, offset=offset, lambdas=lambdas)
    exact, (seconds,) = fit(tol=1e-12).coefs, race(fit)
    tracemalloc.start()
    path = fit()
    extra = tracemalloc.get_traced_memory()[1] - path.coefs.nbytes
    tracemalloc.stop()
    size = sum(a.nbytes for a in ((X.data, X.indices, X.indptr) if sp.issparse(X) else (X,)))
    ours = np.column_stack([path.intercepts, path.coefs])
    objective = partial(objectives, X, y, offset, case.l1_ratio, lambdas, sd)
    excess = (objective(ours) / objective(default) - 1).max()
    n = min(len(tight), len(lambdas))
    at = slice(1, n)  # for ridge, glmnet's first solution is that of an infinite λ
    errors = [f"{abs((f[at, 1:] - exact[at]) * sd).max():.0e}" for f in (ours, default, tight)]
    ratios = [f"{times['R glmnet'][0] / seconds:.1f}×" for times in (peers, slow)]
    cells = errors[0], errors[1], ratios[0], f"{thresh:g}", errors[2], ratios[1]
    row(str(case), *cells, f"{excess:.0e}", f"{extra / size:.1f}×")


if __name__ == "__main__":
    glmnet = "glmnet's error", "Speed-up"
    header("Case", "Our error", *glmnet, "Tighter `thresh`", *glmnet, "Objective", "Memory")
    for case in TINY, SMALL, SMALL._replace(l1_ratio=0), SMALL_WIDE, SMALL_SPARSE:
        compare_accuracy(case, 1e-16)
    for case in TALL, WIDE, WIDE._replace(l1_ratio=0), SQUARE, SPARSE, FULLER, WIDE_SPARSE:
        compare_accuracy(case, 1e-11)
