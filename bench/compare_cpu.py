"""Tensorwell's side of each benchmark on the CPU, in short runs, for compare.py."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import fleet
import harness
import numpy as np
import replay
import server
import servers
import shared
from harness import MIB, URL, cli, epoch_rate, timed
from shared import one_epoch, open_loader

import tensorwell as tw

SAMPLES = 50_000
Rates = Iterator[tuple[str, float]]


def files_in(common: Path) -> Path:
    if not (common / "files").exists():
        harness.write_files(common / "files", SAMPLES)
    return common / "files"


def repeat(name: str, amount: float, work: Callable[[], object], runs: int) -> Rates:
    for _ in range(runs):
        yield name, amount / timed(work)


def later_epochs(name: str, url: object, runs: int, **options: object) -> Rates:
    with open_loader(url, **options) as loader:
        epoch_rate(loader)
        for _ in range(runs):
            yield name, epoch_rate(loader)


def commands(common: Path, own: Path) -> Rates:
    files, store = files_in(common), own / "store"

    def run(name: str, *words: object) -> tuple[str, float]:
        line = ["tensorwell", "--store", store, *words]
        work = partial(subprocess.run, line, check=True, capture_output=True)
        return f"{name}, objects/s", SAMPLES / timed(work)

    for _ in range(12):
        os.sync()
        yield run("import", "import", files, URL)
        yield run("import again", "import", files, URL)
        yield run("ls", "ls", URL)
        yield run("check", "check")
        yield run("compact", "compact")
        for path in store.glob("catalog.db*"):
            path.unlink()
        yield run("repair with no catalog", "check", "--repair")
        yield run("rm -r", "rm", "-r", URL)
        shutil.rmtree(store)


def loading(common: Path, own: Path) -> Rates:
    """Both builds read one store, since how its pages lie in memory changes the rate."""
    files, store = files_in(common), common / "store"
    for copy in range(0 if store.exists() else 4):
        cli(store, "import", files, f"{URL}{copy}/")
    opening = lambda: open_loader(URL, store=store).close()  # noqa: E731
    yield from repeat("open a loader, objects/s", 4 * SAMPLES, opening, 30)
    for name, shuffle in ("exact", True), ("blocks", "blocks"):
        options = {"store": store, "shuffle": shuffle}
        for _ in range(4):
            yield from later_epochs(f"warm epoch, {name}, samples/s", URL, 10, **options)
    for name, shuffle in [("exact", True), ("blocks", "blocks")] * 12:
        with open_loader(URL, store=store, shuffle=shuffle) as loader:
            harness.evict(harness.segments(store))
            rate = epoch_rate(loader)
        yield f"cold epoch, {name}, samples/s", rate
    yield from later_epochs("warm epoch, plain folder, samples/s", files, 16)
    harness.confine({servers.CLIENT_CORE})
    cli(own / "store", "import", files, URL)
    with servers.tensorwell(own) as started:
        os.environ |= started.variables()
        yield from later_epochs("epoch from the server, samples/s", shared.address(""), 20)


def serving(common: Path, own: Path) -> Rates:
    with servers.tensorwell(own) as started:
        server.fill(started, own)
        server.verify(started)
        for kind, work in server.WORKS.items():
            for turn in range(6):
                per_cpu, per_clock = server.measure(started, kind, own, turn, 1, turn == 0)
                yield f"server: {work.name}", per_clock if work.by_wall_clock else per_cpu


def sharing(common: Path, own: Path) -> Rates:
    files, body = files_in(common), os.urandom(harness.SAMPLE_BYTES)
    harness.confine({servers.CLIENT_CORE})
    with servers.minio(own) as backend:
        os.environ |= backend.variables()
        for turn in range(6):
            store, cache = shared.address(f"store{turn}"), shared.empty_cache(own)
            importing = partial(cli, store, "--cache-dir", cache, "import", files, URL)
            yield "shared store: import, files/s", SAMPLES / timed(importing)
        options = {"store": store, "cache_dir": cache, "shuffle": "blocks"}
        for name, size in [("past the cache", 64 * MIB), ("into the cache", 4096 * MIB)] * 10:
            shared.empty_cache(own)
            yield f"shared store: epoch {name}", one_epoch(URL, cache_size=size, **options)[0]
        yield from later_epochs("shared store: cached epoch", URL, 40, **options)
        with shared.node(shared.address("served"), cache / "node") as node:
            servers.until_it_works(lambda: node.ask("PUT"))
            for method, count, connections in [
                ("PUT", 60, 1),
                ("PUT", 900, 64),
                ("GET", 900, 64),
            ] * 8:
                bodies = dict.fromkeys(map(str, range(count)), body if method == "PUT" else None)
                rate = shared.send(node, method, bodies, connections)
                yield f"shared store: {method}, {connections} at once, /s", rate
        shared.send(backend, "PUT", {f"plain/class/{i}": body for i in range(1000)}, 16)
        yield from later_epochs("epoch from MinIO, samples/s", shared.address("plain/"), 10)


def tensors(common: Path, own: Path) -> Rates:
    generator = np.random.default_rng(0)
    large = {str(i): generator.random(4 * MIB) for i in range(2)}
    small = {"w": generator.random(MIB // 4)}

    def there_and_back(name: str, url: object, model: dict, runs: int, path: str = "auto") -> Rates:
        size = sum(array.nbytes for array in model.values()) / 1e9
        save = partial(tw.save, model, url, store=own / "store", path=path)
        load = partial(tw.load, url, "cpu", framework="numpy", store=own / "store", path=path)
        yield from repeat(f"tw.save, {name}, GB/s", size, save, runs)
        yield from repeat(f"tw.load, {name}, GB/s", size, load, 3 * runs)

    yield from there_and_back("2 MiB, store", f"{URL}small", small, 100)
    yield from there_and_back("file", own / "model", large, 12)
    yield from there_and_back("store", f"{URL}large", large, 12)
    for transport, path in ("tcp", "host"), ("tcp", "rdma"), ("mm,tcp", "rdma"):
        with servers.tensorwell(own, "--rdma", one_core=False, UCX_TLS=transport) as started:
            os.environ |= started.variables()
            name = "HTTP" if path == "host" else f"UCX {transport}"
            yield from there_and_back(name, shared.address("large"), large, 12, path)


def measuring(common: Path, own: Path) -> Rates:
    records, count = common / "records.jsonl", 14_000
    if not records.exists():
        fleet.write_records(records, count)
    (own / "contract.ini").write_text("[floors]\nfp16_tflops.p5 = 600\n")
    for words in ["fleet", "--html", own / "page.html"], ["accept", own / "contract.ini"]:
        work = partial(fleet.tensorwell, *words, records)
        yield from repeat(f"{words[0]}, records/s", count, work, 16)
    for _ in range(5):
        figures = replay.run(1000, 20, own)
        busy = figures["client's core busy", "%"] / 100
        yield "replay, tokens for each CPU second", figures["tokens", "/s"] / busy


WORKS = {w.__name__: w for w in (commands, loading, serving, sharing, tensors, measuring)}
