"""Datasets whose samples lie inside files."""

import array
import atexit
import contextlib
import functools
import importlib
import math
import operator
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

from tensorwell import _arguments, _native, _values
from tensorwell._arguments import Address, whole
from tensorwell._decode import _dtype_name
from tensorwell._errors import InvalidError, RangeError, StorageError

_QUIET_SECONDS = 2
_ITERATION_STEP = 256

atexit.register(_native.set_gate, "exit")
os.register_at_fork(
    before=functools.partial(_native.set_gate, "fork"),
    after_in_parent=functools.partial(_native.set_gate, "parent"),
    after_in_child=functools.partial(_native.set_gate, "child"),
)


class Progress:
    """A line on a terminal, or a few in a log, once some work has taken a while."""

    def __init__(self, verb: str, things: str) -> None:
        self._verb, self._things = verb, things
        self._start = time.monotonic()
        self._due = self._start + _QUIET_SECONDS
        self._shown = False

    def __call__(self, count: int, total: int) -> None:
        now, done = time.monotonic(), count == total
        if sys.stderr and (self._shown if done else now >= self._due):
            in_place = sys.stderr.isatty()
            self._shown, self._due = not done, now + (0.2 if in_place else 30)
            work = f"{self._verb} {count:,} of {total:,} {self._things}"
            line = f"tensorwell: {work} in {now - self._start:.0f} s"
            print(line, end="\r" if in_place and not done else "\n", file=sys.stderr, flush=True)


def _load_pyarrow(url: bytes, format: str | None) -> None:
    """Its allocator takes the thread that loads it for the main one, and crashes once that has
    ended. So none of the library's threads may be the first to import it."""
    names_another = re.search(rb"\.(tar|tgz|zip|jsonl|gz|zst|bin|idx|csv)$", url)
    if format.lower() in ("parquet", "arrow") if format else not names_another:
        with contextlib.suppress(ImportError):
            importlib.import_module("pyarrow")


def _open_files(request: tuple[Any, ...]) -> _native.Source:
    _load_pyarrow(request[0], request[2])
    return _native.Source(request, Progress("indexed", "files"))


def _open_part(source: "Source", shares: bytes, seed: int, number: int) -> _native.Source:
    return source._open().split(shares, seed)[number]


def _open_choice(source: "Source", numbers: bytes, are_weights: bool) -> _native.Source:
    return source._open().choose(numbers, are_weights)


def _open_join(source: "Source", table: "Source", on: bytes) -> _native.Source:
    return source._open().join(table._open(), on)


def _listed(name: str, given: Any) -> list[Any]:
    if isinstance(given, str | bytes | dict | set) or not isinstance(given, Iterable):
        raise InvalidError(f"{name} is {given!r:.200}; expected a sequence of numbers")
    return list(given.tolist() if hasattr(given, "tolist") else given)


def _floats(name: str, given: Any) -> "array.array[float]":
    try:
        return array.array("d", _listed(name, given))
    except TypeError:
        raise InvalidError(f"{name} is {given!r:.200}; expected a sequence of numbers") from None


