"""Keeps the processes of a ``torch.distributed`` group in step, also when one of them fails.

All talk goes in rounds: every rank reports to rank 0, which then answers each. A failure is a
report or an answer like any other, so it reaches all ranks in one round wherever it happens. A
collective could not do that: it has no way to tell the others that one rank has left.
"""

from __future__ import annotations

import contextlib
import pickle
import secrets
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

_TAG = 0x7079  # keeps these messages apart from the user's own
_HEAD, _LENGTH = 2048, 8  # a message that fits the head, after its length, goes in one piece
_KINDS = KeyboardInterrupt, ValueError, TypeError, MemoryError, FloatingPointError, ConnectionError


class _Failure(NamedTuple):
    kind: type[BaseException]
    message: str


class _Result(NamedTuple):
    value: Any


class Shards:
    """One process's end of the group. Its methods work inside :meth:`together`."""

    def __init__(self, group: Any) -> None:
        if not isinstance(group, dist.ProcessGroup):
            raise TypeError(
                "process_group must be a group that this process belongs to, such as "
                f"torch.distributed.group.WORLD, not {group!r}."
            )
        if "cpu:" not in (backends := dist.get_backend_config(group)):
            raise ValueError(
                f"process_group must carry CPU tensors, but its backend is {backends}. "
                'Pass torch.distributed.new_group(backend="gloo").'
            )
        self.group, self.rank, self.size = group, group.rank(), group.size()
        self._lock = threading.RLock()  # the sampler asks from threads of its own
        self._is_open, self._name = False, ""
        self._reports: list[Any] | None = None  # on rank 0: those of a round not yet answered
        self._error: BaseException | None = None  # what ended the block
        self._expected: dict[int, tuple[bytearray, Any]] = {}  # receives under way, by rank
        self._held: list[Callable[[], Any]] = []

    @contextlib.contextmanager
    def together(self, call: str) -> Iterator[None]:
        """A block that every rank enters, and that raises on all of them or on none."""
        with self._holding_interrupts():
            self._is_open, self._error = True, None
            try:
                self._meet(call)
                yield
                self.gather(None)
            except BaseException as error:
                self._fail(error)
                raise
            finally:
                self._is_open, self._error = False, None

    def _meet(self, call: str) -> None:
        """The first meeting gives this object its name, which tells it from others later."""
        calls, names = zip(*self.gather((call, self._name or secrets.token_hex(4))), strict=True)
        compare([{"the call": call} for call in calls])
        if self._name:
            compare([{"which model they fit": name} for name in names])
        self._name = names[0]

    def gather(self, value: Any) -> list[Any]:
        """Every rank's ``value``, by rank."""
        if self.rank:
            return self._report(value)
        values = [value, *self._hear()]
        self._answer(values)
        return values

    def agree(self, values: dict[str, Any]) -> None:
        """Raise unless every rank has the same value under each name."""
        compare(self.gather(values))

    def lead(self, task: Callable[[], Any], server: Any) -> Any:
        """On every rank, the result of ``task`` on rank 0, which may :meth:`ask` the ``server``s.

        As one rank takes every decision, neither seeds, threads nor rounding can part them.
        """
        self._server = server
        try:
            if self.rank:
                order = self._report(None)
                while not isinstance(order, _Result):
                    order = self._report(self._serve(*order))
                return order.value
            self._hear()
            result = task()
            self._answer(_Result(result))
            return result
        finally:
            del self._server

    def ask(self, method: str, *arguments: Any) -> list[Any]:
        """On rank 0: what that method of each rank's server returns, by rank."""
        with self._lock:
            try:
                self._answer((method, arguments), expect_reports=True)
                return [self._serve(method, arguments), *self._hear()]
            except BaseException as error:
                self._fail(error)  # now, before another thread asks in the middle of this round
                raise

    def _serve(self, method: str, arguments: tuple) -> Any:
        return getattr(self._server, method)(*arguments)

    def _report(self, value: Any) -> Any:
        """On the other ranks: one round."""
        self._check()
        answer = self._send(_encode(value), 0, expect=True) or self._receive(0)
        if isinstance(answer, _Failure):
            self._is_open = False
            raise answer.kind(answer.message)
        return answer

    def _hear(self) -> list[Any]:
        """On rank 0: the first half of a round."""
        with self._lock:
            self._reports = reports = [self._receive(rank) for rank in range(1, self.size)]
            for report in reports:
                if isinstance(report, _Failure):
                    self._close(report)
                    raise report.kind(report.message)
            return reports

    def _answer(self, value: Any, expect_reports: bool = False) -> None:
        """On rank 0: the second half. If a rank is lost, the next round finds that out."""
        with self._lock:
            self._check()
            self._send_all(value, expect_reports)

    def _send_all(self, value: Any, expect: bool = False) -> None:
        message, self._reports = _encode(value), None
        for rank in range(1, self.size):
            self._send(message, rank, expect)

    def _close(self, failure: _Failure) -> None:
        self._is_open = False
        self._send_all(failure)

    def _fail(self, error: BaseException) -> None:
        """Tell the others, unless they know."""
        kind = next((kind for kind in _KINDS if isinstance(error, kind)), RuntimeError)
        text = str(error) if type(error) is kind and str(error) else repr(error)
        failure = _Failure(kind, f"On rank {self.rank} of {self.size}: {text}")
        with self._lock:
            self._error = self._error or error
            if not self._is_open:
                return
            self._is_open = False
            if self.rank:
                self._send(_encode(failure), 0) or self._receive(0)
                return
            if self._reports is None:
                for rank in range(1, self.size):
                    self._receive(rank)
            self._close(failure)

    def _check(self) -> None:
        if not self._is_open:
            raise self._error or RuntimeError("The ranks have stopped.")
        while self._held:
            self._held.pop()()

    @contextlib.contextmanager
    def _holding_interrupts(self) -> Iterator[None]:
        """Ctrl-C waits for the next round, so that it never cuts one in half."""
        handler = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or not callable(handler):
            yield
            return

        def hold(number: int, _: Any) -> None:
            self._held[:] = [lambda: handler(number, None)]

        signal.signal(signal.SIGINT, hold)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, handler)
            if self._held:
                self._held.pop()()

    def _send(self, message: bytearray, rank: int, expect: bool = False) -> _Failure | None:
        """To ``expect`` the reply beforehand lets it come without gloo's handshake."""
        whole = torch.frombuffer(message, dtype=torch.uint8)
        try:
            if expect:
                self._expected[rank] = self._start_reading(rank, _HEAD)
            self.group.send([whole[:_HEAD]], rank, _TAG).wait()
            if len(message) > _HEAD:
                self.group.send([whole[_HEAD:]], rank, _TAG).wait()
        except RuntimeError as error:
            return self._lost(rank, error)
        return None

    def _start_reading(self, rank: int, size: int) -> tuple[bytearray, Any]:
        buffer = bytearray(size)
        return buffer, self.group.recv([torch.frombuffer(buffer, dtype=torch.uint8)], rank, _TAG)

    def _receive(self, rank: int) -> Any:
        def read(size: int) -> bytearray:
            started = self._expected.pop(rank, None)
            buffer, work = started or self._start_reading(rank, size)
            work.wait()
            return buffer

        try:
            message = read(_HEAD)
            if (rest := int.from_bytes(message[:_LENGTH]) + _LENGTH - _HEAD) > 0:
                message = message + read(rest)
        except RuntimeError as error:
            return self._lost(rank, error)
        return pickle.loads(memoryview(message)[_LENGTH:])

    def _lost(self, rank: int, error: RuntimeError) -> _Failure:
        return _Failure(
            ConnectionError,
            f"Rank {rank} of {self.size} has ended, or was silent for longer than the process "
            f"group's timeout. See its own output, and start all the ranks again. ({error})",
        )


def compare(by_rank: list[dict[str, Any]]) -> None:
    for rank, values in enumerate(by_rank):
        for name, value in by_rank[0].items():
            if values.get(name) != value:
                raise ValueError(
                    f"The ranks differ in {name}: rank 0 has {value!r:.200} and rank {rank} has "
                    f"{values.get(name)!r:.200}. Every rank must make the same calls in the same "
                    "order, with the same arguments but for its own rows."
                )


def _encode(value: Any) -> bytearray:
    body = pickle.dumps(value, protocol=5)
    return bytearray().join(
        [len(body).to_bytes(_LENGTH), body, bytes(max(_HEAD - _LENGTH - len(body), 0))]
    )
