"""Tensorwell's side of each benchmark on a GPU, in short, for compare.py."""

import os
import shutil
import statistics
from functools import partial
from pathlib import Path

import checkpoints
import gpu
import harness
import images
import llama
import photos
import servers
import torch.distributed.checkpoint as dcp
import weights
from compare_cpu import Rates, median_rate
from harness import BATCH_SIZE, URL, cli, epoch_rate

import tensorwell as tw
from tensorwell import checkpoint


def loading(common: Path, own: Path) -> Rates:
    """Both builds read one store, since how its pages lie in memory changes the rate."""
    store = common / "samples"
    if not store.exists():
        harness.write_files(common / "files", gpu.SAMPLES)
        cli(store, "import", common / "files", URL)
    rates = []
    for _ in range(3):
        options = {"shuffle": "blocks", "memory_budget": gpu.DATA_BYTES // 4}
        with tw.Loader(URL, BATCH_SIZE, store=store, **options) as loader:
            harness.evict(harness.segments(store))
            rates.append(epoch_rate(loader))
    yield "cold epoch, blocks, samples/s", statistics.median(rates)
    weights.read_into_cache(harness.segments(store))
    harness.confine(set(sorted(os.sched_getaffinity(0))[:2]))
    with tw.Loader(URL, BATCH_SIZE, store=store) as loader:
        first, *later = (epoch_rate(loader) for _ in range(21))
    yield "warm first epoch, 2 cores, samples/s", first
    yield "warm epoch, 2 cores, samples/s", statistics.median(later)


def decoding(common: Path, own: Path) -> Rates:
    store = common / "images"
    if not store.exists():
        photos.write_photos(common / "photos", 1024, 20)
        cli(store, "import", common / "photos", URL)
    harness.confine(set(sorted(os.sched_getaffinity(0))[:4]))
    for device, glob in ("cuda", None), ("cpu", "*-[01].jp*"):
        options = {"decode": tw.Images(224), "glob": glob, "device": device, "store": store}
        with tw.Loader(URL, images.BATCH_SIZE, **options) as loader:
            rates = [images.epoch(images.pairs(loader))[0] for _ in range(4)]
        yield f"JPEGs to {device}, 4 cores, images/s", statistics.median(rates[1:])


def models(common: Path, own: Path) -> Rates:
    model, store = common / "model", common / "store"
    if not model.exists():
        model.mkdir()
        weights.write_model(model)
        cli(store, "import", model, f"{URL}model/")
        weights.read_into_cache([*model.iterdir(), *harness.segments(store)])
    size = llama.size_of(tw.load(model)) / 1e9
    yield "tw.load, GB/s", median_rate(size, partial(tw.load, model), 7)
    yield "tw.load, mapped, GB/s", median_rate(size, partial(tw.load, model, path="mapped"), 3)
    yield "tw.load, store, GB/s", median_rate(size, partial(tw.load, f"{URL}model", store=store), 7)
    with servers.tensorwell(common, one_core=False) as started:
        os.environ |= started.variables()
        yield "tw.load, server, GB/s", median_rate(size, partial(tw.load, "s3://bench/model"), 3)


def saving(common: Path, own: Path) -> Rates:
    tensors, training, file = llama.small(), checkpoints.Training(), own / "model.safetensors"
    size, writer = llama.size_of(tensors) / 1e9, checkpoint.Writer(own / "checkpoint")
    for name, save in {
        "async_save, gpu": partial(tw.async_save, tensors, file, snapshot="gpu"),
        "async_save": partial(tw.async_save, tensors, file),
        "dcp.async_save": partial(dcp.async_save, tensors, storage_writer=writer),
    }.items():
        pauses_ms = [training.around(save)[0] for _ in range(3)][1:]
        yield f"{name}, GB for each second's pause", 1e3 * size / statistics.median(pauses_ms)
    yield "tw.save, GB/s", median_rate(size, partial(tw.save, tensors, file), 2)
    stored = partial(tw.save, tensors, f"{URL}model", store=own / "store")
    yield "tw.save, store, GB/s", median_rate(size, stored, 2)
    shutil.rmtree(own)


def marking(common: Path, own: Path) -> Rates:
    (record,) = cli(own, "mark", "--device", "cuda:0")["records"]
    for name, value in record["metrics"].items():
        yield f"mark: {name}", value


WORKS = {work.__name__: work for work in (loading, decoding, models, saving, marking)}