class Source:
    """The samples inside a dataset's files, or a choice of them. `scan` makes one.

    Pass it to a `Loader`. It is also a map-style dataset, whose samples are dicts, and it works in
    a `DataLoader`'s workers. It never changes: each method that chooses samples returns a new one.
    """

    __module__ = "tensorwell"

    def __init__(self, url: str, store: Address | None, make: Callable[[], _native.Source]) -> None:
        self._url, self._store, self._make = url, store, make
        self._handle: _native.Source | None = make()
        described = self._handle.describe()
        self._length, self._files, self._format, self._warning, self._digest, fields = described
        self._fields = [_values.FieldType(*field) for field in fields]
        self._readers: dict[int, tuple[threading.Lock, _native.Reader]] = {}

    def _view(self, make: Callable[..., _native.Source], *arguments: Any) -> "Source":
        return Source(self._url, self._store, functools.partial(make, self, *arguments))

    def _open(self) -> _native.Source:
        """A spawned worker opens at its first read, as DataLoader passes on only later errors."""
        if self._handle is None:
            handle = self._make()
            if handle.describe()[4] != self._digest:
                raise StorageError(f"{self._url}: the dataset has changed since it was scanned")
            self._handle = handle
        return self._handle

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_handle": None, "_readers": {}}

    def __len__(self) -> int:
        """Returns the number of samples."""
        return self._length

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}: {kind}" for name, kind in self.fields.items())
        kind = "" if self._format == "files" else f" {self._format}"
        files = f"{self._files:,}{kind} file{'s' * (self._files != 1)}"
        samples = f"{self._length:,} sample{'s' * (self._length != 1)}"
        return f"<Source {self._url}: {samples} in {files}; {fields}>"

    @property
    def fields(self) -> dict[str, str]:
        """The name of each field, with its type: "text", "bytes", "json", a number's type such as
        "int64", or one like "list of int32"."""
        return {field.name: field.type for field in self._fields}

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Reads one sample.

        Args:
            index: The sample's position. A negative one counts from the end.

        Returns:
            A dict with each field as a plain Python value. A null or missing field is None.

        Raises:
            IndexError: There is no such sample.
            OSError: The sample cannot be read, is damaged, or has changed.
        """
        return self._read([index])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[dict[str, Any]]:
        """Reads several samples at once. A `DataLoader` calls this for each batch.

        Args:
            indices: The samples' positions.

        Returns:
            A list with what `source[index]` gives for each.
        """
        return self._read(indices)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Returns an iterator over the samples, in order."""
        for start in range(0, self._length, _ITERATION_STEP):
            yield from self._read(range(start, min(start + _ITERATION_STEP, self._length)))

    def _number(self, index: Any) -> int:
        if not hasattr(index, "__index__"):
            raise TypeError(f"a source is indexed by a whole number, not {index!r:.200}")
        if not -self._length <= operator.index(index) < self._length:
            raise RangeError(f"a source of {self._length} samples has no sample {index}")
        return operator.index(index) % self._length

    def _read(self, indices: Iterable[int]) -> list[dict[str, Any]]:
        numbers = array.array("Q", map(self._number, indices))
        # The parent's lock may have been held when it forked.
        if (process := os.getpid()) not in self._readers:
            names = tuple(_arguments.name(field.name) for field in self._fields)
            self._readers.setdefault(
                process, (threading.Lock(), _native.Reader(self._open(), names))
            )
        lock, reader = self._readers[process]
        with lock:
            values = iter(reader.read(numbers.tobytes()))
        return [{field.name: field.value(next(values)) for field in self._fields} for _ in numbers]

    def key(self, index: int) -> str:
        """Returns a sample's name in its archive, its file's key, or a text like "a.parquet#7".

        Args:
            index: The sample's position.
        """
        return self._open().key(self._number(index))

    def split(self, shares: Sequence[float], seed: int = 0) -> list["Source"]:
        """Divides the samples at random into parts that share none.

        The parts are the same on every rank and in every run. Each keeps the order of the files.

        Args:
            shares: The size of each part, as fractions that add up to 1, or as counts that add up
                to the number of samples.
            seed: Chooses the parts.

        Raises:
            ValueError: The shares do not add up.
        """
        sizes = _floats("shares", shares)
        if not math.isclose(sum(sizes), 1, abs_tol=1e-3) and sum(sizes) != self._length:
            raise InvalidError(
                f"the shares add up to {sum(sizes):g}; expected 1, or all {self._length} samples"
            )
        seed = whole("seed", seed, -(2**63), 64)
        return [self._view(_open_part, sizes.tobytes(), seed, i) for i in range(len(sizes))]

    def select(self, indices: Iterable[int]) -> "Source":
        """Takes some samples, in the order given. A sample may come more than once.

        Args:
            indices: The samples' positions, or a mask with a bool for each sample.

        Raises:
            IndexError: There is no such sample.
        """
        given = _listed("indices", indices)
        if given and type(given[0]).__name__ in ("bool", "bool_"):
            if len(given) != self._length:
                raise InvalidError(f"the mask has {len(given)} values for {self._length} samples")
            given = [index for index, taken in enumerate(given) if taken]
        return self._view(_open_choice, array.array("Q", map(self._number, given)).tobytes(), False)

    def weighted(self, weights: Iterable[float]) -> "Source":
        """Draws the samples in proportion to their weights, anew in each of a loader's epochs.

        An epoch has as many samples as before, so heavy ones repeat and light ones are left out.
        `Batch.index` counts in this source, not in the result. Indexing the result gives one draw.

        Args:
            weights: A number from 0 up for each sample.

        Raises:
            ValueError: A weight is negative, all are 0, or their count is wrong.
        """
        return self._view(_open_choice, _floats("weights", weights).tobytes(), True)

    def join(self, table: "Address | Source", on: str) -> "Source":
        """Adds a table's columns to the samples as fields. The table is held in memory.

        Args:
            table: A CSV, Parquet or JSON Lines file, or a source.
            on: The table's column that names the samples. It holds their field of the same name or,
                if they have none, their key or file name, with or without its ending.

        Raises:
            ValueError: A sample has no row, or a name is in the table twice.
        """
        if not isinstance(table, Source):
            table = scan(table, store=self._store)
        return self._view(_open_join, table, _arguments.name(on))


