"""Describes the tensors of any framework to the library, which takes one GPU's and the host's."""

import functools
import itertools
import operator
import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensorwell import _native
from tensorwell._arguments import text
from tensorwell._errors import InvalidError
from tensorwell._frameworks import CPU, CUDA

_HOST = -1
_CUDA_HOST = 3  # DLPack's number for pinned memory
_LEGACY_STREAM = 1
_EXCHANGE_API = "__dlpack_c_exchange_api__"


@functools.cache
def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


class Columns(NamedTuple):
    """An object for each tensor would wake Python's garbage collector, while training waits."""

    names: list[bytes]
    dtypes: list[str]
    shapes: list[tuple[int, ...]]
    sizes: list[int]
    addresses: list[int]
    on_host: list[bool]


class TensorList(NamedTuple):
    """As native/save.c takes it."""

    columns: Columns
    metadata: tuple[bytes, ...] | None
    stream: int
    keeps_ties: bool


class Outgoing:
    """It holds the tensors, and the contiguous copies that some need. `raw` takes them as bytes."""

    def __init__(
        self,
        url: str,
        tensors: Mapping[str, Any],
        metadata: Mapping[str, str] | None = None,
        raw: bool = False,
        keeps_ties: bool = False,
    ) -> None:
        self._torch = sys.modules.get("torch")
        self._numpy = sys.modules.get("numpy")
        self._held: list[Any] = []
        try:
            if not isinstance(tensors, Mapping) or not isinstance(metadata, Mapping | None):
                raise InvalidError("expected a dict of tensors, and as metadata one of strings")
            plain = self._plain_columns(tensors)
            self.gpu = self._choose_gpu(tensors) if plain is None else plain[0]
            self.device = "cpu" if self.gpu == _HOST else f"cuda:{self.gpu}"
            self.stream = 0
            if self.gpu != _HOST and self._torch and self._torch.cuda.is_initialized():
                self.stream = self._torch._C._cuda_getCurrentRawStream(self.gpu)
            if plain is None:
                rows: list[Any] = [
                    (text("a name", name), *self._row(name, t)) for name, t in tensors.items()
                ]
                columns = Columns(*([row[i] for row in rows] for i in range(len(Columns._fields))))
            else:
                columns = plain[1]
            if raw:
                shapes: list[Any] = list(map(functools.cache(lambda size: (size,)), columns.sizes))
                columns = columns._replace(dtypes=["uint8"] * len(shapes), shapes=shapes)
            pairs = [text("metadata", part) for pair in (metadata or {}).items() for part in pair]
            self.tensors = TensorList(
                columns, None if metadata is None else tuple(pairs), self.stream, keeps_ties
            )
        except InvalidError as cause:
            raise InvalidError(f"{url}: {cause}") from None

    def gpu_size(self) -> int:
        columns = self.tensors.columns
        return sum(columns.sizes) - sum(itertools.compress(columns.sizes, columns.on_host))

    def _plain_columns(self, tensors: Mapping[str, Any]) -> tuple[int, Columns] | None:
        """The GPU and the columns, if all are PyTorch's and can be saved as they lie.

        Training pauses for this, and a model of experts has tens of thousands of tensors. So no
        Python runs for each of them.
        """
        torch, held = self._torch, list(tensors.values())
        if not torch or not set(map(type, held)) <= {torch.Tensor, torch.nn.Parameter}:
            return None
        found = _native.describe_tensors(getattr(torch.Tensor, _EXCHANGE_API, None), held)
        if not found or set(map(type, tensors)) != {str}:
            return None
        dtypes, shapes, sizes, addresses, devices = found
        names = "\0".join(tensors).encode(errors="surrogatepass").split(b"\0")
        used, kinds = set(devices), set(map(operator.attrgetter("dtype"), held))
        if len(names) != len(held) or len(used - {_HOST}) > 1:
            return None
        # DLPack knows neither PyTorch's narrowest integers, nor views that change their values.
        if set(map(dtype_name, kinds)) != set(dtypes) or any(map(torch.Tensor.is_neg, held)):
            return None
        if any(kind.is_complex for kind in kinds) and any(map(torch.Tensor.is_conj, held)):
            return None
        self._held = held
        on_host = [gpu == _HOST for gpu in devices] if _HOST in used else [False] * len(held)
        return max(used), Columns(names, dtypes, shapes, sizes, addresses, on_host)

    def _is_torch(self, tensor: Any) -> bool:
        return bool(self._torch and isinstance(tensor, self._torch.Tensor))

    def _choose_gpu(self, tensors: Mapping[str, Any]) -> int:
        """The one that has most of the tensors."""
        counts = Counter(self._gpu_of(tensor) for tensor in tensors.values())
        del counts[_HOST]
        return counts.most_common(1)[0][0] if counts else _HOST

    def _gpu_of(self, tensor: Any) -> int:
        if self._is_torch(tensor):
            return int(tensor.get_device()) if tensor.is_cuda else _HOST
        kind, number = getattr(tensor, "__dlpack_device__", lambda: (CPU, 0))()
        return int(number) if kind == CUDA else _HOST

    def _row(self, name: str, tensor: Any) -> tuple[Any, ...]:
        """Its dtype, shape, size and address, and whether it is on the host."""
        if self._is_torch(tensor):
            return self._torch_row(name, tensor)
        if self._numpy and isinstance(tensor, self._numpy.ndarray | self._numpy.generic):
            array = self._numpy.asarray(tensor, order="C")
            array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
            self._held.append(array)
            return array.dtype.name, array.shape, array.nbytes, array.ctypes.data, True
        if not hasattr(tensor, "__dlpack__"):
            raise InvalidError(
                f'"{name}" is a {type(tensor).__name__}, not a tensor; tensorwell.checkpoint saves '
                "nested states, such as an optimiser's"
            )
        on_host = tensor.__dlpack_device__()[0] in (CPU, _CUDA_HOST)
        if not on_host and (self.gpu == _HOST or self._gpu_of(tensor) != self.gpu):
            raise InvalidError(f'"{name}" must be on the host, or on one CUDA GPU with the others')
        capsule = tensor.__dlpack__(stream=None if on_host else self.stream or _LEGACY_STREAM)
        self._held.append(capsule)
        dtype, shape, size, address, contiguous = _native.describe_capsule(capsule)
        if not contiguous:
            raise InvalidError(f'"{name}" comes by DLPack, and so must be contiguous; copy it')
        return dtype or str(getattr(tensor, "dtype", "?")), shape, size, address, on_host

    def _torch_row(self, name: str, tensor: Any) -> tuple[Any, ...]:
        torch: Any = self._torch
        if tensor.layout is not torch.strided or tensor.is_meta or tensor.is_nested:
            raise InvalidError(f'"{name}" is sparse, nested or on "meta"; expected dense values')
        if not (tensor.is_cuda and tensor.get_device() == self.gpu) and not tensor.is_cpu:
            tensor = tensor.detach().cpu()
        if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            try:
                tensor = tensor.detach().resolve_conj().resolve_neg().contiguous()
            except torch.cuda.OutOfMemoryError:
                tensor = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
        size = tensor.numel() * tensor.element_size()
        address = 0 if hasattr(tensor, "local_shards") else tensor.data_ptr()
        if size and not address:
            raise InvalidError(
                f'"{name}" is a {type(tensor).__name__}, with no memory of its own; '
                "tensorwell.checkpoint saves distributed and quantised tensors"
            )
        self._held.append(tensor)
        return dtype_name(tensor.dtype), tensor.shape, size, address, tensor.is_cpu
