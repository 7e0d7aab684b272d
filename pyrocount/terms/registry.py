"""The kinds of term that a formula may add to its fixed ones."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from pyrocount.design import Bar, DesignSpec, Frame
from pyrocount.design.expressions import LANGUAGE, fail
from pyrocount.design.gather import Gather
from pyrocount.terms import bym2, group, monotone, series, slopes, smooth
from pyrocount.terms.base import Term

TERMS: dict[str, type[Term]] = {
    "group": group.Group,
    "ar1": series.AR1,
    "rw": series.RandomWalk,
    "bym2": bym2.BYM2,
    "smooth": smooth.Smooth,
    "slopes": slopes.Slopes,
    "monotone": monotone.Monotone,
}
"""By the name under which each is saved."""


def learn_terms(
    design: DesignSpec, prefix: str, frame: Frame, gather: Gather, graphs: Mapping[str, Any]
) -> tuple[Term, ...]:
    """The terms of a formula's bars and calls. One that is written twice counts once."""
    terms: list[Term] = []
    for summand in design.special:
        kind = next((kind for kind in TERMS.values() if kind.claims(summand)), None)
        if kind is None:
            hint = "" if isinstance(summand, Bar) else f" {LANGUAGE}"
            fail(design.formula or "", f"{summand.text} is not a known function or term.{hint}")
        learned = kind.learn(summand, prefix, frame, gather)
        learned = [term.with_graphs(graphs, gather) for term in learned]
        terms += [term for term in learned if save_term(term) not in map(save_term, terms)]
    return tuple(terms)


def check_graphs(graphs: Any, designs: Iterable[DesignSpec]) -> Mapping[str, Any]:
    """Refuse a graph that no formula asks for."""
    if not isinstance(graphs, Mapping | None):
        raise TypeError(
            f'graphs must be a dict such as {{"area": neighbours}}, not {type(graphs).__name__}.'
        )
    calls = [call for design in designs for call in design.special if bym2.BYM2.claims(call)]
    for name in (graphs or {}).keys() - {name for call in calls for name in call.columns()}:
        raise ValueError(
            f"graphs names {name!r}, but no formula has bym2({name}). Pass each graph under its "
            'column\'s name, as in graphs={"area": neighbours} for bym2(area).'
        )
    return graphs or {}


def save_term(term: Term) -> dict[str, Any]:
    return {"kind": next(key for key in TERMS if TERMS[key] is type(term)), **term.to_dict()}


def load_term(saved: Mapping[str, Any]) -> Term:
    return TERMS[saved["kind"]](**{key: value for key, value in saved.items() if key != "kind"})
