import ctypes
import platform

import numba
import pytest
from llvmlite import ir
from numba import types

from pyrocount.kernels.compiling import cached, intrinsic


@intrinsic
def store_from_r11(_, rows, out):
    """Holds ``rows`` in r11 past a branch, and only then uses more than a page of the stack."""

    def codegen(context, builder, signature, values):
        rows, out = values
        with builder.goto_entry_block():
            frame = builder.alloca(ir.ArrayType(rows.type, 2048))
        held = builder.asm(ir.FunctionType(rows.type, [rows.type]), "", "={r11},0", [rows], False)
        with builder.if_then(builder.icmp_signed(">", held, rows.type(0))):
            builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], True)  # keeps the branch
        builder.asm(ir.FunctionType(ir.VoidType(), [frame.type]), "", "r", [frame], True)
        builder.store(held, out)
        return context.get_dummy_value()

    return types.none(rows, out), codegen


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names an x86 register")
def test_a_large_stack_frame_overwrites_no_register():
    """On Windows it does if LLVM shrink-wraps the prologue, as it did NB2's loop with AVX-512."""

    @cached(numba.cfunc, types.void(types.int64, types.CPointer(types.int64)))
    def loop(rows, out):
        store_from_r11(rows, out)

    out = ctypes.c_int64()
    loop.ctypes(7, ctypes.byref(out))
    assert out.value == 7
