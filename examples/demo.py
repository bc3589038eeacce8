"""The main job: a folder goes into a store, and comes out as shuffled batches.

usage: demo.py [FOLDER]        By default, Fashion-MNIST's 70,000 images.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import fashion_mnist
import numpy as np

import tensorwell as tw

URL = "tw://demo/"
EPOCHS = 3
BATCH_BYTES = 32 * 2**20


def open_loader(store: str, device: str, batch_size: int) -> tw.Loader:
    return tw.Loader(URL, batch_size, device=device, framework="dlpack", store=store)


def survey(store: str) -> tuple[str, int]:
    """Chooses the device, and a batch size that suits the files."""
    with open_loader(store, "cpu", 1) as loader:
        sizes = [len(batch.data) for _, batch in zip(range(16), loader, strict=False)]
    batch_size = min(max(BATCH_BYTES * len(sizes) // (sum(sizes) + 1), 1), 1024)
    try:
        open_loader(store, "cuda", batch_size).close()
    except tw.Error as error:
        print(f"Batches go to host memory: {str(error).partition(';')[0]}")
        return "cpu", batch_size
    return "cuda", batch_size


def verify(loader: tw.Loader, folder: Path) -> list[str]:
    """Compares each sample of an epoch with its file, and returns the keys in their order."""
    keys: list[str] = []
    for batch in loader:
        data = np.from_dlpack(batch.data, device="cpu")
        offsets = np.from_dlpack(batch.offsets, device="cpu")
        for key, start, end in zip(batch.keys, offsets, offsets[1:], strict=False):
            if data[start:end].tobytes() != (folder / key).read_bytes():
                sys.exit(f"{key} differs from its file")
        keys += batch.keys
    if len(set(keys)) != len(keys):
        sys.exit("a sample came twice")
    return keys


def read_one_by_one(folder: Path, keys: list[str]) -> float:
    paths = [os.fsencode(folder / key) for key in keys]
    start = time.perf_counter()
    for path in paths:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (pathlib is slower)
            file.read()
    return len(paths) / (time.perf_counter() - start)


def run(folder: Path, store: str) -> None:
    print(f"$ tensorwell import {folder} {URL}", flush=True)
    command = [sys.executable, "-m", "tensorwell", "import", "--store", store, folder, URL]
    if subprocess.run(command, check=False).returncode != 0:
        print("Going on with the files that were imported.")
    device, batch_size = survey(store)
    with open_loader(store, device, batch_size) as loader:
        for epoch in range(EPOCHS):
            start = time.perf_counter()
            samples = sum(len(batch) for batch in loader)
            rate = samples / (time.perf_counter() - start)
            print(f"epoch {epoch + 1}, shuffled, to {device}: {rate:>14,.0f} samples/s")
        keys = verify(loader, folder)
        paths = " and ".join(name for name, count in loader.stats()["paths"].items() if count)
    plain = read_one_by_one(folder, keys)
    print(f"{'the files one by one, in Python:':<{23 + len(device)}} {plain:>8,.0f} samples/s")
    print(f"Tensorwell ran at {rate / plain:.1f} times that rate, by the path {paths or 'host'}.")
    print(f"Verified: all {len(keys):,} samples came once, and equal their files.")


def main() -> None:
    work = Path("build")
    work.mkdir(exist_ok=True)
    if len(sys.argv) > 1:
        folder = Path(sys.argv[1]).expanduser()
    else:
        folder = fashion_mnist.unpack(work / "fashion-mnist")
    if not folder.is_dir():
        sys.exit(f"demo: {folder} is not a folder")
    with tempfile.TemporaryDirectory(prefix="demo-store-", dir=work) as store:
        try:
            run(folder, store)
        except tw.Error as error:
            sys.exit(f"demo: {error}")


if __name__ == "__main__":
    main()
