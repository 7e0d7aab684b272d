"""The kinds of term that a formula may add to its fixed ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyrocount.design import Bar, DesignSpec, Frame
from pyrocount.design.expressions import LANGUAGE, fail
from pyrocount.design.gather import Gather
from pyrocount.terms import group
from pyrocount.terms.base import Term

TERMS: dict[str, type[Term]] = {
    "group": group.Group,
}
"""By the name under which each is saved."""


def learn_terms(design: DesignSpec, prefix: str, frame: Frame, gather: Gather) -> tuple[Term, ...]:
    """The terms of a formula's bars and calls. One that is written twice counts once."""
    terms: list[Term] = []
    for summand in design.special:
        kind = next((kind for kind in TERMS.values() if kind.claims(summand)), None)
        if kind is None:
            hint = "" if isinstance(summand, Bar) else f" {LANGUAGE}"
            fail(design.formula or "", f"{summand.text} is not a known term.{hint}")
        learned = kind.learn(summand, prefix, frame, gather)
        terms += [term for term in learned if save_term(term) not in map(save_term, terms)]
    return tuple(terms)


def save_term(term: Term) -> dict[str, Any]:
    return {"kind": next(key for key in TERMS if TERMS[key] is type(term)), **term.to_dict()}


def load_term(saved: Mapping[str, Any]) -> Term:
    return TERMS[saved["kind"]](**{key: value for key, value in saved.items() if key != "kind"})
