"""The loader on a GPU, beside PyTorch's DataLoader and the disk."""

import os
import time
from pathlib import Path

import harness
import torch
from harness import BATCH_SIZE, MIB, SAMPLE_BYTES, URL, show

import tensorwell as tw

SAMPLES = 2**20
DATA_BYTES = SAMPLES * SAMPLE_BYTES
WORKERS = 15


class Files(torch.utils.data.Dataset):
    """Tuned: a worker reads a whole batch straight into one tensor, with no collation."""

    def __init__(self, root: Path) -> None:
        self.root = os.open(root, os.O_RDONLY)

    def __len__(self) -> int:
        return SAMPLES

    def __getitems__(self, indices: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        data = torch.empty(len(indices), SAMPLE_BYTES, dtype=torch.uint8)
        for index, row in zip(indices, data.numpy(), strict=True):
            fd = os.open(harness.sample_path(index), os.O_RDONLY, dir_fd=self.root)
            os.readv(fd, [row])
            os.close(fd)
        return data, torch.tensor(indices) // harness.FOLDER_FILES


class UsualFiles(Files):
    """As datasets are usually written: one sample a call, and the default collation."""

    __getitems__ = None

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        fd = os.open(harness.sample_path(index), os.O_RDONLY, dir_fd=self.root)
        data = torch.frombuffer(bytearray(os.read(fd, SAMPLE_BYTES)), dtype=torch.uint8)
        os.close(fd)
        return data, index // harness.FOLDER_FILES


def dataloader_rates(dataset: Files) -> list[float]:
    loader = torch.utils.data.DataLoader(
        dataset,
        BATCH_SIZE,
        shuffle=True,
        num_workers=WORKERS,
        pin_memory=True,
        persistent_workers=True,
        prefetch_factor=4,
        collate_fn=tuple if dataset.__getitems__ else None,
    )

    def epoch() -> None:
        for data, labels in loader:
            data.cuda(non_blocking=True), labels.cuda(non_blocking=True)
        torch.cuda.synchronize()

    return [SAMPLES / harness.timed(epoch) for _ in range(4)][1:]


def link_rates() -> list[float]:
    host = torch.randint(256, (1024 * MIB,), dtype=torch.uint8).pin_memory()
    device = host.cuda()

    def copy() -> None:
        device.copy_(host, non_blocking=True)
        torch.cuda.synchronize()

    return [len(host) / harness.timed(copy) / 1e9 for _ in range(5)]


def bench_warm(files: Path, store: Path) -> None:
    usual = show(
        "warm: DataLoader, as usually written", dataloader_rates(UsualFiles(files)), "samples/s"
    )
    tuned = show(
        "warm: DataLoader, reading whole batches", dataloader_rates(Files(files)), "samples/s"
    )
    link = show("pinned copy to the GPU", link_rates(), "GB/s")

    cores = os.sched_getaffinity(0)
    harness.confine(set(sorted(cores)[:2]))
    start = time.perf_counter()
    with tw.Loader(URL, BATCH_SIZE, store=store) as loader:
        show("warm: open the loader", [time.perf_counter() - start], "s")
        show("warm: loader on 2 cores, first epoch", [harness.epoch_rate(loader)], "samples/s")
        start, start_cpu = time.perf_counter(), time.process_time()
        rates = [harness.epoch_rate(loader) for _ in range(20)]
        used = (time.process_time() - start_cpu) / (time.perf_counter() - start)
        ours = show("warm: loader on 2 cores, later epochs", rates, "samples/s", paths(loader))
    harness.confine(cores)
    show("  cores busy, the consumer included", [used], "")
    show("  against the usual DataLoader (target: 20)", [ours / usual], "x")
    show("  against the DataLoader that reads whole batches", [ours / tuned], "x")
    show("  share of the link", [ours * SAMPLE_BYTES / link / 1e7], "%")


def paths(loader: tw.Loader) -> str:
    moved = loader.stats()["paths"]
    return ", ".join(f"{n / sum(moved.values()):.1%} {name}" for name, n in moved.items() if n)


def bench_cold(store: Path) -> None:
    segments = harness.segments(store)
    harness.evict(segments)
    best = max(harness.DISK_SETTINGS, key=lambda setting: harness.direct_rate(segments, *setting))
    disk, ours = [], []
    for _ in range(5):
        disk.append(harness.direct_rate(segments, *best))
        with tw.Loader(
            URL, BATCH_SIZE, shuffle="blocks", memory_budget=DATA_BYTES // 4, store=store
        ) as loader:
            harness.evict(segments)
            ours.append(harness.epoch_rate(loader) * SAMPLE_BYTES / 1e9)
            stats, used = loader.stats(), paths(loader)
    peer = show(f"cold: direct read, {best[0]} x {best[1] // MIB} MiB in flight", disk, "GB/s")
    rate = show("cold: loader, block shuffle, a quarter of the memory", ours, "GB/s", used)
    show("  share of the disk (target: 70)", [100 * rate / peer], "%")
    show("  CPU of its threads", [stats["cpu_seconds"] / DATA_BYTES * 1e9], "s/GB")
    show("  pinned at most", [stats["pinned_peak_bytes"] / MIB], "MiB")

    with tw.Loader(URL, BATCH_SIZE, store=store) as loader:
        show(
            "cold: loader, exact shuffle", [harness.epoch_rate(loader)], "samples/s", paths(loader)
        )
        show("  its second epoch", [harness.epoch_rate(loader)], "samples/s")


def main() -> None:
    with harness.scratch() as folder:
        files, store = Path(folder) / "files", Path(folder) / "store"
        harness.write_files(files, SAMPLES)
        print(
            f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores, PyTorch {torch.__version__}"
        )
        show(
            f"import {SAMPLES:,} files", [harness.cli(store, "import", files, URL)["seconds"]], "s"
        )
        bench_warm(files, store)
        bench_cold(store)


if __name__ == "__main__":
    main()
