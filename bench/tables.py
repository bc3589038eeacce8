"""Parquet in place, beside pyarrow, `datasets` and LitData.

The server and its proxy have one core, and the client the other. See docs/reference/benchmarks.md.

usage: tables.py [text] [start] [memory] [mixing]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import corpus
import datasets
import harness
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import servers
import zstandard
from harness import BATCH_SIZE, MIB, show
from servers import BUCKET, CLIENT_CORE, Delayed, Server
from shards import (
    RANKS,
    RUNS,
    SHUFFLE_BUFFER,
    bench_litdata,
    epoch,
    rate,
    rates_in_turns,
    warm_loader,
    write_chunks,
)
from shards import write_shards as write_tars

import tensorwell as tw

FILES, FILE_ROWS, GROUP_ROWS = 8, 20_000, 1000
DISTINCT_TEXTS = 20_000
PEER_FILES = 4  # for `datasets`, to keep the run short
START_FILES, START_ROWS = 1000, 200


# ---- Shuffled text ----


def write_texts(folder: Path, compression: str = "snappy") -> list[dict[str, object]]:
    """As FineWeb has them: Snappy, and a few columns beside the text. Returns one file's rows."""
    folder.mkdir()
    texts = pa.array(corpus.documents(DISTINCT_TEXTS))
    for number in range(FILES):
        order = np.random.default_rng(number).permutation(DISTINCT_TEXTS)[:FILE_ROWS]
        columns = {
            "text": texts.take(order),
            "id": order + number * FILE_ROWS,
            "url": [f"https://example.org/{i:x}/{i * 7919}" for i in order],
        }
        pq.write_table(
            pa.table(columns),
            folder / f"{number}.parquet",
            row_group_size=GROUP_ROWS,
            compression=compression,
        )
    return pa.table(columns).select(["text"]).to_pylist()


def pyarrow_in_order(folder: Path) -> int:
    files = map(pq.ParquetFile, sorted(folder.iterdir()))
    return sum(
        file.read_row_group(group, ["text"], use_threads=False).num_rows
        for file in files
        for group in range(file.num_row_groups)
    )


def datasets_epoch(url: str, form: str | None, **options: object) -> int:
    files = [f"{url}/{number}.parquet" for number in range(PEER_FILES)]
    dataset = datasets.load_dataset(
        "parquet", data_files=files, streaming=True, columns=["text"], **options
    )["train"]
    shuffled = dataset.shuffle(seed=0, buffer_size=SHUFFLE_BUFFER)
    return sum(len(batch["text"]) for batch in shuffled.with_format(form).iter(BATCH_SIZE))


def bench_text(folder: Path, minio: Server, far: Delayed) -> None:
    files = folder / "text"
    write_chunks(folder / "row-chunks", write_texts(files) * 4)
    servers.upload(minio, files, "text/")
    os.sync()
    print(f"{FILES * FILE_ROWS:,} texts of 3 kB in row groups of {GROUP_ROWS:,}, shuffled")
    storage = {"client_kwargs": {"endpoint_url": far.variables()["AWS_ENDPOINT_URL"]}}
    local, url = tw.scan(files), f"s3://{BUCKET}/text"
    with warm_loader(local, fields=["text"]) as loader:
        limit, first, later = rates_in_turns(
            {
                "  pyarrow locally, in order": lambda: pyarrow_in_order(files),
                "  Tensorwell locally": lambda: epoch(local, "text", fields=["text"]),
                "  its later epochs": lambda: sum(map(len, loader)),
            }
        )
    show("  share of pyarrow (target: 80)", [100 * first / limit], "%")
    show("  in later epochs", [100 * later / limit], "%")
    distant = tw.scan(url)
    own = first, rate("  Tensorwell at 30 ms", lambda: epoch(distant, "text", fields=["text"]))
    for where, ours, address, options in (
        ("locally", own[0], str(files), {}),
        ("at 30 ms", own[1], url, {"storage_options": storage}),
    ):
        for form in None, "arrow":
            peer = rate(
                f"  datasets {where}, in batches of {form or 'lists'}",
                lambda u=address, f=form, o=options: datasets_epoch(u, f, **o),
                1,
            )
            show("  against that", [ours / peer], "x")
    peers = bench_litdata(folder / "row-chunks", minio, far)
    for where, ours, peer in zip(("locally", "at 30 ms"), own, peers, strict=True):
        show(f"  against LitData {where} (target: 1)", [ours / peer], "x")
    write_texts(folder / "plain", "none")
    os.sync()
    plain = tw.scan(folder / "plain")
    ours = rate(
        "  Tensorwell locally, not compressed", lambda: epoch(plain, "text", fields=["text"])
    )
    show("  against LitData, whose chunks are not compressed either", [ours / peers[0]], "x")
    wanted = sum(
        footer.row_group(group).column(0).total_compressed_size
        for footer in map(pq.read_metadata, files.iterdir())
        for group in range(footer.num_row_groups)
    )
    before = far.sent_bytes()
    for rank in range(RANKS):
        epoch(tw.scan(url), "text", fields=["text"], rank=rank, world_size=RANKS)
    show(
        f"  {RANKS} ranks fetch, of the text (target: 1.2)",
        [(far.sent_bytes() - before) / wanted],
        "x",
    )


