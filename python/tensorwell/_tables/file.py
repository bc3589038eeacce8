"""A dataset's file, as pyarrow reads it."""

import array
import bisect
from collections.abc import Iterable

import pyarrow as pa

from tensorwell import _native
from tensorwell._errors import StorageError

_THREADS_MAX = 16


def make_room(group_bytes: int, bytes_max: int) -> None:
    """pyarrow's allocator keeps what each thread has freed, which a small budget cannot afford."""
    if group_bytes * _THREADS_MAX > bytes_max:
        pa.default_memory_pool().release_unused()


class File:
    """It serves reads from what `fetch` has brought, or else from the dataset.

    Only the thread that the library has called may read, so pyarrow must use no threads of its own.
    """

    closed = False

    def __init__(self, handle: int, size: int, version: int) -> None:
        self.size = size
        self.version = version
        self._handle = handle
        self._position = 0
        self._starts: list[int] = []
        self._buffers: list[pa.Buffer] = []

    def read_ranges(self, ranges: Iterable[tuple[int, int]]) -> list[pa.Buffer]:
        """Reads pairs of an offset and a size, all at once."""
        buffers, numbers = [], array.array("Q")
        for start, size in ranges:
            if not 0 <= start <= start + size <= self.size:
                raise StorageError("the file is cut short or damaged: it points past its end")
            buffers.append(pa.allocate_buffer(size))
            numbers.extend((start, size, buffers[-1].address))
        _native.read_file(self._handle, numbers.tobytes())
        return buffers

    def read_range(self, start: int, size: int) -> pa.Buffer:
        return self.read_ranges([(start, size)])[0]

    def fetch(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Brings what pyarrow is about to read, in place of what was brought before."""
        ordered = sorted(ranges)
        self._starts, self._buffers = [], []
        self._buffers = self.read_ranges(ordered)
        self._starts = [start for start, _ in ordered]

    def read_at(self, start: int, size: int) -> pa.Buffer:
        size = max(min(size, self.size - start), 0)
        place = bisect.bisect_right(self._starts, start) - 1
        if place >= 0 and start + size <= self._starts[place] + self._buffers[place].size:
            return self._buffers[place].slice(start - self._starts[place], size)
        return self.read_range(start, size)

    def read_buffer(self, size: int) -> pa.Buffer:
        found = self.read_at(self._position, size)
        self._position += found.size
        return found

    read = read_buffer

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def close(self) -> None:
        pass
