"""Turns a graph into a program: drops what no output needs, and gives each buffer its place."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from pyrocount.kernels.addresses import Packed
from pyrocount.kernels.tape.blocking import in_blocks
from pyrocount.kernels.tape.graph import MAX_NUMBERS, SHIFT, Graph, Instruction, TooLarge
from pyrocount.kernels.tape.loops import Code
from pyrocount.kernels.tape.machine import CALL_WORDS, FIELDS, PROGRAM

_LINE = 8  # doubles in a cache line
_POSITIONS = [3, 4, 7, 10]  # the fields of an instruction that are positions


def needed(instructions: list[Instruction], kept: set[int]) -> list[Instruction]:
    """Those of the instructions that the ``kept`` buffers need, and the requirements."""
    wanted, found = set(kept), []
    for instruction in reversed(instructions):
        if instruction.code == Code.REQUIRE or not wanted.isdisjoint(instruction.writes):
            wanted.update(instruction.reads)
            found.append(instruction)
    return found[::-1]


def link(graph: Graph, outputs: np.ndarray) -> tuple[Packed, list[Instruction], int]:
    """The program for :func:`~.machine.replay`, its instructions, and its scratch's size."""
    kept = set(np.unique(outputs >> SHIFT).tolist())
    instructions = in_blocks(graph, needed(graph.instructions, kept), kept)
    starts, size = _place_scratch(graph, instructions, kept)
    used = kept.union(*[instruction.reads for instruction in instructions])
    constants = _place_constants(graph, {buffer for buffer in used if buffer < 0}, starts)

    def place(positions: np.ndarray) -> np.ndarray:
        return starts[positions >> SHIFT] + (positions & (1 << SHIFT) - 1)

    rows, tables, length, words = [], [np.zeros(1, np.int64)], 1, CALL_WORDS
    for code, *shape, out, operands, _, _, table, places, count in instructions:
        row = [code, *shape, out, *[field for operand in operands for field in operand]]
        row += [0] * (FIELDS - len(row))
        if table is not None:
            row[-2:] = length, count
            tables.append(table.copy())
            tables[-1][places] = place(table[places])
            length += len(table)
            words = max(words, count) if code == Code.KERNEL else words
        rows.append(row)
    fields = np.array(rows, np.int64).reshape(-1, FIELDS)
    fields[:, _POSITIONS] = place(fields[:, _POSITIONS])
    end = constants.ctypes.data + constants.nbytes
    state = fields, np.concatenate(tables), place(outputs), end, graph.sizes[1], size, words
    return Packed(state, PROGRAM, (constants, graph.owns)), instructions, size


def _place_scratch(
    graph: Graph, instructions: list[Instruction], kept: set[int]
) -> tuple[np.ndarray, int]:
    """A buffer takes over the latest free one of its size, which is likeliest to be in cache."""
    starts, end = {1: 0}, graph.sizes[1]
    free: dict[int, list[int]] = defaultdict(list)
    last = {buffer: i for i, x in enumerate(instructions) for buffer in (*x.reads, *x.writes)}
    for i, instruction in enumerate(instructions):
        for buffer in instruction.writes:
            size = graph.sizes[buffer]
            if buffer not in starts and free[size]:
                starts[buffer] = free[size].pop()
            elif buffer not in starts:
                starts[buffer] = end + (-end % _LINE if size >= _LINE else 0)
                end = starts[buffer] + size
        for buffer in {*instruction.reads, *instruction.writes} - kept:
            if buffer > 0 and last[buffer] == i:
                free[graph.sizes[buffer]].append(starts[buffer])
    if end > MAX_NUMBERS:
        raise TooLarge(f"{end:,} numbers at once")
    table = np.zeros(len(graph.sizes) + len(graph.constants), np.int64)
    table[list(starts)] = list(starts.values())
    return table, end


def _place_constants(graph: Graph, used: set[int], starts: np.ndarray) -> np.ndarray:
    """The constants in one array, which ends with the zero. Fills in their ``starts``."""
    parts = {at >> SHIFT: np.frombuffer(key) for key, at in graph.constants.items()}
    starts[0] = start = -1
    for buffer in used:
        start -= len(parts[buffer])
        starts[buffer] = start = start - (start % _LINE if len(parts[buffer]) >= _LINE else 0)
    memory = np.zeros(_LINE - start)
    memory = memory[: len(memory) - (memory.ctypes.data + memory.nbytes) // 8 % _LINE]
    for buffer in used:
        memory[starts[buffer] :][: len(parts[buffer])] = parts[buffer]
    return memory
