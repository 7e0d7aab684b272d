"""Arrays whose arithmetic appends instructions to a graph, or is done at once if they are known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from pyrocount.kernels import ops
from pyrocount.kernels.simd.jets import Key
from pyrocount.kernels.simd.kernel import ROWS, SHARED, kernel
from pyrocount.kernels.simd.memory import FLOAT64
from pyrocount.kernels.tape.graph import SHIFT, Graph, Operand, is_known
from pyrocount.kernels.tape.loops import Code
from pyrocount.kernels.tape.repeats import FEWEST, distinct, repeats

_FOLDS: dict[Code, Callable[..., torch.Tensor]] = {
    code: getattr(torch, name)
    for code, name in [(code, code.name.lower()) for code in Code]
    + [(Code.EQUAL, "eq"), (Code.POWER, "pow")]
    if hasattr(torch, name)
}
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

    def __init__(self, graph: Graph, arrays: Sequence[np.ndarray], merge: bool = True) -> None:
        self.graph, self.shape = graph, np.broadcast(*arrays).shape
        shape = self.shape or (1,)
        arrays = [x if x.shape == shape else np.broadcast_to(x, shape) for x in arrays]
        for axis, length in enumerate(shape):
            if merge and length > 1 and all(repeats(x, axis) for x in arrays):
                arrays = [x[(slice(None),) * axis + (slice(1),)] for x in arrays]
        shape = arrays[0].shape
        self._axis = max(range(len(shape)), key=lambda axis: (shape[axis], axis))
        self._turned = arrays[0].swapaxes(self._axis, -1).shape
        self.matrices = [x.swapaxes(self._axis, -1).reshape(-1, shape[self._axis]) for x in arrays]
        self._order = np.arange(arrays[0].size)
        if merge and (found := distinct([x.reshape(1, -1) for x in self.matrices])):
            self.matrices = [x.reshape(1, -1)[:, found[0]] for x in self.matrices]
            self._order = found[1]
        (self.rows, self.columns), self.size = self.matrices[0].shape, self.matrices[0].size

    def operands(self, last_steps: bool = False) -> list[Operand]:
        """Rows that follow each other in every operand are then taken as one."""
        *others, last = self.matrices
        operands = [*map(self.graph.operand, others), self.graph.operand(last, last_steps)]
        if all(row_step == step * self.columns for _, row_step, step in operands):
            self.rows, self.columns = 1, self.size
        return operands

    def result(self, first: int) -> Value:
        x = (first + self._order).reshape(self._turned).swapaxes(self._axis, -1)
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
        return _by_vector_loop(code, a)
    return _emit(code, values)


def _tanh(x: ops.Real) -> ops.Real:
    excess = ops.expm1(-2 * abs(x))
    return ops.where(x < 0, excess, -excess) / (2 + excess)


def _log_of_exp(y: ops.Real, x: ops.Real) -> ops.Real:
    """log y, for y = exp x."""
    return ops.cases(abs(x) < ops.log_range(x), x, ops.log, y)


_VECTOR_FORMS = {
    Code.EXP: ops.exp,
    Code.EXPM1: ops.expm1,
    Code.LOG: ops.log,
    Code.LOG1P: ops.log1p,
    Code.TANH: _tanh,
}


def _by_vector_loop(code: Code, x: Value) -> Value:
    graph, buffer = x.graph, x.data.item(0) >> SHIFT
    if code == Code.LOG and buffer in graph.exponents and (x.data >> SHIFT == buffer).all():
        # A Poisson takes the logarithm of a rate that the model has just exponentiated.
        return launch(
            _log_of_exp, [x, x.like(graph.exponents[buffer][x.data - (buffer << SHIFT)])]
        )[0]
    result = launch(_VECTOR_FORMS[code], [x])[0]
    if code == Code.EXP:
        buffer = result.data.item(0) >> SHIFT
        graph.exponents[buffer] = np.empty(graph.sizes[buffer], np.int64)
        graph.exponents[buffer][result.data - (buffer << SHIFT)] = x.data
    return result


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
    if condition.data.size >= FEWEST:  # quicker than to gather
        return _emit(Code.WHERE, values)
    return then.like(np.where(condition.data, then.positions, otherwise.positions))


def launch(
    formula: ops.Formula, args: Sequence[Any], keys: tuple[Key, ...] = ((),), summed: tuple = ()
) -> list[Value]:
    """A formula's SIMD kernel, on values and options. Those in ``summed`` give each row's total."""
    values = [x for x in args if isinstance(x, Value)]
    graph = values[0].graph
    layout = Layout(graph, [x.data for x in values], merge=not summed)
    operands = layout.operands()
    kinds = iter([ROWS if step else SHARED for _, _, step in operands])
    signature = tuple(next(kinds) if isinstance(x, Value) else x for x in args)
    loop = kernel(formula, signature, keys, summed)
    graph.owns.append(loop)
    widths = [1 if key in summed else layout.columns for key in keys]
    outs = [graph.buffer(layout.rows * width) for width in widths]
    # A single row has no use for the step between rows, so there it says if the pointer moves.
    pointers = [(at, row_step if layout.rows > 1 else step) for at, row_step, step in operands]
    pointers += zip(outs, widths, strict=True)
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
