"""Parquet. A file's index is its footer.

A row group of the library is `count` of the file's own from `first` on. It has several only where
the footer is so large that reading it again for each would cost more than their data.
"""

import collections
import os
import struct
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tensorwell import _native
from tensorwell._errors import NoMemoryError, StorageError
from tensorwell._tables.file import File, make_room
from tensorwell._tables.types import is_media

_KIB, _MIB = 1 << 10, 1 << 20
_TAIL_BYTES = 16 * _KIB
_FOOTER_MAX_BYTES = 256 * _MIB
_SMALL_FOOTER_BYTES = 128 * _KIB
_DATA_PER_FOOTER = 16
_KEPT_FOOTER_BYTES = 16 * _MIB
_KEPT_FOOTERS = 256
_CHUNK_BYTES = _MIB
_LARGE_CHUNK_BYTES = 16 * _MIB
_LARGE_PAGE_BYTES = 4 * _MIB
_CHUNK_ROWS_WISH = 100  # a whole row group of the Hub's images
_CHUNK_ROWS_MAX = 16384
_FETCHED_MAX_BYTES = 32 * _MIB
_STREAM_BUFFER_BYTES = 4 * _MIB
_PAGE_HEADER_START_BYTES = 16
_INT96, _BYTE_ARRAY = 3, 6
_SPARK_KEY = b"org.apache.spark.sql.parquet.row.metadata"
_WIDTHS = {0: 1, 1: 4, 2: 8, 3: 8, 4: 4, 5: 8}  # by Parquet's physical type
_COLUMN = struct.Struct("11q")


