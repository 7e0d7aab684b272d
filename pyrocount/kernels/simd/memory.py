"""Loads and stores of a compiled loop. It reads dtypes at run time, so one loop serves all."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir
from numba.core import cgutils

from pyrocount.kernels.simd.lanes import FLOATS, WIDTH, call, constant

FLOAT64, FLOAT32, INT64, BOOL, NUMBER = range(5)
"""An operand's type. A ``NUMBER`` holds a float64's own bits in place of an address."""

_ELEMENTS = {
    FLOAT64: (ir.DoubleType(), "f64", None, None),
    FLOAT32: (ir.FloatType(), "f32", "fpext", "fptrunc"),
    INT64: (ir.IntType(64), "i64", "sitofp", None),
    BOOL: (ir.IntType(8), "i8", "uitofp", None),
}


class Operand:
    """One (address, type) pair of the table that a kernel is called with."""

    def __init__(self, builder: ir.IRBuilder, table: ir.Value, position: int) -> None:
        self.address, self.type = (
            builder.load(builder.gep(table, [cgutils.intp_t(2 * position + i)])) for i in (0, 1)
        )

    def _by_type(
        self, builder: ir.IRBuilder, types: list[int], action: Callable[[int], ir.Value]
    ) -> ir.Value:
        if len(types) == 1:
            return action(types[0])
        arms = []
        with builder.if_else(builder.icmp_signed("==", self.type, self.type.type(types[0]))) as two:
            for arm, chosen in zip(two, (types[:1], types[1:]), strict=True):
                with arm:
                    arms.append((self._by_type(builder, chosen, action), builder.block))
        phi = builder.phi(arms[0][0].type)
        for value, block in arms:
            phi.add_incoming(value, block)
        return phi

    def _pointer(self, builder: ir.IRBuilder, element: ir.Type, row: ir.Value) -> ir.Value:
        start = builder.gep(builder.inttoptr(self.address, element.as_pointer()), [row])
        return builder.bitcast(start, ir.VectorType(element, WIDTH).as_pointer())

    def load(self, builder: ir.IRBuilder, row: ir.Value, flags: ir.Value) -> ir.Value:
        """The flagged lanes from ``row`` on, as float64. Memory under the others is not touched."""

        def read(code: int) -> ir.Value:
            element, suffix, widen, _ = _ELEMENTS[code]
            kind = ir.VectorType(element, WIDTH)
            args = (
                self._pointer(builder, element, row),
                cgutils.int32_t(1),
                flags,
                constant(1, kind),
            )
            value = call(builder, f"llvm.masked.load.v{WIDTH}{suffix}.p0", kind, *args)
            return getattr(builder, widen)(value, FLOATS) if widen else value

        return self._by_type(builder, list(_ELEMENTS), read)

    def load_one(self, builder: ir.IRBuilder) -> ir.Value:
        def read(code: int) -> ir.Value:
            if code == NUMBER:
                return builder.bitcast(self.address, ir.DoubleType())
            element, _, widen, _ = _ELEMENTS[code]
            value = builder.load(builder.inttoptr(self.address, element.as_pointer()))
            return getattr(builder, widen)(value, ir.DoubleType()) if widen else value

        return self._by_type(builder, [NUMBER, *_ELEMENTS], read)

    def store(self, builder: ir.IRBuilder, row: ir.Value, flags: ir.Value, value: ir.Value) -> None:
        def write(code: int) -> ir.Value:
            element, suffix, _, narrow = _ELEMENTS[code]
            kind = ir.VectorType(element, WIDTH)
            stored = getattr(builder, narrow)(value, kind) if narrow else value
            args = stored, self._pointer(builder, element, row), cgutils.int32_t(1), flags
            call(builder, f"llvm.masked.store.v{WIDTH}{suffix}.p0", ir.VoidType(), *args)
            return row

        self._by_type(builder, [FLOAT64, FLOAT32], write)
