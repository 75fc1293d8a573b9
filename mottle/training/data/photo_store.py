"""Keeps photos 8-bit: on the device up to a budget, and the rest on disk, read ahead of their steps."""

import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch

from mottle.datasets.photos import Photo
from mottle.files import cache_folder
from mottle.gpu import graph
from mottle.scene.camera import Camera
from mottle.training.data.photo_files import (
    Filed,
    PhotoFile,
    PhotoShape,
    packed,
    solid_share_of,
    writing_cache,
)
from mottle.training.problem import Pixels

_READERS = 8  # one thread cannot read as fast as a GPU trains
_MOST_PER_BATCH = 48
_MOST_PLANES = 5  # colour, alpha and mask


class PhotoStore:
    """A `PhotoSource`. The files on disk have no names, so they vanish with the process however it ends."""

    def __init__(
        self, cameras: Sequence[Camera], photos: Iterable[Photo | Filed], device: torch.device, budget: int
    ) -> None:
        """`budget` is in bytes of the device's memory; it is raised to two photos if it is less.

        The store takes over the files of photos that are on disk already.
        """
        self._device = device
        self._shapes: list[PhotoShape] = []
        self._resident: dict[int, Pixels] = {}
        self._filed: dict[int, Filed] = {}
        self._files: dict[int, PhotoFile] = {}  # its own, one for each reader
        self._stream: _Stream | None = None

        largest = _MOST_PLANES * max(camera.width * camera.height for camera in cameras)
        for_slots = max(min(budget // 2, 2 * _MOST_PER_BATCH * largest), 2 * largest)
        room = budget - for_slots
        self.solid_share = 0.0  # the photos' mean share that is neither transparent nor masked out
        for view, photo in enumerate(photos):
            shape = photo.shape if isinstance(photo, Filed) else PhotoShape.of(photo)
            self._shapes.append(shape)
            self.solid_share += photo.solid_share if isinstance(photo, Filed) else solid_share_of(photo)
            fits = shape.size <= room
            room -= fits * shape.size
            if isinstance(photo, Filed):
                self._filed[view] = photo
                if fits:
                    self._resident[view] = self.photo(view)
            elif fits:
                self._resident[view] = shape.unpack(torch.from_numpy(packed(photo)).to(device))
            else:
                self._filed[view] = self._file_for(view).append(photo)
        self.solid_share /= len(cameras)
        if self.streamed:
            self._start_stream(for_slots)

    def evict(self) -> bool:
        """Keep only room for two photos on the device. Returns whether that freed any memory."""
        sizes = [shape.size for shape in self._shapes]
        held = sum(sizes[view] for view in self._resident) + (
            self._stream.slots.numel() if self._stream else 0
        )
        if held <= 2 * max(sizes):
            return False
        self._stop_stream()
        for view, pixels in [*self._resident.items()]:
            if view not in self._filed:
                photo = Photo._make(None if layer is None else layer.cpu().numpy() for layer in pixels)
                self._filed[view] = self._file_for(view).append(photo)
            del self._resident[view]
        self._start_stream(2 * max(sizes))
        return True

    def _start_stream(self, room: int) -> None:
        slot_size = max(self._shapes[view].size for view in self._filed.keys() - self._resident)
        self._stream = _Stream(min(room // (2 * slot_size), _MOST_PER_BATCH), slot_size, self._device)

    def _stop_stream(self) -> None:
        if self._stream:
            self._stream.loader.shutdown()
            self._stream.readers.shutdown()
        self._stream = None

    @property
    def streamed(self) -> int:
        """How many photos are only on disk."""
        return len(self._shapes) - len(self._resident)

    @property
    def layered(self) -> bool:
        return any(shape.alpha or shape.keep for shape in self._shapes)

    @property
    def transparent(self) -> bool:
        return any(shape.alpha for shape in self._shapes)

    def photo(self, view: int) -> Pixels:
        """One photo on the device, apart from those that are lent."""
        return self._resident.get(view) or self.rows(view, 0, self._shapes[view].height)

    def rows(self, view: int, first: int, end: int) -> Pixels:
        if view in self._resident:
            return self._resident[view].rows(first, end)
        whole = self._shapes[view]
        part = whole._replace(height=end - first)
        # From pinned memory the copy does not wait for the queued steps.
        memory, plane = torch.empty(part.size, dtype=torch.uint8, pin_memory=self._device.type == "cuda"), 0
        for depth in (3, *(1,) * (whole.alpha + whole.keep)):
            into = memory.numpy().reshape(-1, part.height * part.width)[plane : plane + depth].ravel()
            self._read(view, into, (plane * whole.height + depth * first) * whole.width)
            plane += depth
        return part.unpack(memory.to(self._device, non_blocking=True))

    def lend(self, order: np.ndarray, start: int, stop: int) -> Sequence[Pixels]:
        stream = self._stream
        if stream is None:
            return [self._resident[view] for view in order[start:stop].tolist()]
        batch, first = divmod(start, stream.batch)
        photos = self._batch(stream, order, batch).result()
        self._batch(stream, order, batch + 1)  # fills the other half while these are in use
        return photos[first : first + stop - start]

    def close(self) -> None:
        self._stop_stream()
        for file in {filed.file for filed in self._filed.values()}:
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
        wanted = [(slot, view) for slot, view in enumerate(views) if view not in self._resident]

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

    def _file_for(self, view: int) -> PhotoFile:
        if view % _READERS not in self._files:
            with writing_cache():
                file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
            self._files[view % _READERS] = PhotoFile(file)
        return self._files[view % _READERS]

    def _read(self, view: int, into: np.ndarray, offset: int = 0) -> None:
        self._filed[view].file.read(self._filed[view].offset + offset, into)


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
            graph.synchronize(device)  # earlier work may have used the slots' memory

    def copying(self) -> AbstractContextManager[object]:
        return nullcontext() if self.copies is None else torch.cuda.stream(self.copies)
