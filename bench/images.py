"""Images to a GPU, beside DataLoader and bare nvJPEG. See docs/reference/benchmarks.md.

usage: images.py [--write-only]   which fills BENCH_KEEP for a later run, and stops
"""

import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import bare_nvjpeg
import harness
import photos
import servers
import torch
from harness import URL, show
from torchvision import datasets, transforms

import tensorwell as tw

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from train_resnet50 import BATCH_SIZE, IMAGES, Trainer

DISTINCT = 2048
COPIES = 20
COUNT = DISTINCT * COPIES
WORKERS = 15
SYNTHETIC_STEPS = 40

# A DataLoader's workers deliver in rounds. It is timed over so many, after its first.
ROUNDS = 3
NORMALISE = transforms.Normalize(IMAGES.mean, IMAGES.std)
CROP = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]


class FromDataLoader:
    """Tuned, its workers hand over bytes, and the GPU converts and normalises them."""

    def __init__(self, root: Path, tuned: bool) -> None:
        last = [transforms.PILToTensor()] if tuned else [transforms.ToTensor(), NORMALISE]
        self.loader = torch.utils.data.DataLoader(
            datasets.ImageFolder(root, transforms.Compose(CROP + last)),
            BATCH_SIZE,
            shuffle=True,
            num_workers=WORKERS,
            pin_memory=True,
        )
        self.mean, self.std = (
            255 * torch.tensor(values, device="cuda").view(3, 1, 1)
            for values in (IMAGES.mean, IMAGES.std)
        )

    def __iter__(self):
        for images, labels in self.loader:
            data = images.cuda(non_blocking=True)
            data = (data - self.mean) / self.std if data.dtype == torch.uint8 else data
            layout = {"dtype": torch.bfloat16, "memory_format": torch.channels_last}
            yield data.to(**layout), labels.cuda(non_blocking=True)


def pairs(loader: tw.Loader) -> Iterable:
    return ((batch.data, batch.labels) for batch in loader)


def epoch(batches: Iterable, step=lambda images, labels: None) -> tuple[float, float, float]:
    """Images a second, the share of the time spent asking for a batch, and the busy cores."""
    torch.cuda.synchronize()
    start, start_cpu, count, waited = time.perf_counter(), time.process_time(), 0, 0.0
    asked = start
    for images, labels in batches:
        waited += time.perf_counter() - asked
        step(images, labels)
        count += len(images)
        asked = time.perf_counter()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    return count / seconds, waited / seconds, (time.process_time() - start_cpu) / seconds


def steady(peer: FromDataLoader, *step) -> tuple[float, float, float]:
    """As `epoch`, for a few rounds. The workers then end, so that they disturb nothing."""
    batches = iter(peer)
    epoch(itertools.islice(batches, WORKERS), *step)
    return epoch(itertools.islice(batches, ROUNDS * WORKERS), *step)


def loader_rate(name: str, store: Path, glob: str | None = None) -> float:
    with tw.Loader(URL, BATCH_SIZE, decode=tw.Images(224), glob=glob, store=store) as loader:
        first, *rates = (epoch(pairs(loader)) for _ in range(4))
    note = f"first epoch {first[0]:,.0f}; {rates[-1][2]:.1f} cores busy"
    return show(name, [rate for rate, _, _ in rates], "images/s", note)


def bench_decoding(files: Path, store: Path, peers: dict) -> None:
    cores = os.sched_getaffinity(0)
    harness.confine(set(sorted(cores)[:4]))
    ours = loader_rate("loader on 4 cores", store)
    plain_rate = loader_rate("the same without progressive JPEGs, as bare nvJPEG", store, "*.jpg")
    harness.confine(cores)
    peer = max(
        show(f"DataLoader with PIL, {name}", [steady(loader)[0]], "images/s")
        for name, loader in peers.items()
    )
    show("  the loader against the better DataLoader (target: 5)", [ours / peer], "x")
    plain = sorted(files.glob("*/*-0.jpg"), key=lambda path: path.name)
    distinct = [path.read_bytes() for path in plain]
    show("mean size", [statistics.mean(map(len, distinct)) / 1000], "kB")
    bare = max(
        show(f"bare nvJPEG, {name}", bare_nvjpeg.rates(distinct, BATCH_SIZE, *how), "images/s")
        for name, how in {"plain": (1, False), "tuned": (1, True), "two threads": (2, True)}.items()
    )
    show("  the loader against the best of these", [plain_rate / bare], "x")


