import operator
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tensorwell import _arguments, _native
from tensorwell._arguments import Address
from tensorwell._errors import RangeError
from tensorwell._turns import after_first_rank


class Dataset:
    """A map-style dataset for PyTorch's `DataLoader`, like torchvision's `ImageFolder`.

    It sees the data as it was when the dataset was opened. Workers may be forked or spawned.

    Args:
        url: A folder, a `tw://bucket/prefix/` or an `s3://bucket/prefix/`.
        transform: A function that is applied to each sample's data.
        glob: A pattern that selects keys, such as "*.jpg" or "{cat,dog}/**".
        fields: File extensions, such as `["jpg", "cls"]`. Objects whose names differ only in these
            extensions become one sample, with a field for each extension.
        store: The store that `tw://` addresses refer to, as a folder or an `s3://` prefix.
            The default is `TENSORWELL_STORE`, or else the command line's default store.
        cache_dir: A local folder that keeps what is downloaded from S3. The default is
            `TENSORWELL_CACHE_DIR`, or else no cache.
        cache_size: The most bytes to keep there. The default is half of the disk's free space.
        manifest: The address of a saved listing of a `tw://` or `s3://` dataset, with which any
            machine starts at once. If there is none yet, it is saved there.

    Attributes:
        classes: The names of the dataset's folders. A label is a position in this list.
        transform: The function that was given, or None.

    Raises:
        FileNotFoundError: There is no sample under `url`.
        ValueError: An argument is not valid.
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
        manifest: Address | None = None,
    ) -> None:
        self.transform = transform
        self._source = _arguments.source(url, store, glob, fields, cache_dir, cache_size, manifest)
        with after_first_rank(self._source.manifest):
            self._handle: _native.Dataset | None = _native.Dataset(self._source, b"")
        self._length = self._handle.count()
        self._listing = b""
        self._locks: dict[int, threading.Lock] = {}
        self.classes = _arguments.classes(self._handle.class_name)
        if warning := self._handle.warning():
            warnings.warn(f"{os.fsdecode(url)}: {warning}", RuntimeWarning, stacklevel=2)

    def __len__(self) -> int:
        """Returns the number of samples."""
        return self._length

    def __getitem__(self, index: int) -> tuple[Any, int]:
        """Reads one sample.

        Args:
            index: The sample's position in key order. A negative one counts from the end.

        Returns:
            The pair `(transform(data), label)`. The data is the sample's bytes, or with `fields` a
            dict of each field's bytes. The label is -1 for a sample that has none.

        Raises:
            IndexError: There is no such sample.
            OSError: The sample cannot be read, is damaged, or has changed.
        """
        return self._items([index])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[tuple[Any, int]]:
        """Reads several samples at once. A `DataLoader` calls this for each batch.

        Args:
            indices: The samples' positions.

        Returns:
            A list with what `dataset[index]` gives for each.
        """
        if type(self).__getitem__ is not Dataset.__getitem__:
            return [self[index] for index in indices]
        return self._items(indices)

    def key(self, index: int) -> str:
        """Returns a sample's key in its bucket, or its path in the dataset's folder.

        Args:
            index: The sample's position in key order.

        Raises:
            IndexError: There is no such sample.
        """
        with self._lock():
            return self._open().key(self._number(index))

    def _items(self, indices: Iterable[int]) -> list[tuple[Any, int]]:
        numbers = [self._number(index) for index in indices]
        with self._lock():
            samples, labels = self._open().read(numbers)
        names = list(map(os.fsdecode, self._source.fields))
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

    def _open(self) -> _native.Dataset:
        """A spawned worker opens at its first read, as DataLoader passes on only later errors."""
        if self._handle is None:
            self._handle, self._listing = _native.Dataset(self._source, self._listing), b""
        return self._handle

    def __getstate__(self) -> dict[str, Any]:
        listing = self._handle.listing() if self._handle else self._listing
        return self.__dict__ | {"_handle": None, "_listing": listing, "_locks": {}}
