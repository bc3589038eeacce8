"""Varied JPEGs of about 100 kB, cut from the photographs that scikit-image ships."""

import io
import math
import multiprocessing
import os
import random
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import harness
import numpy as np
from PIL import Image
from skimage import data

NAMES = ["astronaut", "chelsea", "coffee", "hubble_deep_field", "immunohistochemistry", "retina"]
NAMES += ["rocket"]
CLASSES = 100

# Width, height and weight. Most are 500 pixels on the longer side, as in ImageNet.
SIZES = [(500, 375, 40), (375, 500, 15), (500, 333, 20), (333, 500, 8), (500, 500, 5)]
SIZES += [(640, 480, 5), (256, 192, 5), (1024, 768, 2)]


@cache
def originals() -> list[Image.Image]:
    arrays = [getattr(data, name)() for name in NAMES] + [data.stereo_motorcycle()[0]]
    return [Image.fromarray(array) for array in arrays]


def is_progressive(number: int) -> bool:
    return number % 100 == 3


def picture(number: int, choose: random.Random) -> Image.Image:
    """Its own crop, size, colours and grain."""
    original = choose.choice(originals())
    width, height, _ = choose.choices(SIZES, [size[2] for size in SIZES])[0]
    width, height = width - choose.randrange(12), height - choose.randrange(12)
    zoom = min(original.width / width, original.height / height) * choose.uniform(0.6, 0.99)
    left = choose.uniform(0, original.width - width * zoom)
    top = choose.uniform(0, original.height - height * zoom)
    box = (left, top, left + width * zoom, top + height * zoom)
    noise = np.random.default_rng(number)
    pixels = np.asarray(original.resize((width, height), box=box)) * noise.uniform(0.8, 1.2, 3)
    pixels += noise.normal(0, choose.uniform(4, 12), (height, width, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def mosaic(number: int, size: tuple[int, int]) -> Image.Image:
    """Photos at their own sharpness, with grain."""
    choose = random.Random(number)
    image = Image.new("RGB", size)
    for left, top in np.ndindex(math.ceil(size[0] / 400), math.ceil(size[1] / 300)):
        image.paste(choose.choice(originals()), (400 * left, 300 * top))
    grain = np.random.default_rng(number).integers(-4, 5, (size[1], size[0], 1), np.int16)
    return Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8))


def saved(image: Image.Image, kind: str, **options: object) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def photo(number: int, progressive: bool | None = None) -> bytes:
    """Its own quality and subsampling. One in fifty is grey. Unless the caller says, one in a
    hundred is progressive."""
    choose = random.Random(number)
    image = picture(number, choose)
    progressive = is_progressive(number) if progressive is None else progressive
    if number % 50 == 7:
        return saved(image.convert("L"), "JPEG", quality=95, progressive=progressive)
    options = {"quality": choose.randint(89, 97), "subsampling": choose.choice([0, 2])}
    return saved(image, "JPEG", progressive=progressive, **options)


def _write(make: Callable[[int], bytes], number: int, paths: list[Path]) -> None:
    first, *copies = paths
    first.parent.mkdir(parents=True, exist_ok=True)
    first.write_bytes(make(number))
    for copy in copies:
        copy.hardlink_to(first)


def write_copies(make: Callable[[int], bytes], paths: list[list[Path]]) -> None:
    """File `n` has all the names in `paths[n]`, which lie in one folder."""
    originals()
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.starmap(partial(_write, make), enumerate(paths))


def write_photos(root: Path, count: int, copies: int) -> None:
    """Progressive ones end in .jpeg, so that a glob can leave them out."""

    def names(number: int) -> list[Path]:
        stem = f"class{number // 7 % CLASSES:03}/{number:05}"
        ending = "jpeg" if is_progressive(number) else "jpg"
        return [root / f"{stem}-{copy}.{ending}" for copy in range(copies)]

    write_copies(photo, [names(number) for number in range(count)])


@contextmanager
def dataset(name: str, write: Callable[[Path], None]) -> Iterator[Path]:
    """A folder that `write` fills. If BENCH_KEEP names a place, it stays there for the next run."""
    with harness.scratch() as scratch:
        folder = Path(os.environ.get("BENCH_KEEP", scratch), name).resolve()
        if not (folder / ".ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            write(folder)
            (folder / ".ready").touch()
        yield folder
