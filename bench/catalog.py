"""A catalog in PostgreSQL as it grows, and many writers on both kinds of shared catalog.

usage: catalog.py writers [COUNT] | ranks | sizes [MILLIONS...]

`ranks` needs PyTorch. `sizes` can keep its stores, as filled_stores.py says.
See docs/reference/benchmarks.md.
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
from contextlib import ExitStack, suppress
from itertools import pairwise, product
from pathlib import Path

import harness
import numpy as np
import servers
from filled_stores import FOLDER_OBJECTS, SETTINGS, filled, key_of
from harness import show, timed
from servers import BUCKET, Server

import tensorwell as tw

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from postgres_server import Postgres

RANKS = 1024
RUNS = 9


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


class Node:
    """A server that starts with an empty cache, on a store of `count` objects."""

    def __init__(self, stack: ExitStack, count: int, cache: Path) -> None:
        self.count, self.cache, self.dice = count, cache, random.Random()
        environment = os.environ | stack.enter_context(filled(count))
        environment["TENSORWELL_ACCESS_KEY"] = servers.ACCESS_KEY
        environment["TENSORWELL_SECRET_KEY"] = servers.SECRET_KEY
        port = servers.free_ports(1)[0]
        command = ["tensorwell", "serve", "--cache-dir", cache, "--listen", f"127.0.0.1:{port}"]
        start = time.perf_counter()
        process = subprocess.Popen([*command, "--json"], env=environment, stdout=subprocess.PIPE)
        stack.enter_context(process)
        stack.callback(process.terminate)
        process.stdout.readline()
        self.server = Server("Tensorwell", port, process)
        assert len(self.server.ask("GET", self.some_key())) == 16
        show(f"{count:,} objects: a new node's first GET", [time.perf_counter() - start], "s")
        self.connection = self.server.connect()
        self.added: list[str] = []
        stack.callback(lambda: [self.ask("DELETE", key) for key in self.added])

    def some_key(self) -> str:
        """Runs differ, so that none finds the rows of the one before in the database's buffers."""
        return key_of(self.dice.randrange(self.count - 2 * FOLDER_OBJECTS))

    def ask(self, method: str, key: str = "", body: bytes | None = None, **query: str) -> float:
        target = self.server.target(method, key, **query)
        start = time.perf_counter()
        self.connection.request(method, target, body)
        reply = self.connection.getresponse()
        text = reply.read()
        milliseconds = 1000 * (time.perf_counter() - start)
        assert reply.status in (200, 204) and text.count(b"<Key>") == (1000 if query else 0)
        return milliseconds

    def look_up(self) -> float:
        return self.ask("HEAD", self.some_key())

    def list_page(self) -> float:
        return self.ask("GET", list_type="2", start_after=self.some_key())

    def list_page_again(self) -> float:
        """The database then has the rows in memory, however large the catalog is."""
        key = self.some_key()
        self.ask("GET", list_type="2", start_after=key)
        return self.ask("GET", list_type="2", start_after=key)

    def commit(self) -> float:
        self.added.append(self.some_key() + ".new")
        return self.ask("PUT", self.added[-1], bytes(16))

    def show_use(self) -> None:
        status = Path(f"/proc/{self.server.process.pid}/status").read_text()
        peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
        show(f"{self.count:,} objects: the node's peak memory", [peak], "MiB")
        used = sum(path.stat().st_blocks * 512 for path in self.cache.rglob("*"))
        show("  its disk", [used / 2**20], "MiB")


def bench_sizes(counts: list[int], folder: Path) -> None:
    """The stores take turns, so that a change in the machine's speed affects all alike."""
    kinds = [
        ("A lookup (HEAD)", Node.look_up, 400),
        ("A page of 1,000 keys", Node.list_page, 40),
        ("The same page again", Node.list_page_again, 40),
        ("A commit (PUT of 16 bytes)", Node.commit, 40),
    ]
    with ExitStack() as stack:
        nodes = [Node(stack, count, folder / f"node-{count}") for count in counts]
        for name, request, repeats in kinds:
            runs: dict[Node, list[float]] = {node: [] for node in nodes}
            for _, node in product(range(RUNS), nodes):
                runs[node].append(statistics.median(request(node) for _ in range(repeats)))
            times = [show(f"{name}, {node.count:,} objects", runs[node], "ms") for node in nodes]
            show("  growth (target: under 30)", [100 * (times[-1] / times[0] - 1)], "%")
        for node in nodes:
            node.show_use()


def bench_requests(part: str, numbers: tuple[str, ...], folder: Path) -> None:
    (folder / "engine").mkdir()
    with Postgres(**SETTINGS) as postgres, servers.minio(folder / "engine") as engine:
        os.environ.update(engine.variables(), PGPASSWORD=postgres.password)
        os.environ.update(TENSORWELL_CACHE_DIR=str(folder / "cache"))
        if part == "ranks":
            for catalog in None, postgres:
                bench_ranks(Counting(engine), catalog)
        else:
            for catalog, count in (None, 32), (None, 128), (postgres, 256):
                if not numbers or str(count) in numbers:
                    bench_writers(Counting(engine), catalog, count, folder)


def main(part: str, *numbers: str) -> None:
    with harness.scratch() as name:
        if part == "sizes":
            bench_sizes([int(float(m) * 1e6) for m in numbers or (5, 50)], Path(name))
        else:
            bench_requests(part, numbers, Path(name))


if __name__ == "__main__":
    main(*sys.argv[1:])
