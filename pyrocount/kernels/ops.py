"""The vocabulary that formulas are written in.

A formula is a plain elementwise function over these words and the arithmetic operators. Called on
tensors it runs as torch ops; called on :class:`~.simd.lanes.Lanes` it writes a compiled loop. It
may use ``if`` only on options (``None``, booleans and strings), never on values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pyrocount.kernels import torch_private
from pyrocount.kernels.simd import flow, jets
from pyrocount.kernels.simd.lanes import horner
from pyrocount.kernels.simd.naming import fingerprint

Real: TypeAlias = Any
"""A tensor, or the compiled loop's ``Lanes`` or ``Jet``."""

Formula: TypeAlias = Callable[..., Real]

FORMULAS: dict[str, Formula] = {}

# What torch feeds to a branch in place of the rows that do not take it: a valid mean,
# dispersion, power and outcome.
_HARMLESS = 1.25
_WINDOW_ELEMENTS = 2**20


def formula(function: Formula) -> Formula:
    """Register a formula by name, which is how a traced graph refers to it.

    A name that others may share, as the closures of one factory do, gains a fingerprint.
    """
    if "<" in function.__qualname__ or FORMULAS.get(function.__name__, function) is not function:
        function.__name__ = f"{function.__name__.strip('<>')}_{fingerprint(function)}"
    FORMULAS[function.__name__] = function
    return function


def exp(x: Real) -> Real:
    return x.exp()


def expm1(x: Real) -> Real:
    if isinstance(x, Tensor):  # torch takes the slope as the value plus 1, which cancels
        return where(x < -1, x.exp() - 1, x.expm1())
    return x.expm1()


def log(x: Real) -> Real:
    return x.log()


def log1p(x: Real) -> Real:
    return x.log1p()


def sqrt(x: Real) -> Real:
    return x.sqrt()


def floor(x: Real) -> Real:
    return x.detach().floor()


def log_ratio(ratio: Real, excess: Real) -> Real:
    """log(ratio) to full relative precision, given also ``excess`` = ratio − 1."""
    if isinstance(ratio, Tensor):
        near = abs(excess) < 0.5
        return where(near, log1p(where(near, excess, 0.0)), log(where(near, 1.0, ratio)))
    return ratio.log(excess)


def polynomial(x: Real, coefficients: Sequence[Real]) -> Real:
    """Σ coefficients[n] xⁿ."""
    return horner(x, coefficients) if isinstance(x, Tensor) else x.polynomial(coefficients)


def log_range(x: Real) -> float:
    """A bound L such that exp(±L) is a normal number in the precision of ``x``."""
    return 80.0 if isinstance(x, Tensor) and x.dtype == torch.float32 else 700.0


def epsilon(x: Real) -> float:
    """The gap between 1 and the next number, in the precision of ``x``."""
    return torch.finfo(x.dtype if isinstance(x, Tensor) else torch.float64).eps


def full(like: Real, value: float) -> Real:
    """``value`` in every row of ``like``."""
    return (
        torch.full_like(like, value) if isinstance(like, Tensor) else where(like == 0, value, value)
    )


def derivative_order(*args: Real) -> int:
    """The highest order of derivative that is wanted of these. A tensor cannot tell, and says 3."""
    if isinstance(args[0], Tensor):
        return 3
    return max((len(key) for x in args if isinstance(x, jets.Jet) for key in x.kept), default=0)


def is_shared(x: Real) -> bool:
    """Whether a compiled loop knows that all its rows have the same ``x``."""
    return not isinstance(x, Tensor) and x.detach().shared


def where(condition: Real, then: Real, otherwise: Real) -> Real:
    """Choose between two values, both finite. Two plain numbers must be exact in float32."""
    if isinstance(then, tuple):
        return tuple(where(condition, a, b) for a, b in zip(then, otherwise, strict=True))
    if isinstance(condition, Tensor):
        return torch.where(condition, then, otherwise)
    return jets.select(condition, then, otherwise)


def cases(condition: Real, then: Formula | Real, otherwise: Formula | Real, *args: Real) -> Real:
    """``then(*args)`` where the condition holds, else ``otherwise(*args)``; either may be a value.

    A side may overflow or be undefined on the other's rows without harm to any derivative, provided
    that its inputs come through ``args``. The compiled loop skips a side that no row needs.
    """
    sides = (condition, then), (~condition, otherwise)
    return where(condition, *[_side(c, f, args) if callable(f) else f for c, f in sides])


