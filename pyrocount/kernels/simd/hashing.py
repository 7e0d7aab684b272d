"""Random numbers for a compiled loop, as a hash of a seed, the row and a counter.

No state passes between rows, so neither blocks nor threads change the draws.

Reference: G. L. Steele, D. Lea and C. H. Flood, *Fast splittable pseudorandom number generators*
(2014), with D. Stafford's constants: SplitMix64.
"""

from __future__ import annotations

from llvmlite import ir

from pyrocount.kernels.simd.lanes import FLOATS, INTEGERS, Lanes, constant, emit

SEEDS = 2**52
"""Seeds, rows and counters are whole numbers below this."""


def split(key: Lanes | None, index: Lanes | float) -> Lanes:
    """Number ``index`` of the stream ``key``: 64 random bits, which are a key in turn."""

    def mix(builder: ir.IRBuilder, shifted: ir.Value, *key: ir.Value) -> ir.Value:
        x = builder.mul(builder.bitcast(shifted, INTEGERS), constant(0x9E3779B97F4A7C15, INTEGERS))
        x = builder.add(x, *key) if key else x
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            x = builder.xor(x, builder.lshr(x, constant(shift, INTEGERS)))
            x = builder.mul(x, constant(factor, INTEGERS))
        return x

    # The low bits of the sum are the index as an integer.
    return emit(mix, index + float(SEEDS), *([] if key is None else [key]))


def uniform(bits: Lanes) -> Lanes:
    """The middle of one of 2⁵² equal parts of (0, 1)."""

    def from_one_to_two(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
        mantissa = builder.lshr(x, constant(12, INTEGERS))
        return builder.bitcast(builder.or_(mantissa, constant(1023 << 52, INTEGERS)), FLOATS)

    return emit(from_one_to_two, bits) - (1 - 2.0**-53)
