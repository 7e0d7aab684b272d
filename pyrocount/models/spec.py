"""What a GLM is, apart from its data and its priors."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pyrocount.design import (
    Design,
    DesignSpec,
    Frame,
    check_same_order,
    is_frame,
    read_numbers,
    read_once,
    require,
)
from pyrocount.design.gather import Gather, alone
from pyrocount.families import Family, get_family
from pyrocount.models.rows import Rows

ROLES = ("offset", "exposure", "weights")

_RANGES = {
    "dispersion": ("be positive and finite", lambda x: 0 < x < math.inf),
    "concentration": ("be positive", lambda x: x > 0),
    "gate": ("be a probability below 1", lambda x: 0 <= x < 1),
    "power": (
        'lie strictly between 1 and 2 (for 1, 2 and 3 use family="poisson", "gamma" and '
        '"inverse_gaussian")',
        lambda x: 1 < x < 2,
    ),
}


class Names(NamedTuple):
    """The posterior variables and dimensions of one linear predictor."""

    prefix: str

    @classmethod
    def of(cls, predictor: str) -> Names:
        return cls("" if predictor == "mean" else f"{predictor}_")

    @property
    def intercept(self) -> str:
        return f"{self.prefix}intercept"

    @property
    def coef(self) -> str:
        return f"{self.prefix}coef"

    @property
    def term(self) -> str:
        return f"{self.prefix}term"

    def _stem(self, group: str) -> str:
        return self.prefix + group.replace("/", "_")  # in netCDF and xarray, "/" separates groups

    def sd(self, group: str) -> str:
        return f"{self._stem(group)}_sd"

    def effect(self, group: str) -> str:
        return f"{self._stem(group)}_effect"

    def level(self, group: str) -> str:
        return f"{self._stem(group)}_level"


@dataclass(frozen=True)
class ModelSpec:
    """Turns data into checked :class:`Rows`. It holds no rows, and saves as JSON.

    Attributes:
        predictors: The design of ``"mean"``, and of each parameter that has a formula.
        fixed: The parameters that were given as numbers.
        inputs: For each of offset, exposure and weights that the model was fitted with, its
            column, or None if it came as an array.
    """

    family: Family
    predictors: dict[str, DesignSpec]
    fixed: dict[str, float]
    inputs: dict[str, str | None]

    @property
    def outcome(self) -> str | None:
        """The outcome's column, or None for a model made from arrays."""
        return self.predictors["mean"].outcome

    @property
    def constants(self) -> tuple[str, ...]:
        """The parameters that are learned as one value."""
        others = {*self.predictors, *self.fixed}
        return tuple(name for name in self.family.parameters if name not in others)

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that the model reads, the outcome first."""
        terms = [column for spec in self.predictors.values() for column in spec.columns]
        names = [self.outcome, *terms, *self.inputs.values()]
        return tuple(dict.fromkeys(name for name in names if name is not None))

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        """Each posterior variable, with its dimensions after chain and draw."""
        dims: dict[str, tuple[str, ...]] = {}
        for predictor, spec in self.predictors.items():
            names = Names.of(predictor)
            if spec.intercept:
                dims[names.intercept] = ()
            if spec.n_columns:
                dims[names.coef] = (names.term,)
            for group in spec.groups:
                dims |= {names.sd(group): (), names.effect(group): (names.level(group),)}
        return dims | dict.fromkeys(self.constants, ())

    @property
    def coords(self) -> dict[str, list]:
        coords: dict[str, list] = {}
        for predictor, spec in self.predictors.items():
            names = Names.of(predictor)
            if spec.n_columns:
                coords[names.term] = list(spec.labels)
            coords |= {names.level(group): list(levels) for group, levels in spec.groups.items()}
        return coords

    def describe(self, rows: str) -> tuple[str, dict[str, str]]:
        """For printing: the formula, and facts by name, among them this text about the rows."""
        mean = self.predictors["mean"]
        facts = {"family": f"{self.family.name}, log link", "rows": rows}
        facts |= {role: column or "an array" for role, column in self.inputs.items()}
        facts |= {name: f"fixed at {value:g}" for name, value in self.fixed.items()}
        facts |= {name: str(d.formula) for name, d in self.predictors.items() if d is not mean}
        return mean.formula or f"y ~ {mean.n_columns:,} columns", facts

    def to_dict(self) -> dict[str, Any]:
        return {
            "family": self.family.name,
            "predictors": {name: spec.to_dict() for name, spec in self.predictors.items()},
            "fixed": {name: repr(value) for name, value in self.fixed.items()},  # JSON has no inf
            "inputs": dict(self.inputs),
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> ModelSpec:
        return cls(
            get_family(saved["family"]),
            {name: DesignSpec.from_dict(spec) for name, spec in saved["predictors"].items()},
            {name: check_fixed(name, float(value)) for name, value in saved["fixed"].items()},
            dict(saved["inputs"]),
        )

    def rows(
        self,
        data: Any,
        *,
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
        y: Any = None,
        group_effects: str = "fitted",
    ) -> Rows:
        """Check new data.

        Args:
            offset, exposure, weights: A column name or an array; by default the training column.
            y: The outcome, as a column name or an array. It is not read unless given.
            group_effects: For an unseen group, ``"fitted"`` raises and ``"new"`` appends its level;
                ``"zero"`` leaves the groups out.
        """
        data = read_once(data)
        designs = {name: spec.build(data, group_effects) for name, spec in self.predictors.items()}
        given = dict(zip(ROLES, (offset, exposure, weights), strict=True))
        present = data.names if is_frame(data) else []
        for role in ROLES:
            # A count model's weights scale its log likelihood and are no part of a prediction.
            optional = role == "weights" and self.family.is_count
            if given[role] is None and role in self.inputs and not (optional and y is None):
                column = self.inputs[role]
                if column in present:
                    given[role] = column
                elif not optional:
                    where = "" if column is None else f"Add the column {column!r} to the data, or "
                    raise ValueError(
                        f"The model was fitted with {role}, so new data needs it too. "
                        f"{where}{'pass' if where else 'Pass'} {role}=."
                    )
            elif given[role] is not None and role not in self.inputs and role != "weights":
                self._refuse_second_scale(role)
        rows = self.read_rows(designs, data, given, y)
        if ("exposure" in self.inputs) != ("weights" in self.inputs):
            advice = "For totals pass weights=1 with it; for amounts per unit, leave exposure= out."
            if "exposure" in self.inputs:
                advice = "The model was fitted with exposure: leave weights= out."
            refuse_double_use(rows, given, alone, advice)
        return rows

    def _refuse_second_scale(self, role: str) -> None:
        """An offset or exposure that is new at prediction may not come on top of the fitted one."""
        if self.predictors["mean"].has_offset:
            raise ValueError(
                f"The formula has an offset, and {role}= would come on top of it. Set the offset's "
                "column in the data instead."
            )
        for other in {"offset", "exposure"} & set(self.inputs):
            raise ValueError(f"The model was fitted with {other}, not {role}. Pass only {other}=.")

    def read_rows(
        self, designs: dict[str, Design], data: Any, given: dict[str, Any], y: Any
    ) -> Rows:
        """The designs, with the outcome and the ``given`` inputs read and checked."""
        mean, frame = designs["mean"], Frame(data) if is_frame(data) else None

        def read(source: Any, role: str, kind: Any) -> np.ndarray | None:
            if source is None:
                return None
            return read_numbers(source, role, frame, n_rows=mean.n_rows, kind=kind)

        if (offset := read(given["offset"], "offset", "real")) is not None:
            designs["mean"] = mean._replace(
                offset=offset if mean.offset is None else offset + mean.offset
            )
        exposure = read(given["exposure"], "exposure", "nonnegative")
        # A dispersion of φ/0 is no distribution.
        weights = read(
            given["weights"], "weights", "nonnegative" if self.family.is_count else "positive"
        )
        outcome = read(y, "outcome", "count" if self.family.is_count else "nonnegative")
        check_same_order(y=y, **given)
        if outcome is not None:
            what = f"The outcome column {y!r}" if isinstance(y, str) else "The outcome"
            exposed = np.ones(len(outcome), bool) if exposure is None else exposure > 0
            source = f" {given['exposure']!r}" if isinstance(given["exposure"], str) else ""
            problem = f"is above zero where the exposure{source} is 0"
            require(exposed | (outcome == 0), what, problem, outcome, "Correct these rows.", frame)
            if self.family.outcome == "positive":
                advice = f'The {self.family.name} family has no zeros; family="tweedie" has.'
                require(~exposed | (outcome > 0), what, "is not positive", outcome, advice, frame)
        return Rows(designs, exposure, weights, outcome, None if frame is None else frame.index)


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


def check_fixed(name: str, value: Any) -> float:
    if hasattr(value, "item") and np.ndim(value) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        also = "" if name == "power" else ', a formula such as "~ x",'
        raise TypeError(
            f"{name} must be a number{also} or None to learn it, not {value!r}. "
            f"A distribution goes in priors={{{name!r}: ...}}."
        )
    rule, holds = _RANGES[name]
    if not holds(value):
        raise ValueError(f"{name} must {rule}, not {value!r}.")
    return float(value)