def costly_cases(condition: Real, then: Formula, otherwise: Formula | Real, *args: Real) -> Real:
    """:func:`cases`, for which tensors too skip a side, at the price of waiting for the device."""
    if isinstance(condition, Tensor) and _is_readable(condition):
        if condition.all():
            return _side(condition, then, args)
        if callable(otherwise) and not condition.any():
            return _side(~condition, otherwise, args)
    return cases(condition, then, otherwise, *args)


def _is_readable(x: Tensor) -> bool:
    transformed = torch.compiler.is_compiling() or torch_private.in_functorch()
    return not (transformed or x.is_meta)


def _side(taken: Real, function: Formula, args: tuple) -> Real:
    if isinstance(taken, Tensor):
        return function(*[where(taken, x, _HARMLESS) if isinstance(x, Tensor) else x for x in args])
    return flow.guarded(taken, function, *args)


def shortcut(condition: Real, fast: Formula, general: Formula, *args: Real) -> Real:
    """``general(*args)``, for which the compiled loop uses ``fast`` where the condition holds."""
    if isinstance(condition, Tensor):
        return general(*args)
    return cases(condition, fast, general, *args)


def maximum(a: Real, b: Real) -> Real:
    return where(a < b, b, a)


def minimum(a: Real, b: Real) -> Real:
    return where(a > b, b, a)


def iterate(step: Formula, limit: int, state: tuple, *args: Real) -> tuple:
    """Repeat ``state, more = step(k, state, *args)`` for each row until ``more`` is false.

    On tensors this asks the device at each step whether any row is left. Under a transform, which
    cannot ask, it takes all ``limit`` steps.
    """
    if not isinstance(args[0], Tensor):
        return flow.iterate(step, limit, state, args)
    state = tuple(torch.zeros_like(args[0]) + x for x in state)
    running = torch.ones_like(args[0], dtype=torch.bool)
    for k in range(limit):
        updated, more = step(k, state, *args)
        state, running = where(running, updated, state), running & more
        if running.is_meta or (_is_readable(running) and not running.any()):
            break
    return state


def at_each(function: Formula, size: int, points: Sequence[Real], *args: Real) -> list[tuple]:
    """``function(point, *args)``, a tuple of ``size`` values, for each point; compiled once."""
    if isinstance(points[0], Tensor) or len(points) == 1:
        return [function(point, *args) for point in points]

    def step(k: Real, state: tuple, *_: Real) -> tuple:
        point = points[0]
        for i, other in enumerate(points[1:], 1):
            point = where(k == i, other, point)
        return (*state[size:], *function(point, *args)), k >= 0

    values = flow.iterate(step, len(points), (0.0,) * (size * len(points)), (*points, *args))
    return [values[start : start + size] for start in range(0, len(values), size)]


def look_up(values: Sequence[float], k: Real) -> Real:
    """``values[k]``, for the counter of :func:`iterate`."""
    return values[k] if isinstance(k, int) else flow.look_up(values, k)


def log_sum_exp(term: Formula, count: int, *args: Real) -> Real:
    """log Σ exp(term(k, *args)) over k < count, for terms that are concave in k.

    The compiled loop stops once the terms are negligible. Torch evaluates the whole window, in
    chunks that it recomputes for the backward pass, so that memory stays linear in the rows.
    """
    if not isinstance(args[0], Tensor):

        def step(k: Real, state: tuple, *args: Real) -> tuple:
            value, old = term(k, *args), state[0].detach()
            peak = where(value > old, value.detach(), old)
            return (peak, state[1] * exp(old - peak) + exp(value - peak)), value > peak - 42

        peak, total = flow.iterate(step, count, (-math.inf, 0.0), args)
        return peak.detach() + log(total)

    def window(*args: Tensor) -> Tensor:
        k = torch.arange(count, dtype=args[0].dtype, device=args[0].device)
        return term(k, *[x.unsqueeze(-1) for x in args]).logsumexp(-1)

    args = torch.broadcast_tensors(*args)
    rows = _WINDOW_ELEMENTS // count
    # torch.func has no checkpoints, and the compiler needs none.
    transformed = torch.compiler.is_compiling() or torch_private.in_functorch()
    if transformed or args[0].numel() <= rows:
        return window(*args)
    chunks = zip(*[x.reshape(-1).split(rows) for x in args], strict=True)
    parts = [checkpoint(window, *chunk, use_reentrant=False) for chunk in chunks]
    return torch.cat(parts).view(args[0].shape)
