"""From a GLM's arguments and training data to its spec and rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from pyrocount.design import build_design, check_reference, is_frame, predictors_of
from pyrocount.design.gather import Gather, alone
from pyrocount.families import FAMILIES, get_family
from pyrocount.models.rows import Rows
from pyrocount.models.spec import ModelSpec, check_fixed, refuse_double_use


class Arguments(NamedTuple):
    """What the user gave a GLM, unchecked, apart from its priors.

    Attributes:
        formula: Or None for every column of ``data``, with the outcome in ``y``.
        parameters: For dispersion, concentration, gate and power: None, a number or a formula.
        inputs: Offset, exposure and weights: None, a column name or an array.
    """

    formula: str | None
    data: Any
    y: Any
    family: str
    parameters: Mapping[str, Any]
    inputs: dict[str, Any]
    reference: Mapping[str, Any] | None


def learn_spec(arguments: Arguments, gather: Gather = alone) -> tuple[ModelSpec, Rows]:
    """Check a model's arguments and its training data."""
    formula, data, y, family_name, parameters, given, reference = arguments
    family = get_family(family_name)
    formulas, fixed = {}, {}
    for name, value in parameters.items():
        if value is None:
            continue
        if name not in family.parameters:
            owners = [other.name for other in FAMILIES.values() if name in other.parameters]
            raise ValueError(
                f"The {family.name} family has no {name}, but {name}={value!r} was given. "
                f"Leave it out, or use a family that has one: {', '.join(owners)}."
            )
        if isinstance(value, str) and name != "power":
            formulas[name] = value
        else:
            fixed[name] = check_fixed(name, value)

    source = predictors_of(data, y, *given.values()) if formula is None else data
    reserved = [column for column in (y, *given.values()) if isinstance(column, str)]
    shared: dict[str, Any] = {"reference": reference, "gather": gather}
    designs = {"mean": build_design(formula, source, reserved=reserved, **shared)}
    reserved.append(designs["mean"].spec.outcome or "")
    for name, text in formulas.items():
        if not is_frame(data):
            raise ValueError(f"{name}={text!r} needs named columns. Pass a frame in place of X.")
        designs[name] = build_design(text, data, one_sided=True, reserved=reserved, **shared)
    predictors = {name: design.spec for name, design in designs.items()}
    check_reference(reference, predictors.values())
    inputs = {r: s if isinstance(s, str) else None for r, s in given.items() if s is not None}
    spec = ModelSpec(family, predictors, fixed, inputs)
    for name, design in predictors.items():
        if spec.outcome in design.columns:
            raise ValueError(
                f"The outcome {spec.outcome!r} is also a predictor of the {name}. Remove it there."
            )
    rows = spec.read_rows(designs, data, given, y if formula is None else spec.outcome)
    advice = "For totals pass only exposure=; for amounts per unit, only weights=."
    refuse_double_use(rows, given, gather, advice)
    if not rows.informative().any():
        raise ValueError("Every row has exposure or weight 0, so there is nothing to fit.")
    return spec, rows
