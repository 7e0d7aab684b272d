"""The elastic-net path of a log-link GLM."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyrocount.design import Frame, is_frame
from pyrocount.exceptions import ConvergenceWarning, MisfitWarning
from pyrocount.penalized.inputs import Request, check_size, read_lambdas, read_request, read_scales
from pyrocount.penalized.problem import Problem
from pyrocount.penalized.ridge import solve_path
from pyrocount.penalized.solver import Solver

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def warn_unless(converged: np.ndarray, lambdas: np.ndarray, where: str = "") -> None:
    """Warn, at the caller's caller, of the λs that did not converge."""
    if not converged.all():
        failed = lambdas[~converged]
        warnings.warn(
            f"The elastic net did not converge{where} at {len(failed)} of {len(lambdas)} lambdas, "
            f"the largest being {failed.max():.6g}; the coefficients there are not the solution. "
            "Raise max_iter or tol, or stop the path at a larger lambda.",
            ConvergenceWarning,
            stacklevel=3,
        )


class ElasticNetPath:
    """The solutions along a path of λs; made by `elastic_net`.

    It keeps a copy of the training data, to solve for λs that are not on the path.

    Attributes:
        lambdas: the λs, largest first.
        lambda_max: the smallest λ at which the lasso part keeps every penalised coefficient at 0.
        intercepts: one per λ.
        coefs: (λ, feature), in the data's units.
        deviances: the weighted mean deviance of the training data at each λ.
        converged: whether the KKT conditions hold at each λ.
        uses_offset, uses_exposure: whether it was fitted with one, and so needs one to predict.
    """

    def __init__(self, problem: Problem, request: Request) -> None:
        self._problem, self._spec = problem, request.spec
        self._inputs = request.inputs
        self.uses_offset, self.uses_exposure = "offset" in self._inputs, "exposure" in self._inputs
        self.family, self.l1_ratio = request.options.loss.family, request.options.l1_ratio
        solver = Solver(problem)
        self.lambda_max = solver.lambda_max
        self.lambdas = request.grid.values * (self.lambda_max if request.grid.relative else 1)
        self.intercepts, self.deviances = np.empty((2, len(self.lambdas)))
        self.coefs = np.empty((len(self.lambdas), request.spec.n_columns))
        self.converged = np.empty(len(self.lambdas), bool)
        at = slice(0, 0)
        for converged, deviances, coefs in solve_path(solver, self.lambdas):
            at = slice(at.stop, at.stop + len(coefs))
            self.converged[at], self.deviances[at] = converged, deviances
            self.intercepts[at], self.coefs[at] = problem.to_user(coefs)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """A frame's column names, with levels as ``area[B]``; x0, x1, ... for an array."""
        return self._spec.labels

    def __repr__(self) -> str:
        return (
            f"ElasticNetPath({self.family}, l1_ratio={self.l1_ratio:g}, {self.coefs.shape[1]} "
            f"features, {len(self.lambdas)} lambdas from {self.lambdas[0]:.4g} to "
            f"{self.lambdas[-1]:.4g}{''.join(f', with an {role}' for role in self._inputs)})"
        )

    def summary(self) -> pd.DataFrame:
        """One row per λ: the number of nonzero coefficients, the mean deviance, and convergence."""
        columns = {
            "nonzero": np.count_nonzero(self.coefs, axis=1),
            "deviance": self.deviances,
            "converged": self.converged,
        }
        return pd.DataFrame(columns, index=pd.Index(self.lambdas, name="lambda"))

    def coef(self, lam: Any = None) -> tuple[Any, np.ndarray]:
        """The intercept and coefficients at `lam`, which is solved for if it is not on the path.

        For an array of λs, or None for the whole path, both gain a first axis.
        """
        wanted = self.lambdas if lam is None else read_lambdas(lam, "lam")
        lams = wanted.ravel()
        check_size(len(lams), self.coefs.shape[1], "Ask for fewer values of lam.")
        # The last λ of the path that is no smaller.
        nearest = np.maximum(np.searchsorted(-self.lambdas, -lams, side="right") - 1, 0)
        intercepts, coefs = self.intercepts[nearest], self.coefs[nearest]
        converged, solver = self.converged[nearest], None
        for at in np.argsort(-lams):
            start = self.lambdas[nearest[at]]
            if start != lams[at]:
                solver = solver or Solver(self._problem)
                if not lams[at] <= solver.lam <= start:
                    solver.jump(start, self._problem.from_user(intercepts[at], coefs[at]))
                (converged[at],), _, solved = solver.move(lams[at])
                (intercepts[at],), (coefs[at],) = self._problem.to_user(solved)
        warn_unless(converged, lams)
        if lam is not None and not lams.all():
            self._warn_of_separation(0.0, coefs[lams.argmin()])
        return (intercepts, coefs) if wanted.ndim else (float(intercepts[0]), coefs[0])

    def _warn_of_separation(self, lam: float, coef: np.ndarray) -> None:
        if names := self._problem.separated(self._spec, coef, lam):
            warnings.warn(
                f"Separation in {', '.join(names[:5])}{', …' * (len(names) > 5)}: y is 0 in every "
                "row on one side of it. Without a penalty nothing bounds that term, so its "
                "coefficient is only where the solver stopped. Penalise it, with a lambda above 0; "
                "set lower= or upper=; or merge those rows with others.",
                MisfitWarning,
                stacklevel=3,
            )

    def predict(
        self,
        X: Any,
        lam: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        type: str = "link",
    ) -> np.ndarray:
        """Predictions: (row,) for one λ, and (row, λ) for an array or, by default, the path.

        Args:
            X: new data, of the kind that was fitted.
            lam: any λ, or several.
            offset, exposure: each is required if, and only if, the fit had one. If that was a
                column of a frame, the same column of `X` is the default.
            type: ``"link"`` for the log mean, with offset and exposure, or ``"response"``.
        """
        if type not in ("link", "response"):
            raise ValueError(f'type must be "link" or "response", got {type!r}.')
        given = {"offset": offset, "exposure": exposure}
        for role, neutral in ("offset", 0), ("exposure", 1):
            if given[role] is None and is_frame(X) and self._inputs.get(role) in Frame(X).names:
                given[role] = self._inputs[role]
            if role in self._inputs and given[role] is None:
                raise ValueError(
                    f"The path was fitted with an {role}, so predict needs one for the new rows. "
                    f"Pass {role}=, or {role}={neutral} for the rate per unit of exposure."
                )
            if given[role] is not None and role not in self._inputs:
                raise ValueError(
                    f"The path was fitted without an {role}, so predict takes none. "
                    f"Leave it out, or fit again with {role}=."
                )
        matrix = self._spec.build(X).matrix
        offset, units = read_scales(X, matrix.shape[0], **given)
        if self.uses_exposure:
            with np.errstate(divide="ignore"):
                offset = offset + np.log(units)
        intercepts, coefs = self.coef(lam)
        check_size(len(offset), np.size(intercepts), "Pass lam=, or fewer rows at a time.")
        out = matrix.matmul_draws(coefs) if coefs.ndim == 2 else (matrix @ coefs)[:, None]
        out += intercepts
        out += offset[:, None]
        if type == "response":
            np.exp(out, out=out)
        return out if coefs.ndim == 2 else out[:, 0]

    def plot(self, ax: Axes | None = None, *, standardized: bool = True, labels: int = 10) -> Axes:
        """Each coefficient against λ, with the `labels` largest named.

        If `standardized`, a coefficient is shown per standard deviation of its column.
        """
        from pyrocount.penalized.path_plots import plot_path

        order, _, sd, _ = self._problem.scaling
        scale = sd[np.argsort(order)] if standardized else None
        return plot_path(self.lambdas, self.coefs, self.feature_names, scale, labels, ax)


