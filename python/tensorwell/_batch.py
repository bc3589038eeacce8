import copy
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorwell import _native, _values
from tensorwell._errors import MissingFieldError
from tensorwell._frameworks import Converting, Framework

# As in native/batch.c.
_INDEX, _LABELS, _DATA, _OFFSETS = range(4)
_SOURCES = 2**31 - 1


class Field(NamedTuple):
    """One field of every sample in a batch.

    Attributes:
        data: The field's bytes for all samples, laid out as `Batch.data` is. For a list, it has
            the lists' numbers in their own type.
        offsets: Where each sample starts in `data`, as in `Batch.offsets`.
    """

    data: Any
    offsets: Any

    def tolist(self) -> list[Any]:
        """Returns each sample's value: bytes if the data is uint8, or else a list of numbers."""
        data = self.data.cpu().numpy() if hasattr(self.data, "cpu") else self.data
        if self.offsets is None:
            return list(data.tolist())
        values = data.tobytes() if data.dtype == "uint8" else data.tolist()
        return [values[start:end] for start, end in itertools.pairwise(self.offsets.tolist())]


class Batch:
    """A batch of samples on the loader's device. Iterating over a `Loader` gives these.

    The batch's memory stays valid while you hold the batch or any of its arrays. After that it
    stays valid until the work queued on its CUDA streams is done. Its streams are those that were
    current when you took the batch or one of its arrays, and those given to `record_stream`.
    """

    __module__ = "tensorwell"
    __slots__ = ("_arrays", "_framework", "_has_fields", "_keys", "_native")

    def __init__(self, native: _native.Batch, framework: Framework, has_fields: bool) -> None:
        self._native = native
        self._framework = framework
        self._has_fields = has_fields
        self._arrays: dict[int, Any] = {}
        self._keys: list[str] | None = None

    def _array(self, number: int) -> Any:
        self._native.use_stream(self._framework.stream())
        if number not in self._arrays:
            self._arrays[number] = self._framework.array(self._native, number)
        return self._arrays[number]

    def _array_if_any(self, number: int) -> Any:
        return self._array(number) if self._native.layout(number)[0] else None

    def __len__(self) -> int:
        """Returns the number of samples in the batch."""
        return self._native.count()

    @property
    def data(self) -> Any:
        """The samples' bytes, one sample after another, as a uint8 array.

        With a decoder, it is the decoded array instead, with the shape `[N, ...]`.
        """
        return self._array(_DATA)

    @property
    def offsets(self) -> Any:
        """The N + 1 positions in `data` at which samples start and end, as an int64 array.

        Sample `i` is `data[offsets[i]:offsets[i + 1]]`. It is None if the data is decoded.
        """
        return self._array_if_any(_OFFSETS)

    @property
    def fields(self) -> dict[str, Field]:
        """A dict with a `Field` for each of the loader's fields.

        The first field is the same as the batch's own `data` and `offsets`.
        """
        return {
            name: Field(self._array(_DATA + 2 * i), self._array_if_any(_OFFSETS + 2 * i))
            for i, (name, _, number) in enumerate(self._native.columns())
            if self._has_fields and number is None
        }

    def _value(self, column: int, kind: int, number: int | None) -> Any:
        if number is not None:
            return number
        data = self._array(_DATA + 2 * column)
        return data if kind == _values.NUMBER else Field(data, self._array(_OFFSETS + 2 * column))

    def __getitem__(self, name: str) -> Any:
        """Returns one field of every sample.

        Args:
            name: A field that the loader reads, or one of a decoder's results.

        Returns:
            An array with the shape `[N, ...]` for numbers and for a decoded field. For text, bytes
            and lists, a `Field`.

        Raises:
            KeyError: The batch has no such field.
        """
        columns = self._native.columns()
        for column, (own, kind, number) in enumerate(columns):
            if own == name:
                return self._value(column, kind, number)
        names = ", ".join(own for own, _, _ in columns)
        raise MissingFieldError(f"a batch has no field {name!r}; its fields are {names}")

    def __contains__(self, name: object) -> bool:
        """Returns whether the batch has a field."""
        return any(own == name for own, _, _ in self._native.columns())

    # Python would otherwise iterate by `batch[0]`, `batch[1]` and so on.
    __iter__ = None

    def to_dict(self) -> dict[str, Any]:
        """Returns a dict with `batch[name]` for each of the batch's fields."""
        columns = enumerate(self._native.columns())
        return {name: self._value(i, kind, number) for i, (name, kind, number) in columns}

    def __repr__(self) -> str:
        fields = []
        for column, (name, kind, number) in enumerate(self._native.columns()):
            _, shape, _, dtype = self._native.layout(_DATA + 2 * column)
            words = "bytes", "text", f"{dtype}{list(shape)}", f"list of {dtype}", "json"
            fields.append(f"{name}: {words[kind] if number is None else number}")
        device = "cpu" if self._native.gpu() < 0 else f"cuda:{self._native.gpu()}"
        return f"<Batch of {len(self):,} samples on {device}; {', '.join(fields)}>"

    @property
    def padding(self) -> int:
        """How many samples at the end of the batch are repeats that only even out the ranks.

        Leave them out of a metric, and each sample of the dataset counts exactly once.
        """
        return self._native.padding()

    @property
    def skipped(self) -> list[str]:
        """A message for each corrupt sample that was left out, with its address and the cause."""
        return self._native.skipped()

    @property
    def index(self) -> Any:
        """Each sample's position in the source, or in the order of keys, as an int64 array."""
        return self._array(_INDEX)

    @property
    def source(self) -> Any:
        """In a mix, the position of each sample's source among the names, as an int64 array.

        Without a mix, this is None.
        """
        return self._array_if_any(_SOURCES)

    @property
    def labels(self) -> Any:
        """Each sample's label, as an int64 array.

        The label is the sample's `cls` or `label` field if the loader reads one. Otherwise it is
        the position of the sample's first folder in `Loader.classes`, or -1 for a sample in no
        folder. If the dataset has no labels at all, this is None.
        """
        return self._array_if_any(_LABELS)

    @property
    def keys(self) -> list[str]:
        """Each sample's key in its bucket, or its path in the dataset's folder."""
        if self._keys is None:
            self._keys = self._native.keys()
        return self._keys

    def _converted(self, convert: Callable[[Any], Any]) -> "Batch":
        batch = copy.copy(self)
        batch._framework, batch._arrays = Converting(self._framework, convert), {}
        return batch

    def to(self, device: Any, non_blocking: bool = False) -> "Batch":
        """Returns the batch with PyTorch's tensors on a device. Each moves when it is first used.

        Args:
            device: A `torch.device`, or its name.
            non_blocking: Trainers pass this. It changes nothing.
        """
        return self._converted(lambda array: array.to(device) if hasattr(array, "to") else array)

    def record_stream(self, stream: Any) -> None:
        """Says that one more CUDA stream uses the batch, so its memory waits for that stream too.

        Args:
            stream: A `torch.cuda.Stream`, or the handle of a CUDA stream as an int.
        """
        self._native.use_stream(getattr(stream, "cuda_stream", stream))
