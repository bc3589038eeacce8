"""Mixed S3 traffic beside a loader, a checkpoint writer and compaction.

usage: load.py [MINUTES]   It fails on any error, wrong byte or resource that keeps growing.
"""

import hashlib
import itertools
import multiprocessing
import os
import random
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import harness
import numpy as np
import servers
from harness import MIB
from scale import status_bytes

import tensorwell as tw

CLIENTS = 4
KEYS = 500  # of each client
SAMPLES = 20_000
SIZES = [0, 100, 2048, 2048, 2048, 2048, 110_000, 110_000, 1_500_000]
NOISE = random.Random(0).randbytes(8 * MIB)

# The last third's peak may pass the peak before it by a quarter, and by this much.
SLACK = {"MiB": 8, "descriptors": 16}


def upload_in_parts(server: servers.Server, key: str, data: bytes) -> None:
    where = {"uploadId": re.search(rb"Id>(\w+)<", server.ask("POST", key, uploads=""))[1].decode()}
    listed = ""
    for number, part in enumerate([data[: 5 * MIB], data[5 * MIB :]], 1):
        server.ask("PUT", key, part, partNumber=str(number), **where)
        tag = hashlib.md5(part).hexdigest()
        listed += f"<Part><PartNumber>{number}</PartNumber><ETag>{tag}</ETag></Part>"
    document = f"<CompleteMultipartUpload>{listed}</CompleteMultipartUpload>"
    server.ask("POST", key, document.encode(), **where)


def client(server: servers.Server, store: Path, number: int) -> Iterator[None]:
    generator, held = random.Random(number), {}
    while True:
        key, action = f"mixed{number}/{generator.randrange(KEYS)}", generator.random()
        at = generator.randrange(MIB)
        if action < 0.002:
            held[key] = slice(at, at + 6 * MIB)
            upload_in_parts(server, key, NOISE[held[key]])
        elif action < 0.3 or key not in held:
            held[key] = slice(at, at + generator.choice(SIZES))
            server.ask("PUT", key, NOISE[held[key]])
        elif action < 0.35:
            server.ask("DELETE", key)
            del held[key]
        elif action < 0.36:
            page = server.ask("GET", list_type="2", prefix=f"mixed{number}/").decode()
            assert re.findall(r"<Key>(.*?)</Key>", page) == sorted(held)
        elif action < 0.38:
            assert NOISE[held[key]] in server.ask("POST", body=f'"{key}"'.encode(), batch="")
        else:
            assert server.ask("GET", key) == NOISE[held[key]]
        yield


def loader(server: servers.Server, store: Path, number: int) -> Iterator[None]:
    for url in itertools.cycle(["tw://bench/samples/", "s3://bench/samples/"]):
        with tw.Loader(url, 500, device="cpu", framework="numpy", store=store) as batches:
            for batch in batches:
                assert np.array_equal(batch.data.view("u8")[::256], batch.index)
                time.sleep(0.05)
                yield


def checkpoints(server: servers.Server, store: Path, number: int) -> Iterator[None]:
    weights = np.frombuffer(NOISE, "u8")
    for step in itertools.count():
        url = f"{('tw', 's3')[step % 2]}://bench/checkpoints/{step % 3}.safetensors"
        tensors = {str(i): weights + (step + i) for i in range(4)}
        tw.save(tensors, url, store=store)
        loaded = tw.load(url, "cpu", framework="numpy", store=store)
        assert all(np.array_equal(loaded[name], tensors[name]) for name in tensors)
        time.sleep(2)
        yield


def compaction(server: servers.Server, store: Path, number: int) -> Iterator[None]:
    while True:
        time.sleep(20)
        done = subprocess.run(["tensorwell", "--store", store, "compact"], capture_output=True)
        assert done.returncode == 0 or b"another compaction is running" in done.stderr, done.stderr
        yield


def work(steps: Callable[..., Iterator[None]], arguments: tuple, count, ending) -> None:
    for _ in steps(*arguments):
        count.value += 1
        if ending.is_set():
            return


def sample(processes: dict[str, int], store: Path) -> dict[tuple[str, str], float]:
    found = {("the catalog's WAL", "MiB"): (store / "catalog.db-wal").stat().st_size / MIB}
    for name, pid in processes.items():
        found[f"{name}, private memory", "MiB"] = status_bytes("RssAnon", pid) / MIB
        found[name, "descriptors"] = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return found


def report(samples: list[dict]) -> bool:
    flat, cut = True, 2 * len(samples) // 3
    for name, unit in samples[0]:
        early, late = (max(s[name, unit] for s in part) for part in (samples[:cut], samples[cut:]))
        grows = late > 1.25 * early + SLACK[unit]
        flat &= not grows
        print(f"{name:<32}{early:7.0f}, then{late:5.0f} {unit}{'  GROWS' * grows}")
    return flat


def main(minutes: float) -> bool:
    fork = multiprocessing.get_context("fork")
    with harness.scratch() as folder, servers.tensorwell(Path(folder), one_core=False) as server:
        store, files = Path(folder) / "store", Path(folder) / "files"
        files.mkdir()
        for index in range(SAMPLES):
            (files / f"{index:06}").write_bytes(np.full(256, index, "u8").tobytes())
        harness.cli(store, "import", files, "tw://bench/samples/")
        os.environ |= server.variables()
        ending, kinds = fork.Event(), [*[client] * CLIENTS, loader, checkpoints, compaction]
        counts = [fork.Value("q") for _ in kinds]
        workers = [
            fork.Process(target=work, args=(kind, (server, store, i), counts[i], ending))
            for i, kind in enumerate(kinds)
        ]
        for worker in workers:
            worker.start()
        watched = {"server": server.process.pid, "loader": workers[-3].pid}
        watched["checkpoint writer"] = workers[-2].pid
        samples, end = [], time.monotonic() + 60 * minutes
        while time.monotonic() < end and all(worker.is_alive() for worker in workers):
            samples.append(sample(watched, store))
            time.sleep(0.5)
        ending.set()
        for worker in workers:
            worker.join()
        totals = [sum(count.value for count in counts[:CLIENTS]), *(c.value for c in counts[-3:])]
        print("{:,} S3 operations, {:,} batches, {:,} checkpoints, {} compactions".format(*totals))
        print(
            "Segments:", sum(path.stat().st_blocks for path in harness.segments(store)) >> 11, "MiB"
        )
        print("Check:", harness.cli(store, "check"))
        complaints = (Path(folder) / "log").read_text().splitlines()[1:]
        print("The server said:", *complaints[:10] or ["nothing"], sep="\n  ")
        return report(samples) and not any(worker.exitcode for worker in workers)


if __name__ == "__main__":
    sys.exit(not main(float(sys.argv[1]) if sys.argv[1:] else 20))