def scan(
    url: Address,
    format: str | None = None,
    *,
    glob: str | None = None,
    dtype: Any = None,
    on_error: Literal["raise", "skip"] = "raise",
    manifest: Address | None = None,
    store: Address | None = None,
    cache_dir: Address | None = None,
    cache_size: int | None = None,
) -> Source:
    """Finds the samples inside a dataset's files, where they lie.

    What it finds is kept in a manifest in the user's cache, so only the first scan reads the files.

    Args:
        url: A file, a folder or a pattern, under any address. It may have a range of shards, such
            as "train-{0000..0127}.tar".
        format: "parquet", "arrow", "jsonl", "csv", "webdataset", "zip", "megatron", "tokens", or
            "files" for one sample in each file. By default the files' names tell it.
        glob: A pattern that selects files, such as "train-*".
        dtype: The type of the tokens in files that have no header.
        on_error: With "raise", a damaged file, a bad row or a null is an error. With "skip", such a
            file is left out with a warning. Such a row is left out of its batch, listed in
            `Batch.skipped` and counted in the loader's statistics.
        manifest: The address of a saved manifest, with which any machine starts at once. If there
            is none yet, it is saved there.
        store: The store that `tw://` addresses refer to, as for a `Loader`.
        cache_dir: A local folder that keeps manifests, and what is downloaded.
        cache_size: The most bytes of downloads to keep there.

    Raises:
        FileNotFoundError: There is no file under `url`.
        ValueError: An argument is not valid, or the format cannot be told.
        OSError: A file cannot be read, or is damaged.
    """
    if on_error not in ("raise", "skip"):
        raise InvalidError(f'on_error is {on_error!r}; expected "raise" or "skip"')
    if not isinstance(url, str | bytes | os.PathLike):
        raise InvalidError(
            f'url is {url!r:.200}; expected one address, like "data/{{a,b}}.parquet"'
        )
    url = _arguments.anchored(url)
    store = None if store is None else _arguments.anchored(store)
    place = _arguments.source(url, store, glob, None, cache_dir, cache_size)
    request = (
        place.url,
        place.store,
        None if format is None else _arguments.text("format", format).decode(),
        place.glob,
        None if dtype is None else _dtype_name(dtype),
        on_error == "skip",
        None if manifest is None else os.fsencode(_arguments.anchored(manifest)),
        place.cache_dir,
        place.cache_size,
    )
    source = Source(url, store, functools.partial(_open_files, request))
    if source._warning:
        warnings.warn(f"{url}: {source._warning}", RuntimeWarning, stacklevel=2)
    return source
