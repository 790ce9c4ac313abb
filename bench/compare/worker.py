"""A process for the measurements, so that a peer that crashes or hangs does not end the run."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import TypeVar, cast

T = TypeVar("T")


class WorkerError(Exception):
    pass


class Worker:
    """It starts when it is first needed, and again after each WorkerError."""

    def __init__(self, limit_seconds: float) -> None:
        self._limit = limit_seconds
        self._running: tuple[BaseProcess, Connection] | None = None

    def run(self, job: Callable[[], T]) -> T:
        process, pipe = self._running = self._running or _start()
        try:
            pipe.send(job)
            if pipe.poll(self._limit):
                return cast(T, pipe.recv())
            reason = f"it took more than {self._limit:g} s"
        except (EOFError, ConnectionError):
            process.join(self._limit)
            reason = f"its process ended with status {process.exitcode}"
        self.close()
        raise WorkerError(reason)

    def close(self) -> None:
        if self._running:
            process, pipe = self._running
            self._running = None
            process.kill()
            process.join()
            pipe.close()


def _start() -> tuple[BaseProcess, Connection]:
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,))
    process.start()
    theirs.close()
    return process, ours


def _serve(pipe: Connection) -> None:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What peers print stays out of the table.
    while True:
        pipe.send(pipe.recv()())
