"""What the benchmarks share: data, the page cache, timing and the table of results."""

import json
import mmap
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

SAMPLE_BYTES = 2048
FOLDER_FILES = 1000
BATCH_SIZE = 1024
URL = "tw://bench/"
MIB = 2**20

# Requests in flight, and their size. The disk's own rate is that of the best.
DISK_SETTINGS = [(1, 16 * MIB), (4, 4 * MIB), (16, MIB), (32, MIB), (8, 16 * MIB)]


def scratch() -> tempfile.TemporaryDirectory[str]:
    """A folder on the disk under test: BENCH_DIR, else build/."""
    parent = Path(os.environ.get("BENCH_DIR", "build"))
    parent.mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="bench-", dir=parent.resolve())


def sample_path(index: int) -> str:
    return f"class{index // FOLDER_FILES:04}/sample{index:08}.bin"


def _write_folder(root: Path, first: int, end: int) -> None:
    (root / sample_path(first)).parent.mkdir(parents=True)
    generator = np.random.default_rng(first)
    for index in range(first, end):
        (root / sample_path(index)).write_bytes(generator.bytes(SAMPLE_BYTES))


def write_files(root: Path, count: int) -> None:
    """Distinct files of random bytes, a thousand to a folder, synced."""
    jobs = [(root, at, min(at + FOLDER_FILES, count)) for at in range(0, count, FOLDER_FILES)]
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.starmap(_write_folder, jobs)
    os.sync()


def cli(store: Path | str, *words: object) -> dict:
    command = ["tensorwell", "--store", str(store), "--json", *map(str, words)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def segments(store: Path) -> list[Path]:
    return sorted((store / "segments").iterdir())


def evict(files: Iterable[Path]) -> None:
    """Takes synced files out of the page cache."""
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def direct_rate(files: list[Path], threads: int, size: int, write: int = 0) -> float:
    """Sequential O_DIRECT reads in GB/s, with `threads` requests of `size` bytes in flight.

    With `write`, it fills new files with that many random bytes each, and syncs them.
    """
    buffers = [mmap.mmap(-1, max(size, 4 * MIB), mmap.MAP_PRIVATE) for _ in range(threads)]
    for buffer in buffers:
        buffer.madvise(mmap.MADV_HUGEPAGE)
        buffer.write(np.random.default_rng().bytes(len(buffer)))
    flags, call = (os.O_WRONLY | os.O_CREAT | os.O_EXCL, os.pwritev) if write else (0, os.preadv)
    fds = {os.open(path, flags | os.O_DIRECT): write or path.stat().st_size for path in files}
    work = iter([(fd, at) for fd, end in fds.items() for at in range(0, end, size)])

    def move(buffer: mmap.mmap) -> int:
        return sum(call(fd, [memoryview(buffer)[-size:]], at) for fd, at in work)

    start = time.perf_counter()
    for fd in fds if write else ():
        os.posix_fallocate(fd, 0, write)
    with ThreadPoolExecutor(threads) as pool:
        moved = sum(pool.map(move, buffers))
    for fd in fds:
        if write:
            os.fdatasync(fd)
        os.close(fd)
    return moved / (time.perf_counter() - start) / 1e9


def confine(cores: set[int]) -> None:
    """Every thread of this process, the driver's too; new threads inherit it."""
    for thread in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def epoch_rate(loader) -> float:
    """Samples per second over one epoch, taking each batch's data and labels."""
    start = time.perf_counter()
    samples = sum(len(batch.labels) for batch in loader if len(batch.data))
    return samples / (time.perf_counter() - start)


def show(name: str, values: list[float], unit: str, note: str = "") -> float:
    """Prints the median of some runs and their range, and returns the median."""
    middle = statistics.median(values)
    digits = 0 if middle >= 1000 else 2
    spread = f"({min(values):,.{digits}f} to {max(values):,.{digits}f})" if len(values) > 1 else ""
    print(f"{name:<58}{middle:>13,.{digits}f} {unit:<10} {spread} {note}".rstrip(), flush=True)
    return middle