def elastic_net(
    X: Any,
    y: Any,
    family: str = "poisson",
    l1_ratio: float = 1.0,
    *,
    offset: Any = None,
    exposure: Any = None,
    weights: Any = None,
    lambdas: Any = None,
    n_lambdas: int = 100,
    lambda_min_ratio: float | None = None,
    penalty_factor: Any = None,
    lower: Any = None,
    upper: Any = None,
    intercept: bool = True,
    standardize: bool = True,
    power: float | None = None,
    concentration: float | None = None,
    reference: Mapping[str, Any] | None = None,
    tol: float | None = None,
    max_iter: int = 200,
) -> ElasticNetPath:
    """Fit a log-link GLM with an elastic-net penalty, for a whole path of λs.

    With d the unit deviance, a = `l1_ratio` and weights w that sum to n, it minimises glmnet's

        (1/n) Σ w·d(y, exp(offset + intercept + Xβ))/2 + λ [(1 − a)/2 ‖β‖² + a ‖β‖₁].

    Reference: Friedman, Hastie and Tibshirani (2010), Journal of Statistical Software 33(1).

    Args:
        X: a NumPy, torch or SciPy sparse array, or a pandas or polars frame, whose text and
            categorical columns become one column per level but the base.
        y: the outcome. With a frame, `y`, `offset`, `exposure` and `weights` may name its
            columns, which are then not predictors.
        family: ``"poisson"``, ``"tweedie"``, ``"gamma"`` or ``"nb2"``.
        l1_ratio: 1 for the lasso, 0 for ridge.
        offset: added to the log mean.
        exposure: `y` is a total over this many units, as in a `GLM`.
        weights: one per row.
        lambdas: the λs, in place of a grid. They are sorted, largest first.
        n_lambdas: the size of the grid, which falls geometrically from λ_max.
        lambda_min_ratio: its end over λ_max: 1e-4, or 0.01 with more columns than rows.
        penalty_factor: a multiplier of λ per column, or a dict of them by name. They are
            rescaled to a mean of 1. 0 leaves a column unpenalised and infinity leaves it out.
        lower, upper: bounds on the coefficients, in the data's units, with 0 between them. Each
            is a number, one per column, or a dict by name.
        intercept: whether the model has one.
        standardize: whether the penalty acts on the coefficients of standardised columns.
        power: Tweedie's, from 1 to 2.
        concentration: NB2's.
        reference: base levels of a frame's categorical columns, such as ``{"area": "C"}``.
        tol: the KKT violation allowed, for standardised columns and relative to the loss's
            curvature. By default 1e-10, or 4e-6 if X stores more than 200,000 values.
        max_iter: the most Newton steps for one λ.

    Example:
        >>> x, claims, years = [1, 1.5, 2, 3], [0, 1, 2, 2], [1, 1, 2, 2]
        >>> path = elastic_net(x, claims, exposure=years)
        >>> intercept, coef = path.coef(0)
        >>> round(intercept, 7), coef.round(7)
        (-1.0845508, array([0.4114909]))
    """
    sample, request = read_request(**locals())
    problem = sample.problem(request.options)
    del sample  # frees a sparse matrix's copy by rows
    path = ElasticNetPath(problem, request)
    warn_unless(path.converged, path.lambdas)
    path._warn_of_separation(path.lambdas[-1], path.coefs[-1])
    return path
