"""Models side by side, by leave-one-out cross-validation."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax

from pyrocount.families import Family
from pyrocount.glm.bounds import CENSORING
from pyrocount.inference.inference_data import to_datasets
from pyrocount.results import loo
from pyrocount.results.fit import Fit


class _Outcomes(NamedTuple):
    """What a model's likelihood is of. Of an ArviZ object, only the rows' number is sure."""

    weights: np.ndarray
    y: Any
    family: Family | None
    on_bounds: Any = None


def compare(fits: Mapping[str, Any], *, refit: bool = True) -> pd.DataFrame:
    """A table of models of the same outcomes, best first by LOO.

    Args:
        fits: By name: fits, or ArviZ objects with a ``log_likelihood`` group.
        refit: As in :meth:`Fit.loo`.

    Returns:
        ``rank``, ``elpd_loo`` and its ``se``, ``p_loo``, the shortfall from the best ``elpd_diff``
        and its ``dse``, the stacking ``weight``, ``scale``, and a ``warning`` for a model with rows
        whose estimate is unreliable.
    """
    if not isinstance(fits, Mapping):
        raise TypeError('compare takes fits by name, as in compare({"nb2": a, "zip": b}).')
    if len(fits) < 2:
        raise ValueError(f"compare needs two fits or more, but got {len(fits)}.")
    _check_comparable({name: _outcomes(name, fit) for name, fit in fits.items()})
    results = {}
    for name, fit in fits.items():
        results[name] = fit._loo(refit) if isinstance(fit, Fit) else loo.of_arviz(to_datasets(fit))
        results[name].warn(f" of {name!r}")
    names = sorted(results, key=lambda name: -results[name].repeats @ results[name].elpd)
    ranked = [results[name] for name in names]
    best, elpd = ranked[0], np.array([result.elpd for result in ranked])
    columns = {
        "rank": range(len(names)),
        "elpd_loo": elpd @ best.repeats,
        "p_loo": [(result.lppd - result.elpd) @ best.repeats for result in ranked],
        "elpd_diff": (best.elpd - elpd) @ best.repeats,
        "weight": _stacking_weights(elpd, best.repeats),
        "se": [best.total_error(x) for x in elpd],
        "dse": [best.total_error(best.elpd - x) for x in elpd],
        "warning": [len(result.unreliable) > 0 for result in ranked],
        "scale": "log",
    }
    return pd.DataFrame(columns, names)


def _outcomes(name: str, fit: Any) -> _Outcomes:
    if isinstance(fit, Fit):
        rows = fit._kept(f"LOO needs those of {name!r}.").rows
        bounds = [rows.columns.get(name, np.nan) for name in CENSORING]
        on_bounds = (rows.y == bounds[0]) | (rows.y == bounds[1])
        return _Outcomes(loo.multipliers(fit.spec, rows), rows.y, fit.spec.family, on_bounds)
    if not hasattr(fit, "log_likelihood") or not hasattr(fit, "groups"):
        raise TypeError(
            f"compare takes fits, or ArviZ objects with a log_likelihood group, but {name!r} is "
            f"a {type(fit).__name__} without one."
        )
    groups = to_datasets(fit)
    likelihood, observed = groups["log_likelihood"], groups.get("observed_data", xr.Dataset())
    names = sorted(map(str, likelihood))
    if wrong := [site for site in names if not np.isfinite(likelihood[site]).all()]:
        raise ValueError(
            f"The log likelihood of {wrong[0]!r} in {name!r} is not finite. Leave missing outcomes "
            "out of it, and check that the model allows the others."
        )
    count = sum(likelihood[site].isel(chain=0, draw=0).size for site in names)
    y = np.hstack([observed[site].values.ravel() if site in observed else [] for site in names])
    return _Outcomes(np.ones(count), y if len(y) == count else None, None)


def _check_comparable(models: Mapping[str, _Outcomes]) -> None:
    """Raise unless every model's likelihood is of the same thing."""
    for (name, a), (other, b) in itertools.combinations(models.items(), 2):
        pair = f"{name!r} and {other!r}"
        if a.family and b.family and a.family.is_count != b.family.is_count:
            raise ValueError(
                f"{pair} cannot be compared: of {a.family.name} and {b.family.name}, one is "
                "a count family, with probabilities, and one is continuous, with densities. "
                "Compare their predictions on held-out rows."
            )
        is_amount = a.family and b.family and not a.family.is_count
        if is_amount and np.array_equal(a.y, b.y) and not np.array_equal(a.on_bounds, b.on_bounds):
            raise ValueError(
                f"{pair} cannot be compared: they censor different rows, where one has a "
                "probability and the other a density. Give both the same censored=."
            )
        if len(a.weights) != len(b.weights):
            problem = f"outcomes: they have {len(a.weights):,} and {len(b.weights):,} rows"
        elif len(differ := _differences(a.y, b.y)):
            problem = f"outcomes, first at position {differ[0]}"
        elif np.any(a.weights != b.weights):
            problem = "weights, which multiply a count model's log likelihood"
        else:
            continue
        raise ValueError(f"{pair} differ in their {problem}. Fit them to the same rows, in order.")


def _differences(a: np.ndarray | None, b: np.ndarray | None) -> np.ndarray:
    """Beyond single precision, in which a user's own model may hold the outcomes."""
    if a is None or b is None:
        return np.empty(0)
    return np.flatnonzero(~np.isclose(a, b, rtol=1e-7, atol=0, equal_nan=True))


def _stacking_weights(elpd: np.ndarray, repeats: np.ndarray) -> np.ndarray:
    """The mixture of the models (model, row) that predicts best.

    Reference: Y. Yao, A. Vehtari, D. Simpson and A. Gelman, *Using stacking to average Bayesian
    predictive distributions* (2018).
    """
    elpd, shares = elpd - elpd.max(0), repeats / repeats.sum()

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        joint = elpd + log_softmax(logits)[:, None]
        mixture = logsumexp(joint, 0)
        return -mixture @ shares, softmax(logits) - np.exp(joint - mixture) @ shares

    options = {"ftol": 0, "gtol": 1e-10}
    return softmax(
        minimize(loss, np.zeros(len(elpd)), jac=True, method="L-BFGS-B", options=options).x
    )
