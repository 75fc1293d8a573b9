"""Keeps photos 8-bit: on the device up to a budget, and the rest on disk, read ahead of their steps."""

import tempfile
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import IO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mottle.datasets.photos import Photo
from mottle.errors import InputError
from mottle.files import cache_folder
from mottle.scene.camera import Camera
from mottle.training.step import Pixels

_READERS = 8  # one thread cannot read as fast as a GPU trains
_MOST_PER_BATCH = 48
_MOST_PLANES = 5  # colour, alpha and mask


class _Shape(NamedTuple):
    height: int
    width: int
    alpha: bool
    keep: bool

    @property
    def size(self) -> int:
        return self.height * self.width * (3 + self.alpha + self.keep)

    def unpack(self, memory: Tensor) -> Pixels:
        area = self.height * self.width
        planes = iter(memory[3 * area : self.size].view(-1, self.height, self.width))
        color = memory[: 3 * area].view(self.height, self.width, 3)
        return Pixels(color, next(planes) if self.alpha else None, next(planes) if self.keep else None)


class PhotoStore:
    """A `PhotoSource`. The files on disk have no names, so they vanish with the process however it ends."""

    def __init__(
        self, cameras: Sequence[Camera], photos: Iterable[Photo], device: torch.device, budget: int
    ) -> None:
        """`budget` is in bytes of the device's memory; it is raised to two photos if it is less."""
        self._device = device
        self._shapes: list[_Shape] = []
        self._resident: dict[int, Pixels] = {}
        self._offsets: dict[int, int] = {}  # of view v, in file v % _READERS
        self._files: list[IO[bytes]] = []
        self._locks = [threading.Lock() for _ in range(_READERS)]
        self._stream: _Stream | None = None

        largest = _MOST_PLANES * max(camera.width * camera.height for camera in cameras)
        for_slots = max(min(budget // 2, 2 * _MOST_PER_BATCH * largest), 2 * largest)
        room = budget - for_slots
        self.solid_share = (
            0.0  # of a photo's pixels, the mean share that is neither transparent nor masked out
        )
        for view, photo in enumerate(photos):
            shape = _Shape(
                photo.color.shape[0], photo.color.shape[1], photo.alpha is not None, photo.keep is not None
            )
            packed = np.concatenate([plane.ravel() for plane in photo if plane is not None])
            self._shapes.append(shape)
            solid = [layer[::4, ::4] > 0 for layer in (photo.alpha, photo.keep) if layer is not None]
            self.solid_share += float(np.all(solid, axis=0).mean())
            if shape.size <= room:
                room -= shape.size
                self._resident[view] = shape.unpack(torch.from_numpy(packed).to(device))
            else:
                self._write(view, packed)
        self.solid_share /= len(cameras)
        if self._offsets:
            slot_size = max(self._shapes[view].size for view in self._offsets)
            self._stream = _Stream(min(for_slots // (2 * slot_size), _MOST_PER_BATCH), slot_size, device)

    @property
    def streamed(self) -> int:
        """How many photos are on disk."""
        return len(self._offsets)

    @property
    def layered(self) -> bool:
        return any(shape.alpha or shape.keep for shape in self._shapes)

    @property
    def transparent(self) -> bool:
        return any(shape.alpha for shape in self._shapes)

    def photo(self, view: int) -> Pixels:
        """One photo on the device, apart from those that are lent."""
        if view in self._resident:
            return self._resident[view]
        memory = np.empty(self._shapes[view].size, np.uint8)
        self._read(view, memory)
        return self._shapes[view].unpack(torch.from_numpy(memory).to(self._device))

    def rows(self, view: int, first: int, end: int) -> Pixels:
        if view in self._resident:
            return self._resident[view].rows(first, end)
        whole = self._shapes[view]
        part = whole._replace(height=end - first)
        memory, plane = np.empty(part.size, np.uint8), 0
        for depth in (3, *(1,) * (whole.alpha + whole.keep)):
            into = memory.reshape(-1, part.height * part.width)[plane : plane + depth].ravel()
            self._read(view, into, (plane * whole.height + depth * first) * whole.width)
            plane += depth
        return part.unpack(torch.from_numpy(memory).to(self._device))

    def lend(self, order: np.ndarray, start: int, stop: int) -> Sequence[Pixels]:
        stream = self._stream
        if stream is None:
            return [self._resident[view] for view in order[start:stop].tolist()]
        batch, first = divmod(start, stream.batch)
        photos = self._batch(stream, order, batch).result()
        self._batch(stream, order, batch + 1)  # fills the other half while these are in use
        return photos[first : first + stop - start]

    def close(self) -> None:
        if self._stream:
            self._stream.loader.shutdown()
            self._stream.readers.shutdown()
        for file in self._files:
            file.close()

    def _batch(self, stream: "_Stream", order: np.ndarray, batch: int) -> Future[list[Pixels]]:
        views, half = order[batch * stream.batch : (batch + 1) * stream.batch].tolist(), batch % 2
        held = stream.held[half]
        if held is None or held[0] != views:
            held = stream.held[half] = views, stream.loader.submit(self._load, stream, views, half)
        return held[1]

    def _load(self, stream: "_Stream", views: list[int], half: int) -> list[Pixels]:
        slots = stream.slots[half]
        staging = slots if stream.pinned is None else stream.pinned
        wanted = [(slot, view) for slot, view in enumerate(views) if view in self._offsets]

        def read_share(reader: int) -> None:
            for slot, view in wanted:
                if view % _READERS == reader:
                    size = self._shapes[view].size
                    self._read(view, staging[slot, :size].numpy())
                    if staging is not slots:
                        with stream.copying():
                            slots[slot, :size].copy_(staging[slot, :size], non_blocking=True)

        list(stream.readers.map(read_share, range(_READERS)))
        if stream.copies is not None:
            stream.copies.synchronize()
        return [
            self._resident.get(view) or self._shapes[view].unpack(slots[slot])
            for slot, view in enumerate(views)
        ]

    def _write(self, view: int, packed: np.ndarray) -> None:
        folder = cache_folder()  # the system's temporary folder is often memory itself
        try:
            if not self._files:
                folder.mkdir(parents=True, exist_ok=True)
                self._files = [tempfile.TemporaryFile(dir=folder) for _ in range(_READERS)]  # noqa: SIM115
            file = self._files[view % _READERS]
            self._offsets[view] = file.tell()
            file.write(packed.data)
            file.flush()
        except OSError as error:
            raise InputError(
                f"The photos that do not fit in memory cannot be kept in {folder}: {error.strerror or error}. "
                "Set MOTTLE_CACHE to a folder with room, raise --photo-memory or lower --max-size."
            ) from error

    def _read(self, view: int, into: np.ndarray, offset: int = 0) -> None:
        file = self._files[view % _READERS]
        with self._locks[view % _READERS]:
            file.seek(self._offsets[view] + offset)
            size = file.readinto(into.data)  # type: ignore[attr-defined]
        if size != into.size:
            raise InputError(
                f"The photo cache in {cache_folder()} was cut short. Check the disk, then --resume."
            )


class _Stream:
    """Two halves of `batch` slots each: steps read one while the next batch arrives in the other."""

    def __init__(self, batch: int, slot_size: int, device: torch.device) -> None:
        self.batch = batch
        self.slots = torch.empty(2, batch, slot_size, dtype=torch.uint8, device=device)
        self.held: list[tuple[list[int], Future[list[Pixels]]] | None] = [None, None]
        self.loader, self.readers = ThreadPoolExecutor(1), ThreadPoolExecutor(_READERS)
        self.pinned, self.copies = None, None
        if device.type == "cuda":
            self.pinned = torch.empty(batch, slot_size, dtype=torch.uint8, pin_memory=True)
            # A priority of its own keeps it apart from the pooled streams on which graphs are recorded.
            self.copies = torch.cuda.Stream(device, priority=-1)
            torch.cuda.synchronize(device)  # earlier work may have used the slots' memory

    def copying(self) -> AbstractContextManager[object]:
        return nullcontext() if self.copies is None else torch.cuda.stream(self.copies)
