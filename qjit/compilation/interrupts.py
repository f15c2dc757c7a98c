"""Ctrl-C during a compilation: raised where that is safe, and never lost.

Python runs a signal's handler between any two instructions. Its exception would make llvmlite free
an object twice, would leave a context manager half entered, and is ignored in a finaliser.
"""

import _thread
import inspect
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from qjit_runtime import llvm

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
_RETRY_SECONDS = 0.002
_UNSAFE_FUNCTIONS = {"__enter__", "__exit__", "__del__", "__init_subclass__", "__set_name__"}
_UNSAFE_MODULES = (llvm.__name__, "llvmlite", "importlib", "weakref", "_weakrefset")


class _Guard:
    def __init__(self) -> None:
        stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        self.callers = {
            id(x)
            for x in stack
            if x.f_globals.get("__name__") != "contextlib"
            and x.f_globals is not globals()
            and not x.f_code.co_flags & inspect.CO_GENERATOR
        }
        self.handlers: dict[int, Any] = {
            number: handler for number in _SIGNALS if callable(handler := signal.getsignal(number))
        }
        self.pending: set[int] = set()
        self.raised: BaseException | None = None
        self.is_open = False
        self.lock = threading.RLock()

    def _is_safe(self, frame: FrameType | None) -> bool:
        while frame is not None and id(frame) not in self.callers:
            module = frame.f_globals.get("__name__", "")
            if frame.f_code.co_name in _UNSAFE_FUNCTIONS or module.startswith(_UNSAFE_MODULES):
                return False
            frame = frame.f_back
        return self.is_open

    def handle(self, number: int, frame: FrameType | None) -> None:
        if not self._is_safe(frame):
            self.pending.add(number)
            _thread.start_new_thread(self._retry, (number,))
            return
        self.pending.discard(number)
        try:
            self.handlers[number](number, frame)
        except BaseException as error:
            self.raised = error
            raise

    def _retry(self, number: int) -> None:
        time.sleep(_RETRY_SECONDS)
        with self.lock:
            if self.is_open and number in self.pending:
                _thread.interrupt_main(signal.Signals(number))


@contextmanager
def guarded_signals() -> Iterator[None]:
    """Wraps the handlers that Python has for some signals."""
    is_guarded = isinstance(getattr(signal.getsignal(signal.SIGINT), "__self__", None), _Guard)
    if is_guarded or threading.current_thread() is not threading.main_thread():
        yield
        return
    guard = _Guard()
    try:
        for number in guard.handlers:
            signal.signal(number, guard.handle)
        guard.is_open = True
        for number in [*guard.pending]:
            guard.handle(number, None)
        yield
    except Exception:
        if not isinstance(guard.raised, KeyboardInterrupt):  # else it was made into this one
            raise
    finally:
        guard.is_open = False
        with guard.lock:
            for number, handler in guard.handlers.items():
                if signal.getsignal(number) == guard.handle:
                    signal.signal(number, handler)
        for number in guard.pending:
            guard.handlers[number](number, None)
    if guard.raised is not None:
        raise guard.raised  # something has swallowed it
