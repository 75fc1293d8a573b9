"""Writes a large file through to the disk, while its maker prepares the next part."""

import io
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

_MOST_WAITING = 8  # writes
_BYTES_PER_SYNC = 2**26


@contextmanager
def durable(path: Path) -> Iterator[IO[bytes]]:
    """A new file that is on the disk once the block has ended. What is written must not change until then.

    One thread hands the bytes to the system, and another has the system pass them on to the disk.
    """
    with path.open("wb") as file, ThreadPoolExecutor(1) as writer, ThreadPoolExecutor(1) as syncer:
        stream: Any = _WriteBehind(file, writer, syncer)
        yield stream
        stream.finish()


class _WriteBehind:
    """A write that fails raises in one of the next calls."""

    def __init__(self, file: IO[bytes], writer: ThreadPoolExecutor, syncer: ThreadPoolExecutor) -> None:
        self._file, self._writer, self._syncer = file, writer, syncer
        self._waiting: deque[Future[int]] = deque()
        self._syncing: Future[None] | None = None
        self._place = self._synced = 0

    def write(self, data: Any) -> int:
        if len(self._waiting) == _MOST_WAITING:
            self._waiting.popleft().result()
        self._waiting.append(self._writer.submit(self._file.write, data))
        self._place += (size := memoryview(data).nbytes)
        if self._place - self._synced > _BYTES_PER_SYNC and (self._syncing is None or self._syncing.done()):
            self._sync()
        return size

    def tell(self) -> int:
        return self._place

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.flush()
        self._place = self._file.seek(offset, whence)
        return self._place

    def flush(self) -> None:
        while self._waiting:
            self._waiting.popleft().result()
        self._file.flush()

    def finish(self) -> None:
        self.flush()
        self._sync().result()

    def _sync(self) -> Future[None]:
        if self._syncing:
            self._syncing.result()  # the system reports a failure only once
        self._syncing, self._synced = self._syncer.submit(os.fsync, self._file.fileno()), self._place
        return self._syncing
