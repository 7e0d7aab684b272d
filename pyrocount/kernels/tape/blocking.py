"""Runs chains of instructions on long vectors block by block, so that they stay in cache."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pyrocount.kernels.tape.graph import SHIFT, Graph, Instruction
from pyrocount.kernels.tape.loops import ELEMENTWISE, Code

_BLOCK, _MOST_BLOCKS = 1024, 256
_SHORTEST = 8 * _BLOCK


def in_blocks(graph: Graph, instructions: list[Instruction], kept: set[int]) -> list[Instruction]:
    """Instructions with the same results. The buffers in ``kept`` are wanted at the end."""
    readers = Counter(buffer for instruction in instructions for buffer in instruction.reads)
    readers.update(kept)
    done: list[Instruction] = []
    chain = _Chain(graph)
    for instruction in instructions:
        if not _can_be_cut(graph, instruction):
            chain.pass_by(instruction, done)
            continue
        if not chain.takes(instruction):
            done += chain.cut(readers)
            chain = _Chain(graph)
        chain.append(instruction)
    return done + chain.cut(readers)


def _can_be_cut(graph: Graph, instruction: Instruction) -> bool:
    code, rows, columns = instruction[:3]
    if columns < _SHORTEST:
        return False
    if code == Code.KERNEL:  # unless it sums; its first buffer is only for what it returns
        return rows == 1 and all(graph.sizes[out] == columns for out in instruction.writes[1:])
    return code in (Code.DOT, Code.COMBINE) or (code in ELEMENTWISE and rows == 1)


def _pointers(instruction: Instruction) -> list[tuple[int, bool]]:
    """The position of each operand, and whether it moves along the vector."""
    if instruction.table is not None:
        return [
            (int(instruction.table[i]), bool(instruction.table[i + 1])) for i in instruction.places
        ]
    pointers = [(position, bool(step)) for position, _, step in instruction.operands]
    return [pointers[0], (pointers[1][0], False)] if instruction.code == Code.COMBINE else pointers


class _Chain:
    """Instructions in which an element depends only on the same element of the others' results."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._members: list[Instruction] = []
        self._later: list[Instruction] = []
        self._vectors: set[int] = set()
        self._late: set[int] = set()  # buffers that are complete only after the last block

    def pass_by(self, instruction: Instruction, earlier: list[Instruction]) -> None:
        """Put another instruction ahead of the chain, or after it if it needs its results."""
        if any(buffer in self._late or buffer in self._vectors for buffer in instruction.reads):
            self._later.append(instruction)
            self._late.update(instruction.writes)
        else:
            earlier.append(instruction)

    def takes(self, instruction: Instruction) -> bool:
        if self._members and instruction.columns != self._members[0].columns:
            return False
        pointers = _pointers(instruction)
        aligned = all(moves for at, moves in pointers if at >> SHIFT in self._vectors)
        return aligned and self._late.isdisjoint(instruction.reads)

    def append(self, instruction: Instruction) -> None:
        self._members.append(instruction)
        (self._late if instruction.code == Code.DOT else self._vectors).update(instruction.writes)

    def cut(self, readers: Counter[int]) -> list[Instruction]:
        if len(self._members) < 2:
            return self._members + self._later
        graph, length = self._graph, self._members[0].columns
        size = _BLOCK * -(-length // (_BLOCK * _MOST_BLOCKS))
        starts = range(0, length, size)
        inside = Counter(buffer for member in self._members for buffer in member.reads)
        local = [buffer for buffer in self._vectors if inside[buffer] == readers[buffer]]
        sums = [member for member in self._members if member.code == Code.DOT]
        parts = {member.out: graph.buffer(member.rows * len(starts)) for member in sums}
        blocks = []
        for i, start in enumerate(starts):
            moved = {buffer: graph.buffer(size) for buffer in local}
            for member in self._members:
                block = _block(member, start, min(size, length - start), moved)
                if member.code == Code.DOT:
                    out = parts[member.out] + i * member.rows
                    block = block._replace(out=out, writes=[out >> SHIFT])
                blocks.append(block)
        one = graph.constant(np.ones(1))
        for _, rows, _, out, *_ in sums:
            operands = [(parts[out], rows, 1), (one, 0, 0)]
            uses = [parts[out] >> SHIFT, one >> SHIFT], [out >> SHIFT]
            blocks.append(Instruction(Code.COMBINE, len(starts), rows, out, operands, *uses))
        return blocks + self._later


def _block(member: Instruction, start: int, size: int, moved: dict[int, int]) -> Instruction:
    """An instruction for a part of its vectors. Those in ``moved`` have a short buffer instead."""

    def place(position: int, moves: bool) -> int:
        return moved.get(position >> SHIFT, position + start * moves)

    def buffers(used: Sequence[int]) -> list[int]:
        return [moved.get(buffer, buffer << SHIFT) >> SHIFT for buffer in used]

    places, table, operands = [place(*pointer) for pointer in _pointers(member)], member.table, []
    if table is not None:
        table = table.copy()
        table[member.places] = places
    else:
        operands = [(at, x[1], x[2]) for at, x in zip(places, member.operands, strict=True)]
    return member._replace(
        columns=size,
        out=place(member.out, table is None),
        operands=operands,
        reads=buffers(member.reads),
        writes=buffers(member.writes),
        table=table,
    )
