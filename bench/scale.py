"""Time and memory with many objects. See docs/reference/benchmarks.md."""

import itertools
import os
import re
import subprocess
import time
from pathlib import Path

import harness
from harness import BATCH_SIZE, URL, show

import tensorwell as tw

OBJECTS = 10_000_000
IMPORT_FILES = (100_000, 1_000_000)


def status_bytes(field: str, process: object = "self") -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) * 1024 if found else 0


def temporary_bytes() -> int:
    links = [link for link in Path("/proc/self/fd").iterdir() if link.exists()]
    return sum(link.stat().st_size for link in links if "/tensorwell-" in str(link.readlink()))


def bench_open(store: Path) -> None:
    subprocess.check_call(["build/release/fill_store", store, str(OBJECTS)])
    os.sync()
    before = status_bytes("RssAnon")
    seconds, held = [], []
    for _ in range(5):
        start = time.perf_counter()
        with tw.Loader(URL, BATCH_SIZE, device="cpu", framework="numpy", store=store) as loader:
            seconds.append(time.perf_counter() - start)
            assert all(len(batch.keys) == BATCH_SIZE for batch in itertools.islice(loader, 200))
            held.append((status_bytes("RssAnon") - before) / OBJECTS)
            spilled = temporary_bytes() / OBJECTS
    show(f"open a loader over {OBJECTS:,} objects (target: 5)", seconds, "s")
    show("  private memory per sample (target: 40)", held, "B")
    show("  keys in a temporary file, per sample", [spilled], "B")


def import_peak_bytes(store: Path, files: Path) -> int:
    command = ["tensorwell", "--store", store, "import", files, URL]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        # The figure that wait4 gives would count the memory of this process, from before the exec.
        while child.poll() is None:
            peak = max(peak, status_bytes("VmHWM", child.pid))
            time.sleep(0.01)
    assert child.returncode == 0
    return peak


def bench_import(root: Path) -> None:
    for written, count in itertools.pairwise((0, *IMPORT_FILES)):
        harness.write_files(root / "files" / str(count), count - written)
        peak = import_peak_bytes(root / f"store{count}", root / "files")
        show(f"import of {count:,} files, peak memory", [peak / 2**20], "MiB")


def main() -> None:
    with harness.scratch() as folder:
        bench_open(Path(folder) / "store")
        bench_import(Path(folder))


if __name__ == "__main__":
    main()