def bench_eval(files: Path) -> None:
    preset = [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor(), NORMALISE]
    reference = datasets.ImageFolder(
        files, transforms.Compose(preset), is_valid_file=lambda path: "-0.jp" in path
    )
    theirs = torch.utils.data.DataLoader(reference, BATCH_SIZE, num_workers=8)
    images = tw.Images(224, train=False)
    ours = tw.Loader(files, BATCH_SIZE, shuffle=False, glob="*-0.jp*", decode=images)
    levels = 255 * torch.tensor(images.std, device="cuda").view(3, 1, 1)
    distances = torch.cat(
        [
            ((batch.data - expected.cuda()) * levels).abs().mean((1, 2, 3))
            for batch, (expected, _) in zip(ours, theirs, strict=True)
        ]
    )
    show("eval: distance from torchvision (target: 1)", [distances.mean().item()], "levels")
    show("  of the worst image", [distances.max().item()], "levels")


def bench_training(folder: Path, step: Callable) -> float:
    """Gives the synthetic rate."""
    with servers.tensorwell(folder, one_core=False) as server:
        os.environ.update(server.variables())
        with tw.Loader(f"s3://{servers.BUCKET}/", BATCH_SIZE, decode=IMAGES) as loader:
            synthetic = [tuple(part.clone() for part in next(pairs(loader)))] * SYNTHETIC_STEPS
            epoch(synthetic[:20], step)
            runs = []
            for _ in range(2):
                alone, before = epoch(synthetic, step), loader.stats()
                fed, after = epoch(pairs(loader), step), loader.stats()
                idle, total = (after[name] - before[name] for name in ("wait_seconds", "seconds"))
                runs.append((alone[0], *fed, idle / total))
    alone, rates, asking, _, idle = zip(*runs, strict=True)
    ceiling = show("ResNet-50 on synthetic data", alone, "images/s")
    ours = show("ResNet-50 fed through the server", rates, "images/s")
    show("  share of the synthetic rate (target: 97)", [100 * ours / ceiling], "%")
    show("  waiting with an idle stream (target: 1)", [100 * share for share in idle], "%")
    show("  asking for a batch", [100 * share for share in asking], "%")
    return ceiling


def bench_training_peers(peers: dict, step: Callable, ceiling: float) -> None:
    for name, peer in peers.items():
        rate, waited, _ = steady(peer, step)
        show(f"ResNet-50 fed by the DataLoader, {name}", [rate], "images/s")
        show("  share of the synthetic rate", [100 * rate / ceiling], "%")
        show("  asking for a batch", [100 * waited], "%")


def write_dataset(folder: Path) -> None:
    photos.write_photos(folder / "files", DISTINCT, COPIES)
    harness.cli(folder / "store", "import", folder / "files", URL)


def main() -> None:
    with photos.dataset("images", write_dataset) as folder:
        if sys.argv[1:] == ["--write-only"]:
            return
        files, store = folder / "files", folder / "store"
        print(f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores, {COUNT:,} images")
        step = Trainer(photos.CLASSES).step
        ceiling = bench_training(folder, step)
        peers = {"normalising on the GPU": FromDataLoader(files, True)}
        peers |= {"as usually written": FromDataLoader(files, False)}
        bench_decoding(files, store, peers)
        bench_training_peers(peers, step, ceiling)
        bench_eval(files)


if __name__ == "__main__":
    main()
