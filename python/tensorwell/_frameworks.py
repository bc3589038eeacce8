"""How each framework sees a batch's memory, allocates a tensor, and names its CUDA stream."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from tensorwell import _blocks, _native
from tensorwell._errors import InvalidError, MissingPackageError

# DLPack's numbers for devices, and for streams that have no handle.
CPU = 1
CUDA = 2
_UNSYNCHRONISED = -1
_DEFAULT_STREAM = 0

# A tensor's name, dtype, shape and size.
Row = tuple[str, str, tuple[int, ...], int]


@functools.cache
def require(package: str) -> Any:
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as cause:
        raise MissingPackageError(
            f"{cause}; install {package}, or choose another `framework`"
        ) from cause


def _check_float(dtype: Any, name: str) -> str:
    if not name.startswith(("float", "bfloat")):
        raise InvalidError(f'dtype is {dtype!r}; expected a floating type, such as "bfloat16"')
    return name


def _dlpack_device(gpu: int) -> tuple[int, int]:
    return (CPU, 0) if gpu < 0 else (CUDA, gpu)


class Array:
    """One array of a batch, with `framework="dlpack"`. Pass it to any library's `from_dlpack`.

    It keeps the batch's memory valid, and so does the array that is made from it.
    """

    def __init__(self, batch: _native.Batch, number: int) -> None:
        self._batch = batch
        self._number = number

    def __len__(self) -> int:
        return self._batch.layout(self._number)[1][0]

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack_device(self._batch.gpu())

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
        if target != (CPU, 0) or copy is False:
            raise BufferError("a batch can be shared where it is, or copied to the CPU")
        copied = self._batch.to_host(self._number)
        host = require("numpy").ndarray(buffer=copied, **self._numpy_layout())
        return host.__dlpack__(max_version=max_version) if max_version else host.__dlpack__()

    def _numpy_layout(self) -> dict[str, Any]:
        _, shape, strides, name = self._batch.layout(self._number)
        if name == "bfloat16":
            raise InvalidError('NumPy has no bfloat16; choose another dtype, or framework="torch"')
        dtype = require("numpy").dtype(name)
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


class Tensor:
    """A tensor from `load` with `framework="dlpack"`. Pass it to any library's `from_dlpack`.

    Attributes:
        dtype: PyTorch's name for the type of its elements.
        shape: Its shape, as a tuple.
    """

    def __init__(self, memory: _native.Memory, dtype: str, shape: tuple[int, ...]) -> None:
        self._memory = memory
        self.dtype = dtype
        self.shape = shape

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack_device(self._memory.gpu())

    def __dlpack__(
        self, *, dl_device: tuple[int, int] | None = None, copy: bool | None = None, **_: object
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a loaded tensor can only be shared where it is")
        return self._memory.capsule(self.dtype, self.shape)


class Framework:
    """Plain DLPack. A consumer names its stream when it takes an array."""

    def __init__(self, device: str) -> None:
        self.device = device

    def stream(self) -> int:
        return _DEFAULT_STREAM

    def array(self, batch: _native.Batch, number: int) -> Any:
        return Array(batch, number)

    def empty(self, dtype: str, shape: tuple[int, ...], size: int) -> tuple[Any, int]:
        """A tensor with memory of its own, and its address. It may raise MemoryError."""
        memory = _native.Memory(self.device, size)
        return Tensor(memory, dtype, shape), memory.address()

    def empty_all(self, rows: list[Row], made: list[Any]) -> list[int]:
        """Appends a tensor for each row to an empty list, and returns their addresses."""
        addresses = []
        for _, dtype, shape, size in rows:
            tensor, address = self.empty(dtype, shape, size)
            made.append(tensor)
            addresses.append(address)
        return addresses

    def read_new(self, rows: list[Row], made: list[Any], read: Callable[[list[int]], None]) -> None:
        """As `empty_all`, and has `read` fill the tensors at their addresses."""
        addresses = self.empty_all(rows, made)
        self.settle()
        read(addresses)

    def float_name(self, dtype: Any) -> str:
        """The name of a floating type that tensors can be converted to."""
        raise InvalidError('`dtype` needs a framework that converts, such as "torch" or "numpy"')

    def convert(self, data: Any, dtype: str, shape: tuple[int, ...], into: Any) -> None:
        """Copies an array of bytes, which hold values of that type and shape."""
        raise NotImplementedError

    def settle(self) -> None:
        """Waits for work that may still use the memory of new tensors."""

    def join_trainers(self) -> tuple[int, int] | None:
        """A new loader calls this. It returns the rank and world size, if only it knows them."""
        return None


class Converting(Framework):
    """Another framework, whose arrays go through a function."""

    def __init__(self, inner: Framework, convert: Callable[[Any], Any]) -> None:
        super().__init__(inner.device)
        self._inner, self._convert = inner, convert

    def stream(self) -> int:
        return self._inner.stream()

    def array(self, batch: _native.Batch, number: int) -> Any:
        return self._convert(self._inner.array(batch, number))


class _NumPy(Framework):
    def __init__(self, device: str) -> None:
        if device != "cpu":
            raise InvalidError(f'NumPy has no arrays on "{device}"; pass device="cpu"')
        super().__init__(device)
        self._numpy = require("numpy")

    def array(self, batch: _native.Batch, number: int) -> Any:
        return self._numpy.asarray(_HostArray(batch, number))

    def empty(self, dtype: str, shape: tuple[int, ...], size: int) -> tuple[Any, int]:
        try:
            array = self._numpy.empty(shape, dtype)
        except TypeError:
            raise InvalidError(
                f'NumPy has no {dtype}; pass framework="torch", or import ml_dtypes first'
            ) from None
        return array, array.ctypes.data

    def float_name(self, dtype: Any) -> str:
        try:
            return _check_float(dtype, self._numpy.dtype(dtype).name)
        except TypeError:
            raise InvalidError(f"dtype is {dtype!r}, which NumPy does not have") from None

    def convert(self, data: Any, dtype: str, shape: tuple[int, ...], into: Any) -> None:
        into[...] = data.view(self.empty(dtype, (0,), 0)[0].dtype).reshape(shape)


class _Torch(Framework):
    def __init__(self, device: str) -> None:
        self._torch = require("torch")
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

    def empty(self, dtype: str, shape: tuple[int, ...], size: int) -> tuple[Any, int]:
        if not hasattr(self._torch, dtype):
            raise InvalidError(f"PyTorch {self._torch.__version__} has no {dtype}")
        device = "cpu" if self._gpu is None else self._gpu
        try:
            tensor = self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=device)
        except RuntimeError as cause:
            if "memory" not in str(cause):
                raise
            raise MemoryError(str(cause)) from None
        return tensor, tensor.data_ptr()

    def empty_all(self, rows: list[Row], made: list[Any]) -> list[int]:
        """A model of experts has thousands of tensors of few shapes, and `empty_like` is quick."""
        if self._gpu is not None:
            _blocks.reserve(self._torch, self._gpu, (row[3] for row in rows))
        first_of: dict[tuple[Any, ...], Any] = {}
        empty_like = self._torch.empty_like
        try:
            for row in rows:
                like = first_of.get(kind := row[1:])
                if like is None:
                    made.append(first_of.setdefault(kind, self.empty(*kind)[0]))
                else:
                    made.append(empty_like(like))
        except RuntimeError as cause:
            if "memory" not in str(cause):
                raise
            raise MemoryError(str(cause)) from None
        return list(map(self._torch.Tensor.data_ptr, made))

    def read_new(self, rows: list[Row], made: list[Any], read: Callable[[list[int]], None]) -> None:
        blocks = None if self._gpu is None else _blocks.allocate(self._torch, self._gpu, rows)
        if not blocks:
            super().read_new(rows, made, read)
            return
        addresses = self.empty_all(blocks.other_rows(), made)
        self.settle()
        made[:] = blocks.fill(made, addresses, read)

    def float_name(self, dtype: Any) -> str:
        known = getattr(self._torch, dtype, None) if isinstance(dtype, str) else dtype
        return _check_float(dtype, str(known).removeprefix("torch."))

    def convert(self, data: Any, dtype: str, shape: tuple[int, ...], into: Any) -> None:
        into.copy_(data.view(self.empty(dtype, (0,), 0)[0].dtype).view(shape))

    def settle(self) -> None:
        if self._gpu is not None:
            self._torch.cuda.current_stream(self._gpu).synchronize()

    def join_trainers(self) -> None:
        importlib.import_module("tensorwell._trainers").install()


def _jax(device: str) -> Framework:
    framework: Framework = importlib.import_module("tensorwell._jax").Jax(device)
    return framework


def choose(name: str, device: str) -> Framework:
    frameworks: dict[str, Callable[[str], Framework]] = {
        "torch": _Torch,
        "numpy": _NumPy,
        "jax": _jax,
        "dlpack": Framework,
    }
    if name not in frameworks:
        raise InvalidError(
            f'the framework is {name!r}; expected "torch", "numpy", "jax" or "dlpack"'
        )
    # It is Accelerate's name for the CPU, if there are several processes.
    return frameworks[name]("cpu" if device == "cpu:0" else device)
