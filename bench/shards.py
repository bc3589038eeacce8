"""Tar shards and compressed JSON Lines in place, beside WebDataset, `datasets` and LitData.

The server and its proxy have one core, and the client the other. See docs/reference/benchmarks.md.

usage: shards.py [lines] [tars] [ranks]
"""

import functools
import json
import os
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import corpus
import datasets
import harness
import litdata
import numpy as np
import servers
import webdataset
import zstandard
from harness import BATCH_SIZE, MIB, SAMPLE_BYTES, show
from servers import BUCKET, CLIENT_CORE, Delayed, Server

import tensorwell as tw

LINE_FILES, FILE_LINES = 24, 10_000
DISTINCT_FILES = 4  # the others are copies, and the peers read only these
SHARDS, SHARD_SAMPLES = 16, 16_000
PEER_SHARDS = 2  # WebDataset would take a minute over all
PHOTO_SHARDS, SHARD_PHOTOS, PHOTO_BYTES = 8, 200, 105_000
SHUFFLE_BUFFER = 10_000
RANKS = 8
RUNS = 3
TURNS = 5

# Connections, and the size of a request. The server's own bandwidth is that of the best.
GET_SETTINGS = [(8, 64 * MIB), (16, 16 * MIB), (32, 8 * MIB)]


def rate(name: str, run: Callable[[], int], runs: int = RUNS) -> float:
    rates = []
    for _ in range(runs):
        start = time.perf_counter()
        rates.append(run() / (time.perf_counter() - start))
    return show(name, rates, "samples/s")


def rates_in_turns(runs: dict[str, Callable[[], int]]) -> list[float]:
    """The machine's speed drifts, so readers that are compared closely take turns."""
    rates: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(TURNS):
        for name, run in runs.items():
            start = time.perf_counter()
            rates[name].append(run() / (time.perf_counter() - start))
    return [show(name, found, "samples/s") for name, found in rates.items()]


def warm_loader(source: tw.Source, **options: object) -> tw.Loader:
    """It has run one epoch, so the kernel has cleared the pages of its shuffle buffers."""
    loader = tw.Loader(source, BATCH_SIZE, device="cpu", framework="numpy", **options)
    sum(map(len, loader))
    return loader


def epoch(source: tw.Source, field: str, **options: object) -> int:
    """It starts with a new loader, so the wait for the first batch counts."""
    with tw.Loader(source, BATCH_SIZE, device="cpu", framework="numpy", **options) as loader:
        return sum(len(batch[field].offsets) - 1 for batch in loader)


def first_scan(name: str, url: str, folder: Path, size: int) -> tw.Source:
    """With no manifest in the cache."""
    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=folder)
    seconds = harness.timed(lambda: len(tw.scan(url)))
    source = tw.scan(url)
    show(name, [len(source) / seconds], "samples/s", f"{size / seconds / 1e6:,.0f} MB/s of files")
    return source


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


def write_chunks(folder: Path, samples: Iterable[object], **options: object) -> None:
    folder.mkdir()
    writer = litdata.streaming.Cache(str(folder), chunk_bytes="64MB", **options)
    for number, sample in enumerate(samples):
        writer[number] = sample
    writer.done()
    writer.merge()


def litdata_epoch(url: str, folder: Path, **options: object) -> int:
    with tempfile.TemporaryDirectory(dir=folder) as cache:
        dataset = litdata.StreamingDataset(url, cache_dir=cache, shuffle=True, **options)
        loader = litdata.StreamingDataLoader(dataset, batch_size=BATCH_SIZE, collate_fn=list)
        return sum(map(len, loader))


def bench_litdata(chunks: Path, minio: Server, far: Delayed) -> tuple[float, float]:
    servers.upload(minio, chunks, f"{chunks.name}/")
    # It has no option for an endpoint without TLS.
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    endpoint = {"endpoint_url": far.variables()["AWS_ENDPOINT_URL"]}
    url = f"s3://{BUCKET}/{chunks.name}"
    return (
        rate("  LitData, on its own chunks", lambda: litdata_epoch(str(chunks), chunks.parent), 2),
        rate(
            "  LitData at 30 ms",
            lambda: litdata_epoch(url, chunks.parent, storage_options=endpoint),
            2,
        ),
    )


# ---- JSON Lines ----


def datasets_epoch(files: str, form: str | None) -> int:
    dataset = datasets.load_dataset("json", data_files=files, streaming=True)["train"]
    shuffled = dataset.shuffle(seed=0, buffer_size=SHUFFLE_BUFFER)
    return sum(len(batch["text"]) for batch in shuffled.with_format(form).iter(BATCH_SIZE))


