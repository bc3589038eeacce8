"""nvJPEG's hardware decoder alone: JPEGs in memory to full-size RGB, with everything prepared."""

import ctypes
import io
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from PIL import Image

BACKEND_HARDWARE = 3
OUTPUT_RGBI = 5


class Target(ctypes.Structure):
    _fields_ = (("channel", ctypes.c_void_p * 4), ("pitch", ctypes.c_size_t * 4))


class Decoder:
    def __init__(self, batches: list[list[bytes]], pinned: bool) -> None:
        self.library = ctypes.CDLL(f"libnvjpeg.so.{torch.version.cuda.split('.')[0]}")
        self.handle, self.state = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("CreateEx", BACKEND_HARDWARE, None, None, 0, ctypes.byref(self.handle))
        self.call("JpegStateCreate", self.handle, ctypes.byref(self.state))
        self.stream = torch.cuda.Stream()
        self.outputs: list[torch.Tensor] = []
        self.inputs: list[torch.Tensor] = []
        self.batches = [self.prepare(batch, pinned) for batch in batches]

    def call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, f"nvjpeg{name}")(*arguments):
            raise RuntimeError(f"nvjpeg{name} gives the status {status}")

    def prepare(self, batch: list[bytes], pinned: bool) -> tuple:
        joined = torch.frombuffer(bytearray(b"".join(batch)), dtype=torch.uint8)
        self.inputs.append(joined.pin_memory() if pinned else joined)
        starts = itertools.accumulate(map(len, batch[:-1]), initial=self.inputs[-1].data_ptr())
        targets = (Target * len(batch))()
        for target, data in zip(targets, batch, strict=True):
            width, height = Image.open(io.BytesIO(data)).size
            pitch = -(-3 * width // 16) * 16
            self.outputs.append(torch.empty(height * pitch, dtype=torch.uint8, device="cuda"))
            target.channel[0], target.pitch[0] = self.outputs[-1].data_ptr(), pitch
        sizes = (ctypes.c_size_t * len(batch))(*map(len, batch))
        return (ctypes.c_void_p * len(batch))(*starts), sizes, targets

    def run(self, rounds: int) -> int:
        stream = ctypes.c_void_p(self.stream.cuda_stream)
        for batch in self.batches * rounds:
            count = len(batch[0])
            self.call("DecodeBatchedInitialize", self.handle, self.state, count, 1, OUTPUT_RGBI)
            self.call("DecodeBatched", self.handle, self.state, *batch, stream)
            # Without this, two threads deadlock in nvJPEG 13.0.
            self.stream.synchronize()
        return len(self.outputs) * rounds


def rates(files: list[bytes], batch_size: int, threads: int, tuned: bool) -> list[float]:
    """Tuned, the JPEGs lie in pinned memory, and each batch is sorted by size."""
    batches = [files[at : at + batch_size] for at in range(0, len(files), batch_size)]
    batches = [sorted(batch, key=len, reverse=True) if tuned else batch for batch in batches]
    decoders = [Decoder(batches[i::threads], tuned) for i in range(threads)]
    for decoder in decoders:
        decoder.run(1)
    measured = []
    # nvJPEG needs the thread to have a CUDA context, which any call of the runtime gives it.
    with ThreadPoolExecutor(threads, initializer=torch.cuda.mem_get_info) as pool:
        for _ in range(4):
            start = time.perf_counter()
            count = sum(pool.map(lambda decoder: decoder.run(5), decoders))
            measured.append(count / (time.perf_counter() - start))
    for decoder in decoders:
        decoder.call("JpegStateDestroy", decoder.state)
        decoder.call("Destroy", decoder.handle)
    return measured[1:]
