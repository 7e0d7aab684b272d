"""The number type of a compiled loop: several float64 rows at once.

Arithmetic on :class:`Lanes` computes nothing. It appends vector instructions to the loop that
numba is building, so calling a formula once on ``Lanes`` writes the loop's body. The elementary
functions are spelt out because calls into the C library would take one row at a time.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils

WIDTH = 32  # several registers' worth, so that the processor has independent work
FLOATS = ir.VectorType(ir.DoubleType(), WIDTH)
INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
FLAGS = ir.VectorType(ir.IntType(1), WIDTH)

# log 2 in two parts, the first short enough that its product with any exponent is exact.
_LOG2_HEAD = 0.693145751953125
_LOG2_TAIL = 1.4286068203094173e-06
_SQRT_HALF_BITS = struct.unpack("q", struct.pack("d", math.sqrt(0.5)))[0]
_SHORT_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)

# Chebyshev interpolants by mpmath of (eʳ − 1 − r)/r², and of (2 artanh s − 2s)/s³ in s².
# fmt: off
_EXP = [
    0.5000000000000001, 0.16666666666666669, 0.041666666666624164, 0.008333333333330065,
    0.0013888888917196719, 0.00019841269863040545, 2.4801521322368692e-05, 2.7557268480310024e-06,
    2.7620075879983367e-07, 2.5100375832561234e-08,
]
_LOG = [
    0.666666666666667, 0.39999999999899505, 0.28571428625975487, 0.2222221113479508,
    0.18182889125261723, 0.15331721600556042, 0.14616449685043406,
]
# fmt: on


@dataclass
class Code:
    """A loop under construction."""

    preamble: ir.IRBuilder  # runs once, for values that all rows share
    body: ir.IRBuilder
    active: Any = None  # flags of the lanes whose results the current branch needs


@functools.cache
def constant(value: float, kind: ir.VectorType = FLOATS) -> ir.Constant:
    return ir.Constant(kind, [ir.Constant(kind.element, value)] * WIDTH)


def splat(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    """A vector with ``scalar`` in every lane."""
    empty = ir.Constant(ir.VectorType(scalar.type, WIDTH), ir.Undefined)
    first = builder.insert_element(empty, scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, constant(0, _SHORT_INTEGERS))


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def vector(x: Lanes | float) -> ir.Value:
    return x.ir if isinstance(x, Lanes) else constant(float(x))


def emit(instruction: Callable[..., ir.Value], *operands: Any) -> Any:
    """Append ``instruction(builder, *vectors)``, ahead of the loop if no operand varies by row."""
    if not all(isinstance(x, Lanes | float | int) for x in operands):
        return NotImplemented
    lanes = [x for x in operands if isinstance(x, Lanes)]
    code, shared = lanes[0].code, all(x.shared for x in lanes)
    builder = code.preamble if shared else code.body
    return Lanes(code, instruction(builder, *map(vector, operands)), shared)


def _arithmetic(name: str) -> tuple[Any, Any]:
    def instruction(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        return getattr(builder, name)(a, b, flags=["contract"])  # the one liberty: fused a·b + c

    return lambda a, b: emit(instruction, a, b), lambda a, b: emit(instruction, b, a)


def _comparison(symbol: str) -> Any:
    return lambda a, b: emit(lambda builder, *ab: builder.fcmp_ordered(symbol, *ab), a, b)


def _intrinsic(name: str) -> Any:
    return lambda a: emit(
        lambda builder, x: call(builder, f"llvm.{name}.v{WIDTH}f64", FLOATS, x), a
    )


def horner(x: Any, coefficients: Sequence[Any]) -> Any:
    """The polynomial with these coefficients, lowest order first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


