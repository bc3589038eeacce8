"""Tensorwell's side of each benchmark on a GPU, in short runs, for compare.py."""

import os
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
import weights_files
from compare_cpu import Rates, files_in, repeat
from harness import BATCH_SIZE, URL, cli, epoch_rate

import tensorwell as tw
from tensorwell import checkpoint


def loading(common: Path, own: Path) -> Rates:
    """Both builds read one store, since how its pages lie in memory changes the rate."""
    store = common / "samples"
    if not store.exists():
        for copy in range(21):
            cli(store, "import", files_in(common), f"{URL}{copy}/")
    options = {"shuffle": "blocks", "memory_budget": gpu.DATA_BYTES // 4}
    for _ in range(12):
        with tw.Loader(URL, BATCH_SIZE, store=store, **options) as loader:
            harness.evict(harness.segments(store))
            rate = epoch_rate(loader)
        yield "cold epoch, blocks, samples/s", rate
    weights_files.read_into_cache(harness.segments(store))
    harness.confine(set(sorted(os.sched_getaffinity(0))[:2]))
    for _ in range(12):
        with tw.Loader(URL, BATCH_SIZE, store=store) as loader:
            yield "warm first epoch, 2 cores, samples/s", epoch_rate(loader)
            for _ in range(4):
                yield "warm epoch, 2 cores, samples/s", epoch_rate(loader)


def decoding(common: Path, own: Path) -> Rates:
    store = common / "images"
    if not store.exists():
        photos.write_photos(common / "photos", 1024, 20)
        cli(store, "import", common / "photos", URL)
    harness.confine(set(sorted(os.sched_getaffinity(0))[:4]))
    for device, glob in ("cuda", None), ("cpu", "*-[01].jp*"):
        options = {"decode": tw.Images(224), "glob": glob, "device": device, "store": store}
        with tw.Loader(URL, images.BATCH_SIZE, **options) as loader:
            images.epoch(images.pairs(loader))
            for _ in range(4):
                yield f"JPEGs to {device}, 4 cores, images/s", images.epoch(images.pairs(loader))[0]


def models(common: Path, own: Path) -> Rates:
    files = weights_files.Files(common, tiny=False)
    model, store = files.dense(), files.store()
    size = llama.size_of(tw.load(model)) / 1e9
    with servers.tensorwell(store.parent, one_core=False) as started:
        os.environ |= started.variables()
        for name, load in {
            "files": partial(tw.load, model),
            "mapped": partial(tw.load, model, path="mapped"),
            "store": partial(tw.load, f"{URL}model", store=store),
            "server": partial(tw.load, "s3://bench/model"),
        }.items():
            yield from repeat(f"tw.load, {name}, GB/s", size, load, 8)


def saving(common: Path, own: Path) -> Rates:
    tensors, training, file = llama.small(), checkpoints.Training(), own / "model.safetensors"
    size, writer = llama.size_of(tensors) / 1e9, checkpoint.Writer(own / "checkpoint")
    for name, save in {
        "async_save, gpu": partial(tw.async_save, tensors, file, snapshot="gpu"),
        "async_save": partial(tw.async_save, tensors, file),
        "dcp.async_save": partial(dcp.async_save, tensors, storage_writer=writer),
    }.items():
        save().result()
        for _ in range(4):
            yield f"{name}, GB for each second's pause", 1e3 * size / training.around(save)[0]
    yield from repeat("tw.save, file, GB/s", size, partial(tw.save, tensors, file), 4)
    stored = partial(tw.save, tensors, f"{URL}model", store=own / "store")
    yield from repeat("tw.save, store, GB/s", size, stored, 4)


def marking(common: Path, own: Path) -> Rates:
    for _ in range(2):
        (record,) = cli(own, "mark", "--device", "cuda:0", "--seconds", 0.25)["records"]
        for name, value in record["metrics"].items():
            yield f"mark: {name}", value


WORKS = {work.__name__: work for work in (loading, decoding, models, saving, marking)}
