"""The instructions of a tape while it is being recorded.

An array is held either as its numbers (float64), if they are known, or as the *positions* (int64)
that its elements will have when the tape runs. So whatever only moves data is done once, to the
positions. A position is a buffer's number in its high half and an offset in its low half. Constants
have negative numbers, and position 0 is the constant zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pyrocount.kernels.tape.loops import Code
from pyrocount.kernels.tape.repeats import repeats

MAX_INSTRUCTIONS = 10**6
MAX_NUMBERS = 2**29
"""The most that a tape may hold, constants and indices included: 4 GiB."""

SHIFT = 32
Operand: TypeAlias = tuple[int, int, int]
"""A position, the step between rows, and the step between columns."""

_SHORTEST_RUN = 8  # rows as long as this are copied whole, not element by element


class TooLarge(ValueError):
    def __init__(self, found: str) -> None:
        super().__init__(
            f"The function is too large to trace: it needs {found}, and the limits are "
            f"{MAX_INSTRUCTIONS:,} operations and {MAX_NUMBERS:,} numbers. Replace Python loops "
            "by operations on whole tensors, or use fewer rows."
        )


class Instruction(NamedTuple):
    """``table`` has ``length`` items, and positions at its ``places``."""

    code: Code
    rows: int
    columns: int
    out: int
    operands: Sequence[Operand]
    reads: Sequence[int]
    writes: Sequence[int]
    table: np.ndarray | None = None
    places: Any = None
    length: int = 0


def is_known(x: np.ndarray) -> bool:
    return x.dtype.kind == "f"


class Graph:
    """Buffers and the instructions that fill them. The input is buffer 1."""

    def __init__(self, inputs: int) -> None:
        self.instructions: list[Instruction] = []
        self.sizes = [1]
        self.constants: dict[bytes, int] = {}
        self.owns: list[Any] = []
        self.exponents: dict[int, np.ndarray] = {}  # of the buffers that hold exponentials
        self._done: dict[Any, int] = {}
        self._held = 0
        self.input = self.buffer(inputs) + np.arange(inputs)

    def buffer(self, size: int) -> int:
        """The first position of a new buffer."""
        if size > MAX_NUMBERS:
            raise TooLarge(f"a tensor of {size:,} numbers")
        self.sizes.append(size)
        return len(self.sizes) - 1 << SHIFT

    def constant(self, x: np.ndarray) -> int:
        """The first position of these numbers, in C order. Equal arrays are held once."""
        key = x.tobytes()
        if key not in self.constants:
            self._hold(x.size)
            self.constants[key] = -len(self.constants) - 1 << SHIFT
        return self.constants[key]

    def positions(self, x: np.ndarray) -> np.ndarray:
        if not is_known(x):
            return x
        if not x.any():
            return np.zeros(x.shape, np.int64)
        if repeats(flat := x.reshape(-1), 0):
            return np.full(x.shape, self.constant(flat[:1]))
        return np.where(x == 0, 0, self.constant(x) + np.arange(x.size).reshape(x.shape))

    def operand(self, x: np.ndarray, steps: bool = False) -> Operand:
        """A matrix as an instruction can read it; with ``steps``, stepping along its rows."""
        rows, columns = x.shape
        if is_known(x):
            x = x[:1] if repeats(x, 0) else x
            x = x[:, :1] if not steps and repeats(x, 1) else x
            return self.constant(x), x.shape[1] * (len(x) > 1), int(steps or x.shape[1] > 1)
        first = x.item(0)
        if x.size == 1:
            return first, 0, int(steps)
        step = x.item(1) - first if columns > 1 else int(steps)
        row_step = x.item(columns) - first if rows > 1 else 0
        if (step == 1 or not (step or steps)) and first >> SHIFT == x.item(-1) >> SHIFT:
            starts = first + row_step * np.arange(rows)[:, None]
            if (x == (starts + np.arange(columns) if step else starts)).all():
                return first, row_step, step
        if rows > 1 and repeats(x, 0):
            return self.copy(x[:1]), 0, 1
        if not steps and repeats(x, 1):
            return self.copy(x[:, :1]), 1, 0
        return self.copy(x), columns, 1

    def dense(self, x: np.ndarray) -> int:
        """The first position of ``x`` in C order, for reading."""
        if is_known(x):
            return self.constant(x)
        first = x.item(0)
        is_dense = x.item(-1) == first + x.size - 1 and (np.diff(x.reshape(-1)) == 1).all()
        return first if is_dense else self.copy(x)

    def copy(self, x: np.ndarray, fresh: bool = False) -> int:
        """The first position of a copy in C order. Only a ``fresh`` one may be written to."""
        x = self.positions(x).reshape(-1, x.shape[-1] if x.ndim else 1)
        code, shape, step, table = Code.GATHER, (1, x.size), 0, x.flatten()
        if x.shape[1] >= _SHORTEST_RUN:
            step = x.item(1) - x.item(0)
            if abs(step) < MAX_NUMBERS and (np.diff(x) == step).all():
                same = x[:, 0] >> SHIFT == x[:, -1] >> SHIFT
                if same.all():
                    code, shape, table = Code.COPY_ROWS, x.shape, x[:, 0].copy()
        key = code, shape, step, table.tobytes()
        if not fresh and key in self._done:
            return self._done[key]
        out, buffers = self.buffer(x.size), table >> SHIFT
        reads = set(buffers[np.flatnonzero(np.diff(buffers, prepend=0))].tolist())
        writes, everything = [out >> SHIFT], slice(None)
        table = np.frombuffer(key[-1], np.int64)
        self.add(
            Instruction(code, *shape, out, [(0, 0, step)], [*reads], writes, table, everything)
        )
        if not fresh:
            self._done[key] = out
        return out

    def emit(self, code: Code, rows: int, columns: int, size: int, *operands: Operand) -> int:
        """The first of an instruction's ``size`` results. One that is there already is reused."""
        key = code, rows, columns, operands
        if key not in self._done:
            out = self._done[key] = self.buffer(size)
            reads = [operand[0] >> SHIFT for operand in operands]
            self.add(Instruction(code, rows, columns, out, operands, reads, [out >> SHIFT]))
        return self._done[key]

    def scatter(self, x: np.ndarray, targets: np.ndarray, size: int) -> np.ndarray:
        """For each of ``size`` targets, the sum of the elements of ``x`` that have it."""
        source, out = self.dense(x), self.buffer(size)
        uses = [source >> SHIFT], [out >> SHIFT]
        table = targets.flatten()
        self.add(
            Instruction(Code.SCATTER, 1, size, out, [(source, 0, 1)], *uses, table, [], x.size)
        )
        return out + np.arange(size)

    def call(
        self,
        address: int,
        arguments: Sequence[int | tuple[int, int]],
        writes: Sequence[int],
        rows: int = 1,
        columns: int | None = None,
    ) -> np.ndarray:
        """Call a C function for each row, and give what it returns.

        Args:
            arguments: Integers, and pointers as a position with its step between rows.
            writes: The positions among them that the function writes to.
            columns: For a SIMD kernel, the length of a row. It takes the arguments as its table.
        """
        words = [(*word, 1) if isinstance(word, tuple) else (word, 0, 0) for word in arguments]
        table = np.array([address, *[entry for word in words for entry in word]], np.int64)
        places = [3 * i + 1 for i, word in enumerate(words) if word[2]]
        out = self.buffer(rows)
        uses = (table[places] >> SHIFT).tolist(), [at >> SHIFT for at in (out, *writes)]
        code = Code.CALL if columns is None else Code.KERNEL
        self.add(Instruction(code, rows, columns or 1, out, [], *uses, table, places, len(words)))
        return out + np.arange(rows)

    def add(self, instruction: Instruction) -> None:
        if len(self.instructions) >= MAX_INSTRUCTIONS:
            raise TooLarge("more operations than that")
        if instruction.table is not None:
            self._hold(len(instruction.table))
        self.instructions.append(instruction)

    def _hold(self, count: int) -> None:
        self._held += count
        if self._held > MAX_NUMBERS:
            raise TooLarge(f"over {self._held:,} constants and indices")
