"""JPEGs in Parquet and in tars, beside the same in the store. See docs/reference/benchmarks.md."""

import importlib
import io
import multiprocessing
import os
import tarfile
import time
from pathlib import Path

import harness
import pyarrow as pa
import pyarrow.parquet as pq
from harness import URL, show

import tensorwell as tw

DISTINCT = 1024
COPIES = 64
GROUP_ROWS = 100  # as the Hub writes images


def write_all(folder: Path) -> None:
    """Progressive JPEGs are left out, as the CPU's decoding of them would set the pace."""
    import photos

    photos.originals()
    with multiprocessing.get_context("fork").Pool() as pool:
        images = pool.map(
            photos.photo, [i for i in range(DISTINCT) if not photos.is_progressive(i)]
        )
    for name in "files", "parquet", "tars":
        (folder / name).mkdir()
    columns = {
        "image": [{"bytes": i, "path": "a.jpg"} for i in images],
        "label": range(len(images)),
    }
    pq.write_table(pa.table(columns), folder / "parquet/0.parquet", row_group_size=GROUP_ROWS)
    with tarfile.open(folder / "tars/0.tar", "w") as archive:
        for number, image in enumerate(images):
            (folder / f"files/{number}.jpg").write_bytes(image)
            for ending, data in ("jpg", image), ("cls", b"%d" % number):
                member = tarfile.TarInfo(f"{number}.{ending}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    harness.cli(folder / "store", "import", folder / "files", f"{URL}copy0/")
    # In all three, the copies share their bytes on the disk.
    for copy in range(1, COPIES):
        harness.cli(folder / "store", "cp", "-r", f"{URL}copy0/", f"{URL}copy{copy}/")
        (folder / f"parquet/{copy}.parquet").hardlink_to(folder / "parquet/0.parquet")
        (folder / f"tars/{copy}.tar").hardlink_to(folder / "tars/0.tar")


def rate(name: str, source: object, **options: object) -> float:
    """The first epoch does not count."""
    import torch

    rates = []
    with tw.Loader(source, 256, decode=tw.Images(224), **options) as loader:
        for _ in range(4):
            start = time.perf_counter()
            count = sum(len(batch.labels) for batch in loader if len(batch.data))
            torch.cuda.synchronize()
            rates.append(count / (time.perf_counter() - start))
    return show(name, rates[1:], "images/s")


def main() -> None:
    with harness.scratch() as name:
        folder = Path(name)
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
        # PyTorch and the GPU take about as long to start as the files take to write.
        writer = multiprocessing.get_context("fork").Process(target=write_all, args=[folder])
        writer.start()
        importlib.import_module("torch").cuda.synchronize()
        writer.join()
        assert writer.exitcode == 0
        stored = rate("JPEGs from the store", URL, store=folder / "store")
        for kind in "parquet", "tars":
            own = rate(f"JPEGs in {kind}", tw.scan(folder / kind))
            show("  share of the store's rate (target: 90)", [100 * own / stored], "%")


if __name__ == "__main__":
    main()
