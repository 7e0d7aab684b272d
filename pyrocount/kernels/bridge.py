"""Evaluates a formula on tensors, with derivatives of any order in every mode that torch has.

On the CPU that is the compiled loop, whose derivatives are again compiled loops. On any other
device it is the formula itself, as torch ops.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pyrocount.kernels import torch_private
from pyrocount.kernels.ops import FORMULAS, Formula
from pyrocount.kernels.simd.jets import Key
from pyrocount.kernels.simd.launch import CPU, PLAIN_PYTHON, broadcast_shape, launch

COMPILED_DEVICES = {"cpu"}
FLOAT32_DEVICES = {"mps"}

_PLAIN = {Tensor, torch.nn.Parameter, *PLAIN_PYTHON}


def result_type(args: Iterable[Any]) -> tuple[torch.dtype, torch.device]:
    """The promoted floating dtype of the tensors among ``args``, float32 at least; their device."""
    dtype, device = None, None
    for x in args:
        if type(x) not in PLAIN_PYTHON:
            if dtype is not torch.float64 and (own := x.dtype).is_floating_point:
                dtype = own if own is torch.float64 else torch.float32
            if not x.is_cpu:
                device = x.device
            elif device is None:
                device = CPU
    return dtype or torch.get_default_dtype(), device or torch.empty(()).device


def working_dtype(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type in FLOAT32_DEVICES else torch.float64


def evaluate(
    formula: Formula, *args: Any, total: bool = False, dtype: torch.dtype | None = None
) -> Tensor:
    """``formula(*args)`` elementwise, or with ``total`` its sum.

    An argument is a tensor, a float, or an option: ``None``, a boolean or a string.
    """
    promoted, device = result_type(args)
    if device.type in COMPILED_DEVICES and not (torch.compiler.is_compiling() and _transformed()):
        return _derivative(formula, (), total, dtype or promoted, args)
    value = _by_torch(formula, args, device)
    return (value.sum() if total else value).to(dtype or promoted)


def evaluate_constant(formula: Formula, *args: Any) -> Tensor:
    """``formula(*args)``, for a formula without derivatives: asking for one raises."""
    dtype, device = result_type(args)
    request = formula, (), False, dtype
    if _transformed():
        return _Constant.apply(request, *_distinct(args))
    if device.type in COMPILED_DEVICES and is_eager() and not _needs_grad(args):
        return _run(formula, args, ((),), (), dtype)[0]
    if not (torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in args)):
        return _run_as_op(formula, args, ((),), (), dtype)[0]
    return _TraceableConstant.apply(request, *_distinct(args))


def is_eager() -> bool:
    """Whether nothing is recording a graph, so that Python may look at a tensor's values."""
    return not (
        torch.compiler.is_compiling()
        or torch_private.dispatch_depth()
        or torch_private.is_jit_tracing()
    )


def _by_torch(formula: Formula, args: Sequence[Any], device: torch.device) -> Tensor:
    work = working_dtype(device)
    value = formula(*[_as_tensor(x, work, device) for x in args])
    return _as_tensor(value, work, device).expand(broadcast_shape(args))


def _as_tensor(x: Any, dtype: torch.dtype, device: torch.device) -> Any:
    if isinstance(x, float):
        return torch.scalar_tensor(x, dtype=dtype, device=device)
    return x.to(device, dtype) if isinstance(x, Tensor) else x


def _transformed() -> bool:
    return torch_private.in_functorch() or torch_private.in_forward_mode()


def _needs_grad(args: Sequence[Any]) -> bool:
    return torch_private.any_requires_grad(*args) and torch.is_grad_enabled()


def _derivative(
    formula: Formula, key: Key, total: bool, dtype: torch.dtype, args: Sequence[Any]
) -> Tensor:
    if torch.compiler.is_exporting():  # it would keep the function's forward alone
        return _run_as_op(formula, args, (key,), (key,) if total else (), dtype)[0]
    if torch.compiler.is_compiling():
        return _OnePass.apply((formula, key, total, dtype), *_distinct(args))
    if _transformed():
        value = _Transformable.apply((formula, key, False, dtype), *args)
        return value.sum() if total else value
    if _needs_grad(args) or torch_private.is_jit_tracing():
        return _apply_one_pass((formula, key, total, dtype), *args)
    return _run(formula, args, (key,), (key,) if total else (), dtype)[0]


def _distinct(args: Sequence[Any]) -> list[Any]:
    """The compiler refuses a function that is given the same tensor twice."""
    return [x.view_as(x) if isinstance(x, Tensor) else x for x in args]


def _higher(key: Key, position: int) -> Key:
    return tuple(sorted((*key, position)))


