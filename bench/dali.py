"""Each kind of image to a GPU, beside NVIDIA's DALI. See docs/reference/benchmarks.md.

usage: dali.py [--write-only] [--cores N ...] [--kinds NAME ...] [--device cpu]
"""

import argparse
import itertools
import os
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import harness
import numpy as np
import photos
from harness import show

import tensorwell as tw

SIZE = 224
IMAGES = tw.Images(SIZE)

# A rate is taken over this many seconds and batches at least, after a start of half as many.
SECONDS = 0.6
BATCHES = 4

MANY_CORES = 8
DALI_BATCHES = 8


@dataclass
class Kind:
    title: str
    ending: str
    make: Callable[[int], bytes]
    distinct: int
    count: int
    batch_size: int = 256
    sides: tuple[int, int] = (1024, 768)
    # The shares of its hardware decoder that DALI tries, on few cores and on many.
    few_loads: tuple[float, ...] = (0.65,)
    many_loads: tuple[float, ...] = (0.65,)


def picture(number: int, **options: object) -> bytes:
    return photos.saved(photos.picture(number, random.Random(number)), **options)


def large_photo(number: int) -> bytes:
    return photos.saved(photos.mosaic(number, (4000, 3000)), "JPEG", quality=92)


KINDS = {
    "jpeg": Kind(
        "baseline JPEGs",
        "jpg",
        partial(photos.photo, progressive=False),
        distinct=512,
        count=102_400,
        few_loads=(0.85, 1),
        many_loads=(0.7, 0.8, 0.9),
    ),
    "large": Kind(
        "JPEGs of 12 megapixels",
        "jpg",
        large_photo,
        distinct=16,
        count=8192,
        batch_size=64,
        sides=(4000, 3000),
        few_loads=(0.6, 0.75),
        many_loads=(0.37, 0.45, 0.55),
    ),
    "progressive": Kind(
        "progressive JPEGs", "jpg", partial(photos.photo, progressive=True), 128, 32768
    ),
    "png": Kind("PNGs", "png", partial(picture, kind="PNG"), 128, 32768),
    "webp": Kind("WebPs", "webp", partial(picture, kind="WEBP", quality=85), 128, 32768),
}


def path_of(folder: Path, kind: Kind, number: int) -> Path:
    return folder / f"{number % kind.distinct % 16:02}/{number:06}.{kind.ending}"


def write_files(name: str, folder: Path) -> None:
    kind = KINDS[name]
    paths = [
        [path_of(folder, kind, copy) for copy in range(n, kind.count, kind.distinct)]
        for n in range(kind.distinct)
    ]
    photos.write_copies(kind.make, paths)


def rate(batches: Iterator[int], scale: float = 1) -> float:
    """Images a second. Each batch is taken as soon as it is ready, so none waits from before."""
    next(batches)
    for part in scale / 2, scale:
        start, count = time.perf_counter(), 0
        for taken in itertools.count(1):
            count += next(batches)
            seconds = time.perf_counter() - start
            if taken >= BATCHES * part and seconds >= SECONDS * part:
                break
    return count / seconds


def our_rate(folder: Path, kind: Kind, device: str) -> tuple[float, str]:
    options = {"device": device, "framework": "dlpack", "decode": IMAGES}
    with tw.Loader(folder, kind.batch_size, **options) as loader:
        measured = rate((len(batch) for _ in itertools.count() for batch in loader), 1.5)
        counts = loader.stats()["decoders"]
    total = sum(counts.values())
    return measured, ", ".join(f"{name} {count / total:.0%}" for name, count in counts.items())


def dali_rate(files: list[np.ndarray], kind: Kind, device: str, threads: int, load: float) -> float:
    """The pipeline of NVIDIA's ResNet-50 example, with its hints against allocating. It gets the
    files from memory, as its reader would hold it back."""
    from nvidia.dali import fn, pipeline_def, types

    on_gpu = device != "cpu"
    width, height = kind.sides
    hints = {"hw_decoder_load": load, "affine": False}
    hints |= {"preallocate_width_hint": width, "preallocate_height_hint": height}
    hints |= {"device_memory_padding": 3 * width * height, "host_memory_padding": width * height}
    batches = [random.Random(n).choices(files, k=kind.batch_size) for n in range(DALI_BATCHES)]

    @pipeline_def(batch_size=kind.batch_size, num_threads=threads, device_id=0 if on_gpu else None)
    def pipeline():
        encoded = fn.external_source(batches, cycle=True, no_copy=True, dtype=types.UINT8)
        images = fn.decoders.image_random_crop(
            encoded,
            device="mixed" if on_gpu else "cpu",
            random_area=IMAGES.scale,
            random_aspect_ratio=IMAGES.ratio,
            **hints if on_gpu else {},
        )
        images = fn.resize(images, size=(SIZE, SIZE), interp_type=types.INTERP_TRIANGULAR)
        images = fn.crop_mirror_normalize(
            images,
            mean=[255 * mean for mean in IMAGES.mean],
            std=[255 * std for std in IMAGES.std],
            mirror=fn.random.coin_flip(),
        )
        return images

    running = pipeline()
    running.build()
    running.run()
    return rate(len(running.run()[0]) for _ in itertools.count())


def best_dali_rate(folder: Path, kind: Kind, device: str, cores: int) -> tuple[float, str]:
    files = [np.fromfile(path_of(folder, kind, n), np.uint8) for n in range(kind.distinct)]
    loads = kind.many_loads if cores >= MANY_CORES else kind.few_loads
    rates = {load: dali_rate(files, kind, device, cores, load) for load in loads}
    tried = (f"{got:,.0f} at a load of {load}" for load, got in rates.items())
    return max(rates.values()), "; ".join(tried)


def compare(folder: Path, kind: Kind, device: str, cores: set[int]) -> None:
    harness.confine(cores)
    ours, shares = our_rate(folder, kind, device)
    show(f"{kind.title} on {len(cores)} cores", [ours], "images/s", shares)
    theirs, tried = best_dali_rate(folder, kind, device, len(cores))
    show("  DALI at its best", [theirs], "images/s", tried)
    show("  against DALI", [ours / theirs], "x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--write-only", action="store_true", help="fill BENCH_KEEP, and stop")
    parser.add_argument("--cores", type=int, nargs="+", default=[16, 4])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    allowed = sorted(os.sched_getaffinity(0))
    for name in arguments.kinds:
        harness.confine(set(allowed))
        with photos.dataset(f"dali-{name}", partial(write_files, name)) as folder:
            for cores in [] if arguments.write_only else arguments.cores:
                compare(folder, KINDS[name], arguments.device, set(allowed[:cores]))


if __name__ == "__main__":
    main()
