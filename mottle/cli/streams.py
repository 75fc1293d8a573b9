"""Standard output and error, made safe: a file's name cannot steer the terminal, and no failed print loses work."""

import errno
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from rich.console import Console

# Control characters but the tab and the new line, and those that reverse the direction of text. A carriage return
# may end a line, or begin a write as it does in the progress bars of libraries.
_STEERING = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|(?<!^)\r(?!\n)")


def as_text(message: str) -> str:
    """`message` with what would steer a terminal written out, such as \\x1b."""
    return _STEERING.sub(lambda match: match[0].encode("unicode_escape").decode(), message)


class _Forgiving(io.TextIOBase):
    """Passes writes on until one fails, and then keeps that failure in place of raising it."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.failure: OSError | None = None
        if isinstance(stream, io.TextIOWrapper) and stream.errors != "backslashreplace":
            stream.reconfigure(errors="backslashreplace")  # a pipe on Windows has 256 characters

    def write(self, text: str) -> int:
        self._attempt("write", text)
        return len(text)

    def flush(self) -> None:
        if self._stream is not None and not self._stream.closed:
            self._attempt("flush")

    def _attempt(self, method: str, *arguments: str) -> None:
        if self._stream is None:
            self.failure = OSError(errno.EBADF, "it is closed")
        elif self.failure is None:
            try:
                getattr(self._stream, method)(*arguments)
            except OSError as error:
                self.failure = error
                with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                    os.dup2(nowhere.fileno(), self._stream.fileno())  # Python flushes once more on leaving

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return getattr(self._stream, "encoding", None) or "utf-8"

    def fileno(self) -> int:
        return super().fileno() if self._stream is None else self._stream.fileno()


class _Plain(io.TextIOBase):
    """Writes only text. It does not claim to be a terminal, so that libraries do not try colours on it."""

    def __init__(self, stream: TextIO | None) -> None:
        self.raw = _Forgiving(stream)

    def write(self, text: str) -> int:
        self.raw.write(as_text(text))
        return len(text)

    def flush(self) -> None:
        self.raw.flush()

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self.raw.encoding

    def fileno(self) -> int:
        return self.raw.fileno()


_guarded: list[_Plain] = []  # standard output and standard error, while a command runs


@contextmanager
def guarded_streams() -> Iterator[None]:
    for number in (0, 1, 2):  # the next file to be opened would take a closed one's number, and its prints
        try:
            os.fstat(number)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    streams: list[Any] = [_Plain(sys.stdout), _Plain(sys.stderr)]
    _guarded[:] = streams
    try:
        with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
            yield
    finally:
        for stream in streams:
            stream.flush()
        _guarded.clear()


def output_failure() -> OSError | None:
    """Why what was printed to standard output did not all arrive, if it did not."""
    if not _guarded:
        return None
    _guarded[0].flush()
    return _guarded[0].raw.failure


def reader_has_left() -> bool:
    """Whether either stream is a pipe whose reader has had enough, as `head` does."""
    return any(isinstance(stream.raw.failure, BrokenPipeError) for stream in _guarded)


def bar_console() -> "Console":
    """For progress bars on standard error. They need escape codes, so pass any other text through `as_text`."""
    from rich.console import Console

    file: Any = _guarded[1].raw if _guarded else sys.stderr
    return Console(file=file, markup=False, emoji=False, highlight=False, soft_wrap=True)
