"""How well block shuffle mixes sorted data, and its rate, beside the order of Tensorwell 0.1.0.

usage: mixing.py mix | rate [SAMPLES [WORD...]]

With words, `rate` runs only the cases whose names hold all of them.
See docs/reference/benchmarks.md.
"""

import itertools
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import harness
import numpy as np
import servers
from harness import SAMPLE_BYTES, URL, show
from servers import BUCKET, CLIENT_CORE

import tensorwell as tw

CLASSES = 1000
BATCH_SIZE = 256
WINDOW_BATCHES = 16
RUNS = 5
SHARED = f"s3://{BUCKET}/store"


def open_loader(url: object, order: str, ranks: int, **options: object) -> tw.Loader:
    options |= {"device": "cpu", "framework": "numpy", "rank": ranks // 2, "world_size": ranks}
    shuffle = "blocks" if order == "0.1.0" else order
    loader = tw.Loader(url, BATCH_SIZE, shuffle=shuffle, drop_last=True, **options)
    if order == "0.1.0":
        state = loader.state_dict() | {"version": 1}
        del state["strata"]
        loader.load_state_dict(state)
    return loader


def mean_classes(batches: list[np.ndarray], samples: int, together: int = 1) -> float:
    starts = range(0, max(len(batches) - together + 1, 1), together)
    windows = (np.concatenate(batches[at : at + together]) for at in starts)
    return statistics.mean(len(np.unique(index * CLASSES // samples)) for index in windows)


def bench_mix(folder: Path) -> None:
    """Records in a file that is all holes, so that it can have any size."""
    print(f"Classes in a batch of {BATCH_SIZE}, and in {WINDOW_BATCHES} batches in a row")
    small = [(count, SAMPLE_BYTES) for count in (50_000, 200_000, 10**6, 4 * 10**9)]
    for samples, size in [*small, (1_281_167, 110_000)]:
        path = folder / "records"
        path.touch()
        os.truncate(path, samples * size)
        decode = tw.Arrays("uint8", size, split=True)
        for order, ranks in itertools.product(("blocks", "0.1.0", "exact"), (1, 8)):
            with open_loader(path, order, ranks, decode=decode) as loader:
                count = WINDOW_BATCHES * (4 if size == SAMPLE_BYTES else 1)
                batches = [batch.index.copy() for batch in itertools.islice(loader, count)]
            window = f"{mean_classes(batches, samples, WINDOW_BATCHES):.0f}"
            name = f"{samples:,} samples of {size:,} bytes, {order}, {ranks} ranks"
            show(name, [mean_classes(batches, samples)], "classes", window)


def timed_epoch(loader: tw.Loader) -> tuple[float, list[np.ndarray]]:
    start = time.perf_counter()
    batches = [batch.index.copy() for batch in loader]
    return len(batches) * BATCH_SIZE / (time.perf_counter() - start), batches


def compare(name: str, ranks: int, samples: int, prepare, **options: object) -> None:
    """The orders take turns. Each run is the first epoch of a new loader."""
    orders = ["0.1.0", "blocks", *["short-blocks"] * (options["store"] == SHARED)]
    rates: dict[str, list[float]] = {order: [] for order in orders}
    notes = {}
    for _, order in itertools.product(range(RUNS), rates):
        prepare()
        with open_loader(URL, order, ranks, **options) as loader:
            rate, batches = timed_epoch(loader)
            fetched = loader.stats().get("s3", {})
        rates[order].append(rate)
        notes[order] = f"{mean_classes(batches, samples):.0f} classes"
        notes[order] += f", {mean_classes(batches, samples, WINDOW_BATCHES):.0f} in a window"
        if fetched.get("bytes"):
            share = fetched["bytes"] / (len(batches) * BATCH_SIZE * SAMPLE_BYTES)
            notes[order] += f", {fetched['requests']} requests, {share:.2f}x the bytes"
    print(name)
    released = show("  the order of 0.1.0", rates.pop("0.1.0"), "samples/s", notes["0.1.0"])
    for order, runs in rates.items():
        rate = show(f"  {order}", runs, "samples/s", notes[order])
        show("    against 0.1.0 (target: 80)", [100 * rate / released], "%")


def fill(store: object, samples: int) -> None:
    command = ["build/release/fill_store", store, samples, 0, SAMPLE_BYTES]
    subprocess.run(list(map(str, command)), check=True)
    os.sync()


def chosen(case: str, words: tuple[str, ...]) -> list[tuple[str, int]]:
    names = [(f"{case}, {ranks} ranks", ranks) for ranks in (1, 8)]
    return [(name, ranks) for name, ranks in names if all(word in name for word in words)]


def bench_local(store: Path, samples: int, words: tuple[str, ...]) -> None:
    cases = {"Local, warm": lambda: None}
    cases["Local, cold"] = lambda: harness.evict(harness.segments(store))
    for case, prepare in cases.items():
        for name, ranks in chosen(case, words):
            if not store.exists():
                fill(store, samples)
            compare(name, ranks, samples, prepare, store=store)
    shutil.rmtree(store, ignore_errors=True)


def bench_shared(folder: Path, samples: int, words: tuple[str, ...]) -> None:
    def forget_segments() -> None:
        for path in (folder / "cache").glob("**/segments/*"):
            path.unlink()

    with servers.minio(folder) as near, servers.delayed(near, folder) as far:
        os.environ.update(near.variables(), TENSORWELL_CACHE_DIR=str(folder / "cache"))
        caches = {"into the cache": 2**35, "past the cache": 2**26}
        distances = {"MinIO": near, "MinIO at 30 ms": far}
        for (distance, server), (cache, size) in itertools.product(
            distances.items(), caches.items()
        ):
            for name, ranks in chosen(f"{distance}, {cache}", words):
                if not (folder / "cache").exists():
                    fill(SHARED, samples)
                    harness.confine({CLIENT_CORE})
                os.environ.update(server.variables())
                compare(name, ranks, samples, forget_segments, store=SHARED, cache_size=size)


def main(part: str, samples: str = "200000", *words: str) -> None:
    with harness.scratch() as name:
        if part == "mix":
            bench_mix(Path(name))
        else:
            bench_local(Path(name) / "store", int(samples), words)
            bench_shared(Path(name), int(samples), words)


if __name__ == "__main__":
    main(*sys.argv[1:])
