from typing import Any

from tensorwell import _native
from tensorwell._frameworks import Framework

# As in native/batch.c.
_DATA, _OFFSETS, _INDEX, _LABELS = range(4)


class Batch:
    """Samples on the loader's device.

    Its memory stays valid while the batch or any array of it is referenced, and after that until
    the work queued on its streams is done. Those are the streams that were current when the batch
    or one of its attributes was taken.
    """

    __module__ = "tensorwell"
    __slots__ = ("_arrays", "_framework", "_keys", "_native")

    def __init__(self, native: _native.Batch, framework: Framework) -> None:
        self._native = native
        self._framework = framework
        self._arrays: list[Any] = [None] * 4
        self._keys: list[str] | None = None

    def _array(self, field: int) -> Any:
        self._native.use_stream(self._framework.stream())
        if self._arrays[field] is None:
            self._arrays[field] = self._framework.array(self._native, field)
        return self._arrays[field]

    def __len__(self) -> int:
        return self._native.layout(_INDEX)[1]

    @property
    def data(self) -> Any:
        """The samples back to back, as uint8."""
        return self._array(_DATA)

    @property
    def offsets(self) -> Any:
        """N + 1 places in `data`, as int64: sample i is `data[offsets[i]:offsets[i + 1]]`."""
        return self._array(_OFFSETS)

    @property
    def index(self) -> Any:
        """Each sample's place in the dataset's key order, as int64."""
        return self._array(_INDEX)

    @property
    def labels(self) -> Any:
        """Each sample's first folder, numbered in name order, as int64.

        A sample outside any folder has -1. None if the dataset has no folders.
        """
        return self._array(_LABELS) if self._native.layout(_LABELS)[0] else None

    @property
    def keys(self) -> list[str]:
        """Each sample's key in its bucket, or its path in its folder."""
        if self._keys is None:
            self._keys = self._native.keys()
        return self._keys

    def record_stream(self, stream: Any) -> None:
        """Names one more stream that uses the batch: a torch.cuda.Stream, or a CUDA handle."""
        self._native.use_stream(getattr(stream, "cuda_stream", stream))
