"""A catalog in PostgreSQL as it grows, and many writers on both kinds of shared catalog.

usage: catalog.py writers [COUNT] | ranks | sizes [MILLIONS...]

`ranks` needs PyTorch. See docs/reference/benchmarks.md.
"""

import asyncio
import os
import random
import statistics
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import harness
import numpy as np
import servers
from harness import show, timed
from servers import BUCKET, Server

import tensorwell as tw

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from postgres_server import Postgres

RANKS = 1024
FILLERS = 2
FOLDER_OBJECTS = 10_000  # as in fill_store.c


class Counting:
    """Endpoints that forward to the S3 back end, and count the requests that each gets."""

    def __init__(self, engine: Server) -> None:
        self.engine, self.loop = engine, asyncio.new_event_loop()
        self.counts: Counter[int] = Counter()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    async def pump(self, source, target, port: int) -> None:
        with suppress(OSError):
            while data := await source.read(1 << 20):
                self.counts[port] += data.count(b" HTTP/1.1\r\n")
                target.write(data)
                await target.drain()
        target.close()

    async def serve(self, requests, replies) -> None:
        answers, asks = await asyncio.open_connection("127.0.0.1", self.engine.port)
        port = replies.get_extra_info("sockname")[1]
        await asyncio.gather(self.pump(requests, asks, port), self.pump(answers, replies, 0))

    def add(self) -> int:
        starting = asyncio.start_server(self.serve, "127.0.0.1", 0)
        listener = asyncio.run_coroutine_threadsafe(starting, self.loop).result()
        return listener.sockets[0].getsockname()[1]


def new_store(name: str, postgres: Postgres | None) -> str:
    store = f"s3://{BUCKET}/{name}"
    harness.cli(store, "init", *(["--catalog", postgres.create().address] if postgres else []))
    return store


def bench_writers(counting: Counting, postgres: Postgres | None, count: int, folder: Path) -> None:
    """Each is a process with a cache of its own. All save at the same moment."""
    kind = "PostgreSQL" if postgres else "log"
    store = new_store(f"writers-{kind}-{count}", postgres)
    ports, children = [counting.add() for _ in range(count)], []
    ready, go = os.pipe()
    for port in ports:
        if child := os.fork():
            children.append(child)
            continue
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
        os.environ["TENSORWELL_CACHE_DIR"] = str(folder / f"cache-{port}")
        os.read(ready, 1)
        try:
            tw.save({"x": np.full(1024, port)}, f"tw://models/{port}", store=store)
        except OSError:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    start = time.perf_counter()
    os.write(go, bytes(count))
    succeeded = sum(os.waitpid(child, 0)[1] == 0 for child in children)
    seconds = time.perf_counter() - start
    assert len(harness.cli(store, "ls", "tw://models/")) == succeeded
    show(f"{count} writers at once, {kind}: succeeded", [succeeded], f"in {seconds:.1f} s")
    show("  S3 requests of each", [counting.counts[port] for port in ports], "")


def bench_ranks(counting: Counting, postgres: Postgres | None) -> None:
    """The ranks take turns in this process, through the calls that DCP makes."""
    import torch
    import torch.distributed.checkpoint as dcp

    from tensorwell.checkpoint import Reader, Writer

    kind = "PostgreSQL" if postgres else "log"
    store, port = new_store(f"ranks-{kind}", postgres), counting.add()
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
    url, planners = "tw://models/run/step-1", [dcp.DefaultSavePlanner() for _ in range(RANKS)]
    for rank, planner in enumerate(planners):
        planner.set_up_planner({f"w{rank}": torch.full([1024], rank)}, is_coordinator=rank == 0)
    plans, metadata = planners[0].create_global_plan([p.create_local_plan() for p in planners])
    writer, results, seen = Writer(url, store=store), [], [0]
    writer.set_up_storage_writer(True)
    for plan, planner in zip(writer.prepare_global_plan(plans), planners, strict=True):
        results.append(Writer(url, store=store).write_data(plan, planner).value())
        seen.append(counting.counts[port])
    seconds = timed(lambda: writer.finish(metadata, results))
    show(f"{RANKS} ranks, {kind}: S3 requests of each", [b - a for a, b in pairwise(seen)], "")
    show("  of the coordinator", [counting.counts[port] - seen[-1]], f"in {seconds:.2f} s")
    state = {f"w{rank}": torch.zeros(1024, dtype=torch.int64) for rank in range(0, RANKS, 31)}
    dcp.load(state, storage_reader=Reader(url, store=store), no_dist=True)
    assert all(tensor[0] == int(name[1:]) for name, tensor in state.items())


