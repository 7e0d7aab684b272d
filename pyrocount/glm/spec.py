"""What a GLM is, apart from its data and its priors."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from pyrocount.design import (
    DesignSpec,
    Frame,
    check_same_order,
    is_frame,
    read_numbers,
    read_once,
    require,
)
from pyrocount.design.gather import Gather, alone
from pyrocount.families import Family, Parameter, get_family
from pyrocount.glm.bounds import for_new_rows, read_bounds, split_pairs
from pyrocount.glm.predictor import GROUP_EFFECTS, LinearPredictor, Predictor
from pyrocount.glm.rows import Rows
from pyrocount.terms import Term

ROLES = ("offset", "exposure", "weights")

UNKNOWN = -1.0
"""A quasi-Poisson's dispersion in ``fixed``, until it has been estimated."""


@dataclass(frozen=True)
class ModelSpec:
    """Turns data into checked :class:`Rows`. It holds no rows, and saves as JSON.

    Attributes:
        family: Without any bounds, which come with the rows.
        predictors: The formula of ``"mean"``, and of each parameter that has a formula.
        fixed: The parameters that were given as numbers.
        inputs: For each of offset, exposure and weights that the model was fitted with, its
            column, or None if it came as an array.
        bounds: The same for each of :data:`.BOUNDS`, or its number.
    """

    family: Family
    predictors: dict[str, Predictor]
    fixed: dict[str, float]
    inputs: dict[str, str | None]
    bounds: dict[str, float | str | None] = field(default_factory=dict)

    @property
    def design(self) -> DesignSpec:
        """The mean's fixed terms."""
        return self.predictors["mean"].design

    @property
    def outcome(self) -> str | None:
        """The outcome's column, or None for a model made from arrays."""
        return self.design.outcome

    @property
    def terms(self) -> list[Term]:
        """Those of all the predictors."""
        return [term for predictor in self.predictors.values() for term in predictor.terms]

    @property
    def effects(self) -> list[str]:
        """The variables that hold the coefficients of terms other than the fixed ones."""
        return [
            name for p in self.predictors.values() for term in p.special for name in term.effects
        ]

    @property
    def constants(self) -> tuple[str, ...]:
        """The parameters that are learned as one value."""
        others = {*self.predictors, *self.fixed}
        return tuple(name for name in self.family.parameters if name not in others)

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that the model reads, the outcome first."""
        terms = [column for own in self.predictors.values() for column in own.data_columns]
        names = [self.outcome, *terms, *self.inputs.values(), *self.bounds.values()]
        return tuple(dict.fromkeys(name for name in names if isinstance(name, str)))

    @property
    def arrays(self) -> list[str]:
        """The inputs and bounds that came as arrays."""
        return [role for role, source in {**self.inputs, **self.bounds}.items() if source is None]

    @cached_property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """Each posterior variable, with its dimensions after chain and draw."""
        dims: dict[str, tuple[str, ...]] = {}
        for predictor in self.predictors.values():
            dims |= {predictor.intercept: ()} if predictor.intercept else {}
            for term in predictor.terms:
                dims |= term.dims
        return dims | dict.fromkeys(self.constants, ())

    @cached_property
    def coords(self) -> dict[str, list]:
        return {name: labels for term in self.terms for name, labels in term.coords.items()}

    def describe(self, rows: str) -> tuple[str, dict[str, str]]:
        """For printing: the formula, and facts by name, among them this text about the rows."""
        facts = {"family": f"{self.family.name}, log link", "rows": rows}
        facts |= {role: column or "an array" for role, column in self.inputs.items()}
        for name, source in self.bounds.items():
            text = f"{source:g}" if isinstance(source, float) else source or "an array"
            facts[name.replace("_lower", " from below at").replace("_upper", " from above at")] = (
                text
            )
        facts |= {name: f"fixed at {value:g}" for name, value in self.fixed.items()}
        facts |= {n: str(p.design.formula) for n, p in self.predictors.items() if n != "mean"}
        return self.design.formula or f"y ~ {self.design.n_columns:,} columns", facts

    def to_dict(self) -> dict[str, Any]:
        return {
            "family": self.family.name,
            "predictors": {name: spec.to_dict() for name, spec in self.predictors.items()},
            "fixed": {name: repr(value) for name, value in self.fixed.items()},  # JSON has no inf
            "inputs": dict(self.inputs),
            "bounds": dict(self.bounds),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> ModelSpec:
        family = get_family(saved["family"])
        return cls(
            family,
            {name: Predictor.from_dict(name, x) for name, x in saved["predictors"].items()},
            {
                name: check_fixed(family.parameters[name], float(x))
                for name, x in saved["fixed"].items()
            },
            dict(saved["inputs"]),
            dict(saved.get("bounds", {})),
        )

    def rows(
        self,
        data: Any,
        *,
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
        truncated: Any = None,
        censored: Any = None,
        y: Any = None,
        group_effects: Any = "fitted",
        **sides: Any,
    ) -> Rows:
        """Check new data.

        Args:
            offset, exposure, weights: A column name or an array; by default the training column.
            truncated, censored: (lower, upper); by default the training numbers or columns.
            y: The outcome, as a column name or an array. It is not read unless given.
            group_effects: See :meth:`.Predictor.on`.
            sides: Single bounds by name, which a pair overrides.
        """
        self._check_group_effects(group_effects)
        data = read_once(data)
        linear = {name: own.on(data, group_effects) for name, own in self.predictors.items()}
        given = dict(zip(ROLES, (offset, exposure, weights), strict=True))
        present = data.names if is_frame(data) else []
        for role in ROLES:
            # A count model's weights scale its log likelihood and are no part of a prediction.
            optional = role == "weights" and self.family.weights_repeat
            if given[role] is None and role in self.inputs and not (optional and y is None):
                column = self.inputs[role]
                if column in present:
                    given[role] = column
                elif not optional:
                    where = "" if column is None else f"Add the column {column!r} to the data, or "
                    raise ValueError(
                        f"The model was fitted with {role}, so new data needs it too. "
                        f"{where}{'pass' if where else 'Pass'} {role}=."
                        + " For a quote per unit of weight, pass weights=1."
                        * (role == "weights")
                    )
            elif given[role] is not None and role not in self.inputs and role != "weights":
                self._refuse_second_scale(role)
        sides |= split_pairs(truncated=truncated, censored=censored)
        given |= for_new_rows(self.bounds, sides, present)
        rows = self.read_rows(linear, data, given, y)
        if ("exposure" in self.inputs) != ("weights" in self.inputs):
            advice = "For totals pass weights=1 with it; for amounts per unit, leave exposure= out."
            if "exposure" in self.inputs:
                advice = "The model was fitted with exposure: leave weights= out."
            refuse_double_use(rows, given, alone, advice)
        return rows

    def _check_group_effects(self, group_effects: Any) -> None:
        by_group = group_effects if isinstance(group_effects, Mapping) else {}
        for mode in by_group.values() if by_group is group_effects else [group_effects]:
            if mode not in GROUP_EFFECTS:
                raise ValueError(f"group_effects must be one of {GROUP_EFFECTS}, got {mode!r}.")
        groups = list(dict.fromkeys(term.label for term in self.terms if term.is_grouping))
        for name in by_group.keys() - set(groups):
            raise ValueError(
                f"group_effects names {name!r}, which is not a group of the model. Its groups are: "
                f"{', '.join(map(repr, groups)) or 'none'}."
            )

    def _refuse_second_scale(self, role: str) -> None:
        """An offset or exposure that is new at prediction may not come on top of the fitted one."""
        if self.design.has_offset:
            raise ValueError(
                f"The formula has an offset, and {role}= would come on top of it. Set the offset's "
                "column in the data instead."
            )
        for other in {"offset", "exposure"} & set(self.inputs):
            raise ValueError(f"The model was fitted with {other}, not {role}. Pass only {other}=.")

    def read_rows(
        self, linear: dict[str, LinearPredictor], data: Any, given: dict[str, Any], y: Any
    ) -> Rows:
        """The linear predictors, with the outcome and the ``given`` inputs read and checked."""
        mean, frame = linear["mean"], Frame(data) if is_frame(data) else None

        def read(source: Any, role: str, kind: Any) -> np.ndarray | None:
            if source is None:
                return None
            return read_numbers(source, role, frame, n_rows=mean.n_rows, kind=kind)

        if (offset := read(given["offset"], "offset", "real")) is not None:
            mean.offset = offset if mean.offset is None else offset + mean.offset
        exposure = read(given["exposure"], "exposure", "nonnegative")
        # A dispersion of φ/0 is no distribution.
        weights = read(
            given["weights"], "weights", "nonnegative" if self.family.weights_repeat else "positive"
        )
        outcome = read(y, "outcome", "count" if self.family.is_count else "nonnegative")
        check_same_order(y=y, **given)
        exposed = np.ones(mean.n_rows, bool) if exposure is None else exposure > 0
        if outcome is not None:
            what = f"The outcome column {y!r}" if isinstance(y, str) else "The outcome"
            source = f" {given['exposure']!r}" if isinstance(given["exposure"], str) else ""
            problem = f"is above zero where the exposure{source} is 0"
            require(exposed | (outcome == 0), what, problem, outcome, "Correct these rows.", frame)
            if not self.family.has_zeros:
                advice = f'The {self.family.name} family has no zeros; "tweedie" and '
                advice += f'"hurdle_{self.family.name}" have.'
                require(~exposed | (outcome > 0), what, "is not positive", outcome, advice, frame)
        bounds = read_bounds(self.family, given, frame, outcome, exposed)
        rows = Rows(linear, bounds, None if frame is None else frame.index)
        return rows.replace(y=outcome, exposure=exposure, weights=weights)


def refuse_double_use(rows: Rows, given: dict[str, Any], gather: Gather, advice: str) -> None:
    if rows.exposure is None or rows.weights is None:
        return
    named = isinstance(given["exposure"], str) and isinstance(given["weights"], str)
    equal = all(gather(np.array_equal(rows.exposure, rows.weights)))
    equal = equal and not all(gather(np.isin(rows.weights, (0, 1)).all()))
    if equal or (named and given["exposure"] == given["weights"]):
        column = f" ({given['exposure']!r})" if isinstance(given["exposure"], str) else ""
        raise ValueError(
            f"One column{column} is both exposure and weights, which would count it twice. {advice}"
        )


def check_fixed(parameter: Parameter, value: Any) -> float:
    if hasattr(value, "item") and np.ndim(value) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        also = ', a formula such as "~ x",' if parameter.may_have_formula else ""
        raise TypeError(
            f"{parameter.name} must be a number{also} or None to learn it, not {value!r}. "
            f"A distribution goes in priors={{{parameter.name!r}: ...}}."
        )
    parameter.require_fixable(float(value))
    return float(value)
