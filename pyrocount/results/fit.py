"""A fitted GLM: the public face of this layer."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, cast

import numpy as np
import pandas as pd
import xarray as xr

from pyrocount.design import Frame, is_frame, read_once
from pyrocount.glm import ModelSpec, Rows
from pyrocount.inference.inference_data import InferenceData, dataset, from_datasets, to_datasets
from pyrocount.results import (
    checks,
    curves,
    draws,
    effects,
    grids,
    loo,
    marginal,
    misfit,
    plots,
    predictions,
    rating,
    storage,
    tables,
    validation,
)
from pyrocount.results.display import Display
from pyrocount.results.loo import Loo, Refit
from pyrocount.results.marginal import Population
from pyrocount.results.sweep import Samples, Sweep
from pyrocount.results.training import Training

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Inputs(TypedDict, total=False):
    """What goes with ``data``, in every method that takes it.

    Attributes:
        offset, exposure, weights: A column's name, an array or a number; by default the column
            that the model was fitted with.
        truncated, censored: (lower, upper); by default the numbers or columns that the model was
            fitted with. ``(None, None)`` gives the outcome without them.
        y: The same for the outcomes, where they are needed.
        group_effects: For a group unseen in training, ``"fitted"`` (the default) raises and
            ``"new"`` draws an effect; ``"zero"`` leaves every group effect out.
        seed: For whatever is random; 0 by default. Other fits and other rows get independent
            numbers from the same seed. Global generators are left alone.
    """

    offset: Any
    exposure: Any
    weights: Any
    truncated: tuple[Any, Any]
    censored: tuple[Any, Any]
    y: Any
    group_effects: str
    seed: int


class Fit:
    """The posterior of a GLM. ``GLM.fit`` and ``load`` make one.

    Without ``data`` a method uses the training data. With or without, it takes the keywords
    ``offset``, ``exposure``, ``weights``, ``truncated``, ``censored``, ``y``, ``group_effects``
    and ``seed``: see ``Inputs``.

    Attributes:
        idata: The installed ArviZ's object, with posterior, sample_stats and observed_data.
        problems: Why the draws or the intervals may not be trusted, each with what to try.

    A fit over several processes has no training data, since no process holds it all. Pass ``data``,
    or see :meth:`local`.

    Example:
        >>> from pyrocount import GLM
        >>> data = {"claims": [9, 11, 19, 21], "area": list("AABB")}
        >>> fit = GLM("claims ~ area", data).fit("laplace", progress=False)
        >>> fit.predict({"area": ["A", "B"]})["mean"].round().tolist()
        [10.0, 20.0]
    """

    def __init__(
        self,
        spec: ModelSpec,
        rows: Rows | None,
        idata: InferenceData,
        data: pd.DataFrame | None = None,
        problems: Sequence[str] = (),
        *,
        is_shard: bool = False,
        refit: Refit | None = None,
    ) -> None:
        self.spec, self.idata, self.problems = spec, idata, list(problems)
        training = None if rows is None else Training(spec, rows, data)
        self._training = None if is_shard else training
        self._shard = training if is_shard else None
        self._groups = to_datasets(idata)
        self._posterior = self._groups["posterior"]
        self._pooled: Samples | None = None
        self._refit = refit

    def __repr__(self) -> str:
        return self._display().text()

    def _repr_html_(self) -> str:
        return self._display().html()

    def local(self) -> Fit:
        """For a fit over several processes: the same posterior, with this process's rows as the
        training data. Any other fit is returned as it is."""
        if self._shard is None:
            return self
        rows = self._shard.rows
        observed = dataset({"y": cast(np.ndarray, rows.y)}, {"y": ["obs"]}, sampled=False)
        idata = from_datasets(self._groups | {"observed_data": observed})
        return Fit(self.spec, rows, idata, self._shard.frame, self.problems)

    def summary(self, exponentiate: bool = False, *, prob: float = 0.9) -> pd.DataFrame:
        """One row per parameter: median, mean, sd, lower, upper, ess_bulk and r_hat.

        The mean and sd are NaN where a few draws would decide them.

        Args:
            exponentiate: Turns intercepts, coefficients and group effects into rates and ratios.
        """
        table = tables.summary(self.spec, self._posterior, self.spec.dims, exponentiate, prob)
        if not self.spec.family.has_density:
            table.loc["dispersion", ["median", "mean", "lower", "upper"]] = self.spec.fixed[
                "dispersion"
            ]
        return table

    def relativities(self, *, prob: float = 0.9) -> pd.DataFrame:
        """By factor and level: the median rate ratio, its interval, and whether it is the base."""
        return tables.relativities(self.spec, self._samples.values, prob)

    def rating_table(
        self, at: Any = None, *, data: Any = None, prob: float = 0.9, **inputs: Unpack[Inputs]
    ) -> pd.DataFrame:
        """The base rate and every term's relativities, which multiply to ``predict_point``.

        The columns are ``term``, ``level``, ``relativity``, ``lower``, ``upper``, and the totals
        ``exposure`` and ``observed``.

        Args:
            at: By column, the values at which to show a number. By default, values from the data.
        """
        if data is None and self._training is None:
            return rating.rating_table(self.spec, self._samples, at, None, None, prob)
        sweep = self._sweep(data, inputs)
        return rating.rating_table(self.spec, self._samples, at, self._frame(data), sweep, prob)

    def marginal(
        self,
        by: Any,
        data: Any = None,
        *,
        at: Any = None,
        prob: float = 0.9,
        num_draws: int | None = None,
        **inputs: Unpack[Inputs],
    ) -> pd.DataFrame:
        """For each value of ``by``, a column or several: the mean over the rows of the expected
        outcome, with every row set to that value. It gives ``median``, ``lower`` and ``upper``.

        Args:
            at: By column, the values to set.
            num_draws: By default all, or on large data at least 400.
        """
        return marginal.marginal(self._population(data, inputs, num_draws), by, at, prob)

    def contrast(
        self,
        column: str,
        data: Any = None,
        *,
        by: Any = None,
        kind: str = "ratio",
        at: Any = None,
        prob: float = 0.9,
        num_draws: int | None = None,
        **inputs: Unpack[Inputs],
    ) -> pd.DataFrame:
        """Each level's :meth:`marginal` mean against the base level's; for a number, one more unit.

        Args:
            by: Columns to set to each of their values in turn.
            kind: ``"ratio"`` or ``"difference"``.
            at: By column, the values to set. Those of ``column`` are compared with the first.
        """
        population = self._population(data, inputs, num_draws)
        return marginal.contrast(population, column, by, kind, at, prob)

    def predict(
        self,
        data: Any = None,
        *,
        prob: float = 0.9,
        num_draws: int | None = None,
        **inputs: Unpack[Inputs],
    ) -> pd.DataFrame:
        """The expected outcome (``mean``, ``median``, ``mean_lower``, ``mean_upper``), an interval
        for a new outcome (``lower``, ``upper``) and ``prob_zero``, with the index of ``data``.

        Where a few draws would decide ``mean``, it is NaN, with a warning.

        Args:
            num_draws: Use only so many, evenly spaced, over all chains.
        """
        return predictions.predict(self._sweep(data, inputs, num_draws, observed=False), prob)

    def predict_point(self, data: Any = None, **inputs: Unpack[Inputs]) -> pd.Series:
        """The expected outcome at the posterior mean of each linear predictor, in one pass."""
        return predictions.predict_point(self._sweep(data, inputs, observed=False))

    def draws(
        self,
        data: Any = None,
        *,
        of: str = "mean",
        sum_by: Any = None,
        num_draws: int | None = None,
        **inputs: Unpack[Inputs],
    ) -> xr.DataArray:
        """Draws (chain, draw, obs), or their totals.

        Args:
            of: ``"link"`` (the log rate, with offset and exposure), ``"rate"``, ``"gate"``,
                ``"mean"`` ((1 − gate)·rate), ``"outcome"`` or ``"log_likelihood"``.
            sum_by: True for the total; a column's name, a list of them, or a label per row, for
                one per level. A total counts each row by its weight.
            num_draws: Use only so many, evenly spaced, over all chains.
        """
        inputs = inputs if sum_by is None else self._weighted(data, inputs)
        sweep = self._sweep(data, inputs, num_draws, observed=of == "log_likelihood")
        return draws.draws(sweep, of, sum_by, self._frame(data), self._posterior)

    def score(self, data: Any = None, *, by: Any = None, **inputs: Unpack[Inputs]) -> Any:
        """``elpd`` and ``elpd_se``, the mean unit ``deviance``, ``actual_over_expected``, ``gini``
        and ``r2``, the share of the deviance explained. A ``"map"`` fit is scored at its mode.

        Args:
            by: A column's name, or a label per row, for a frame with a row for each level.
        """
        sweep = self._sweep(data, inputs)
        if self._posterior.attrs.get("method") == "map":
            sweep = checks.at_mode(sweep)
        return checks.score(sweep, by, self._frame(data))

    def residuals(self, data: Any = None, **inputs: Unpack[Inputs]) -> pd.Series:
        """Randomised quantile residuals: standard normal if the model is right."""
        return self._residuals(self._sweep(data, inputs), data)

    def check(
        self,
        data: Any = None,
        *,
        by: Any = None,
        along: Any = None,
        prob: float = 0.9,
        num_draws: int | None = None,
        **inputs: Unpack[Inputs],
    ) -> pd.DataFrame:
        """The observed number of zeros, Pearson dispersion and maximum, against replicated data.

        Args:
            by: A column's name, or a label per row, to check each level apart.
            along: A column's name, or a time per row, for the residuals' autocorrelation along it.
            num_draws: The number of replicates; by default up to 1,000.
        """
        sweep = self._sweep(data, inputs, self._at_most(1000, num_draws))
        return checks.check(sweep, prob, by, self._frame(data), along)

    def loo(self, *, refit: bool = True) -> Any:
        """Leave-one-out cross-validation, as ArviZ's pointwise result.

        Rows with a bad Pareto k have their group's effect integrated out, or else a fit without
        them. A count model's weights are repeated rows.

        Args:
            refit: False spares those fits, of which there can be 50, and warns instead.
        """
        self._kept("LOO needs them: load a fit that was saved with data=True.")
        result = self._loo(refit)
        result.warn()
        return result.to_arviz()

    def to_arviz(
        self,
        log_likelihood: bool = True,
        posterior_predictive: bool = True,
        *,
        num_draws: int | None = None,
        seed: int = 0,
    ) -> InferenceData:
        """A copy of ``idata`` with these groups, each rows × draws, for ArviZ's own functions.

        With ``log_likelihood`` comes ``log_prior``, for its sensitivity checks.
        """
        log_likelihood = log_likelihood and self.spec.family.has_density
        wanted = {"log_likelihood": log_likelihood, "posterior_predictive": posterior_predictive}
        positions = self._samples.thinned(num_draws).positions
        groups = {
            name: draws.thin(group, positions, self._posterior)
            for name, group in self._groups.items()
        }
        if log_likelihood and "lprior" in groups["sample_stats"]:
            groups["log_prior"] = groups["sample_stats"][["lprior"]]
        for name, of in zip(wanted, ("log_likelihood", "outcome"), strict=True):
            if wanted[name]:
                self._kept(f"Pass {name}=False, or load a fit that was saved with data=True.")
                values = self.draws(of=of, num_draws=num_draws, seed=seed)
                groups[name] = xr.Dataset({"y": values.assign_coords(obs=range(values.shape[2]))})
        return from_datasets(groups)

    def plot_coef(
        self, *, exponentiate: bool = False, prob: float = 0.9, ax: Axes | None = None
    ) -> Axes:
        """Each coefficient's median, 50% interval and ``prob`` interval."""
        return effects.plot_coef(self.spec, self._samples, exponentiate, prob, ax)

    def plot_effect(
        self,
        column: str | int,
        data: Any = None,
        *,
        by: str | None = None,
        prob: float = 0.9,
        ax: Axes | None = None,
        **inputs: Unpack[Inputs],
    ) -> Axes:
        """The expected outcome, per unit of exposure, over the values of one column in ``data``.

        Other factors are at their base levels, numbers at their medians, and group effects at 0.
        Where the data has outcomes, bars show the exposure, and points the curve times actual over
        expected.

        Args:
            by: A second column, with a curve for each level, or for each quartile of a number.
        """
        source = self._kept("Pass data.").source if data is None else data
        needed = set(self.spec.columns) if self.spec.outcome else {None}
        is_whole = data is None or inputs or (is_frame(data) and needed <= set(Frame(data).names))
        sweep = self._sweep(data, inputs) if is_whole else None
        return curves.plot_effect(self.spec, self._samples, source, sweep, column, by, prob, ax)

    def plot_actual_expected(
        self,
        column: str,
        data: Any = None,
        *,
        bins: int = 12,
        prob: float = 0.9,
        ax: Axes | None = None,
        **inputs: Unpack[Inputs],
    ) -> Axes:
        """Observed and predicted rates and the exposure, by a column's levels or ``bins``."""
        frame = self._frame(data, str(column))
        return validation.actual_expected(self._sweep(data, inputs), frame, column, bins, prob, ax)

    def plot_lorenz(
        self, data: Any = None, *, ax: Axes | None = None, **inputs: Unpack[Inputs]
    ) -> Axes:
        """The share of the outcome against that of exposure, from the lowest predicted rate up."""
        return validation.lorenz(self._sweep(data, inputs), ax)

    def plot_double_lift(
        self,
        other: Any,
        data: Any = None,
        *,
        bins: int = 10,
        ax: Axes | None = None,
        **inputs: Unpack[Inputs],
    ) -> Axes:
        """Observed rates and two models', in bins of equal exposure sorted by the models' ratio.

        Args:
            other: A fit; or the expected outcome of each row, as an array or a column's name.
        """
        frame = self._frame(data, other)
        other = other._sweep(data, inputs) if isinstance(other, Fit) else other
        return validation.double_lift(self._sweep(data, inputs), other, frame, bins, ax)

    def plot_ppc(
        self,
        data: Any = None,
        *,
        prob: float = 0.9,
        ax: Axes | None = None,
        **inputs: Unpack[Inputs],
    ) -> Axes:
        """The share of outcomes above each value, observed and in replicated data."""
        return plots.ppc(self._sweep(data, inputs, self._at_most(400)), prob, ax)

    def plot_rootogram(
        self,
        data: Any = None,
        *,
        prob: float = 0.9,
        ax: Axes | None = None,
        **inputs: Unpack[Inputs],
    ) -> Axes:
        """Observed frequencies, hung from the expected ones on a square-root scale."""
        return plots.rootogram(self._sweep(data, inputs, self._at_most(400)), prob, ax)

    def plot_residuals(
        self,
        data: Any = None,
        *,
        against: str | None = None,
        ax: Axes | None = None,
        **inputs: Unpack[Inputs],
    ) -> Axes:
        """Quantile residuals against normal quantiles, or ``against`` ``"mean"`` or a column."""
        frame = self._frame(data, None if against == "mean" else against)
        sweep = self._sweep(data, inputs)
        values = self._residuals(sweep, data).to_numpy()
        return plots.residuals(sweep, values, against, frame, ax)

    def plot_lift(
        self, data: Any = None, *, bins: int = 10, ax: Axes | None = None, **inputs: Unpack[Inputs]
    ) -> Axes:
        """Observed and predicted rates, in bins of equal exposure from the lowest prediction up."""
        return plots.lift(self._sweep(data, inputs), bins, ax)

    def save(self, path: str | os.PathLike, data: bool = True) -> None:
        """Write one netCDF file. If that fails, any file already there stays whole.

        Args:
            data: Keep the training columns that the model uses. Without them the file has no rows,
                nor has that of a fit over several processes.
        """
        if not isinstance(data, bool | np.bool_):
            raise TypeError(f"data must be True or False, not a {type(data).__name__}.")
        training = self._training if data else None
        storage.write(path, storage.Contents(self.spec, self._groups, self.problems, training))

    @property
    def _samples(self) -> Samples:
        if self._pooled is None:
            self._pooled = Samples.of(self.spec, self._posterior)
        return self._pooled

    def _at_most(self, default: int, num_draws: int | None = None) -> int:
        return min(default, len(self._samples)) if num_draws is None else num_draws

    def _kept(self, advice: str) -> Training:
        if self._shard is not None:
            raise ValueError(
                f"This fit's rows are spread over {self._posterior.attrs['shards']} processes, and "
                "no call on a fit reaches the others. Pass data where the call takes it, or use "
                "fit.local() for an answer about this process's rows alone."
            )
        if self._training is None:
            how = (
                "from several processes" if "shards" in self._posterior.attrs else "with data=False"
            )
            raise ValueError(f"This fit was saved {how}, so it has no rows. {advice}")
        return self._training

    def _frame(self, data: Any, *columns: Any) -> Any:
        """The frame, if there is one. The training frame must hold the named ``columns``."""
        if data is not None:
            return data if is_frame(data) else None
        frame = self._kept("Pass data.").frame
        for name in columns:
            if isinstance(name, str) and frame is not None and name not in frame:
                raise ValueError(
                    f"{name!r} is not a column of the model, and a fit keeps no others. Pass the "
                    "frame that has it as data."
                )
        return frame

    def _weighted(self, data: Any, inputs: Inputs) -> Inputs:
        """With the data's weights, which a count model does not read unasked."""
        weights = self.spec.inputs.get("weights")
        if is_frame(data) and weights in Frame(data).names and inputs.get("weights") is None:
            return {**inputs, "weights": weights}
        return inputs

    def _population(self, data: Any, inputs: Inputs, num_draws: int | None) -> Population:
        grids.require_names(self.spec, "A marginal mean")
        sweep = self._sweep(data, self._weighted(data, inputs), num_draws, observed=False)
        group_effects = inputs.get("group_effects") or "fitted"
        return Population(sweep, self._frame(data), group_effects, may_thin=num_draws is None)

    def _sweep(
        self, data: Any, inputs: Inputs, num_draws: int | None = None, *, observed: bool = True
    ) -> Sweep:
        """The rows and draws to run through; with their outcomes, if ``observed``."""
        if unknown := [name for name in inputs if name not in Inputs.__annotations__]:
            raise TypeError(
                f"Unknown argument {unknown[0]!r}. The keywords that go with data are "
                f"{', '.join(Inputs.__annotations__)}."
            )
        given: dict[str, Any] = {name: x for name, x in inputs.items() if x is not None}
        group_effects, seed = given.pop("group_effects", "fitted"), given.pop("seed", 0)
        if data is None:
            self._frame(None, *given.values())
            rows = self._kept("Pass data.").rebuilt(given, group_effects, observed)
        else:
            if observed and "y" not in given:
                if self.spec.outcome is None:
                    raise ValueError("The model was made from arrays: pass the outcomes as y=.")
                given["y"] = self.spec.outcome
            data = read_once(data)
            rows = self.spec.rows(data, group_effects=group_effects, **given)
            misfit.warn(misfit.range_problems(self.spec, data), stacklevel=4)
        return Sweep.of(self.spec, rows, self._samples.thinned(num_draws), seed)

    def _loo(self, refit: bool) -> Loo:
        return loo.of_fit(self._sweep(None, {}), self._posterior, self._refit if refit else None)

    def _residuals(self, sweep: Sweep, data: Any) -> pd.Series:
        training = self._training or self._shard
        rows = None if training is None else training.rows
        return checks.residuals(sweep.keyed_by_rows(self._frame(data)), rows)

    def _display(self) -> Display:
        rows = None if self._training is None else len(self._training.rows)
        return Display(self.spec, self._posterior, rows, self.problems)


def load(path: str | os.PathLike) -> Fit:
    """Open a file that ``Fit.save`` wrote, in this release or an earlier one."""
    spec, groups, problems, training = storage.read(path)
    rows, data = (None, None) if training is None else (training.rows, training.frame)
    return Fit(spec, rows, from_datasets(groups), data, problems)