def _remember(ctx: Any, request: tuple, args: Sequence[Any], *slopes: Tensor) -> list[Tensor]:
    """Keep the options on ``ctx``, and return the tensors to save."""
    options, tensors = list(args), list(slopes)
    for i, x in enumerate(args):
        if type(x) not in PLAIN_PYTHON:
            options[i] = ...
            tensors.append(x)
    ctx.request, ctx.options = request, options
    return tensors


def _recompute(ctx: Any, tensors: Sequence[Tensor], position: int) -> Tensor:
    """The derivative in one argument, itself differentiable."""
    (formula, key, _, dtype), saved = ctx.request, iter(tensors)
    args = [next(saved) if x is ... else x for x in ctx.options]
    return _derivative(formula, _higher(key, position), False, dtype, args)


def _chain(grad: Tensor, slope: Tensor, plain: bool) -> Tensor:
    """grad × slope, in which a masked row counts for 0 even if its slope overflowed."""
    if plain and not any(grad.stride()):  # one number for all rows, as from a sum
        last_use = not torch_private.graph_is_kept()
        return slope if last_use and not grad.ndim and grad.item() == 1 else grad * slope
    product = grad * slope
    return product if plain and not math.isnan(product.sum()) else product.where(grad != 0, 0.0)


class _OnePass(torch.autograd.Function):
    """The value and the derivatives that backward will need, from one pass over the rows."""

    @staticmethod
    def forward(ctx: Any, request: tuple, *args: Any) -> Tensor:
        formula, key, total, dtype = request
        wanted = []
        keys: tuple[Key, ...] = (key,)
        summed = keys if total else ()
        for i, needed in enumerate(ctx.needs_input_grad, -1):
            if needed:
                wanted.append(i)
                keys += (_higher(key, i) if key else (i,),)
                summed += ((i,),) if total and not args[i].ndim else ()
        value, *slopes = _run(formula, args, keys, summed, dtype)
        if wanted:
            ctx.wanted = wanted
            ctx.save_for_backward(*_remember(ctx, request, args, *slopes))
        return value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        grads: list[Tensor | None] = [None] * (1 + len(ctx.options))
        saved, again = ctx.saved_tensors, torch.is_grad_enabled()
        plain = is_eager() and type(grad) is Tensor and torch_private.has_storage(grad)
        for i, slope in zip(ctx.wanted, saved, strict=False):
            # A saved slope is a constant, and would make the second derivative zero.
            if again:
                grads[1 + i] = grad * _recompute(ctx, saved[len(ctx.wanted) :], i)
            else:
                grads[1 + i] = _chain(grad, slope, plain)
        return tuple(grads)  # autograd sums each over the dimensions that were broadcast


# `Function.apply` without its Python preamble, which is a tenth of a small call.
_apply_one_pass = super(torch.autograd.Function, _OnePass).apply


