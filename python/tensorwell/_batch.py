import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from tensorwell import _native
from tensorwell._frameworks import Converting, Framework

# As in native/batch.c.
_INDEX, _LABELS, _DATA, _OFFSETS = range(4)


class Field(NamedTuple):
    """One field of every sample in a batch.

    Attributes:
        data: The field's bytes for all samples, laid out as `Batch.data` is.
        offsets: Where each sample starts in `data`, as in `Batch.offsets`.
    """

    data: Any
    offsets: Any


class Batch:
    """A batch of samples on the loader's device. Iterating over a `Loader` gives these.

    The batch's memory stays valid while you hold the batch or any of its arrays. After that it
    stays valid until the work queued on its CUDA streams is done. Its streams are those that were
    current when you took the batch or one of its arrays, and those given to `record_stream`.
    """

    __module__ = "tensorwell"
    __slots__ = ("_arrays", "_field_names", "_framework", "_keys", "_native")

    def __init__(
        self, native: _native.Batch, framework: Framework, field_names: tuple[str, ...]
    ) -> None:
        self._native = native
        self._framework = framework
        self._field_names = field_names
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
        """A dict with a `Field` for each name in the loader's `fields`.

        The first field is the same as the batch's own `data` and `offsets`.
        """
        return {
            name: Field(self._array(_DATA + 2 * i), self._array_if_any(_OFFSETS + 2 * i))
            for i, name in enumerate(self._field_names)
        }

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
        """Each sample's position in the dataset, sorted by key, as an int64 array."""
        return self._array(_INDEX)

    @property
    def labels(self) -> Any:
        """Each sample's label, as an int64 array.

        The label is the sample's `cls` field if the loader reads one. Otherwise it is the position
        of the sample's first folder in `Loader.classes`, or -1 for a sample in no folder. If the
        dataset has no labels at all, this is None.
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
