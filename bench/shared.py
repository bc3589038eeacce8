"""A store in an S3 engine, beside one object for each sample in the same engine.

The engine has one core and its clients the other. See docs/reference/benchmarks.md.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing import get_context
from pathlib import Path

import harness
import servers
from harness import BATCH_SIZE, SAMPLE_BYTES, URL, sample_path, show, timed
from servers import BUCKET, CLIENT_CORE, Server

import tensorwell as tw

SAMPLES = 200_000
SOME = 3000  # for each run with one object a sample, where all would take minutes
MANY = 1_000_000
RANKS = 4
RUNS = 3


def address(name: str) -> str:
    return f"s3://{BUCKET}/{name}"


def send(server: Server, method: str, bodies: dict[str, bytes | None], connections: int) -> float:
    """Requests a second, on kept connections. They are signed before the clock starts."""
    work = iter([(server.target(method, key), body) for key, body in bodies.items()])

    def run(_: int) -> None:
        connection = server.connect()
        for target, body in work:
            # As S3's clients do. SeaweedFS fails some writes that make a folder at once.
            for _ in range(3):
                connection.request(method, target, body)
                reply = connection.getresponse()
                data = reply.read()
                if reply.status != 500:
                    break
            assert reply.status == 200, data
        connection.close()

    with ThreadPoolExecutor(connections) as pool:
        return len(bodies) / timed(lambda: list(pool.map(run, range(connections))))


def empty_cache(folder: Path) -> Path:
    os.sync()
    shutil.rmtree(folder / "cache", ignore_errors=True)
    return folder / "cache"


def bench_import(engine: Server, files: Path, folder: Path) -> None:
    plain, rates = [], []
    for run, connections in enumerate([4, 8, 16, 32, 64]):
        names = map(sample_path, range(run * SOME, (run + 1) * SOME))
        bodies = {f"plain/{name}": (files / name).read_bytes() for name in names}
        plain.append(send(engine, "PUT", bodies, connections))
        cache = empty_cache(folder)
        start = time.perf_counter()
        harness.cli(address(f"store{run}"), "--cache-dir", cache, "import", files, URL)
        rates.append(SAMPLES / (time.perf_counter() - start))
    rate = show("Import", rates, "objects/s")
    peer = show("  one object each, best of 4 to 64 connections", [max(plain)], "objects/s")
    show("  against that (target: 30)", [rate / peer], "x")


def open_loader(url: str, **options: object) -> tw.Loader:
    return tw.Loader(url, BATCH_SIZE, device="cpu", framework="numpy", **options)


def one_epoch(url: str, **options: object) -> tuple[float, dict]:
    """The rate from before the loader opens, and its statistics."""
    start = time.perf_counter()
    with open_loader(url, **options) as loader:
        samples = sum(len(batch.data) for batch in loader) // SAMPLE_BYTES
        return samples / (time.perf_counter() - start), loader.stats()["s3"]


def bench_cold(folder: Path) -> None:
    plain = [one_epoch(address("plain/"), shuffle="blocks")[0] for _ in range(RUNS)]
    peer = show("Cold epoch, one object each, by the same loader", plain, "samples/s")
    for name, size in ("into an empty cache", 2**32), ("past a cache of 64 MiB", 2**26):
        results = []
        for _ in range(RUNS):
            cache = empty_cache(folder)
            where = {"store": address("store0"), "cache_dir": cache, "cache_size": size}
            results.append(one_epoch(URL, shuffle="blocks", **where))
        rate = show(f"Cold epoch {name}", [rate for rate, _ in results], "samples/s")
        show("  against one object each (target: 50)", [rate / peer], "x")
        requests = max(stats["requests"] for _, stats in results)
        show("  requests for 1,000 samples (target: 1)", [1000 * requests / SAMPLES], "")


def bench_cached(folder: Path, name: str, shuffle: bool | str) -> None:
    cache = empty_cache(folder)
    with ExitStack() as stack:
        where = {"store": address("store0"), "cache_dir": cache}
        one_epoch(URL, shuffle=shuffle, **where)
        os.sync()
        loaders = [
            stack.enter_context(open_loader(URL, shuffle=shuffle, **options))
            for options in (where, {"store": folder / "local"})
        ]
        # The two take turns, as a shared machine's speed drifts.
        turns = [[harness.epoch_rate(loader) for loader in loaders] for _ in range(32)][1:]
        rate = show(f"Cached epoch, {name} shuffle", [ours for ours, _ in turns], "samples/s")
        peer = show("  a local store", [local for _, local in turns], "samples/s")
        show("  against that (target: 90)", [100 * rate / peer], "%")
        show("  data fetched (target: 0)", [loaders[0].stats()["s3"]["bytes"]], "bytes")


def rank_bytes(rank: int, cache: Path, options: dict) -> int:
    where = {"store": address("store0"), "cache_dir": cache}
    return one_epoch(URL, rank=rank, world_size=RANKS, **where, **options)[1]["bytes"]


def bench_ranks(folder: Path) -> None:
    for name, caches, options in [
        ("one cache, exact shuffle", 1, {}),
        ("one cache, block shuffle", 1, {"shuffle": "blocks"}),
        ("a cache each, block shuffle", RANKS, {"shuffle": "blocks"}),
        ("streaming, block shuffle", RANKS, {"shuffle": "blocks", "cache_size": 2**26}),
    ]:
        cache = empty_cache(folder)
        with ProcessPoolExecutor(RANKS, get_context("fork")) as pool:
            folders = [cache / str(rank % caches) for rank in range(RANKS)]
            fetched = sum(pool.map(rank_bytes, range(RANKS), folders, [options] * RANKS))
        share = fetched / (SAMPLES * SAMPLE_BYTES)
        show(f"Four ranks, {name} (target: 1.2)", [share], "x the data")


@contextmanager
def node(store: str, folder: Path, *options: str) -> Iterator[Server]:
    (port,) = servers.free_ports(1)
    folder.mkdir(parents=True)
    command = ["tensorwell", "serve", "--store", store, "--cache-dir", folder, *options]
    command += ["--listen", f"127.0.0.1:{port}"]
    keys = {
        "TENSORWELL_ACCESS_KEY": servers.ACCESS_KEY,
        "TENSORWELL_SECRET_KEY": servers.SECRET_KEY,
    }
    with servers.running("Tensorwell", port, folder, command, False, **keys) as server:
        yield server


def stored_bytes(prefix: str) -> list[int]:
    return [row["size"] for row in harness.cli(Path(), "ls", address(prefix))]


def bench_newcomer(folder: Path) -> None:
    cache = empty_cache(folder)
    command = ["build/release/fill_store", address("many"), str(MANY)]
    subprocess.run(command, check=True, env=os.environ | {"TENSORWELL_CACHE_DIR": str(cache)})
    seconds = []
    for _ in range(RUNS):
        cache = empty_cache(folder)
        start = time.perf_counter()
        with node(address("many"), cache) as server:
            servers.until_it_works(lambda: server.ask("GET", f"class0000/{0:032}.jpg"))
            seconds.append(time.perf_counter() - start)
    show(f"A new node's first object, of {MANY:,} (target: 5)", seconds, "s")
    show("  the log, for each object", [sum(stored_bytes("many/log/")) / MANY], "bytes")
    show("  the snapshot, for each object", [stored_bytes("many/snapshots/")[-1] / MANY], "bytes")


def engine_requests(nodes: list[Server]) -> int:
    total = 0
    for server in nodes:
        connection = server.connect()
        connection.request("GET", "/_metrics")
        text = connection.getresponse().read().decode()
        connection.close()
        total += int(re.findall(r"^tensorwell_engine_requests_total (\d+)", text, re.M)[0])
    return total


def load(name: str, nodes: list[Server], method: str, count: int, connections: int) -> None:
    """Each node gets `count` requests for keys of its own."""
    body = os.urandom(SAMPLE_BYTES) if method == "PUT" else None
    jobs = [{f"{n}/{i}": body for i in range(count)} for n in range(len(nodes))]
    before = engine_requests(nodes)
    with ThreadPoolExecutor(len(nodes)) as pool:
        runs = pool.map(lambda server, job: send(server, method, job, connections), nodes, jobs)
        rate = count * len(nodes) / timed(lambda: list(runs))
    each = (engine_requests(nodes) - before) / count / len(nodes)
    show(name, [rate], "/s", f"{each:.2f} engine requests each")


def bench_nodes(folder: Path) -> None:
    cache = empty_cache(folder)
    with ExitStack() as stack:

        def start(number: int, *options: str) -> Server:
            server = stack.enter_context(node(address("served"), cache / str(number), *options))
            servers.until_it_works(lambda: server.ask("PUT" if number == 0 else "GET"))
            return server

        nodes = [start(0)]
        load("PUT, 1 node, 1 connection", nodes, "PUT", 300, 1)
        load("PUT, 1 node, 64 connections", nodes, "PUT", 5000, 64)
        load("GET, cached, 1 connection", nodes, "GET", 1000, 1)
        load("GET, cached, 64 connections", nodes, "GET", 5000, 64)
        stale = [start(9, "--max-staleness", "1")]
        load("GET, not cached, staleness 1 s, 1 connection", stale, "GET", 5000, 1)
        load("GET, cached, staleness 1 s, 64 connections", stale, "GET", 5000, 64)
        for count in 2, 4, 8:
            nodes += [start(number) for number in range(len(nodes), count)]
            load(f"PUT, {count} nodes, 1 connection each", nodes, "PUT", 200 // count, 1)
        load("PUT, 8 nodes, 64 connections each", nodes, "PUT", 1000, 64)


def main() -> None:
    with harness.scratch() as name:
        files = Path(name) / "files"
        harness.write_files(files, SAMPLES)
        harness.confine({CLIENT_CORE})
        for kind in sys.argv[1:] or ["minio", "seaweedfs"]:
            folder = Path(name) / kind
            folder.mkdir()
            with getattr(servers, kind)(folder) as engine:
                print(engine.name, flush=True)
                os.environ.update(engine.variables())
                bench_import(engine, files, folder)
                bench_cold(folder)
                harness.cli(folder / "local", "import", files, URL)
                bench_cached(folder, "exact", True)
                bench_cached(folder, "block", "blocks")
                bench_ranks(folder)
                bench_newcomer(folder)
                bench_nodes(folder)
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
