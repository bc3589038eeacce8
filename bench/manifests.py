"""Opening datasets of very many objects. See docs/reference/benchmarks.md.

usage: manifests.py [stored] [generated] [prefix]

`stored` fills a local store, which takes long. With TENSORWELL_STORE set, it opens tw://bench/ of
that store instead, which `fill_store` or `filled_stores.py` has filled.
"""

import itertools
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import harness
import servers
from harness import MIB, URL, show
from scale import status_bytes

import tensorwell as tw

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from manifest_files import Generated
from proxy import Scripted

STORED_OBJECTS = 50_000_000
GENERATED_SAMPLES = 5_000_000_000
GENERATED_PERIOD = 2**18
PREFIX_KEYS = 1_000_000
RANKS = 1024
RUNS = 5


def mapped_bytes() -> int:
    maps = Path("/proc/self/smaps").read_text()
    return 1024 * sum(map(int, re.findall(r"/manifests/\w{16}\n(?:.*\n)+?Rss: +(\d+)", maps)))


def be_rank(url: str, batches: int, options: dict) -> None:
    def own_bytes() -> int:
        return status_bytes("RssAnon") + status_bytes("VmPTE")

    before, start = own_bytes(), time.perf_counter()
    with tw.Loader(url, device="cpu", framework="numpy", **options) as loader:
        found = {"open": time.perf_counter() - start, "samples": loader.samples}
        own, mapped = [0], [0]
        for batch in itertools.islice(loader, batches) if batches else ():
            assert len(batch) == loader.batch_size
            found.setdefault("first", time.perf_counter() - start)
            own.append(own_bytes() - before)
            mapped.append(mapped_bytes())
        found["requests"] = loader.stats()["s3"]["requests"]
    print(json.dumps(found | {"own": max(own) / MIB, "mapped": max(mapped) / MIB}))


def start_rank(url: str = URL, batches: int = 0, **options: object) -> subprocess.Popen:
    given = json.dumps([url, batches, options], default=str)
    return subprocess.Popen([sys.executable, __file__, "--rank", given], stdout=subprocess.PIPE)


def rank(url: str = URL, batches: int = 0, **options: object) -> dict:
    """Opens a loader in a new process, and takes some batches."""
    return json.loads(start_rank(url, batches, **options).communicate()[0])


def report(name: str, runs: list[dict]) -> None:
    show(f"{name}: open", [1000 * run["open"] for run in runs], "ms")
    if "first" in runs[0]:
        show("  first batch", [1000 * run["first"] for run in runs], "ms")
        show("  private memory and page tables", [run["own"] for run in runs], "MiB")
        show("  mapped pages, which ranks share", [r["mapped"] for r in runs], "MiB")


def fill(store: Path, *arguments: int) -> None:
    subprocess.check_call(["build/release/fill_store", store, *map(str, arguments)])


def bench_stored(folder: Path) -> None:
    if not (store := os.environ.get("TENSORWELL_STORE")):
        fill(store := folder / "store", STORED_OBJECTS)
    options = {"store": store, "cache_dir": folder / "cache", "rank": 1, "world_size": RANKS}
    built = rank(**options)
    show(f"{built['samples']:,} objects: list, and build the manifest", [built["open"]], "s")
    kept = list((folder / "cache/manifests").iterdir())
    size = sum(path.stat().st_size for path in kept)
    show("  its size, for each object", [size / built["samples"]], "bytes")
    for path in kept:
        with path.open("rb") as file:
            os.fsync(file)
    for shuffle in "exact", "blocks":
        report(shuffle, [rank(batches=100, shuffle=shuffle, **options) for _ in range(RUNS)])
    report("not in the page cache", [harness.evict(kept) or rank(**options) for _ in range(RUNS)])


def bench_generated(folder: Path) -> None:
    fill(folder / "store", GENERATED_PERIOD, 0, harness.SAMPLE_BYTES)
    options = {"store": folder / "store", "rank": RANKS - 24, "world_size": RANKS}
    rank(**options, manifest=folder / "real", cache_dir=folder / "cache")
    generated = Generated((folder / "real").read_bytes(), GENERATED_SAMPLES)
    server = Scripted(generated.answer)
    print(f"{GENERATED_SAMPLES:,} samples, in a manifest of {generated.size / 1e9:.0f} GB")
    # The budget bounds the batches and the shuffle buffers, which are no part of the manifest.
    options |= {"manifest": f"{server.url}/manifest", "memory_budget": 64 * MIB}
    for shuffle, batches in ("blocks", 200), ("exact", 2):
        options |= {"shuffle": shuffle, "batches": batches}
        cache = folder / shuffle
        generated.sent_bytes = 0
        report(f"{shuffle}, on a new host", [rank(**options, cache_dir=cache)])
        show("  downloaded", [generated.sent_bytes / MIB], "MiB")
        report(f"{shuffle}, again", [rank(**options, cache_dir=cache) for _ in range(RUNS)])
    server.close()


def list_page_by_page(server: servers.Server) -> None:
    query = {"list_type": "2"}
    while found := re.search(rb"<NextContinuationToken>(.*?)<", server.ask("GET", **query)):
        query["continuation_token"] = found[1].decode()


def bench_prefix(folder: Path) -> None:
    fill(folder / "store", PREFIX_KEYS)
    url = f"s3://{servers.BUCKET}/"
    with servers.tensorwell(folder) as server, servers.delayed(server, folder) as far:
        os.environ.update(far.variables(), XDG_CACHE_HOME=str(folder))
        name = f"{PREFIX_KEYS:,} keys at 30 ms"
        show(f"{name}: page by page", [harness.timed(lambda: list_page_by_page(far))], "s")
        one_listing = far.sent_bytes()
        runs = [rank(url) for _ in range(3)]
        show(f"{name}: open", [run["open"] for run in runs], "s")
        show("  requests", [run["requests"] for run in runs], "")
        sent = far.sent_bytes()
        started = [start_rank(url, 1, rank=number, world_size=8) for number in range(8)]
        runs = [json.loads(process.communicate()[0]) for process in started]
        show("  8 ranks of one host: open", [run["open"] for run in runs], "s")
        show("  sent to them all", [(far.sent_bytes() - sent) / one_listing], "listings")
        rank(url, manifest=folder / "saved")
        report("  with a saved manifest", [rank(url, manifest=folder / "saved") for _ in range(3)])


def main() -> None:
    parts = {"stored": bench_stored, "generated": bench_generated, "prefix": bench_prefix}
    for name in sys.argv[1:] or parts:
        with harness.scratch() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    be_rank(*json.loads(sys.argv[2])) if sys.argv[1:2] == ["--rank"] else main()
