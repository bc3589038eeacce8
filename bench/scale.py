"""The memory of an import of many files. See docs/reference/benchmarks.md."""

import itertools
import re
import subprocess
import time
from pathlib import Path

import harness
from harness import URL, show

IMPORT_FILES = (100_000, 1_000_000)


def status_bytes(field: str, process: object = "self") -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) * 1024 if found else 0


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
        bench_import(Path(folder))


if __name__ == "__main__":
    main()
