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
    draws,
    effects,
    loo,
    misfit,
    plots,
    predictions,
    storage,
    tables,
)
from pyrocount.results.display import Display
from pyrocount.results.loo import Loo, Refit
from pyrocount.results.sweep import Samples, Sweep
from pyrocount.results.training import Training

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Inputs(TypedDict, total=False):
    """What goes with ``data``, in every method that takes it.

    Attributes:
        offset, exposure, weights: A column's name, an array or a number; by default the column
            that the model was fitted with.
        y: The same for the outcomes, where they are needed.
        group_effects: For a group unseen in training, ``"fitted"`` (the default) raises and
            ``"new"`` draws an effect; ``"zero"`` leaves every group effect out.
        seed: For whatever is random; 0 by default. Other fits and other rows get independent
            numbers from the same seed. Global generators are left alone.
    """

    offset: Any
    exposure: Any
    weights: Any
    y: Any
    group_effects: str
    seed: int


class Fit:
    """The posterior of a GLM. ``GLM.fit`` and ``load`` make one.

    Without ``data`` a method uses the training data. With or without, it takes the keywords
    ``offset``, ``exposure``, ``weights``, ``y``, ``group_effects`` and ``seed``: see ``Inputs``.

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
        return tables.summary(self.spec, self._posterior, self.spec.dims, exponentiate, prob)

    def relativities(self, *, prob: float = 0.9) -> pd.DataFrame:
        """By factor and level: the median rate ratio, its interval, and whether it is the base."""
        return tables.relativities(self.spec, self._samples.values, prob)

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
        frame, weights = self._frame(data), self.spec.inputs.get("weights")
        has_weights = frame is not None and weights in Frame(frame).names
        if has_weights and inputs.get("weights") is None and sum_by is not None:
            inputs["weights"] = weights  # a count model's are not read unasked
        sweep = self._sweep(data, inputs, num_draws, observed=of == "log_likelihood")
        return draws.draws(sweep, of, sum_by, frame, self._posterior)

    def score(self, data: Any = None, **inputs: Unpack[Inputs]) -> pd.Series:
        """``elpd`` and ``elpd_se``, the mean unit ``deviance``, and ``actual_over_expected``."""
        return checks.score(self._sweep(data, inputs))

    def residuals(self, data: Any = None, **inputs: Unpack[Inputs]) -> pd.Series:
        """Randomised quantile residuals: standard normal if the model is right."""
        return self._residuals(self._sweep(data, inputs), data)

    def check(
        self,
        data: Any = None,
        *,
        prob: float = 0.9,
        num_draws: int | None = None,
        **inputs: Unpack[Inputs],
    ) -> pd.DataFrame:
        """The observed number of zeros, Pearson dispersion and maximum, against replicated data.

        Args:
            num_draws: The number of replicates; by default up to 1,000.
        """
        return checks.check(self._sweep(data, inputs, self._at_most(1000, num_draws)), prob)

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
        """A copy of ``idata`` with these groups, each rows × draws, for ArviZ's own functions."""
        wanted = {"log_likelihood": log_likelihood, "posterior_predictive": posterior_predictive}
        positions = self._samples.thinned(num_draws).positions
        groups = {
            name: draws.thin(group, positions, self._posterior)
            for name, group in self._groups.items()
        }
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
        self, column: str | int, data: Any = None, *, prob: float = 0.9, ax: Axes | None = None
    ) -> Axes:
        """The expected outcome, per unit of exposure, over the values of one column in ``data``.

        Other factors are at their base levels, numbers at their medians, and group effects at 0.
        """
        source = self._kept("Pass data.").source if data is None else data
        return effects.plot_effect(self.spec, self._samples, source, column, prob, ax)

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
        sweep = self._sweep(data, inputs)
        values = self._residuals(sweep, data).to_numpy()
        return plots.residuals(sweep, values, against, self._frame(data), ax)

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

    def _frame(self, data: Any) -> Any:
        source = self._kept("Pass data.").frame if data is None else data
        return source if is_frame(source) else None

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
