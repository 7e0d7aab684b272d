"""Every use that the package makes of torch's private names: check these when torch is upgraded."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

LIBRARY = torch._C.__file__
"""The extension module, through which torch's C interface can be reached."""

any_requires_grad = torch._C._any_requires_grad
dispatch_depth = torch._C._len_torch_dispatch_stack
graph_is_kept = torch._C._autograd._get_current_graph_task_keep_graph
has_storage = torch._C._has_storage
in_functorch = torch._C._are_functorch_transforms_active
is_all_true = torch._is_all_true
is_jit_tracing = torch._C._is_tracing
is_zero_tensor = Tensor._is_zerotensor
set_forward_grad = forward_ad._set_fwd_grad_enabled
standard_gamma = torch._standard_gamma
without_function_modes = torch._C.DisableTorchFunction
without_top_mode = _python_dispatch._pop_mode_temporarily


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


class DispatchMode(_python_dispatch.TorchDispatchMode):
    """Sees each ATen operation. Its parent would import dynamo, which takes seconds."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


def own_mode() -> Any:
    """The innermost mode of this thread, if it is a :class:`DispatchMode`."""
    mode = _python_dispatch._get_current_dispatch_mode()
    return mode if isinstance(mode, DispatchMode) else None


@functools.cache
def argument_names(operation: Any) -> tuple[str, ...]:
    return tuple(argument.name for argument in operation._schema.arguments)


@functools.cache
def is_mutating(operation: Any) -> bool:
    return operation._schema.is_mutable


@functools.cache
def factors_transpose(operation: str) -> bool:
    """Whether ``"solve"`` or ``"slogdet"`` keeps the LU factors of a C-ordered transpose."""
    a = torch.tensor([[4.0, 1.0], [0.0, 2.0]], device="cpu")
    factors = (
        torch._linalg_solve_ex(a, a)[1] if operation == "solve" else torch._linalg_slogdet(a)[2]
    )
    return not factors[0, 1]