def key_of(number: int) -> str:
    halves = (number * factor % 2**64 for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9))
    return "class{:04}/{:016x}{:016x}.jpg".format(number // FOLDER_OBJECTS, *halves)


def fill(store: str, first: int, end: int) -> None:
    bounds = [first + (end - first) * part // FILLERS for part in range(FILLERS + 1)]
    command = ["build/release/fill_store", store]
    fillers = [subprocess.Popen([*command, str(b), str(a)]) for a, b in pairwise(bounds)]
    assert [filler.wait() for filler in fillers] == [0] * FILLERS


def bench_node(store: str, count: int, cache: Path) -> None:
    port = servers.free_ports(1)[0]
    command = ["tensorwell", "serve", "--store", store, "--cache-dir", cache, "--json"]
    keys = {"TENSORWELL_ACCESS_KEY": servers.ACCESS_KEY}
    keys["TENSORWELL_SECRET_KEY"] = servers.SECRET_KEY
    start = time.perf_counter()
    with subprocess.Popen(
        [*command, "--listen", f"127.0.0.1:{port}"], env=os.environ | keys, stdout=subprocess.PIPE
    ) as process:
        try:
            process.stdout.readline()
            node, dice = Server("Tensorwell", port, process), random.Random(count)
            assert len(node.ask("GET", key_of(count // 2))) == 16
            show("  a new node's first GET, from its start", [time.perf_counter() - start], "s")
            connection = node.connect()

            def median_ms(targets: list[str], method: str, body: bytes | None = None) -> float:
                def ask(target: str) -> None:
                    connection.request(method, target, body)
                    reply = connection.getresponse()
                    reply.read()
                    assert reply.status == 200

                return 1000 * statistics.median(timed(lambda t=t: ask(t)) for t in targets)

            def some_key() -> str:
                return key_of(dice.randrange(count - 2000))

            heads = [node.target("HEAD", some_key()) for _ in range(2000)]
            pages = [node.target("GET", list_type="2", start_after=some_key()) for _ in range(100)]
            puts = [node.target("PUT", some_key() + ".new") for _ in range(200)]
            show("  a lookup (HEAD)", [median_ms(heads, "HEAD")], "ms")
            show("  a page of 1,000 keys", [median_ms(pages, "GET")], "ms")
            show("  a commit (PUT of 16 bytes)", [median_ms(puts, "PUT", bytes(16))], "ms")
            status = Path(f"/proc/{process.pid}/status").read_text()
            show(
                "  the node's peak memory",
                [int(status.split("VmHWM:")[1].split()[0]) / 1024],
                "MiB",
            )
            used = sum(path.stat().st_blocks * 512 for path in cache.rglob("*"))
            show("  the node's disk", [used / 2**20], "MiB")
        finally:
            process.terminate()


def bench_sizes(postgres: Postgres, sizes: list[int], folder: Path) -> None:
    database, store = postgres.create(), f"s3://{BUCKET}/sizes"
    harness.cli(store, "init", "--catalog", database.address)
    for first, count in pairwise([0, *sizes]):
        seconds = timed(lambda a=first, b=count: fill(store, a, b))
        show(f"{count:,} objects: filling", [(count - first) / seconds], "objects/s")
        # Otherwise the database would do this work while it is measured.
        database.sql("VACUUM ANALYZE; CHECKPOINT")
        size = int(database.sql("SELECT pg_total_relation_size('tensorwell.objects')"))
        show("  the database, for each object", [size / count], "bytes")
        bench_node(store, count, folder / f"node-{count}")


def main(part: str, *numbers: str) -> None:
    settings = {"shared_buffers": "1GB", "max_wal_size": "4GB"}
    with harness.scratch() as name, Postgres(**settings) as postgres:
        folder = Path(name)
        (folder / "engine").mkdir()
        with servers.minio(folder / "engine") as engine:
            os.environ.update(engine.variables(), PGPASSWORD=postgres.password)
            os.environ.update(TENSORWELL_CACHE_DIR=str(folder / "cache"))
            if part == "sizes":
                os.environ["TENSORWELL_CACHE_SIZE"] = "256MiB"
                bench_sizes(postgres, [int(float(m) * 1e6) for m in numbers or (5, 50)], folder)
            elif part == "ranks":
                for catalog in None, postgres:
                    bench_ranks(Counting(engine), catalog)
            else:
                for catalog, count in (None, 32), (None, 128), (postgres, 256):
                    if not numbers or str(count) in numbers:
                        bench_writers(Counting(engine), catalog, count, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
