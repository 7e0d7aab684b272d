"""Bayesian generalised linear models for counts and amounts."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from pyrocount.design import is_frame, read_once
from pyrocount.design.checks import check_whole
from pyrocount.glm import Rows, fitting, quasi
from pyrocount.glm.bounds import split_pairs
from pyrocount.glm.defaults import choose_prior
from pyrocount.glm.learn import Arguments, learn_spec
from pyrocount.glm.sharding import collective
from pyrocount.glm.sharding.protocol import Shards
from pyrocount.glm.template import glm_model
from pyrocount.inference import trust
from pyrocount.inference.settings import Settings
from pyrocount.results import Fit, misfit, sandwich, unseen
from pyrocount.results.folds import read_folds, read_labels


class GLM:
    """A Bayesian GLM with the log link, which is also an ordinary Pyro model.

    Args:
        formula: Such as ``"claims ~ age + area + (1|region)"``.
        data: A pandas or polars frame.
        family: ``"poisson"``, ``"nb2"``, ``"nb1"``, ``"compois"``, ``"tweedie"``, ``"gamma"``,
            ``"inverse_gaussian"`` or ``"lognormal"``; any of these after ``"zi_"`` or
            ``"hurdle_"``, with ``"zip"`` and ``"zinb"`` for short; or ``"quasipoisson"``.
        offset: Added to the log mean. This and the next two are a column name or an array.
        exposure: The outcome is a total over this many units.
        weights: For counts they multiply the log likelihood; otherwise they divide the dispersion.
        truncated: (lower, upper): only rows with lower < y ≤ upper were recorded. A bound is None,
            a number, a column name or an array.
        censored: (lower, upper), likewise: an outcome on a bound means "there or beyond".
        dispersion, concentration, gate: None learns one value, a number fixes it, and a formula
            such as ``"~ area"`` models its logarithm, or the gate's logit.
        power: A number fixes the Tweedie power.
        reference: Base levels, such as ``{"area": "C"}``.
        graphs: For each ``bym2(area)``, under ``"area"``: a mapping from each level to its
            neighbours, or a frame of pairs.
        priors: Pyro distributions in the user's units, by the name of a variable or a term.
            ``"coef"`` also takes an ``ElasticNetPrior`` or a ``HorseshoePrior``.
        process_group: A ``torch.distributed`` group, each of whose ranks passes its own rows and
            otherwise the same arguments. ``fit`` then gives every rank the posterior of all rows.

    Example:
        >>> data = {"claims": [0, 2, 1, 5], "area": list("AABB"), "years": [0.5, 1, 1, 2]}
        >>> GLM("claims ~ area", data, family="nb2", exposure="years")
        GLM: claims ~ area
          family: nb2, log link
          rows: 4
          exposure: years
        Priors:
          concentration ~ LogNormal(0, 3)
          intercept ~ Normal(0.575, 5), at the centre of the columns
          coef[area[B]] ~ Normal(0, 3.54)
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        family: str = "poisson",
        *,
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
        truncated: tuple[Any, Any] | None = None,
        censored: tuple[Any, Any] | None = None,
        dispersion: float | str | None = None,
        concentration: float | str | None = None,
        gate: float | str | None = None,
        power: float | None = None,
        reference: Mapping[str, Any] | None = None,
        graphs: Mapping[str, Any] | None = None,
        priors: Mapping[str, Any] | None = None,
        process_group: Any = None,
    ) -> None:
        inputs = {"offset": offset, "exposure": exposure, "weights": weights}
        parameters = dict(
            dispersion=dispersion, concentration=concentration, gate=gate, power=power
        )
        with self._building(process_group):
            if not isinstance(formula, str):
                raise TypeError(
                    f'formula must be text such as "y ~ x", not {type(formula).__name__}. '
                    "For arrays use GLM.from_arrays(X, y)."
                )
            inputs |= split_pairs(truncated=truncated, censored=censored)
            arguments = Arguments(formula, data, None, family, parameters, inputs, reference)
            self._build(arguments._replace(graphs=graphs), priors)

    @classmethod
    def from_arrays(
        cls,
        X: Any,
        y: Any,
        family: str = "poisson",
        *,
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
        truncated: tuple[Any, Any] | None = None,
        censored: tuple[Any, Any] | None = None,
        dispersion: float | str | None = None,
        concentration: float | str | None = None,
        gate: float | str | None = None,
        power: float | None = None,
        reference: Mapping[str, Any] | None = None,
        graphs: Mapping[str, Any] | None = None,
        priors: Mapping[str, Any] | None = None,
        process_group: Any = None,
    ) -> Self:
        """The model of ``y`` on an intercept and the columns of ``X``.

        ``X`` is a NumPy, torch or SciPy sparse array, whose columns are called x0, x1, …; or a
        frame, whose columns keep their names and can be used in the parameters' formulas.
        """
        model = cls.__new__(cls)
        inputs = {"offset": offset, "exposure": exposure, "weights": weights}
        parameters = dict(
            dispersion=dispersion, concentration=concentration, gate=gate, power=power
        )
        with model._building(process_group):
            if y is None or isinstance(y, str) or np.isscalar(y):
                raise TypeError(f"y must be an array with one outcome per row, not {y!r}.")
            inputs |= split_pairs(truncated=truncated, censored=censored)
            arguments = Arguments(None, X, y, family, parameters, inputs, reference)
            model._build(arguments._replace(graphs=graphs), priors)
        return model

    def _building(self, group: Any) -> contextlib.AbstractContextManager:
        self._shards = None if group is None else Shards(group)
        return self._together("GLM()")

    def _together(self, call: str) -> contextlib.AbstractContextManager:
        return contextlib.nullcontext() if self._shards is None else self._shards.together(call)

    def _build(self, arguments: Arguments, priors: Mapping[str, Any] | None) -> None:
        arguments = arguments._replace(data=(data := read_once(arguments.data)))
        if self._shards is None:
            self.spec, self.rows = learn_spec(arguments)
            self.prior = choose_prior(self.spec, self.rows, priors)
            if quasi.is_needed(self.spec):
                likelihood = fitting.build_likelihood(self.spec, self.rows, self.prior)
                dispersion = quasi.pearson_dispersion(self.spec, self.prior, likelihood)
                self.spec = dataclasses.replace(self.spec, fixed={"dispersion": dispersion})
        else:
            self.spec, self.rows, self.prior = collective.learn(arguments, priors, self._shards)
        self._data = data.select(self.spec.columns) if is_frame(data) else None
        # A view, for the columns that robust= and folds= may name. It keeps this order of rows.
        self._source = data.native[:] if is_frame(data) else None
        for note in dict.fromkeys(self.prior.sites.notes):
            warnings.warn(note, stacklevel=3)

    def __call__(
        self,
        data: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
        truncated: tuple[Any, Any] | None = None,
        censored: tuple[Any, Any] | None = None,
        group_effects: str = "fitted",
        batch_size: int | None = None,
        observe: bool = True,
    ) -> Tensor:
        """The Pyro model. With no arguments it observes the training data, at the site ``y``.

        Args:
            data: New rows, whose outcome is sampled and never observed.
            offset, exposure, weights: For the new rows; by default the training columns' names.
            truncated, censored: Likewise; by default the training numbers or columns.
            group_effects: ``"fitted"``, or ``"zero"`` to leave the groups out for the new rows.
            batch_size: Subsample this many rows, for SVI.
            observe: False samples the outcome of the training rows too.
        """
        if batch_size is not None:
            check_whole("batch_size", batch_size, 1)
        if group_effects not in ("fitted", "zero"):
            raise ValueError(
                f'The Pyro model takes group_effects="fitted" or "zero", not {group_effects!r}. '
                "For new groups use fit.predict or fit.draws."
            )
        inputs = {"offset": offset, "exposure": exposure, "weights": weights}
        inputs |= {"truncated": truncated, "censored": censored}
        if data is not None:
            rows = self.spec.rows(data, group_effects=group_effects, y=None, **inputs)
            for term in unseen.terms(rows):
                raise ValueError(
                    f"The Pyro model has effects only for the training levels of {term.label!r}. "
                    "To forecast, use fit.predict or fit.draws."
                )
        elif group_effects != "fitted" or any(value is not None for value in inputs.values()):
            raise ValueError(
                "offset, exposure, weights, bounds and group_effects are for new rows: "
                "pass data too."
            )
        elif self._shards is not None:
            raise ValueError(
                "As a Pyro model, a sharded GLM would see only this rank's rows. Use fit() for "
                "the posterior of all the rows, or pass data to sample new outcomes."
            )
        else:
            rows = self.rows if observe else self.rows.replace(y=None)
        return glm_model(self.spec, self.prior, rows, batch_size)

    def fit(
        self,
        method: str = "nuts",
        *,
        robust: Any = False,
        chains: int = 4,
        draws: int = 1000,
        warmup: int | None = None,
        target_accept: float | None = None,
        batch_size: int | None = None,
        device: Any = None,
        seed: int = 0,
        progress: bool = True,
    ) -> Fit:
        """Draw from the posterior. A fit that cannot be trusted gives a ``ConvergenceWarning``,
        and a model that does not suit the data a ``MisfitWarning``.

        Args:
            method: ``"nuts"``; ``"svi"`` or ``"laplace"``, which are checked Gaussian
                approximations; or ``"map"``, the mode and its Gaussian, which ignores the seed.
            robust: True rescales the posterior to the sandwich covariance. A column's name, or a
                label for each row, clusters by it.
            chains, draws: Every method returns ``chains`` × ``draws`` draws.
            warmup: NUTS: tuning steps of each chain; by default 100 to 300, the fewer the closer
                the posterior is to a Gaussian.
            target_accept: NUTS: by default chosen likewise, and raised for another run if any
                draw diverges.
            batch_size: SVI: the rows in each step; by default all.
            device: All but NUTS: where torch evaluates the rows, such as ``"cuda"``.
        """
        model, shards = (self.spec, self.rows, self.prior), self._shards
        with self._together("fit()"):
            settings = Settings(
                method, chains, draws, warmup, target_accept, batch_size, device, seed, progress
            )
            if shards is None:
                idata, problems = self._fit(settings, self.rows, robust, self._clusters(robust))
            elif not _is_flag(robust) or robust:
                raise ValueError(
                    "robust= needs every row in one process, so it does not work with "
                    "process_group=. Leave one of them out."
                )
            else:
                idata, problems = collective.fit(*model, settings, shards)
        rows = self.rows if shards is None else None
        misfits = misfit.misfit_problems(self.spec, rows, self._data, idata["posterior"])
        trust.warn(problems)
        misfit.warn(misfits)
        problems = problems + misfits
        if shards is not None:
            return Fit(self.spec, self.rows, idata, self._data, problems, is_shard=True)
        refit = functools.partial(self._refit, dataclasses.replace(settings, progress=False))
        return Fit(self.spec, self.rows, idata, self._data, problems, refit=refit)

    def cross_validate(
        self, folds: Any = 10, *, robust: Any = False, **fit_arguments: Any
    ) -> pd.DataFrame:
        """``score`` of each fold, under a fit to the other rows.

        Every fit has this model's levels, knots and priors. So a group or level that only the
        held-out rows have is predicted from its prior.

        Args:
            folds: A count, among which the rows are dealt at random by ``seed``; or each row's
                fold, as a column's name or an array.
            robust: As for ``fit``. With a count of folds, its clusters are kept whole.
            fit_arguments: The other arguments of ``fit``, such as ``method="map"``.
        """
        if self._shards is not None:
            raise ValueError("cross_validate does not work with process_group=. Leave that out.")
        settings, clusters = Settings(**fit_arguments), self._clusters(robust)
        codes, labels = read_folds(folds, self._source, self.rows, clusters, settings.seed)
        scores, problems = [], []
        for code, label in labels.items():
            kept, held = np.flatnonzero(codes != code), np.flatnonzero(codes == code)
            own = None if clusters is None else clusters[kept]
            idata, found = self._fit(settings, self.rows.take(kept), robust, own)
            problems += [f"Fold {label}: {problem}" for problem in found]
            scores.append(Fit(self.spec, self.rows.take(held), idata).score())
        trust.warn(problems)
        return pd.DataFrame(scores, pd.Index(list(labels.values()), name="fold"))

    def _clusters(self, robust: Any) -> np.ndarray | None:
        if _is_flag(robust):
            return None
        return read_labels(robust, "robust", self._source, self.rows)[0]

    def _fit(
        self, settings: Settings, rows: Rows, robust: Any, clusters: np.ndarray | None
    ) -> tuple[Any, list[str]]:
        if clusters is None and not robust:
            return fitting.fit(self.spec, rows, self.prior, settings)
        errors, few = "sandwich", []
        if clusters is not None:
            few = sandwich.cluster_problems(self.spec, rows, clusters)
            errors += f", {sandwich.count_clusters(rows, clusters):,} clusters"
            errors += f" of {robust}" if isinstance(robust, str) else ""
        evidence = functools.partial(sandwich.evidence, self.spec, rows, clusters)
        idata, problems = fitting.fit(self.spec, rows, self.prior, settings, evidence)
        idata["posterior"].attrs["robust"] = errors
        return idata, problems + few

    def _refit(self, settings: Settings, rows: Rows) -> Any:
        """The posterior given other rows, under the priors that were chosen for all of them."""
        return fitting.fit(self.spec, rows, self.prior, settings)[0]

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds only the columns that the model reads."""
        return vars(self) | {"_source": self._data}

    def __repr__(self) -> str:
        spec, rows = self.spec, f"{len(self.rows):,}"
        if self._shards is not None:
            rows += f" on rank {self._shards.rank} of {self._shards.size}"
        formula, facts = spec.describe(rows)
        return "\n".join(
            [
                f"GLM: {formula}",
                *(f"  {name}: {value}" for name, value in facts.items()),
                "Priors:",
                *(f"  {line}" for line in self.prior.sites.lines),
            ]
        )


def _is_flag(value: Any) -> bool:
    return value is None or isinstance(value, bool | np.bool_)
