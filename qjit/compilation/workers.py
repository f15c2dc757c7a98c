"""Runs compilation jobs in other processes, since llvmlite lets one thread compile at a time.

Workers are forked. They need no imports, no `__main__` guard and no copy of the module, which
would take longer to print and parse than to compile. They run only passes and LLVM: never JAX,
whose threads a fork leaves behind. On macOS, whose libraries do not survive a fork without an
`exec`, the jobs run in this process instead, one after another.
"""

import faulthandler
import os
import pickle
import selectors
import signal
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from qjit_runtime.errors import CompileError

Receiver = Callable[[Any], None]
"""Is given what a job returned, or else the exception for its failure."""


@dataclass
class _Worker:
    pid: int
    name: str
    receive: Receiver
    output: bytearray = field(default_factory=bytearray)


def _outcome(job: Callable[[], Any], name: str) -> Any:
    try:
        return job()
    except CompileError as error:
        return error
    except Exception as error:  # a user's own kind of exception may not survive pickling
        return CompileError(f"Compiling '{name}' raised {error!r}")


def _work(job: Callable[[], Any], name: str, pipe: int) -> NoReturn:
    status = 1
    try:
        faulthandler.disable()  # the parent reports a crash, and goes on
        outcome = _outcome(job, name)
        with open(pipe, "wb") as stream:
            stream.write(pickle.dumps(outcome))
        status = 0
    finally:
        os._exit(status)  # the parent's exit handlers and buffered output are not ours


def _wait(pid: int) -> str:
    """Waits for a process to end, and says how it did."""
    try:
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:  # the host program reaps children itself
        return "unknown status"
    return f"exit status {code}" if code >= 0 else signal.strsignal(-code) or f"signal {-code}"


class Workers:
    """At most `count` jobs at a time. Leaving the `with` block waits for all, or on an error
    such as Ctrl-C ends them."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._running = selectors.DefaultSelector()

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        try:
            if kind is None:
                self._wait_until(0)
        finally:
            for key in list(self._running.get_map().values()):
                os.kill(key.data.pid, signal.SIGKILL)
                self._close(key)
            self._running.close()

    def start(self, job: Callable[[], Any], name: str, receive: Receiver) -> None:
        if sys.platform == "darwin":
            receive(_outcome(job, name))
            return
        self._wait_until(self._count - 1)
        reading, writing = os.pipe()
        try:
            with warnings.catch_warnings(action="ignore"):  # those about threads, as above
                pid = os.fork()
            if pid == 0:
                _work(job, name, writing)
        except OSError as error:
            os.close(reading)
            receive(CompileError(f"No worker can be started to compile '{name}': {error}"))
        else:
            self._running.register(reading, selectors.EVENT_READ, _Worker(pid, name, receive))
        finally:
            os.close(writing)

    def _close(self, key: selectors.SelectorKey) -> str:
        self._running.unregister(key.fd)
        os.close(key.fd)
        return _wait(key.data.pid)

    def _wait_until(self, running: int) -> None:
        while len(self._running.get_map()) > running:
            for key, _ in self._running.select():
                worker, data = key.data, os.read(key.fd, 2**20)
                worker.output += data
                if data:
                    continue
                ending = self._close(key)
                try:
                    outcome = pickle.loads(worker.output)
                except (pickle.UnpicklingError, EOFError):
                    outcome = CompileError(f"The worker compiling '{worker.name}' died: {ending}")
                worker.receive(outcome)


def in_worker(job: Callable[[], Any], name: str) -> Any:
    """What `job` returns, computed where LLVM cannot take this process down with it."""
    outcomes: list[Any] = []
    with Workers(1) as workers:
        workers.start(job, name, outcomes.append)
    if isinstance(outcomes[0], CompileError):
        raise outcomes[0]
    return outcomes[0]
