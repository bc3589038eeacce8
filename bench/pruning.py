"""What one prune costs beside 1.3 million objects, in a local store and in a shared one.

A prune is what a checkpoint's `keep=` does after a commit. To measure another build, run this with
that build's programs first on the PATH. See docs/reference/benchmarks.md.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import harness
import numpy as np
import servers
from harness import MIB, show, timed

import tensorwell as tw
from tensorwell import _transfers

OBJECTS = 1_300_000
CHECKPOINT_BYTES = 16 * MIB
RUNS = 5


def bytes_read() -> int:
    return int(re.findall(r"rchar: (\d+)", Path("/proc/self/io").read_text())[0])


def prune(store: str, step: int) -> None:
    with _transfers.borrow(store) as transfer:
        transfer.remove(f"tw://runs/step-{step}".encode())
        transfer.sweep()


def measure(name: str, store: str, fill_store: str) -> None:
    subprocess.run([fill_store, store, str(OBJECTS)], check=True)
    state = {"weights": np.ones(CHECKPOINT_BYTES, np.uint8)}
    tw.save(state, "tw://runs/step-0", store=store)
    read, seconds = [], []
    for step in range(RUNS):
        tw.save(state, f"tw://runs/step-{step + 1}", store=store)
        before = bytes_read()
        seconds.append(timed(lambda step=step: prune(store, step)))
        read.append(bytes_read() - before)
    show(f"A prune in a {name} store, bytes read from files", [n / MIB for n in read], "MiB")
    show("  time", [1000 * s for s in seconds], "ms")


def main(fill_store: str = "build/release/fill_store") -> None:
    with harness.scratch() as folder:
        measure("local", f"{folder}/store", fill_store)
    with harness.scratch() as folder, servers.tensorwell(Path(folder)) as engine:
        os.environ |= engine.variables() | {"TENSORWELL_CACHE_DIR": f"{folder}/cache"}
        measure("shared", f"s3://{servers.BUCKET}/store", fill_store)


if __name__ == "__main__":
    main(*sys.argv[1:])