def decompress(path: Path) -> int:
    stream, buffer = zstandard.ZstdDecompressor().stream_reader(path.read_bytes()), bytearray(MIB)
    while stream.readinto(buffer):
        pass
    return FILE_LINES


def bench_lines(folder: Path, minio: Server, far: Delayed) -> None:
    files = folder / "lines"
    files.mkdir()
    texts = corpus.documents(DISTINCT_FILES * FILE_LINES)
    rows = [{"text": text, "id": i} for i, text in enumerate(texts)]
    for first in range(DISTINCT_FILES):
        lines = "".join(json.dumps(row) + "\n" for row in rows[first::DISTINCT_FILES])
        data = zstandard.compress(lines.encode())
        for number in range(first, LINE_FILES, DISTINCT_FILES):
            (files / f"{number:02}.jsonl.zst").write_bytes(data)
    write_chunks(folder / "text-chunks", rows)
    servers.upload(minio, files, "lines/")
    os.sync()
    print(f"{LINE_FILES * FILE_LINES:,} texts of 3 kB in {LINE_FILES} .jsonl.zst files, shuffled")
    source = first_scan("  the first scan locally", str(files), folder, size_of(files))
    peer = functools.partial(datasets_epoch, f"{files}/0[0-3].jsonl.zst")
    with warm_loader(source) as loader:
        own, _, strings, tables, _ = rates_in_turns(
            {
                "  Tensorwell locally": lambda: epoch(source, "text"),
                "  its later epochs": lambda: sum(map(len, loader)),
                "  datasets locally, giving Python's strings": lambda: peer(None),
                "  datasets locally, giving Arrow's tables": lambda: peer("arrow"),
                "  zstd alone, only decompressing": lambda: decompress(files / "00.jsonl.zst"),
            }
        )
    show("  against its strings (target: 3)", [own / strings], "x")
    show("  against its tables", [own / tables], "x")
    # `datasets` fails on compressed files in S3: it gives s3fs an option that is meant for HTTP.
    distant = first_scan(
        "  the first scan at 30 ms", f"s3://{BUCKET}/lines/", folder, size_of(files)
    )
    rate("  Tensorwell at 30 ms", lambda: epoch(distant, "text"))
    bench_litdata(folder / "text-chunks", minio, far)


# ---- Tars ----


def write_shards(folder: Path, shards: int, samples: int, sizes: dict[str, int]) -> None:
    """In the ustar form, which WebDataset reads fastest. Each sample has a class too."""
    folder.mkdir()
    generator = np.random.default_rng(0)
    headers = [
        tarfile.TarInfo(f"{i:06}.{ending}") for i in range(samples) for ending in (*sizes, "cls")
    ]
    for header in headers:
        header.size = sizes.get(header.name[7:], 1)
    blocks = [header.tobuf(tarfile.USTAR_FORMAT) for header in headers]
    for shard in range(shards):
        with (folder / f"{shard:04}.tar").open("wb") as file:
            for header, block in zip(headers, blocks, strict=True):
                data = generator.bytes(header.size) if header.size > 1 else b"%d" % (shard % 10)
                file.write(block + data + bytes(-len(data) % tarfile.BLOCKSIZE))
            file.write(bytes(2 * tarfile.BLOCKSIZE))


def webdataset_epoch(urls: list[str]) -> int:
    dataset = webdataset.WebDataset(urls, shardshuffle=len(urls)).shuffle(SHUFFLE_BUFFER)
    return sum(len(data) for data, _ in dataset.to_tuple("bin", "cls").batched(BATCH_SIZE))


def plain_gets(server: Server, keys: list[str], size: int, connections: int, part: int) -> float:
    """In MB/s, on connections that stay open, into buffers that are used again."""
    ranges = iter([(key, at, min(at + part, size)) for key in keys for at in range(0, size, part)])
    targets = {key: server.target("GET", key) for key in keys}

    def get(buffer: bytearray) -> None:
        connection = server.connect()
        for key, first, end in ranges:
            connection.request("GET", targets[key], headers={"Range": f"bytes={first}-{end - 1}"})
            reply = connection.getresponse()
            assert reply.status == 206
            while reply.readinto(buffer):
                pass
        connection.close()

    buffers = [bytearray(MIB) for _ in range(connections)]
    with ThreadPoolExecutor(connections) as pool:
        return len(keys) * size / harness.timed(lambda: list(pool.map(get, buffers))) / 1e6


