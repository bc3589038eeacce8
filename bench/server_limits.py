"""The server's memory under many connections and a huge object, and how soon it is ready."""

import hashlib
import os
import random
import resource
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import servers
from harness import evict, scratch, show
from server import KIB, MIB, Work, keys_of, load, raw
from servers import Server

CONNECTIONS = 1000
HUGE_BYTES = 6 << 30
MANY_OBJECTS = 10_000_000
FILL_STORE = Path(__file__).parents[1] / "build/release/fill_store"


def peak_mib(server: Server, work: Callable[[], object]) -> float:
    """The most private memory that the server has while `work` runs, sampled every 5 ms."""
    status, samples, done = Path(f"/proc/{server.process.pid}/status"), [], threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            lines = (line.split() for line in status.read_text().splitlines())
            samples.append(sum(int(w[1]) for w in lines if w[0] in ("RssAnon:", "VmSwap:")))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return max(samples) / 1024


def mixed_requests(server: Server) -> Iterator[bytes]:
    """Reads and writes of every size that takes another way, listings, and batches."""
    generator = random.Random(0)
    for i in range(400):
        size = generator.choice([2 * KIB, 2 * KIB, 110 * KIB, 600 * KIB, 2 * MIB])
        yield raw(server, "GET", server.target("GET", f"mixed/{size}"))
        yield raw(server, "PUT", server.target("PUT", f"new/{i}"), generator.randbytes(size))
        if i % 10 == 0:
            server.ask("PUT", f"mixed/{size}", generator.randbytes(size))
            yield raw(server, "GET", server.target("GET", list_type="2"))
            yield raw(server, "POST", server.target("POST", batch=""), b'"mixed/2048"\n' * 200)


def crowd(root: Path, threads: int) -> None:
    with servers.tensorwell(root, "--threads", str(threads)) as server:
        for key in keys_of("small")[:1000]:
            server.ask("PUT", key, bytes(2 * KIB))
        small = (raw(server, "GET", server.target("GET", key)) for key in keys_of("small")[:1000])
        for name, requests in [("2 KiB GETs", small), ("mixed requests", mixed_requests(server))]:
            path = root / "requests"
            path.write_bytes(b"".join(b"%d\n%s" % (len(request), request) for request in requests))
            work = Work(name, "requests", 0, connections=CONNECTIONS)
            peak = peak_mib(server, lambda path=path, work=work: load(server, path, work, 8))
            show(f"{CONNECTIONS:,} connections, {name}, --threads {threads}", [peak], "MiB")


def huge(root: Path) -> None:
    block = os.urandom(MIB)
    sent, received = hashlib.sha1(), hashlib.sha1()

    def pieces() -> Iterator[bytes]:
        for i in range(HUGE_BYTES // MIB):
            piece = i.to_bytes(8, "little") + block[8:]
            sent.update(piece)
            yield piece

    def in_and_out() -> None:
        connection = server.connect()
        length = {"Content-Length": str(HUGE_BYTES)}
        connection.request("PUT", server.target("PUT", "huge"), pieces(), length)
        assert connection.getresponse().read() == b""
        connection.request("GET", server.target("GET", "huge"))
        reply = connection.getresponse()
        while piece := reply.read(MIB):
            received.update(piece)
        assert sent.digest() == received.digest()

    with servers.tensorwell(root) as server:
        show("A 6 GiB object in and out", [peak_mib(server, in_and_out)], "MiB")


def readiness(root: Path) -> None:
    subprocess.check_call([FILL_STORE, root / "store", str(MANY_OBJECTS)])
    times = []
    for _ in range(5):
        evict(path for path in (root / "store").rglob("*") if path.is_file())
        start = time.perf_counter()
        with servers.tensorwell(root) as server:
            assert server.ask("GET", f"class0000/{0:032}.jpg") == bytes(16)
            times.append((time.perf_counter() - start) * 1000)
    show(f"Start to first GET, {MANY_OBJECTS:,} objects, cold", times, "ms")


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    for work in [lambda root: crowd(root, 1), lambda root: crowd(root, 16), huge, readiness]:
        with scratch() as name:
            work(Path(name))


if __name__ == "__main__":
    main()