class Lanes:
    """``WIDTH`` numbers, or flags, with the operators and methods of a tensor."""

    __slots__ = ("code", "ir", "shared")

    def __init__(self, code: Code, value: ir.Value, shared: bool = False) -> None:
        self.code, self.ir, self.shared = code, value, shared

    __add__, __radd__ = _arithmetic("fadd")
    __sub__, __rsub__ = _arithmetic("fsub")
    __mul__, __rmul__ = _arithmetic("fmul")
    __truediv__, __rtruediv__ = _arithmetic("fdiv")
    __lt__, __le__, __gt__, __ge__, __eq__ = map(_comparison, ["<", "<=", ">", ">=", "=="])
    __abs__, sqrt, floor = map(_intrinsic, ["fabs", "sqrt", "floor"])

    def __neg__(self) -> Lanes:
        return emit(ir.IRBuilder.fneg, self)

    def __and__(self, other: Lanes) -> Lanes:
        return emit(ir.IRBuilder.and_, self, other)

    def __or__(self, other: Lanes) -> Lanes:
        return emit(ir.IRBuilder.or_, self, other)

    def __invert__(self) -> Lanes:
        return emit(lambda builder, x: builder.xor(x, constant(1, FLAGS)), self)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value with `if`: use `where` or `cases`")

    def select(self, then: Lanes | float, otherwise: Lanes | float) -> Lanes:
        return emit(ir.IRBuilder.select, self, then, otherwise)

    def detach(self) -> Lanes:
        return self

    def polynomial(self, coefficients: Sequence[Any]) -> Lanes:
        # Even and odd terms as two chains, which the processor runs side by side.
        if len(coefficients) < 6:
            return horner(self, coefficients)
        square = self * self
        return horner(square, coefficients[::2]) + self * horner(square, coefficients[1::2])

    def _exp_parts(self) -> tuple[Lanes, Lanes, Lanes]:
        """k, eʳ − 1 and eˣ, where x = k log 2 + r."""

        def factor(builder: ir.IRBuilder, biased: ir.Value, which: int) -> ir.Value:
            bits = builder.bitcast(biased, INTEGERS)
            half = builder.lshr(bits, constant(1, INTEGERS))
            exponent = builder.sub(bits, half) if which else half
            return builder.bitcast(builder.shl(exponent, constant(52, INTEGERS)), FLOATS)

        x = (self > 710).select(710, self)  # inf from there on
        x = (x < -750).select(-750, x)
        # The sum rounds to a whole number, and its low bits are k plus twice the exponent's bias.
        biased = x * (1 / math.log(2)) + (2.0**52 + 2046)
        k = biased - (2.0**52 + 2046)
        r = x - k * _LOG2_HEAD - k * _LOG2_TAIL
        excess = r + r * r * r.polynomial(_EXP)
        # 2ᵏ in two factors, each of them a normal number.
        first, second = (emit(functools.partial(factor, which=i), biased) for i in (0, 1))
        return k, excess, (first + first * excess) * second

    def exp(self) -> Lanes:
        return self._exp_parts()[2]

    def expm1(self) -> Lanes:
        k, excess, value = self._exp_parts()
        return (k == 0).select(excess, value - 1)

    def log(self, excess: Lanes | None = None) -> Lanes:
        """The logarithm; ``excess`` is x − 1, where the caller knows it to more digits."""

        def exponent(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
            bits = builder.sub(builder.bitcast(x, INTEGERS), constant(_SQRT_HALF_BITS, INTEGERS))
            return builder.ashr(bits, constant(52, INTEGERS))

        def mantissa(builder: ir.IRBuilder, x: ir.Value, k: ir.Value) -> ir.Value:
            bits = builder.sub(builder.bitcast(x, INTEGERS), builder.shl(k, constant(52, INTEGERS)))
            return builder.bitcast(bits, FLOATS)

        def as_float(builder: ir.IRBuilder, k: ir.Value) -> ir.Value:  # k + 1.5·2⁵²
            return builder.bitcast(builder.add(k, constant(0x4338 << 48, INTEGERS)), FLOATS)

        # x = 2ᵏ(1 + f) with 1 + f in [√½, √2), and log(1 + f) = 2 artanh(f / (2 + f)).
        subnormal = self < 2.0**-1022
        x = subnormal.select(self * 2.0**54, self)
        bits = emit(exponent, x)
        f = emit(mantissa, x, bits) - 1
        k = emit(as_float, bits) - subnormal.select(1.5 * 2.0**52 + 54, 1.5 * 2.0**52)
        if excess is not None:
            f = (k == 0).select(excess, f)
        s = f / (2 + f)
        square = s * s
        tail = square * square.polynomial(_LOG)
        value = k * math.log(2) + (f - s * (f - tail))
        value = (self < math.inf).select(value, self)
        return (self > 0).select(value, (self == 0).select(-math.inf, math.nan))

    def log1p(self) -> Lanes:
        return (1 + self).log(self)
