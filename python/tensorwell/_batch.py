from typing import Any, NamedTuple

from tensorwell import _native
from tensorwell._frameworks import Framework

# As in native/batch.c.
_INDEX, _LABELS, _DATA, _OFFSETS = range(4)


class Field(NamedTuple):
    """One field of each sample, as a batch's own `data` and `offsets`."""

    data: Any
    offsets: Any


class Batch:
    """Samples on the loader's device.

    Its memory stays valid while the batch or any array of it is referenced, and after that until
    the work queued on its streams is done. Those are the streams that were current when the batch
    or one of its attributes was taken.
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
        return self._native.count()

    @property
    def data(self) -> Any:
        """The samples back to back, as uint8. Decoded, `[N, ...]`."""
        return self._array(_DATA)

    @property
    def offsets(self) -> Any:
        """N + 1 places in `data`, as int64: sample i is `data[offsets[i]:offsets[i + 1]]`.

        None if the data is decoded.
        """
        return self._array_if_any(_OFFSETS)

    @property
    def fields(self) -> dict[str, Field]:
        """Each of the loader's `fields`, by its name. The first is the batch's own data."""
        return {
            name: Field(self._array(_DATA + 2 * i), self._array_if_any(_OFFSETS + 2 * i))
            for i, name in enumerate(self._field_names)
        }

    @property
    def skipped(self) -> list[str]:
        """The address and the flaw of each corrupt sample that was left out."""
        return self._native.skipped()

    @property
    def index(self) -> Any:
        """Each sample's place in the dataset's key order, as int64."""
        return self._array(_INDEX)

    @property
    def labels(self) -> Any:
        """Each sample's first folder, numbered in name order, or its `cls` field, as int64.

        A sample outside any folder has -1. None if the dataset has no folders.
        """
        return self._array_if_any(_LABELS)

    @property
    def keys(self) -> list[str]:
        """Each sample's key in its bucket, or its path in its folder."""
        if self._keys is None:
            self._keys = self._native.keys()
        return self._keys

    def record_stream(self, stream: Any) -> None:
        """Names one more stream that uses the batch: a torch.cuda.Stream, or a CUDA handle."""
        self._native.use_stream(getattr(stream, "cuda_stream", stream))