class _Transformable(torch.autograd.Function):
    """For ``torch.func`` and forward mode, where derivatives are asked for one at a time."""

    @staticmethod
    def forward(request: tuple, *args: Any) -> Tensor:
        formula, key, _, dtype = request
        return _run(formula, args, (key,), (), dtype)[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        tensors = _remember(ctx, inputs[0], inputs[1:])
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple:
        return tuple(
            grad * _recompute(ctx, ctx.saved_tensors, i - 1)
            if needed and grad is not None
            else None
            for i, needed in enumerate(ctx.needs_input_grad)
        )

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Tensor:
        primals = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
        with torch_private.set_forward_grad(True):  # or an outer jvp would see a constant
            parts = [
                t * _recompute(ctx, primals, i) for i, t in enumerate(tangents) if t is not None
            ]
            return functools.reduce(torch.add, parts)

    @staticmethod
    def vmap(info: Any, dims: tuple, request: tuple, *args: Any) -> tuple[Tensor, int]:
        formula, key, total, dtype = request
        return _derivative(formula, key, total, dtype, _batch_first(args, dims[1:])), 0


def _batch_first(args: Sequence[Any], dims: Sequence[int | None]) -> list[Any]:
    """Put the mapped dimension ahead of all that the arguments broadcast over."""
    pairs = list(zip(args, dims, strict=True))
    ndim = max(x.ndim - (dim is not None) for x, dim in pairs if isinstance(x, Tensor))
    return [
        x if dim is None else x.movedim(dim, 0)[(slice(None), *[None] * (ndim + 1 - x.ndim))]
        for x, dim in pairs
    ]


_NO_GRADIENT = "Quantiles have no gradient: take them under torch.no_grad(), or detach them."


class _TraceableConstant(torch.autograd.Function):
    """The compiler cannot trace a function that has a ``jvp``, so that is left to a subclass."""

    @staticmethod
    def forward(request: tuple, *args: Any) -> Tensor:
        args = tuple(x.detach() if isinstance(x, Tensor) else x for x in args)
        return _run_as_op(request[0], args, ((),), (), request[3])[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.shapes = [x.shape if isinstance(x, Tensor) else None for x in inputs]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        refused = torch.ops.pyrocount.refuse(grad.detach())  # raises when run, not when traced
        return tuple([None if shape is None else refused.expand(shape) for shape in ctx.shapes])


class _Constant(_TraceableConstant):
    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        raise NotImplementedError(_NO_GRADIENT)

    @staticmethod
    def vmap(info: Any, dims: tuple, request: tuple, *args: Any) -> tuple[Tensor, int]:
        return evaluate_constant(request[0], *_batch_first(args, dims[1:])), 0


@torch.library.custom_op("pyrocount::refuse", mutates_args=())
def _refuse(grad: Tensor) -> Tensor:
    if grad.any():  # a compiled graph sends zeros to the outputs that nobody differentiates
        raise NotImplementedError(_NO_GRADIENT)
    return grad.new_zeros(())


_refuse.register_fake(lambda grad: grad.new_empty(()))


def _run(
    formula: Formula,
    args: Sequence[Any],
    keys: tuple[Key, ...],
    summed: tuple[Key, ...],
    dtype: torch.dtype,
) -> list[Tensor]:
    """Launch the loop; under a tracer, which would record its result as a constant, as an op."""
    traced = torch.compiler.is_compiling() or torch_private.dispatch_depth()
    if not traced and _PLAIN.issuperset(map(type, args)):
        return launch(formula, args, keys, summed, dtype)
    return _run_as_op(formula, args, keys, summed, dtype)


def _run_as_op(
    formula: Formula,
    args: Sequence[Any],
    keys: tuple[Key, ...],
    summed: tuple[Key, ...],
    dtype: torch.dtype,
) -> list[Tensor]:
    if not torch.compiler.is_compiling() and (recorder := torch_private.own_mode()):
        return recorder.launch(formula, args, keys, summed, dtype)
    values = [_as_tensor(x, torch.float64, CPU) if isinstance(x, float) else x for x in args]
    options = ",".join(["" if isinstance(x, Tensor) else str(x) for x in values])
    derivatives = ",".join([" ".join([str(i) for i in key]) for key in keys])
    tensors = [x for x in values if isinstance(x, Tensor)]
    sums = "".join(["+" if key in summed else "." for key in keys])
    return torch.ops.pyrocount.launch(formula.__name__, options, tensors, derivatives, sums, dtype)


def _parse(options: str, tensors: Sequence[Tensor], derivatives: str) -> tuple[list, tuple]:
    """The op's arguments as those of its formula, and the keys of its outputs."""
    literals, rest = {"None": None, "True": True, "False": False}, iter(tensors)
    args = [literals.get(word, word) if word else next(rest) for word in options.split(",")]
    return args, tuple(tuple(map(int, key.split())) for key in derivatives.split(","))


@torch.library.custom_op("pyrocount::launch", mutates_args=())
def _launch_op(
    name: str,
    options: str,
    tensors: list[Tensor],
    derivatives: str,
    sums: str,
    dtype: torch.dtype,
) -> list[Tensor]:
    args, keys = _parse(options, tensors, derivatives)
    summed = tuple(key for key, is_sum in zip(keys, sums, strict=True) if is_sum == "+")
    if (device := result_type(tensors)[1]).type in COMPILED_DEVICES:
        return launch(FORMULAS[name], args, keys, summed, dtype)
    return [_by_torch(FORMULAS[name], args, device).to(dtype).contiguous()]  # no derivatives there


@_launch_op.register_fake
def _(
    name: str,
    options: str,
    tensors: list[Tensor],
    derivatives: str,
    sums: str,
    dtype: torch.dtype,
) -> list[Tensor]:
    shape, device = broadcast_shape(tensors), result_type(tensors)[1]
    return [torch.empty(() if x == "+" else shape, dtype=dtype, device=device) for x in sums]


def _remember_launch(ctx: Any, inputs: tuple, output: list[Tensor]) -> None:
    ctx.name, ctx.options, tensors, ctx.derivatives, _, ctx.dtype = inputs
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)


def _launch_backward(ctx: Any, grads: list[Tensor | None]) -> tuple:
    """For an exported graph, which holds the bare op."""
    args, keys = _parse(ctx.options, ctx.saved_tensors, ctx.derivatives)

    def total(position: int) -> Tensor | None:
        parts = [
            _chain(
                grad,
                _derivative(FORMULAS[ctx.name], _higher(key, position), False, ctx.dtype, args),
                False,
            )
            for key, grad in zip(keys, grads, strict=True)
            if grad is not None
        ]
        return functools.reduce(torch.add, parts) if parts else None

    slopes = [
        total(i) if x.requires_grad else None for i, x in enumerate(args) if isinstance(x, Tensor)
    ]
    return None, None, slopes, None, None, None


_launch_op.register_autograd(_launch_backward, setup_context=_remember_launch)
