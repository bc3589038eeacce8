"""How each framework sees a batch's memory, and which CUDA stream it works on."""

import functools
import importlib
from typing import Any

from tensorwell import _native
from tensorwell._errors import InvalidError, MissingPackageError

# DLPack's numbers for devices, and for streams that have no handle.
_CPU = 1
_CUDA = 2
_UNSYNCHRONISED = -1
_DEFAULT_STREAM = 0


@functools.cache
def _require(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as cause:
        raise MissingPackageError(
            f"{cause}; install {package}, or choose another `framework`"
        ) from cause


class Array:
    """One array of a batch, for any library's `from_dlpack`. It keeps the batch valid."""

    def __init__(self, batch: _native.Batch, number: int) -> None:
        self._batch = batch
        self._number = number

    def __len__(self) -> int:
        return self._batch.layout(self._number)[1][0]

    def __dlpack_device__(self) -> tuple[int, int]:
        gpu = self._batch.gpu()
        return (_CPU, 0) if gpu < 0 else (_CUDA, gpu)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        own = self.__dlpack_device__()
        target = own if dl_device is None else dl_device
        if target == own and not copy:
            if stream != _UNSYNCHRONISED:
                self._batch.use_stream(stream or _DEFAULT_STREAM)
            return self._batch.capsule(self._number)
        if target != (_CPU, 0) or copy is False:
            raise BufferError("a batch can be shared where it is, or copied to the CPU")
        copied = self._batch.to_host(self._number)
        host = _require("numpy").ndarray(buffer=copied, **self._numpy_layout())
        return host.__dlpack__(max_version=max_version) if max_version else host.__dlpack__()

    def _numpy_layout(self) -> dict[str, Any]:
        _, shape, strides, name = self._batch.layout(self._number)
        if name == "bfloat16":
            raise InvalidError('NumPy has no bfloat16; choose another dtype, or framework="torch"')
        dtype = _require("numpy").dtype(name)
        return {"shape": shape, "dtype": dtype, "strides": [n * dtype.itemsize for n in strides]}


class _HostArray(Array):
    """NumPy takes DLPack's unversioned tensors as read-only, and these as writable."""

    @property
    def __array_interface__(self) -> dict[str, Any]:
        layout = self._numpy_layout()
        return {
            "version": 3,
            "data": (self._batch.layout(self._number)[0], False),
            "shape": layout["shape"],
            "strides": tuple(layout["strides"]),
            "typestr": layout["dtype"].str,
        }


class Framework:
    """Plain DLPack. A consumer names its stream when it takes an array."""

    def __init__(self, device: str) -> None:
        self.device = device

    def stream(self) -> int:
        return _DEFAULT_STREAM

    def array(self, batch: _native.Batch, number: int) -> Any:
        return Array(batch, number)


class _NumPy(Framework):
    def __init__(self, device: str) -> None:
        if device != "cpu":
            raise InvalidError(f'NumPy has no arrays on "{device}"; pass device="cpu"')
        super().__init__(device)
        self._numpy = _require("numpy")

    def array(self, batch: _native.Batch, number: int) -> Any:
        return self._numpy.asarray(_HostArray(batch, number))


class _Torch(Framework):
    def __init__(self, device: str) -> None:
        self._torch = _require("torch")
        if device == "cuda" and self._torch.cuda.is_available():
            device = f"cuda:{self._torch.cuda.current_device()}"
        super().__init__(device)

    @functools.cached_property
    def _gpu(self) -> int | None:
        device = self._torch.device(self.device)
        if device.type == "cpu":
            return None
        self._torch.cuda.init()
        return int(device.index or 0)

    def stream(self) -> int:
        if self._gpu is None:
            return _DEFAULT_STREAM
        # The call that torch.compile's code makes. torch.cuda.current_stream() builds an object
        # each time, which is too slow for 20,000 batches a second.
        return int(self._torch._C._cuda_getCurrentRawStream(self._gpu))

    def array(self, batch: _native.Batch, number: int) -> Any:
        return self._torch.from_dlpack(batch.capsule(number))


def choose(name: str, device: str) -> Framework:
    frameworks = {"torch": _Torch, "numpy": _NumPy, "dlpack": Framework}
    if name not in frameworks:
        raise InvalidError(f'the framework is {name!r}; expected "torch", "numpy" or "dlpack"')
    return frameworks[name](device)
