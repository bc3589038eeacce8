"""Batches as JAX's arrays."""

import math
from typing import Any

from tensorwell import _native
from tensorwell._errors import InvalidError, UnavailableError
from tensorwell._frameworks import Array, Framework, require

_ALIGNMENT = 64  # what XLA expects of an array's address


def find_device(name: str) -> Any:
    jax = require("jax")
    kind, _, number = name.partition(":")
    try:
        devices = jax.local_devices(backend=kind)
    except RuntimeError as cause:
        raise UnavailableError(
            f'JAX has no device "{name}"; install its CUDA plugin, or pass device="cpu" ({cause})'
        ) from None
    for device in devices:
        if not number or str(device.local_hardware_id) == number:
            return device
    raise UnavailableError(f'JAX has no device "{name}" in this process, only {devices}')


def narrowed(array: Any, what: str) -> Any:
    """A NumPy array in the dtype that JAX gives it. Without x64, JAX would wrap large integers."""
    dtype = require("jax").dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    narrow = array.astype(dtype)
    if dtype.kind in "iu" and (narrow != array).any():
        raise InvalidError(
            f"{what} has the value {array[narrow != array][0]}, and JAX would make it {dtype}; "
            'call jax.config.update("jax_enable_x64", True) first'
        )
    return narrow


class Jax(Framework):
    def __init__(self, device: str) -> None:
        self._jax, self._numpy = require("jax"), require("numpy")
        self._device = find_device(device)
        super().__init__("cpu" if device == "cpu" else f"cuda:{self._device.local_hardware_id}")

    def join_trainers(self) -> tuple[int, int] | None:
        processes = self._jax.process_count()
        return (self._jax.process_index(), processes) if processes > 1 else None

    def array(self, batch: _native.Batch, number: int) -> Any:
        address, shape, strides, name = batch.layout(number)
        dtype = self._jax.numpy.dtype(name)
        is_plain = all(step == math.prod(shape[axis + 1 :]) for axis, step in enumerate(strides))
        keeps_dtype = self._jax.dtypes.canonicalize_dtype(dtype) == dtype
        if is_plain and keeps_dtype and address % _ALIGNMENT == 0 and all(shape):
            shared = self._jax.dlpack.from_dlpack(Array(batch, number))
            # JAX does not name the stream of its kernels, so the loader could not wait for them.
            return shared if self.device == "cpu" else shared.copy().block_until_ready()
        steps = [step * dtype.itemsize for step in strides]
        host = self._numpy.ndarray(shape, dtype, batch.to_host(number), strides=steps)
        return self._jax.device_put(narrowed(host, "an array of the batch"), self._device)
