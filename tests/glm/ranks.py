"""Real processes in gloo groups on loopback, which run the tests' functions on request."""

import contextlib
import multiprocessing
import os
import signal
import sys
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist

PATIENCE = 120  # seconds before a test calls it a hang; enough to compile on a busy machine


def _serve(pipe):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    while job := pipe.recv():
        store, rank, size, timeout, function, arguments = job
        dist.init_process_group(
            "gloo",
            init_method=store,
            rank=rank,
            world_size=size,
            timeout=timedelta(seconds=PATIENCE),
        )
        group = dist.new_group(timeout=timedelta(seconds=timeout)) if timeout else dist.group.WORLD
        try:
            result = function(rank, group, *arguments)
        except BaseException as error:
            result = error
        pipe.send(result)
        pipe.recv()  # the group stays up until all have answered, so that closing it frees nobody
        dist.destroy_process_group()


class Ranks:
    """Each job gets a fresh group, on processes that are kept for the next."""

    def __init__(self, folder):
        self.folder, self.jobs, self.workers = folder, 0, []

    def run(self, function, *arguments, size=2, timeout=None):
        """By rank, what ``function(rank, group, *arguments)`` returns or raises, or "dead"."""
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["pyrocount.regression"])
        while len(self.workers) < size:
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs,), daemon=True)
            process.start()
            theirs.close()
            self.workers.append((process, ours))
        self.jobs += 1
        store, results = (self.folder / f"store{self.jobs}").as_uri(), []
        for rank, (_, pipe) in enumerate(self.workers[:size]):
            pipe.send((store, rank, size, timeout, function, arguments))
        for rank, (_, pipe) in enumerate(self.workers[:size]):
            if not pipe.poll(PATIENCE):
                self.kill()
                raise TimeoutError(f"Rank {rank} hangs.")
            try:
                results.append(pipe.recv())
            except (EOFError, ConnectionError):
                results.append("dead")
        for worker, result in zip(self.workers[:size], results, strict=True):
            if isinstance(result, str) and result == "dead":
                worker[0].join()
                self.workers.remove(worker)
            else:
                worker[1].send(None)
        return results

    def close(self):
        """The exit codes."""
        for _, pipe in self.workers:
            with contextlib.suppress(OSError):
                pipe.send(None)
        for process, _ in self.workers:
            process.join(PATIENCE)
        codes = [process.exitcode for process, _ in self.workers]
        self.kill()
        return codes

    def kill(self):
        for process, _ in self.workers:
            process.kill()
        self.workers = []
