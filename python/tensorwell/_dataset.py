import operator
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensorwell import _arguments, _native
from tensorwell._arguments import Address
from tensorwell._errors import RangeError, StorageError


class Dataset:
    """A map-style dataset for PyTorch's DataLoader, like torchvision's ImageFolder.

    An item is `(transform(data), label)`. The data is the sample's bytes, or with `fields` a dict
    of each field's. The label is -1 for a sample that has none. Workers may be forked or spawned.
    The other arguments are as for `Loader`.
    """

    __module__ = "tensorwell"

    def __init__(
        self,
        url: Address,
        transform: Callable[[Any], Any] | None = None,
        *,
        glob: str | None = None,
        fields: Sequence[str] | None = None,
        store: Address | None = None,
        cache_dir: Address | None = None,
        cache_size: int | None = None,
    ) -> None:
        self.transform = transform
        self._source = _arguments.source(url, store, glob, fields, cache_dir, cache_size)
        self._picker: _native.Picker | None = _native.Picker(self._source, b"")
        self._identity = self._picker.identity()
        self._listing = b""
        self._locks: dict[int, threading.Lock] = {}
        self.classes = _arguments.classes(self._picker.class_name)
        if warning := self._picker.warning():
            warnings.warn(f"{os.fsdecode(url)}: {warning}", RuntimeWarning, stacklevel=2)

    def __len__(self) -> int:
        return self._identity[0]

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self._items([index])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[tuple[Any, int]]:
        """What a DataLoader calls for a batch. Its samples are fetched at once."""
        if type(self).__getitem__ is not Dataset.__getitem__:
            return [self[index] for index in indices]
        return self._items(indices)

    def key(self, index: int) -> str:
        """The sample's key in its bucket, or its path in its folder."""
        with self._lock():
            return self._open().key(self._number(index))

    def _items(self, indices: Iterable[int]) -> list[tuple[Any, int]]:
        numbers = [self._number(index) for index in indices]
        with self._lock():
            samples, labels = self._open().pick(numbers)
        names = self._source.fields
        data = (dict(zip(names, sample, strict=True)) if names else sample[0] for sample in samples)
        transformed = data if self.transform is None else map(self.transform, data)
        return list(zip(transformed, memoryview(labels).cast("q"), strict=True))

    def _number(self, index: int) -> int:
        if not -len(self) <= operator.index(index) < len(self):
            raise RangeError(f"a dataset of {len(self)} samples has no sample {index}")
        return operator.index(index) % len(self)

    def _lock(self) -> threading.Lock:
        # The parent's may have been held when it forked.
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _open(self) -> _native.Picker:
        """A spawned worker opens at its first read, as DataLoader passes on only later errors."""
        if self._picker is None:
            picker = _native.Picker(self._source, self._listing)
            if picker.identity() != self._identity:
                url = os.fsdecode(self._source.url)
                raise StorageError(f"{url}: the dataset has changed since it was opened")
            self._picker, self._listing = picker, b""
        return self._picker

    def __getstate__(self) -> dict[str, Any]:
        listing = self._picker.listing() if self._picker else self._listing
        return self.__dict__ | {"_picker": None, "_listing": listing, "_locks": {}}
