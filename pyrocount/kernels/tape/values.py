"""Arrays whose arithmetic appends instructions to a graph, or is done at once if they are known."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from pyrocount.kernels import ops
from pyrocount.kernels.simd.jets import Key
from pyrocount.kernels.simd.kernel import ROWS, SHARED, kernel
from pyrocount.kernels.simd.memory import FLOAT64
from pyrocount.kernels.tape.graph import Graph, Operand, is_known, repeats
from pyrocount.kernels.tape.machine import Code

_FOLDS: dict[Code, Callable[..., torch.Tensor]] = {
    code: getattr(torch, name)
    for code, name in [(code, code.name.lower()) for code in Code]
    + [(Code.EQUAL, "eq"), (Code.POWER, "pow")]
    if hasattr(torch, name)
}
_VECTOR_FORMS = {Code.EXP: ops.exp, Code.LOG: ops.log, Code.LOG1P: ops.log1p, Code.EXPM1: ops.expm1}
_SHORTEST_VECTOR = 16  # below this the C library is as quick
_NEUTRAL = {Code.ADD: 0.0, Code.SUBTRACT: 0.0, Code.MULTIPLY: 1.0, Code.DIVIDE: 1.0}


def _operator(code: Code) -> tuple[Any, Any]:
    return lambda a, b: apply(code, a, b), lambda a, b: apply(code, b, a)


class Value:
    """An array of a graph. ``data`` holds its numbers or its positions. Flags are 0 and 1."""

    __slots__ = ("data", "graph")
    __array_ufunc__ = None

    def __init__(self, graph: Graph, data: Any) -> None:
        self.graph, self.data = graph, np.asarray(data)

    __add__, __radd__ = _operator(Code.ADD)
    __sub__, __rsub__ = _operator(Code.SUBTRACT)
    __mul__, __rmul__ = __and__, __rand__ = _operator(Code.MULTIPLY)
    __truediv__, __rtruediv__ = _operator(Code.DIVIDE)
    __lt__, __gt__ = _operator(Code.LESS)
    __le__, __ge__ = _operator(Code.LESS_EQUAL)
    __or__ = _operator(Code.MAXIMUM)[0]
    __eq__ = _operator(Code.EQUAL)[0]

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __invert__(self) -> Value:
        return 1 - self

    def __neg__(self) -> Value:
        return self * -1

    def __abs__(self) -> Value:
        return apply(Code.MAXIMUM, self, 0 - self)

    def __getitem__(self, index: Any) -> Value:
        return self.like(self.data[index])

    def __bool__(self) -> bool:
        raise TypeError("A value of a tape is not known until it runs.")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def known(self) -> bool:
        return is_known(self.data)

    @property
    def positions(self) -> np.ndarray:
        return self.graph.positions(self.data)

    def like(self, data: Any) -> Value:
        """Other numbers or positions of the same graph."""
        return Value(self.graph, data)

    def lift(self, x: Any) -> Value:
        """A value as it is; a number, an array or a tensor as a known value."""
        return x if isinstance(x, Value) else self.like(np.asarray(x, np.float64))

    def is_all(self, number: float) -> bool:
        return self.known and self.data.item(0) == number and bool((self.data == number).all())


class Layout:
    """Broadcast arrays as matrices, with their longest axis along the rows and no repeated work."""

    def __init__(self, graph: Graph, arrays: Sequence[np.ndarray], distinct: bool = True) -> None:
        self.graph, self.shape = graph, np.broadcast(*arrays).shape
        shape = self.shape or (1,)
        arrays = [x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays]
        for axis, length in enumerate(shape):
            if distinct and length > 1 and all(repeats(x, axis) for x in arrays):
                arrays = [x[(slice(None),) * axis + (slice(1),)] for x in arrays]
        shape = arrays[0].shape
        self._axis = max(range(len(shape)), key=lambda axis: (shape[axis], axis))
        self._turned = arrays[0].swapaxes(self._axis, -1).shape
        self.size, self.columns = math.prod(shape), shape[self._axis]
        self.rows = self.size // self.columns
        self.matrices = [x.swapaxes(self._axis, -1).reshape(-1, self.columns) for x in arrays]

    def operands(self, last_steps: bool = False) -> list[Operand]:
        """Rows that follow each other in every operand are then taken as one."""
        *others, last = self.matrices
        operands = [*map(self.graph.operand, others), self.graph.operand(last, last_steps)]
        if all(row_step == step * self.columns for _, row_step, step in operands):
            self.rows, self.columns = 1, self.size
        return operands

    def result(self, first: int) -> Value:
        x = np.arange(first, first + self.size).reshape(self._turned).swapaxes(self._axis, -1)
        x = x if self.shape else x[0]
        return Value(self.graph, x if x.shape == self.shape else np.broadcast_to(x, self.shape))


def _lifted(args: Sequence[Any]) -> list[Value]:
    lift = next(x for x in args if isinstance(x, Value)).lift
    return [lift(x) for x in args]


def _broadcast(x: Value, values: Sequence[Value]) -> Value:
    shape = np.broadcast(*[value.data for value in values]).shape
    return x if x.shape == shape else x.like(np.broadcast_to(x.data, shape))


def apply(code: Code, *args: Any) -> Value:
    """An elementwise instruction, on values and numbers that broadcast."""
    values = _lifted(args)
    a, b = values[0], values[-1]
    if a.known and b.known:
        return a.lift(_FOLDS[code](*[torch.tensor(x.data) for x in values]).numpy())
    if code in _NEUTRAL and b.is_all(_NEUTRAL[code]):
        return _broadcast(a, values)
    if code in (Code.ADD, Code.MULTIPLY) and a.is_all(_NEUTRAL[code]):
        return _broadcast(b, values)
    if code == Code.DIVIDE and b.known and (abs(np.frexp(b.data)[0]) == 0.5).all():
        return a * (1 / b)  # exact for powers of two, and quicker
    if code == Code.ADD and not (a.known or b.known) and a.shape == b.shape:
        # The gradients of a tensor's parts are added up as whole tensors that are mostly zero.
        both = (a.data != 0) & (b.data != 0)
        if 2 * np.count_nonzero(both) <= both.size:
            merged = np.where(a.data == 0, b.data, a.data)
            if both.any():
                merged[both] = (a[both] + b[both]).data
            return a.like(merged)
    if code in _VECTOR_FORMS and a.data.size >= _SHORTEST_VECTOR:
        return launch(_VECTOR_FORMS[code], values)[0]
    return _emit(code, values)


def _emit(code: Code, values: Sequence[Value]) -> Value:
    graph, arrays = values[0].graph, [x.data for x in values]
    if all(x.size == 1 for x in arrays):
        operands = [(graph.constant(x) if is_known(x) else x.item(), 0, 0) for x in arrays]
        first = graph.emit(code, 1, 1, 1, *operands)
        return Value(graph, np.array(first, ndmin=max(x.ndim for x in arrays)))
    layout = Layout(graph, arrays)
    operands = layout.operands(last_steps=code == Code.WHERE or len(arrays) == 1)
    if not any(step for _, _, step in operands) and layout.columns > 1:
        operands = layout.operands(last_steps=True)
    return layout.result(graph.emit(code, layout.rows, layout.columns, layout.size, *operands))


def where(condition: Any, then: Any, otherwise: Any) -> Value:
    values = then, otherwise, condition = _lifted([then, otherwise, condition])
    if not condition.known:
        return _emit(Code.WHERE, values)
    if condition.is_all(1) or condition.is_all(0):
        return _broadcast(then if condition.is_all(1) else otherwise, values)
    if then.known and otherwise.known:
        return then.like(np.where(condition.data, then.data, otherwise.data))
    return then.like(np.where(condition.data, then.positions, otherwise.positions))


def launch(
    formula: ops.Formula, args: Sequence[Any], keys: tuple[Key, ...] = ((),), summed: tuple = ()
) -> list[Value]:
    """A formula's SIMD kernel, on values and options. Those in ``summed`` give each row's total."""
    values = [x for x in args if isinstance(x, Value)]
    graph = values[0].graph
    layout = Layout(graph, [x.data for x in values], distinct=not summed)
    operands = layout.operands()
    kinds = iter([ROWS if step else SHARED for _, _, step in operands])
    signature = tuple(next(kinds) if isinstance(x, Value) else x for x in args)
    loop = kernel(formula, signature, keys, summed)
    graph.owns.append(loop)
    widths = [1 if key in summed else layout.columns for key in keys]
    outs = [graph.buffer(layout.rows * width) for width in widths]
    pointers = [operand[:2] for operand in operands] + list(zip(outs, widths, strict=True))
    table = [word for pointer in pointers for word in (pointer, FLOAT64)]
    graph.call(loop.address, table, outs, layout.rows, layout.columns)
    return [
        Value(graph, out + np.arange(layout.rows)) if key in summed else layout.result(out)
        for key, out in zip(keys, outs, strict=True)
    ]


def require(flags: Value) -> None:
    """Where any of the flags is 0, the point is outside the function's domain."""
    if not flags.is_all(1):
        layout = Layout(flags.graph, [flags.data])
        operands = layout.operands(last_steps=True)
        flags.graph.emit(Code.REQUIRE, layout.rows, layout.columns, 0, *operands)
