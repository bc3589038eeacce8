"""Each kind of image on one core, beside Pillow. See docs/reference/benchmarks.md."""

import os
import time
from pathlib import Path

import harness
import numpy as np
import photos
from harness import show
from PIL import Image

import tensorwell as tw

SIZE = 224
DISTINCT = 4

# The sides, how many files, and how they are saved.
KINDS = {
    "JPEG, 500 x 375": ((500, 375), 200, {"kind": "JPEG", "quality": 92}),
    "JPEG, 12 megapixels": ((4000, 3000), 16, {"kind": "JPEG", "quality": 92}),
    "progressive JPEG": ((500, 375), 100, {"kind": "JPEG", "quality": 92, "progressive": True}),
    "PNG": ((500, 375), 100, {"kind": "PNG"}),
    "WebP": ((500, 375), 100, {"kind": "WEBP", "quality": 85}),
}


def per_cpu_second(count: int, work) -> list[float]:
    rates = []
    for _ in range(3):
        start = time.process_time()
        work()
        rates.append(count / (time.process_time() - start))
    return rates


def by_pillow(path: Path, crop: list[float], draft: bool) -> Image.Image:
    left, top, width, height = crop
    image = Image.open(path)
    whole = image.width
    if draft:
        image.draft("RGB", (image.width * SIZE / width, image.height * SIZE / height))
    box = [side * image.width / whole for side in (left, top, left + width, top + height)]
    part = (image if image.mode == "RGB" else image.convert("RGB")).crop(box)
    return part.resize((SIZE, SIZE), Image.Resampling.BILINEAR)


def bench_kind(name: str, folder: Path, count: int) -> None:
    def loader(**options) -> tw.Loader:
        images = tw.Images(SIZE, dtype="uint8", flip=False, **options)
        return tw.Loader(folder, 8, device="cpu", framework="numpy", decode=images)

    with loader(geometry=True) as first:
        samples = [
            (folder / key, crop.tolist(), data.transpose(1, 2, 0).astype(int))
            for batch in first
            for key, crop, data in zip(batch.keys, batch["crop"], batch.data, strict=True)
        ]
    with loader() as ours:
        show(name, per_cpu_second(count, lambda: sum(map(len, ours))), "images/s")
    theirs = per_cpu_second(count, lambda: [by_pillow(*sample[:2], True) for sample in samples])
    show("  Pillow, with its draft mode", theirs, "images/s")
    far = max(np.abs(data - by_pillow(path, crop, False)).mean() for path, crop, data in samples)
    show("  the worst image's distance from Pillow's full decode", [100 * far], "% of a level")


def main() -> None:
    harness.confine({min(os.sched_getaffinity(0))})
    for name, (size, count, options) in KINDS.items():
        with harness.scratch() as folder:
            files = [
                photos.saved(photos.mosaic(number, size), **options) for number in range(DISTINCT)
            ]
            for number in range(count):
                Path(folder, f"{number}.jpg").write_bytes(files[number % DISTINCT])
            bench_kind(name, Path(folder), count)


if __name__ == "__main__":
    main()
