"""Tensorwell's side of each benchmark on the CPU, in short, for compare.py."""

import os
import shutil
import statistics
import subprocess
import uuid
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

SAMPLES = 200_000
Rates = Iterator[tuple[str, float]]


def files_in(common: Path) -> Path:
    if not (common / "files").exists():
        harness.write_files(common / "files", SAMPLES)
    return common / "files"


def median_rate(amount: float, work: Callable[[], object], runs: int = 5) -> float:
    return amount / statistics.median(timed(work) for _ in range(runs))


def later_epochs(url: object, runs: int, **options: object) -> float:
    with open_loader(url, **options) as loader:
        return statistics.median([epoch_rate(loader) for _ in range(1 + runs)][1:])


def local(common: Path, own: Path) -> Rates:
    files, store = files_in(common), own / "store"

    def command(*words: object) -> Callable[[], object]:
        line = ["tensorwell", "--store", store, *words]
        return partial(subprocess.run, line, check=True, capture_output=True)

    os.sync()
    yield "import, files/s", SAMPLES / timed(command("import", files, URL))
    yield "import again, files/s", median_rate(SAMPLES, command("import", files, URL), 3)
    yield (
        "open a loader, objects/s",
        median_rate(SAMPLES, lambda: open_loader(URL, store=store).close(), 9),
    )
    yield "warm epoch, exact, samples/s", later_epochs(URL, 21, store=store)
    yield "warm epoch, blocks, samples/s", later_epochs(URL, 21, store=store, shuffle="blocks")
    yield "warm epoch, plain folder, samples/s", later_epochs(files, 3)
    for name, shuffle in ("exact", True), ("blocks", "blocks"):
        rates = []
        for _ in range(3):
            with open_loader(URL, store=store, shuffle=shuffle) as loader:
                harness.evict(harness.segments(store))
                rates.append(epoch_rate(loader))
        yield f"cold epoch, {name}, samples/s", statistics.median(rates)
    for words in ["ls", URL], ["check"], ["compact"]:
        yield f"{words[0]}, objects/s", median_rate(SAMPLES, command(*words))
    for path in store.glob("catalog.db*"):
        path.unlink()
    yield "repair with no catalog, objects/s", SAMPLES / timed(command("check", "--repair"))
    yield "rm -r, objects/s", SAMPLES / timed(command("rm", "-r", URL))
    shutil.rmtree(store)


def serving(common: Path, own: Path) -> Rates:
    is_new = not (own / "store").exists()
    with servers.tensorwell(own) as started:
        if is_new:
            server.fill(started, own)
        server.verify(started)
        for kind, work in server.WORKS.items():
            per_cpu, per_clock = server.measure(started, kind, own, uuid.uuid4().int)
            yield f"server: {work.name}", per_clock if work.by_wall_clock else per_cpu


def remote(common: Path, own: Path) -> Rates:
    cli(own / "store", "import", files_in(common), URL)
    harness.confine({servers.CLIENT_CORE})
    with servers.tensorwell(own) as started:
        os.environ |= started.variables()
        yield "epoch from the server, samples/s", later_epochs(shared.address(""), 3)


def sharing(common: Path, own: Path) -> Rates:
    files, store, cache = files_in(common), shared.address("store"), own / "cache"
    harness.confine({servers.CLIENT_CORE})
    with servers.minio(own) as engine:
        os.environ |= engine.variables()
        importing = partial(cli, store, "--cache-dir", cache, "import", files, URL)
        yield "shared store: import, files/s", SAMPLES / timed(importing)
        options = {"store": store, "cache_dir": cache, "shuffle": "blocks"}
        for name, size in ("past the cache", 64 * MIB), ("into the cache", 4096 * MIB):
            rates = []
            for _ in range(3):
                shared.empty_cache(own)
                rates.append(one_epoch(URL, cache_size=size, **options)[0])
            yield f"shared store: epoch {name}", statistics.median(rates)
        yield "shared store: cached epoch", later_epochs(URL, 15, **options)
        with shared.node(shared.address("served"), cache / "node") as node:
            servers.until_it_works(lambda: node.ask("PUT"))
            for method, count, connections in ("PUT", 200, 1), ("PUT", 3000, 64), ("GET", 3000, 64):
                body = os.urandom(2048) if method == "PUT" else None
                rate = shared.send(
                    node, method, dict.fromkeys(map(str, range(count)), body), connections
                )
                yield f"shared store: {method}, {connections} at once, /s", rate
        bodies = {f"plain/{i}": os.urandom(2048) for i in range(2000)}
        shared.send(engine, "PUT", bodies, 16)
        yield "epoch from MinIO, samples/s", later_epochs(shared.address("plain/"), 3)
    shutil.rmtree(own)


def tensors(common: Path, own: Path) -> Rates:
    generator = np.random.default_rng(0)
    large = {str(i): generator.random(8 * MIB) for i in range(4)}
    small = {"w": generator.random(MIB // 4)}
    options = {"device": "cpu", "framework": "numpy", "store": own / "store"}

    def there_and_back(name: str, url: object, model: dict, runs: int, path: str = "auto") -> Rates:
        size = sum(array.nbytes for array in model.values()) / 1e9
        save = partial(tw.save, model, url, store=own / "store", path=path)
        yield f"tw.save, {name}, GB/s", median_rate(size, save, runs)
        yield (
            f"tw.load, {name}, GB/s",
            median_rate(size, partial(tw.load, url, path=path, **options), 2 * runs + 1),
        )

    yield from there_and_back("2 MiB, store", f"{URL}small", small, 51)
    yield from there_and_back("file", own / "model", large, 3)
    yield from there_and_back("store", f"{URL}large", large, 3)
    for transport, path in ("tcp", "host"), ("tcp", "rdma"), ("mm,tcp", "rdma"):
        with servers.tensorwell(own, "--rdma", one_core=False, UCX_TLS=transport) as started:
            os.environ |= started.variables()
            name = "HTTP" if path == "host" else f"UCX {transport}"
            yield from there_and_back(name, shared.address("large"), large, 3, path)
    shutil.rmtree(own)


def measuring(common: Path, own: Path) -> Rates:
    records, count = common / "records.jsonl", 70_000
    if not records.exists():
        fleet.write_records(records, count)
    (own / "contract.ini").write_text("[floors]\nfp16_tflops.p5 = 600\n")
    for words in ["fleet", "--html", own / "page.html"], ["accept", own / "contract.ini"]:
        yield f"{words[0]}, records/s", count / timed(partial(fleet.tensorwell, *words, records))
    figures = replay.run(1000, 20, own)
    busy = figures["client's core busy", "%"] / 100
    yield "replay, tokens for each CPU second", figures["tokens", "/s"] / busy


WORKS = {work.__name__: work for work in (local, serving, remote, sharing, tensors, measuring)}
