"""Import and the loader on the CPU, beside cp and plain reads. See docs/reference/benchmarks.md."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import harness
from harness import BATCH_SIZE, SAMPLE_BYTES, URL, show

import tensorwell as tw

FILES = 200_000
RUNS = 5
READ_FILES = Path("build/release/read_files").resolve()


def drop_caches() -> None:
    """Inodes and directory entries too, as on a machine that has not seen the data."""
    os.sync()
    Path("/proc/sys/vm/drop_caches").write_text("3")


def read_rate(files: Path, threads: int) -> float:
    paths = [harness.sample_path(i) for i in random.sample(range(FILES), FILES)]
    command = [READ_FILES, str(threads)]
    return FILES / float(
        subprocess.check_output(command, input="\n".join(paths).encode(), cwd=files)
    )


def open_loader(url: object, store: Path, shuffle: object) -> tw.Loader:
    return tw.Loader(url, BATCH_SIZE, shuffle=shuffle, device="cpu", framework="numpy", store=store)


def bench_import(root: Path, files: Path, store: Path) -> None:
    copies, imports = [], []
    for run in range(RUNS):
        # Each copy stays, since ext4 is slow to reuse inodes that were freed just before.
        copy = ["cp", "-r", files, root / f"copy{run}"]
        shutil.rmtree(store, ignore_errors=True)
        os.sync()
        copies.append(harness.timed(lambda copy=copy: (subprocess.check_call(copy), os.sync())))
        imports.append(harness.timed(lambda: harness.cli(store, "import", files, URL)))
    peer = show(f"cp -r and sync, {FILES:,} files", copies, "s")
    ours = show("tensorwell import", imports, "s")
    show("  speed-up (target: over 1)", [peer / ours], "x")
    show("import again", [harness.timed(lambda: harness.cli(store, "import", files, URL))], "s")
    used = sum(path.stat().st_blocks * 512 for path in store.rglob("*"))
    show(f"disk per {SAMPLE_BYTES} B object (target: 2,300)", [used / FILES], "B")


def bench_warm(files: Path, store: Path) -> None:
    read_rate(files, 1)
    with open_loader(URL, store, True) as loader:
        first = harness.epoch_rate(loader)
        runs = [(read_rate(files, 1), harness.epoch_rate(loader)) for _ in range(RUNS)]
    peer = show("warm: open, read, close, 1 thread", [run[0] for run in runs], "samples/s")
    show("warm: loader, exact shuffle, first epoch", [first], "samples/s")
    ours = show("warm: loader, exact shuffle", [run[1] for run in runs], "samples/s")
    show("  speed-up (target: 10)", [ours / peer], "x")
    with open_loader(files, store, True) as loader:
        rates = [harness.epoch_rate(loader) for _ in range(RUNS)]
    show("warm: loader over the plain folder", rates, "samples/s")


def cold_rate(store: Path, shuffle: object) -> float:
    with open_loader(URL, store, shuffle) as loader:
        drop_caches()
        return harness.epoch_rate(loader)


def bench_cold(files: Path, store: Path) -> None:
    peers, blocks, exact = [], [], []
    for _ in range(RUNS):
        drop_caches()
        peers.append(read_rate(files, 16))
        blocks.append(cold_rate(store, "blocks"))
        exact.append(cold_rate(store, True))
    peer = show("cold: open, read, close, 16 threads", peers, "samples/s")
    for name, rates in ("block", blocks), ("exact", exact):
        ours = show(f"cold: loader, {name} shuffle", rates, "samples/s")
        show("  speed-up (target: 10)", [ours / peer], "x")


def main() -> None:
    with harness.scratch() as folder:
        root = Path(folder)
        files, store = root / "files", root / "store"
        harness.write_files(files, FILES)
        bench_import(root, files, store)
        bench_warm(files, store)
        if os.access("/proc/sys/vm/drop_caches", os.W_OK):
            bench_cold(files, store)
        else:
            print("cold: not measured, since only root can drop the caches")


if __name__ == "__main__":
    main()
