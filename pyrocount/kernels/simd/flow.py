"""Branches, loops and tables over ``Lanes``. A block runs while any lane still needs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from pyrocount.kernels.simd.jets import Jet, select, terms
from pyrocount.kernels.simd.lanes import FLOATS, WIDTH, Code, Lanes, constant, splat, vector

RAMP = ir.Constant(FLOATS, [float(lane) for lane in range(WIDTH)])


def _map(function: Callable[[Any], Any], x: Any) -> Any:
    """Apply to every ``Lanes`` in a value, a jet or a tuple of them."""
    if isinstance(x, tuple):
        return tuple(_map(function, item) for item in x)
    if isinstance(x, Jet):
        return Jet({key: _map(function, term) for key, term in x.terms.items()}, x.kept)
    return function(x) if isinstance(x, Lanes) else x


def _any(flags: Lanes) -> ir.Value:
    builder, bits = flags.code.body, ir.IntType(WIDTH)
    return builder.icmp_unsigned("!=", builder.bitcast(flags.ir, bits), bits(0))


@contextmanager
def _only(flags: Lanes) -> Iterator[None]:
    outer, flags.code.active = flags.code.active, flags
    yield
    flags.code.active = outer


def _code(args: Sequence[Any]) -> Code:
    return next(x.detach().code for x in args if isinstance(x, Lanes | Jet))


def guarded(condition: Lanes, function: Callable[..., Any], *args: Any) -> Any:
    """``function(*args)``, skipped if no lane meets the condition. Other lanes hold junk."""
    code, wanted = condition.code, condition & condition.code.active
    before = code.body.block
    with code.body.if_then(_any(wanted)), _only(wanted):
        result = function(*args)
        inside = code.body.block

    def merge(x: Lanes) -> Lanes:
        if x.shared:
            return x
        phi = code.body.phi(x.ir.type)
        phi.add_incoming(x.ir, inside)
        phi.add_incoming(constant(0, x.ir.type), before)
        return Lanes(code, phi)

    return _map(merge, result)


def iterate(
    step: Callable[..., Any], limit: int, state: tuple, args: tuple, found: tuple = ()
) -> tuple:
    """Run ``state, more = step(k, state, *args)``; each lane keeps the state that it stops in.

    The state carries the derivatives in the variables of ``args``. If the step closes over others,
    they are ``found`` in its result, and the loop is written again; the compiler drops the first.
    """
    code = _code(state + args)
    builder = code.body
    jets = [x for x in state + args + found if isinstance(x, Jet)]
    variables = {position for jet in jets for key in jet.terms for position in key}
    keys = sorted(key for key in jets[0].kept if variables >= set(key)) if jets else [()]

    before, top = builder.block, builder.append_basic_block("step")
    builder.branch(top)
    builder.position_at_end(top)

    def carried(initial: ir.Value) -> Lanes:
        phi = builder.phi(initial.type)
        phi.add_incoming(initial, before)
        return Lanes(code, phi)

    count, running = carried(cgutils.intp_t(0)).ir, carried(code.active.ir)
    old = [{key: carried(vector(terms(x).get(key, 0.0))) for key in keys} for x in state]
    current = tuple(Jet(slots, jets[0].kept) if jets else slots[()] for slots in old)
    with _only(running):
        k = Lanes(code, splat(builder, builder.sitofp(count, ir.DoubleType())))
        updated, more = step(k, current, *args)
    final = tuple(select(running, new, x) for new, x in zip(updated, current, strict=True))
    more, following = more & running, builder.add(count, count.type(1))

    count.add_incoming(following, builder.block)
    running.ir.add_incoming(more.ir, builder.block)
    for slots, x in zip(old, final, strict=True):
        for key, slot in slots.items():
            slot.ir.add_incoming(terms(x)[key].ir, builder.block)
    after = builder.append_basic_block("stepped")
    below_limit = builder.icmp_signed("<", following, count.type(limit))
    builder.cbranch(builder.and_(_any(more), below_limit), top, after)
    builder.position_at_end(after)
    if any(key not in keys for x in final for key in terms(x)):
        return iterate(step, limit, state, args, found + final)
    return final


def tabulate(entry: Callable[..., Any], size: int, *shared: Any) -> Callable[[Lanes], Any]:
    """Compute ``entry(k, *shared)`` for k < size ahead of the loop, and return its look-up.

    The look-up takes the counter of :func:`iterate`.
    """
    code = _code(shared)
    builder, body = code.preamble, code.body
    code.body = builder
    chunks = size // WIDTH
    top, before = builder.append_basic_block("table"), builder.block
    builder.branch(top)
    builder.position_at_end(top)
    chunk = builder.phi(cgutils.intp_t)
    start = builder.sitofp(builder.mul(chunk, chunk.type(WIDTH)), ir.DoubleType())
    k = Lanes(code, builder.fadd(splat(builder, start), RAMP))
    with _only(k >= 0):
        value = entry(k, *shared)

    def store(x: Lanes) -> Lanes:
        column = cgutils.alloca_once(builder, FLOATS, size=chunks)
        builder.store(x.ir, builder.gep(column, [chunk]))
        return Lanes(code, builder.bitcast(column, ir.DoubleType().as_pointer()))

    columns = _map(store, value)
    following, after = builder.add(chunk, chunk.type(1)), builder.append_basic_block("tabled")
    chunk.add_incoming(chunk.type(0), before)
    chunk.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, chunk.type(chunks)), top, after)
    builder.position_at_end(after)
    code.body = body

    return lambda k: _map(lambda column: _entry(column.ir, k), columns)


def look_up(values: Sequence[float], k: Lanes) -> Lanes:
    """``values[k]``, for the counter of :func:`iterate`."""
    body, double = k.code.body, ir.DoubleType()
    array = ir.Constant(ir.ArrayType(double, len(values)), list(values))
    table = cgutils.global_constant(body, body.module.get_unique_name("values"), array)
    return _entry(body.bitcast(table, double.as_pointer()), k)


def _entry(column: ir.Value, k: Lanes) -> Lanes:
    body = k.code.body
    index = body.fptosi(body.extract_element(k.ir, cgutils.int32_t(0)), cgutils.intp_t)
    return Lanes(k.code, splat(body, body.load(body.gep(column, [index]))))
