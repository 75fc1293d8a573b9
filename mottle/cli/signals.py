"""Lets a command tidy up when it is told to end, and lets training first stop with nothing lost."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from mottle.cli.streams import reader_has_left

Result = TypeVar("Result")
# No program on Windows can send SIGTERM; there Ctrl-Break takes its place. SIGHUP comes when a terminal closes.
_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGBREAK", "SIGHUP") if hasattr(signal, name)]
BROKEN_PIPE = 13  # the number of SIGPIPE, which Python turns into an error, and which Windows lacks


class Terminated(BaseException):
    """What `KeyboardInterrupt` is to Ctrl-C, for the other signals that ask a program to end."""

    def __init__(self, number: int) -> None:
        self.number = number


class _Woken(BaseException):
    pass


class Stop:
    def __init__(self) -> None:
        self._number = 0
        self._waiting = False

    @property
    def signal(self) -> int:
        """The number of the one that came, or 0."""
        return self._number or BROKEN_PIPE * reader_has_left()

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """A block that a signal may cut short."""
        try:
            self._waiting = True
            yield
            self._waiting = False
        except _Woken:
            pass
        finally:
            self._waiting = False

    def uncut(self, function: Callable[[], Result]) -> Callable[[], Result]:
        """For a call inside `at_once` that must run to its end, such as one that other ranks take part in."""

        def call() -> Result:
            waiting, self._waiting = self._waiting, False
            try:
                result = function()
            finally:
                self._waiting = waiting
            if waiting and self.signal:
                raise _Woken
            return result

        return call

    def handle(self, number: int, _: object) -> None:
        if self._number == number == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self._number = number
        if self._waiting:
            self._waiting = False
            raise _Woken


@contextmanager
def deferred_stop() -> Iterator[Stop]:
    stop = Stop()
    with _handling([signal.SIGINT, *_ENDINGS], stop.handle):
        yield stop


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """By default these signals end Python on the spot, which would leave temporary files behind."""

    def unwind(number: int, _: object) -> None:
        raise Terminated(number)

    with _handling(_ENDINGS, unwind):
        yield


@contextmanager
def _handling(numbers: list[Any], handler: Callable[[int, object], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # no other can take signals
        numbers = []
    # Under nohup the terminal's end is to be ignored.
    numbers = [each for each in numbers if each.name != "SIGHUP" or signal.getsignal(each) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
