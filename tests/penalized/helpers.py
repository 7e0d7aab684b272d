"""Random problems, and the KKT conditions from the textbook scores."""

import numpy as np
import scipy.sparse as sp

FAMILIES = [
    {"family": "poisson"},
    {"family": "tweedie", "power": 1.4},
    {"family": "gamma"},
    {"family": "nb2", "concentration": 2.0},
]


def simulate(n_rows, n_columns, seed=0, density=1.0, correlation=0.3, positive=False):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns)) * (1 - correlation) ** 0.5
    X += rng.normal(size=(n_rows, 1)) * correlation**0.5
    X *= rng.random(X.shape) < density
    offset = rng.normal(size=n_rows) / 2
    mean = np.exp(offset + X[:, :3] @ np.array([0.6, -0.5, 0.3])[:n_columns])
    y = rng.gamma(2, mean / 2) if positive else rng.poisson(mean) + (np.arange(n_rows) == 0)
    return X * np.exp(rng.normal(size=n_columns)), y, offset


def formula_data():
    """Data that R can make from the same formulas."""
    i, j = np.arange(1, 61), np.arange(1, 5)
    X, offset = j * np.sin(np.outer(i, j * j)) + j, np.log(1 + i % 3)
    y = np.floor(np.exp(offset + 0.6 * X[:, 0] - 0.3 * X[:, 1] + 0.8 * np.cos(i * i)))
    return X, y, offset, 1 + i % 4


def kkt_violation(
    path,
    X,
    y,
    lam=None,
    *,
    family="poisson",
    l1_ratio=1.0,
    offset=0.0,
    weights=None,
    penalty_factor=None,
    lower=-np.inf,
    upper=np.inf,
    intercept=True,
    standardize=True,
    power=None,
    concentration=None,
):
    """The largest violation at `lam` or on the path, for standardised columns."""
    X = X.toarray() if sp.issparse(X) else X
    lams = path.lambdas if lam is None else np.atleast_1d(lam)
    intercepts, coefs = path.coef(lams)
    w = np.ones(len(y)) / len(y) if weights is None else weights / weights.sum()
    mean = np.exp(coefs @ X.T + intercepts[:, None] + offset)
    power = {"gamma": 2, "tweedie": power}.get(family, 1)
    slope = w * (mean - y) / (1 + mean / concentration if family == "nb2" else mean ** (power - 1))
    centred = X - w @ X
    sd = np.sqrt(w @ centred**2)
    factor = np.ones(len(sd)) if penalty_factor is None else penalty_factor / penalty_factor.mean()
    unit = sd if standardize else 1.0
    lasso = lams[:, None] * l1_ratio * factor * unit
    grad = (
        slope @ (centred if intercept else X)
        + lams[:, None] * (1 - l1_ratio) * factor * unit**2 * coefs
    )
    assert ((lower <= coefs) & (coefs <= upper)).all() and (intercept or not intercepts.any())
    rightward = (-grad - np.where(coefs < 0, -lasso, lasso)) * ~np.isclose(coefs, upper, 1e-13, 0)
    leftward = (grad - np.where(coefs > 0, -lasso, lasso)) * ~np.isclose(coefs, lower, 1e-13, 0)
    excess, varies = np.maximum(rightward, leftward), sd > 1e-12
    level = abs(slope.sum(axis=1)).max() * intercept
    return max((excess[:, varies] / sd[varies]).max(initial=0), level)