# ---- In a process of its own ----

FIRST_BATCH = """
import sys, time, numpy, pyarrow.parquet, tensorwell as tw
start = time.perf_counter()
source = tw.scan(sys.argv[1], manifest=sys.argv[2] or None)
next(iter(tw.Loader(source, device="cpu", framework="numpy")))
print(time.perf_counter() - start)
"""

PEAK_MEMORY = """
import sys, tensorwell as tw
for batch in tw.Loader(tw.scan(sys.argv[1]), 1024, device="cpu", framework="numpy"):
    pass
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def newcomer(folder: Path, code: str, *words: object) -> float:
    """What a program prints, on a machine that has cached no manifest."""
    environment = os.environ | {"XDG_CACHE_HOME": tempfile.mkdtemp(dir=folder)}
    command = [sys.executable, "-c", code, *map(str, words)]
    return float(subprocess.check_output(command, env=environment))


def bench_start(folder: Path, minio: Server, far: Delayed) -> None:
    file = folder / "one.parquet"
    pq.write_table(pa.table({"text": corpus.documents(START_ROWS)}), file)
    (files := folder / "many").mkdir()
    for number in range(START_FILES):
        (files / f"{number:04}.parquet").hardlink_to(file)
    servers.upload(minio, files, "many/")
    url, manifest = f"s3://{BUCKET}/many/", f"s3://{BUCKET}/many.manifest"
    newcomer(folder, FIRST_BATCH, url, manifest)
    print(f"The first batch of {START_FILES:,} Parquet files at 30 ms")
    for name, given in ("with no manifest (target: 3)", ""), ("with one (target: 0.5)", manifest):
        show(f"  {name}", [newcomer(folder, FIRST_BATCH, url, given) for _ in range(RUNS)], "s")


def bench_memory(folder: Path, minio: Server, far: Delayed) -> None:
    file = folder / "short.parquet"
    texts = [text[:200] for text in corpus.documents(10_000)] * 10
    pq.write_table(pa.table({"text": texts, "id": range(len(texts))}), file, row_group_size=5000)
    print("Peak memory of a process over one shuffled epoch, with rows of 200 bytes")
    for millions in 1, 10:
        (files := folder / f"rows-{millions}").mkdir()
        for number in range(10 * millions):
            (files / f"{number}.parquet").hardlink_to(file)
        show(f"  {millions} million rows", [newcomer(folder, PEAK_MEMORY, files) / 1024], "MiB")


# ---- How well each shuffle mixes ----


def show_mixing(name: str, source: tw.Source, shuffle: object = True, batches: int = 500) -> None:
    """As if the samples were sorted into 1,000 classes of one size."""
    with tw.Loader(source, 256, shuffle=shuffle, device="cpu", framework="numpy") as loader:
        found = [
            len(np.unique(batch.index * 1000 // len(source)))
            for _, batch in zip(range(batches), loader, strict=False)
        ]
    show(f"  {name}", [float(np.mean(found))], "classes")


def linked(file: Path, count: int) -> tw.Source:
    folder = Path(tempfile.mkdtemp(dir=file.parent))
    for number in range(count):
        (folder / f"{number:03}{''.join(file.suffixes)}").hardlink_to(file)
    return tw.scan(folder)


def bench_mixing(folder: Path, minio: Server, far: Delayed) -> None:
    print("Classes in a batch of 256, from a million samples of 2 KiB sorted into 1,000 classes")
    texts = [f"{i:08}" * 256 for i in range(20_000)]
    for rows in 1000, len(texts):
        pq.write_table(pa.table({"text": texts}), folder / f"{rows}.parquet", row_group_size=rows)
        show_mixing(f"Parquet, row groups of {rows:,}", linked(folder / f"{rows}.parquet", 50))
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()
    (folder / "lines.jsonl.zst").write_bytes(zstandard.compress(lines))
    show_mixing("50 .jsonl.zst files", linked(folder / "lines.jsonl.zst", 50))
    write_tars(folder / "tar", 1, len(texts), {"bin": MIB // 512})
    tars = linked(folder / "tar/0000.tar", 50)
    show_mixing("50 tars, by blocks", tars)
    show_mixing("50 tars, exact", tars, "exact", 100)


def main() -> None:
    parts = {
        "text": bench_text,
        "start": bench_start,
        "memory": bench_memory,
        "mixing": bench_mixing,
    }
    datasets.disable_progress_bars()
    # It would sleep for 5 seconds after each epoch over Parquet, which is no part of reading.
    datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0
    with harness.scratch() as name:
        folder = Path(name)
        (folder / "minio").mkdir()
        with servers.minio(folder / "minio") as minio, servers.delayed(minio, folder) as far:
            os.environ.update(far.variables(), XDG_CACHE_HOME=str(folder / "cache"))
            harness.confine({CLIENT_CORE})
            for part in sys.argv[1:] or parts:
                parts[part](folder, minio, far)


if __name__ == "__main__":
    main()