class _Column(NamedTuple):
    """One column of one of the file's row groups, as in native/footer.h."""

    rows: int
    type: int
    values: int
    uncompressed_bytes: int
    stored_bytes: int
    data_offset: int
    dictionary_offset: int
    unencoded_bytes: int
    codec: int
    coded_pages: int
    plain_pages: int

    def start(self) -> int:
        has_dictionary = 0 < self.dictionary_offset < self.data_offset
        return self.dictionary_offset if has_dictionary else self.data_offset

    def decoded_bytes(self) -> int:
        if self.type in _WIDTHS:
            return self.values * _WIDTHS[self.type]
        return max(self.unencoded_bytes, self.uncompressed_bytes)

    def dictionary_bytes(self) -> int:
        stored = self.data_offset - self.start()
        return stored * self.uncompressed_bytes // max(self.stored_bytes, 1)

    def page_bytes(self) -> int:
        """Of the largest page, decompressed. The last page of a column may be a small one."""
        pages = self.plain_pages or self.coded_pages
        data_bytes = self.uncompressed_bytes - self.dictionary_bytes()
        return max(self.dictionary_bytes(), data_bytes // max(pages - 1, 1))

    def may_expand(self) -> bool:
        """Whether it is strings that are mostly a dictionary's codes, and of no known size."""
        codes_bytes = self.start() + self.stored_bytes - self.data_offset
        return (
            self.type == _BYTE_ARRAY
            and self.unencoded_bytes <= 0
            and self.start() < self.data_offset
            and codes_bytes <= 4 * self.values + _KIB
        )


class _Footer(NamedTuple):
    metadata: Any
    schema: pa.Schema
    leaves: dict[str, list[int]]  # the file's columns that make up each field
    size: int
    columns: bytes
    int96_unit: str

    def column(self, group: int, leaf: int) -> _Column:
        place = (group * self.metadata.num_columns + leaf) * _COLUMN.size
        return _Column(*_COLUMN.unpack_from(self.columns, place))


class _Footers:
    """Those that were used last."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._kept: collections.OrderedDict[int, _Footer] = collections.OrderedDict()
        self._bytes = 0

    def find(self, file: File) -> _Footer | None:
        with self._lock:
            if file.version in self._kept:
                self._kept.move_to_end(file.version)
            return self._kept.get(file.version)

    def keep(self, file: File, footer: _Footer) -> _Footer:
        with self._lock:
            if self._kept.setdefault(file.version, footer) is footer:
                self._bytes += footer.size
            while self._bytes > _KEPT_FOOTER_BYTES or len(self._kept) > _KEPT_FOOTERS:
                self._bytes -= self._kept.popitem(last=False)[1].size
        return footer


_footers = _Footers()
os.register_at_fork(after_in_child=_footers.forget)


def _count_leaves(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_count_leaves(kind.field(i).type) for i in range(kind.num_fields)) or 1


def _open(source: Any, int96_unit: str, **options: Any) -> pq.ParquetReader:
    reader = pq.ParquetReader()
    reader.open(source, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit, **options)
    return reader


def _parse(footer: pa.Buffer) -> _Footer:
    unit, reader = "ns", _open(pa.BufferReader(footer), "ns")
    # Spark's times are whole microseconds, and have years that nanoseconds do not reach.
    if _SPARK_KEY in (reader.metadata.metadata or {}):
        unit, reader = "us", _open(pa.BufferReader(footer), "us", metadata=reader.metadata)
    schema, leaves, start = reader.schema_arrow, {}, 0
    for field in schema:
        leaves[field.name] = list(range(start, start + _count_leaves(field.type)))
        start = leaves[field.name][-1] + 1
    metadata = reader.metadata
    counts = metadata.num_row_groups, metadata.num_columns
    columns = _native.read_footer(footer.address, footer.size, *counts)
    if columns is None or start != metadata.num_columns:
        raise StorageError("the footer of this Parquet file is damaged")
    return _Footer(metadata, schema, leaves, footer.size, columns, unit)


def _read_footer(file: File) -> _Footer:
    tail = file.read_range(max(file.size - _TAIL_BYTES, 0), min(file.size, _TAIL_BYTES))
    end = tail[-8:].to_pybytes() if tail.size >= 12 else b""
    if end[4:] == b"PARE":
        raise StorageError("this Parquet file is encrypted")
    size = int.from_bytes(end[:4], "little") + 8
    if end[4:] != b"PAR1" or size > file.size:
        raise StorageError("the file is cut short, or is no Parquet file: it has no footer")
    if size > _FOOTER_MAX_BYTES:
        raise StorageError(f"its footer has {size // _MIB} MiB, and the limit is 256 MiB")
    return _parse(tail[-size:] if size <= tail.size else file.read_range(file.size - size, size))


def index(file: File) -> tuple[pa.Schema, list[int], list[tuple[int, int, int, int]]]:
    footer = _footers.keep(file, _read_footer(file))
    metadata = footer.metadata
    sizes = [0] * metadata.num_columns
    least = footer.size * _DATA_PER_FOOTER if footer.size > _SMALL_FOOTER_BYTES else 0
    least = min(least, file.size // _DATA_PER_FOOTER)
    groups: list[tuple[int, int, int, int]] = []
    rows = first = stored = 0
    for number in range(metadata.num_row_groups if sizes else 0):
        columns = [footer.column(number, leaf) for leaf in range(len(sizes))]
        for leaf, column in enumerate(columns):
            sizes[leaf] += column.decoded_bytes()
            stored += column.stored_bytes
        rows += columns[0].rows
        if stored >= least or number + 1 == metadata.num_row_groups:
            groups.append((rows, first, number + 1 - first, footer.size))
            rows, first, stored = 0, number + 1, 0
    fields = [sum(sizes[leaf] for leaf in footer.leaves[name]) for name in footer.schema.names]
    return footer.schema, fields, groups


def _chunk_rows(row_bytes: int, bytes_max: int) -> int:
    """Each chunk takes a turn at the interpreter's lock, so large rows get larger chunks."""
    least = min(_CHUNK_ROWS_WISH, min(_LARGE_CHUNK_BYTES, bytes_max // 64) // row_bytes)
    usual = min(_CHUNK_BYTES, bytes_max // 16) // row_bytes
    return min(max(usual, least, 1), _CHUNK_ROWS_MAX)


class _Plan(NamedTuple):
    """How one of the file's own row groups is read."""

    columns: dict[int, _Column]
    coded: list[int]  # those that come as a dictionary and codes
    buffer_bytes: int  # for each column; 0 if they are fetched whole
    chunk_rows: int
    row_bytes: int


def _plan(footer: _Footer, number: int, names: Sequence[str], bytes_max: int) -> _Plan:
    columns = {leaf: footer.column(number, leaf) for name in names for leaf in footer.leaves[name]}
    sizes = {leaf: c.decoded_bytes() // max(c.rows, 1) for leaf, c in columns.items()}
    if (row_bytes := sum(sizes.values())) > bytes_max:
        raise NoMemoryError(
            f"a row here takes about {row_bytes // _MIB} MiB, which is too much for the memory "
            "budget; raise it, or read fewer fields"
        )
    kinds = [(name, footer.schema.field(name).type) for name in names]
    flat = [name for name, kind in kinds if kind.num_fields == 0 or is_media(kind)]
    coded = [leaf for name in flat for leaf in footer.leaves[name] if columns[leaf].may_expand()]
    buffer_bytes = 0
    if sum(c.stored_bytes for c in columns.values()) > min(_FETCHED_MAX_BYTES, bytes_max // 8):
        buffer_bytes = max(min(_STREAM_BUFFER_BYTES, bytes_max // 64) // len(columns), 64 * _KIB)
    # Each chunk gets a copy of a whole dictionary, however few rows it has.
    row_bytes -= sum(sizes[leaf] for leaf in coded)
    return _Plan(columns, coded, buffer_bytes, _chunk_rows(row_bytes + 1, bytes_max), row_bytes)


def _page_bytes(file: File, column: _Column) -> int:
    """Where the footer does not count the pages, the header of the first one tells its size."""
    most = column.page_bytes()
    if column.plain_pages or column.coded_pages or most <= _LARGE_PAGE_BYTES:
        return most
    header = file.read_at(column.data_offset, _PAGE_HEADER_START_BYTES).to_pybytes()
    first = _native.read_page_bytes(header)
    return min(most, max(column.dictionary_bytes(), 2 * first, 2 * _MIB))


def _memory_bytes(file: File, plan: _Plan) -> int:
    """pyarrow decodes whole pages. A dictionary is copied out of its page, and if it is delivered,
    into a hash table and each chunk too. A streamed page is copied once as it is read."""
    total = 0
    for leaf, column in plan.columns.items():
        page = _page_bytes(file, column)
        stored_page = page * column.stored_bytes // max(column.uncompressed_bytes, 1)
        if plan.buffer_bytes:
            total += 2 * (stored_page + min(plan.buffer_bytes, column.stored_bytes))
        else:
            total += column.stored_bytes
        total += page if column.codec else 0
        total += column.dictionary_bytes() * (3 if leaf in plan.coded else 1)
    rows = max((column.rows for column in plan.columns.values()), default=0)
    return total + 2 * min(plan.chunk_rows, rows) * plan.row_bytes


def _find_footer(file: File, size: int) -> _Footer:
    found = _footers.find(file)
    return found or _footers.keep(file, _parse(file.read_range(file.size - size, size)))


def measure(file: File, group: tuple[int, int, int, int], names: list[str], bytes_max: int) -> int:
    _, start, count, footer_bytes = group
    footer = _find_footer(file, footer_bytes)
    names = [name for name in names if name in footer.leaves]
    plans = (_plan(footer, number, names, bytes_max) for number in range(start, start + count))
    return max(_memory_bytes(file, plan) for plan in plans)


def _check_years(file: File, footer: _Footer, number: int, leaves: list[int]) -> None:
    """pyarrow lets an INT96 time wrap around if it has too many nanoseconds for 64 bits."""
    fine, coarse = (
        _open(file, unit, metadata=footer.metadata).read_row_group(number, leaves, False)
        for unit in ("ns", "ms")
    )
    for field, values in zip(fine.schema, coarse.columns, strict=True):
        try:
            values.cast(field.type)
        except pa.ArrowInvalid:
            raise StorageError(
                f'the field "{field.name}" has an INT96 time outside the years 1678 to 2261, which '
                "nanoseconds cannot hold; leave it out of `fields`, or write it in microseconds"
            ) from None


def _read_own_group(
    file: File, footer: _Footer, number: int, names: Sequence[str], bytes_max: int
) -> Iterator[pa.RecordBatch]:
    plan = _plan(footer, number, names, bytes_max)
    make_room(sum(column.uncompressed_bytes for column in plan.columns.values()), bytes_max)
    extents = [(column.start(), column.stored_bytes) for column in plan.columns.values()]
    file.fetch([] if plan.buffer_bytes else extents)
    times = [leaf for leaf, column in plan.columns.items() if column.type == _INT96]
    if times and footer.int96_unit == "ns":
        _check_years(file, footer, number, times)
    reader = _open(
        file,
        footer.int96_unit,
        metadata=footer.metadata,
        read_dictionary=plan.coded,
        buffer_size=plan.buffer_bytes,
        page_checksum_verification=True,
    )
    yield from reader.iter_batches(plan.chunk_rows, [number], list(plan.columns), use_threads=False)


def read(
    file: File, group: tuple[int, int, int, int], first: int, names: list[str], bytes_max: int
) -> Iterator[pa.RecordBatch]:
    _, start, count, footer_bytes = group
    footer = _find_footer(file, footer_bytes)
    names = [name for name in names if name in footer.leaves]
    for number in range(start, start + count):
        rows = footer.column(number, 0).rows
        if first >= rows:
            first -= rows
            continue
        for batch in _read_own_group(file, footer, number, names, bytes_max):
            if first < batch.num_rows:
                yield batch.slice(first) if first else batch
            first = max(first - batch.num_rows, 0)
