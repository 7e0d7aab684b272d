"""How the solver is compiled, and how its compiled code starts tasks on torch's threads.

A task is called by its address. So it is compiled only once it is needed, and its callers do not
compile it again.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba.core import cgutils, types

from pyrocount.kernels.compiling import BARE, OPTIONS, cached, intrinsic
from pyrocount.kernels.threads import torch_parallel_for

# No loop of the solver allocates, so none needs numba's reference counts, which cost as much
# as a short dot product.
_OPTIONS = OPTIONS | {"_nrt": False}
jit = cached(numba.njit, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
inline = numba.njit(forceinline=True, **OPTIONS, **BARE)
"""For a helper that is called for each column: passing it tuples of arrays would take longer."""
pasted = numba.njit(inline="always")
"""For a large helper with one caller, which then compiles it once and not twice."""

INDICES, VECTOR, MATRIX = types.int64[::1], types.float64[::1], types.float64[:, ::1]

MAX_PARTS = 16
"""Work is cut into parts by its size alone, so that the number of threads changes no sum."""


class Task(NamedTuple):
    """The C addresses of torch's parallel loop and of a function, and the parts a thread takes."""

    launcher: int = 0
    function: int = 0
    grain: int = MAX_PARTS


_LAUNCHER = ctypes.cast(torch_parallel_for, ctypes.c_void_p).value or 0


def task(kind: Any) -> Callable[[Callable[[int, int, Any], None]], Callable[..., Task]]:
    """Decorates ``function(first_part, last_part, pointer)``, where ``pointer[0]`` is a `kind`.

    Call the result, with whether it may use threads, to compile it and get its `Task`.
    """
    signature = types.void(types.int64, types.int64, types.CPointer(kind))

    def decorate(function: Callable[[int, int, Any], None]) -> Callable[..., Task]:
        compiled = functools.cache(lambda: cached(numba.cfunc, signature, **_OPTIONS)(function))
        return lambda threaded=False: Task(
            _LAUNCHER, compiled().address, 1 if threaded else MAX_PARTS
        )

    return decorate


@intrinsic
def run(_: Any, task: Any, n_parts: Any, kind: Any, arguments: Any) -> Any:
    """In numba code: run every part of a task, on `arguments` cast to its `kind`."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        launcher, function, grain = cgutils.unpack_tuple(builder, values[0])
        pointer = builder.bitcast(cgutils.alloca_once_value(builder, values[3]), cgutils.voidptr_t)
        args = [grain.type(0), values[1], grain, builder.inttoptr(function, pointer.type), pointer]
        kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args]).as_pointer()
        builder.call(builder.inttoptr(launcher, kind), args)
        return context.get_dummy_value()

    return types.none(task, types.int64, kind, kind.instance_type), codegen
