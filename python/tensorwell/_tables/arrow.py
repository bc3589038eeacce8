"""Arrow's IPC files, such as Feather's, and its streams, which `datasets` writes.

Both are a schema and then messages, each with a header that tells its size. The index goes from
header to header. A row group is a run of record batches. It is read as a stream of its own: the
file's *head*, which is its schema and its dictionaries, and then its messages.

A group's note is twice the end of the head, plus one in a file. The end is 0 if only the footer
tells where the head is. So it is with Polars, which puts the dictionaries last, and gives the
schema no prefix.
"""

import struct
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tensorwell._errors import NoMemoryError
from tensorwell._tables.arrow_layout import (
    CONTINUATION,
    FILE_MAGIC,
    LOOK_BYTES,
    RECORD_BATCH,
    Message,
    listed_head,
    messages,
)
from tensorwell._tables.file import File, make_room

_MIB = 1 << 20
_GROUP_BYTES = _MIB
_IN_FOOTER = 1

_Ranges = list[tuple[int, int]]


class _Stream:
    """A prefix, and then ranges of a file, one after another."""

    closed = False

    def __init__(self, file: File, prefix: bytes, ranges: _Ranges) -> None:
        self._file, self._prefix, self._ranges = file, prefix, ranges

    def read_buffer(self, size: int) -> pa.Buffer:
        if self._prefix:
            taken, self._prefix = self._prefix[:size], self._prefix[size:]
            return pa.py_buffer(taken)
        self._ranges = [(start, left) for start, left in self._ranges if left > 0] or [(0, 0)]
        start, left = self._ranges[0]
        size = min(size, left)
        self._ranges[0] = start + size, left - size
        return self._file.read_at(start, size)

    read = read_buffer

    def close(self) -> None:
        pass


def _has_at(file: File, start: int, mark: bytes) -> bool:
    return bool(file.read_at(start, len(mark)).to_pybytes() == mark)


def _open(file: File, ranges: _Ranges, fields: list[int] | None = None) -> Any:
    start, size = ranges[0]
    prefix = b"" if _has_at(file, start, CONTINUATION) else CONTINUATION + struct.pack("<I", size)
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
    return pa.ipc.open_stream(pa.PythonFile(_Stream(file, prefix, ranges), "r"), options=options)


def _decoded_bytes(file: File, message: Message) -> int:
    """A compressed buffer starts with its size, or with -1 if it is stored as it is."""
    sizes = [file.read_at(start, 8) for start in message.compressed]
    return max(
        sum(max(struct.unpack("<q", size)[0], 0) for size in sizes), message.end - message.body
    )


def _head(file: File, note: int) -> _Ranges:
    start = len(FILE_MAGIC) * (note & 1)
    return listed_head(file) if note == _IN_FOOTER else [(start, (note >> 1) - start)]


def index(file: File) -> tuple[pa.Schema, list[int], list[tuple[int, int, int, int]]]:
    file.fetch([(0, min(file.size, 4 * LOOK_BYTES))])
    is_file = _has_at(file, 0, FILE_MAGIC)
    start = len(FILE_MAGIC) * is_file
    is_bare = is_file and not _has_at(file, start, CONTINUATION)
    bare_head = listed_head(file) if is_bare else []
    start = head_end = stored = sum(bare_head[0]) if is_bare else start
    rows, expansion, has_late_dictionary = 0, 0.0, False
    runs: list[tuple[int, int, int]] = []
    for message in messages(file, start, file.size, False):
        if message.kind == RECORD_BATCH:
            rows, stored = rows + message.rows, message.end
            expansion = expansion or (
                (_decoded_bytes(file, message) + 1) / (message.end - message.body + 1)
            )
        elif expansion:
            has_late_dictionary = True
        else:
            head_end = stored = message.end
        if message.kind != RECORD_BATCH or message.end - start >= _GROUP_BYTES:
            runs.append((rows, start, stored - start))
            rows, start = 0, message.end
    runs.append((rows, start, stored - start))
    total = sum(run[0] for run in runs)
    note = _IN_FOOTER if is_bare or (is_file and has_late_dictionary) else head_end << 1 | is_file
    # In a stream, a later dictionary changes what all the batches after it mean.
    if has_late_dictionary and not is_file:
        runs = [(total, head_end, stored - head_end)]
    schema = _open(file, bare_head or _head(file, note)).schema
    fixed = [_fixed_bytes(field.type) * total for field in schema]
    rest = max(int(stored * expansion) - sum(fixed), 0) // max(fixed.count(0), 1)
    return schema, [size or rest for size in fixed], [(*run, note) for run in runs if run[0]]


def _fixed_bytes(kind: pa.DataType) -> int:
    try:
        return int(kind.bit_width + 7) // 8
    except ValueError:
        return 0


def _is_fetched_whole(size: int, bytes_max: int) -> bool:
    return size <= min(32 * _MIB, bytes_max // 4)


def measure(file: File, group: tuple[int, int, int, int], names: list[str], bytes_max: int) -> int:
    """The dictionaries stay, and so does one record batch, both as stored and as decoded."""
    _, start, size, note = group
    head_bytes = sum(size for _, size in _head(file, note))
    if size <= 2 * _GROUP_BYTES:
        return 4 * _GROUP_BYTES + 2 * head_bytes
    is_whole = _is_fetched_whole(size, bytes_max)
    largest = max(
        (
            (0 if is_whole else message.end - message.body)
            + (_decoded_bytes(file, message) if message.compressed else 0)
            for message in messages(file, start, start + size, True)
        ),
        default=0,
    )
    return 2 * head_bytes + size * is_whole + largest


def read(
    file: File, group: tuple[int, int, int, int], first: int, names: list[str], bytes_max: int
) -> Iterator[pa.RecordBatch]:
    _, start, size, note = group
    head = _head(file, note)
    ranges = [*head, (start, size)]
    make_room(size, bytes_max)
    file.fetch(ranges if _is_fetched_whole(size, bytes_max) else head)
    for message in messages(file, start, start + size, True):
        if (decoded := _decoded_bytes(file, message)) > bytes_max:
            raise NoMemoryError(
                f"a record batch here takes {decoded // _MIB} MiB, which is too much for the "
                "memory budget; raise it, or write the file in smaller batches"
            )
    schema = _open(file, head).schema
    fields = [number for number, name in enumerate(schema.names) if name in names]
    for batch in _open(file, ranges, fields):
        # pyarrow hands a file's offsets on unchecked.
        batch.validate(full=True)
        step = max(batch.num_rows * _GROUP_BYTES // (batch.get_total_buffer_size() + 1), 1)
        for at in range(first, batch.num_rows, step):
            yield batch.slice(at, step)
        first = max(first - batch.num_rows, 0)
