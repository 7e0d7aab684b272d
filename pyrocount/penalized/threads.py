"""Running the parts of a compiled loop on torch's threads, from compiled code."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba.core import cgutils, types

from pyrocount.numerics.simd.kernel import cached, intrinsic
from pyrocount.numerics.simd.launch import torch_parallel_for
from pyrocount.penalized.columns import OPTIONS

MAX_PARTS = 16
"""Work is cut into parts by its size alone, so that the number of threads changes no sum."""

task = cached(numba.cfunc, types.void(types.int64, types.int64, types.voidptr), **OPTIONS)
"""Compiles ``function(first_part, last_part, arguments)``, which starts with `unpack`."""


class Team(NamedTuple):
    """The C addresses of torch's parallel loop and of a task, and the parts that a thread takes."""

    launcher: int
    task: int
    grain: int

    @classmethod
    def of(cls, compiled: Any) -> Team:
        launcher = ctypes.cast(torch_parallel_for, ctypes.c_void_p).value or 0
        return cls(launcher, compiled.address, 1)


TEAM = numba.typeof(Team(0, 0, 0))


@intrinsic
def run_parts(_: Any, team: Any, n_parts: Any, kind: Any, arguments: Any) -> Any:
    """Run the team's task on every part. `arguments` are cast to `kind`, which it unpacks."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        launcher, function, grain = cgutils.unpack_tuple(builder, values[0])
        pointer = builder.bitcast(cgutils.alloca_once_value(builder, values[3]), cgutils.voidptr_t)
        args = [grain.type(0), values[1], grain, builder.inttoptr(function, pointer.type), pointer]
        kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args]).as_pointer()
        builder.call(builder.inttoptr(launcher, kind), args)
        return context.get_dummy_value()

    return types.none(team, types.int64, kind, kind.instance_type), codegen


@intrinsic
def unpack(_: Any, pointer: Any, kind: Any) -> Any:
    """The `arguments` of `run_parts`, given their numba type."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        value_type = context.get_value_type(kind.instance_type)
        return builder.load(builder.bitcast(values[0], value_type.as_pointer()))

    return kind.instance_type(pointer, kind), codegen
