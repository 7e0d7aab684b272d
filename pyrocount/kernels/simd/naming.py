"""Tells formulas apart, in every process alike: closures and lambdas share their names."""

from __future__ import annotations

from types import CodeType, FunctionType
from typing import Any

from pyrocount.kernels.compiling import digest

_LITERALS = type(None), type(...), bool, int, float, complex, str, bytes


def fingerprint(formula: Any) -> str:
    """A digest of a function's name, its code, its defaults and all that it closes over."""
    return digest(repr(_describe(formula, ())).encode())


def _describe(x: Any, outer: tuple[Any, ...]) -> Any:
    if isinstance(x, _LITERALS):
        return x
    if isinstance(x, tuple | list):
        return [_describe(item, outer) for item in x]
    if isinstance(x, frozenset):  # what `in {...}` compiles to
        return sorted(map(repr, x))
    if isinstance(x, CodeType):
        return x.co_code, x.co_names, _describe(x.co_consts, outer)
    if not isinstance(x, FunctionType):
        raise TypeError(
            f"A formula must be a plain function that closes over functions, numbers and strings "
            f"alone, but it holds {x!r}. Pass that as an argument."
        )
    if x in outer:
        return outer.index(x)
    held = [cell.cell_contents for cell in x.__closure__ or ()]
    defaults = x.__defaults__, sorted((x.__kwdefaults__ or {}).items())
    return x.__module__, x.__qualname__, _describe((x.__code__, defaults, held), (*outer, x))
