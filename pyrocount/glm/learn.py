"""From a GLM's arguments and training data to its spec and rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from pyrocount.design import Frame, build_design, check_reference, is_frame, predictors_of
from pyrocount.design.gather import Gather, alone
from pyrocount.families import BASES, get_family
from pyrocount.families.registry import GATES
from pyrocount.glm.bounds import hides_every_zero, remembered
from pyrocount.glm.predictor import Predictor, prefix_of
from pyrocount.glm.rows import Rows
from pyrocount.glm.spec import ROLES, UNKNOWN, ModelSpec, check_fixed, refuse_double_use
from pyrocount.terms.registry import check_graphs, learn_terms


class Arguments(NamedTuple):
    """What the user gave a GLM, unchecked, apart from its priors.

    Attributes:
        formula: Or None for every column of ``data``, with the outcome in ``y``.
        parameters: For dispersion, concentration, gate and power: None, a number or a formula.
        inputs: Offset, exposure, weights and single bounds: None, a column name or an array.
    """

    formula: str | None
    data: Any
    y: Any
    family: str
    parameters: Mapping[str, Any]
    inputs: dict[str, Any]
    reference: Mapping[str, Any] | None
    graphs: Mapping[str, Any] | None = None


def learn_spec(arguments: Arguments, gather: Gather = alone) -> tuple[ModelSpec, Rows]:
    """Check a model's arguments and its training data."""
    formula, data, y, family_name, parameters, given, reference = arguments[:7]
    family = get_family(family_name)
    formulas, fixed = {}, {}
    for name, value in parameters.items():
        if value is None:
            continue
        if name not in family.parameters:
            owners = [other.name for other in BASES if name in other.parameters]
            owners = owners or [f"any with the prefix {' or '.join(g.prefix for g in GATES)}"]
            raise ValueError(
                f"The {family.name} family has no {name}, but {name}={value!r} was given. "
                f"Leave it out, or use a family that has one: {', '.join(owners)}."
            )
        if isinstance(value, str) and family.parameters[name].may_have_formula:
            formulas[name] = value
        else:
            fixed[name] = check_fixed(family.parameters[name], value)
    if not family.has_density:
        fixed.setdefault("dispersion", UNKNOWN)

    source = predictors_of(data, y, *given.values()) if formula is None else data
    named = (getattr(column, "name", column) for column in (y, *given.values()))
    reserved = [name for name in named if isinstance(name, str)]
    shared: dict[str, Any] = {"reference": reference, "gather": gather}
    designs = {"mean": build_design(formula, source, reserved=reserved, **shared)}
    reserved.append(designs["mean"].spec.outcome or "")
    for name, text in formulas.items():
        if not is_frame(data):
            raise ValueError(f"{name}={text!r} needs named columns. Pass a frame in place of X.")
        designs[name] = build_design(text, data, one_sided=True, reserved=reserved, **shared)
    check_reference(reference, [design.spec for design in designs.values()])
    graphs = check_graphs(arguments.graphs, [design.spec for design in designs.values()])
    predictors = {}
    for name, design in designs.items():
        special = design.spec.special and learn_terms(
            design.spec, prefix_of(name), Frame(data), gather, graphs
        )
        predictors[name] = Predictor(name, design.spec, special or ())
    sources = {role: given[role] for role in ROLES if given[role] is not None}
    inputs = {role: x if isinstance(x, str) else None for role, x in sources.items()}
    spec = ModelSpec(family, predictors, fixed, inputs, remembered(given))
    for name, predictor in predictors.items():
        if spec.outcome in predictor.data_columns:
            raise ValueError(
                f"The outcome {spec.outcome!r} is also a predictor of the {name}. Remove it there."
            )
    linear = {name: predictors[name].on(data, design=design) for name, design in designs.items()}
    rows = spec.read_rows(linear, data, given, y if formula is None else spec.outcome)
    advice = "For totals pass only exposure=; for amounts per unit, only weights=."
    refuse_double_use(rows, given, gather, advice)
    if not rows.informative().any():
        raise ValueError("Every row has exposure or weight 0, so there is nothing to fit.")
    if "gate" in family.parameters and all(gather(hides_every_zero(rows.columns))):
        raise ValueError(
            f"truncated= removes every zero, so the gate of the {family.name} family has no "
            "meaning. Use the family without its gate."
        )
    return spec, rows