def bench_bandwidth(source: tw.Source, far: Delayed, keys: list[str], size: int) -> None:
    """A loader's later epochs take turns with each setting of plain GETs."""
    own: list[float] = []
    plain: dict[tuple[int, int], list[float]] = {setting: [] for setting in GET_SETTINGS}
    with warm_loader(source) as loader:
        for _ in range(TURNS):
            before = far.sent_bytes()
            seconds = harness.timed(lambda: sum(map(len, loader)))
            # The lesser of the two, so that neither bytes fetched earlier nor needless ones count.
            own.append(min(far.sent_bytes() - before, size) / seconds / 1e6)
            for setting, rates in plain.items():
                rates.append(plain_gets(far, keys, size // SHARDS, *setting))
    bandwidth = show("  the bandwidth of its later epochs", own, "MB/s")
    best = max(
        show(f"  plain GETs of {part // MIB} MiB on {connections} connections", rates, "MB/s")
        for (connections, part), rates in plain.items()
    )
    show("  share of their best (target: 80)", [100 * bandwidth / best], "%")


def bench_tars(folder: Path, minio: Server, far: Delayed) -> None:
    files = folder / "tars"
    write_shards(files, SHARDS, SHARD_SAMPLES, {"bin": SAMPLE_BYTES})
    keys, size = servers.upload(minio, files, "tars/"), size_of(files)
    os.sync()
    print(f"{SHARDS * SHARD_SAMPLES:,} samples of 2 KiB and a class in {SHARDS} tars, shuffled")
    source = first_scan("  the first scan locally", str(files), folder, size)
    own = rate("  Tensorwell locally", lambda: epoch(source, "bin"))
    rate("  Tensorwell locally, exact shuffle", lambda: epoch(source, "bin", shuffle="exact"))
    paths = sorted(map(str, files.iterdir()))[:PEER_SHARDS]
    peer = rate("  WebDataset locally", lambda: webdataset_epoch(paths), 2)
    show("  against WebDataset (target: 30)", [own / peer], "x")

    distant = first_scan("  the first scan at 30 ms", f"s3://{BUCKET}/tars/", folder, size)
    rate("  Tensorwell at 30 ms", lambda: epoch(distant, "bin"), 2)
    bench_bandwidth(distant, far, keys, size)
    endpoint = far.variables()["AWS_ENDPOINT_URL"]
    urls = [endpoint + far.target("GET", key) for key in keys[:PEER_SHARDS]]
    rate("  WebDataset at 30 ms", lambda: webdataset_epoch(urls), 2)
    generator = np.random.default_rng(0)
    samples = ({"bin": generator.bytes(SAMPLE_BYTES), "cls": i} for i in range(4 * SHARD_SAMPLES))
    write_chunks(folder / "sample-chunks", samples)
    bench_litdata(folder / "sample-chunks", minio, far)
    wanted = len(distant) * (SAMPLE_BYTES + tarfile.BLOCKSIZE)
    show_fetched("2 KiB members", far, distant, ["bin"], wanted)
    show_fetched("all members", far, distant, ["bin", "cls"], size)


def show_fetched(
    name: str, far: Delayed, source: tw.Source, fields: list[str], wanted: int
) -> None:
    """A member's bytes in the tar are its header and its data, in whole blocks."""
    before = far.sent_bytes()
    for rank in range(RANKS):
        epoch(source, fields[0], fields=fields, rank=rank, world_size=RANKS)
    fetched = far.sent_bytes() - before
    show(f"  {RANKS} ranks fetch, of the {name} (target: 1.2)", [fetched / wanted], "x")


def bench_ranks(folder: Path, minio: Server, far: Delayed) -> None:
    files = folder / "photos"
    sizes = {"jpg": PHOTO_BYTES, "npy": PHOTO_BYTES // 2}
    write_shards(files, PHOTO_SHARDS, SHARD_PHOTOS, sizes)
    servers.upload(minio, files, "photos/")
    print(f"{PHOTO_SHARDS * SHARD_PHOTOS:,} samples with members of 105 kB and 52 kB")
    first_scan("  the first scan locally", str(files), folder, size_of(files))
    source = first_scan(
        "  the first scan at 30 ms", f"s3://{BUCKET}/photos/", folder, size_of(files)
    )
    for field, size in sizes.items():
        show_fetched(f"{size // 1000} kB members", far, source, [field], len(source) * size)


def main() -> None:
    parts = {"lines": bench_lines, "tars": bench_tars, "ranks": bench_ranks}
    datasets.disable_progress_bars()
    with harness.scratch() as name:
        folder = Path(name)
        (folder / "minio").mkdir()
        with servers.minio(folder / "minio") as minio, servers.delayed(minio, folder) as far:
            os.environ.update(far.variables())
            harness.confine({CLIENT_CORE})
            for part in sys.argv[1:] or parts:
                parts[part](folder, minio, far)


if __name__ == "__main__":
    main()
