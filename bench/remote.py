"""2 KiB samples from S3 on the CPU, beside s3torchconnector, WebDataset and LitData.

The server has one core and the client the other. See docs/reference/benchmarks.md.
"""

import itertools
import os
import random
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import litdata
import s3torchconnector
import servers
import torch
import webdataset
from harness import BATCH_SIZE, SAMPLE_BYTES, URL, sample_path, show
from servers import BUCKET, CLIENT_CORE, REGION, SERVER_CORE, Server, upload

import tensorwell as tw

SAMPLES = 40_000
MANY_SAMPLES = 400_000
SHARD_SAMPLES = 4000
SOME = 6000  # where an epoch takes a minute, a run takes this many samples
RUNS = 3


def client_cpu_seconds() -> float:
    """All that the client's core has done, for any process and for the kernel."""
    line = Path("/proc/stat").read_text().splitlines()[1 + CLIENT_CORE]
    user, nice, system, _, _, irq, softirq = map(int, line.split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def measure(name: str, run: Callable[[], int], runs: int = RUNS) -> tuple[float, float]:
    """Samples a second, and microseconds of the client's CPU for each."""
    rates, samples, start_cpu = [], 0, client_cpu_seconds()
    for _ in range(runs):
        start = time.perf_counter()
        count = run()
        rates.append(count / (time.perf_counter() - start))
        samples += count
    cost = 1e6 * (client_cpu_seconds() - start_cpu) / samples
    return show(name, rates, "samples/s", f"{cost:.1f} us of client CPU each"), cost


def count_bytes(batches: Iterable[list[bytes]]) -> int:
    return sum(len(sample) for batch in batches for sample in batch) // SAMPLE_BYTES


def ours(loader: tw.Loader) -> int:
    return sum(len(batch.data) for batch in loader) // SAMPLE_BYTES


def open_loader(prefix: str, **options: object) -> tw.Loader:
    return tw.Loader(f"s3://{BUCKET}/{prefix}", BATCH_SIZE, device="cpu", **options)


def bench_connector(server: Server) -> tuple[float, float]:
    """The best rate, and the least CPU, of any way to drive it."""
    dataset = s3torchconnector.S3MapDataset.from_prefix(
        f"s3://{BUCKET}/set/",
        region=REGION,
        endpoint=server.variables()["AWS_ENDPOINT_URL"],
        transform=lambda reader: reader.read(),
        s3client_config=s3torchconnector.S3ClientConfig(force_path_style=True),
    )
    assert len(dataset) == SAMPLES
    results = []
    for workers in 2, 8:
        sampler = torch.utils.data.RandomSampler(dataset, num_samples=SOME)
        loader = torch.utils.data.DataLoader(
            dataset, 64, sampler=sampler, num_workers=workers, persistent_workers=True
        )
        next(iter(loader))
        name = f"s3torchconnector from MinIO, {workers} workers"
        results.append(measure(name, lambda loader=loader: count_bytes(loader)))
    with ThreadPoolExecutor(16) as pool:

        def in_threads() -> int:
            return count_bytes([pool.map(dataset.__getitem__, random.sample(range(SAMPLES), SOME))])

        results.append(measure("s3torchconnector from MinIO, 16 threads", in_threads))
    return max(rate for rate, _ in results), min(cost for _, cost in results)


def samples(files: Path) -> Iterable[tuple[int, bytes]]:
    """Shuffled, as both formats need before they are written."""
    for index in random.Random(0).sample(range(SAMPLES), SAMPLES):
        yield index, (files / sample_path(index)).read_bytes()


def bench_webdataset(server: Server, files: Path, folder: Path) -> None:
    folder.mkdir()
    with webdataset.ShardWriter(f"{folder}/%03d.tar", SHARD_SAMPLES, verbose=0) as writer:
        for index, data in samples(files):
            writer.write({"__key__": str(index), "bin": data})
    endpoint = server.variables()["AWS_ENDPOINT_URL"]
    urls = [endpoint + server.target("GET", key) for key in upload(server, folder, "shards/")]
    dataset = webdataset.WebDataset(urls, shardshuffle=100).shuffle(5000).to_tuple("bin")
    batches = dataset.batched(BATCH_SIZE)
    measure("WebDataset from MinIO, tar shards", lambda: count_bytes(b for (b,) in batches))


def bench_litdata(server: Server, files: Path, folder: Path) -> None:
    folder.mkdir()
    writer = litdata.streaming.Cache(str(folder), chunk_size=SHARD_SAMPLES)
    for number, (_, data) in enumerate(samples(files)):
        writer[number] = data
    writer.done()
    writer.merge()
    upload(server, folder, "chunks/")
    # It has no option for an endpoint without TLS.
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True

    def run() -> int:
        with tempfile.TemporaryDirectory(dir=folder.parent) as cache:
            dataset = litdata.StreamingDataset(
                f"s3://{BUCKET}/chunks",
                cache_dir=cache,
                shuffle=True,
                storage_options={"endpoint_url": server.variables()["AWS_ENDPOINT_URL"]},
            )
            loader = litdata.StreamingDataLoader(dataset, batch_size=BATCH_SIZE, collate_fn=list)
            return count_bytes(loader)

    measure("LitData from MinIO, its chunks", run)


def bench_minio(files: Path, folder: Path) -> float:
    folder.mkdir()
    with servers.minio(folder) as server:
        os.environ.update(server.variables())
        upload(server, files, "set/")
        os.sync()
        rate, cost = bench_connector(server)
        with open_loader("set/", rank=0, world_size=SAMPLES // SOME) as loader:
            own_rate, own_cost = measure("Tensorwell's loader from MinIO", lambda: ours(loader))
        show("  against s3torchconnector's best rate (target: 1)", [own_rate / rate], "x")
        show("  share of its least client CPU (target: 50)", [100 * own_cost / cost], "%")
        bench_webdataset(server, files, folder / "shards")
        bench_litdata(server, files, folder / "chunks")
        server.ask("PUT", "records", b"".join(data for _, data in samples(files)))
        records = tw.Arrays("uint8", SAMPLE_BYTES)
        with open_loader("records", decode=records, shuffle="blocks") as loader:
            name = "Tensorwell's loader from MinIO, one file of records"
            measure(name, lambda: sum(map(len, itertools.chain(*[loader] * 5))))
    return rate


def read_files(files: Path, count: int) -> float:
    paths = "\n".join(map(sample_path, random.sample(range(count), count)))
    command = [Path("build/release/read_files").resolve(), "1"]
    return count / float(subprocess.check_output(command, input=paths, cwd=files, text=True))


def beside_files(name: str, loader: tw.Loader, files: Path, count: int) -> float:
    """The two take turns, as a shared machine's speed drifts."""
    epochs, local, rates = [loader] * (MANY_SAMPLES // count), [], []
    read_files(files, count), ours(loader)
    for _ in range(5):
        local.append(read_files(files, count))
        start = time.perf_counter()
        rates.append(sum(map(ours, epochs)) / (time.perf_counter() - start))
    rate = show(f"Tensorwell's server, {count:,} objects, {name}", rates, "samples/s")
    peer = show("  one thread reading them as warm files", local, "samples/s")
    show("  against that (target: 1)", [rate / peer], "x")
    return rate


def bench_server(files: Path, folder: Path, count: int) -> float:
    folder.mkdir()
    harness.cli(folder / "store", "import", files, URL)
    rates = []
    for name, cores in ("a core each", {CLIENT_CORE}), ("sharing both", {CLIENT_CORE, SERVER_CORE}):
        harness.confine(cores)
        with servers.tensorwell(folder, one_core=len(cores) == 1) as server:
            os.environ.update(server.variables())
            with open_loader("") as loader:
                rates.append(beside_files(name, loader, files, count))
                stats = loader.stats()
        show("  the loader's CPU for each", [1e6 * stats["cpu_seconds"] / stats["samples"]], "us")
    return rates[0]


def main() -> None:
    with harness.scratch() as name:
        folder = Path(name)
        harness.write_files(folder / "few", SAMPLES)
        harness.write_files(folder / "many", MANY_SAMPLES)
        harness.confine({CLIENT_CORE})
        peer = bench_minio(folder / "few", folder / "minio")
        rate = bench_server(folder / "few", folder / "few-served", SAMPLES)
        show("A core each, against s3torchconnector (target: 30)", [rate / peer], "x")
        bench_server(folder / "many", folder / "many-served", MANY_SAMPLES)


if __name__ == "__main__":
    main()
