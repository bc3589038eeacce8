"""Varied JPEGs of about 100 kB, cut from the photographs that scikit-image ships."""

import io
import multiprocessing
import os
import random
from functools import cache
from pathlib import Path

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


def photo(number: int) -> bytes:
    """Its own crop, size, colours, grain, quality and subsampling. One in fifty is grey, and one
    in a hundred progressive."""
    choose = random.Random(number)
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
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    file = io.BytesIO()
    if number % 50 == 7:
        image.convert("L").save(file, "JPEG", quality=95)
    else:
        options = {"quality": choose.randint(89, 97), "subsampling": choose.choice([0, 2])}
        image.save(file, "JPEG", progressive=is_progressive(number), **options)
    return file.getvalue()


def _write(root: Path, number: int, copies: int) -> None:
    """Progressive ones end in .jpeg, so that a glob can leave them out."""
    data, ending = photo(number), "jpeg" if is_progressive(number) else "jpg"
    for copy in range(copies):
        (root / f"class{number // 7 % CLASSES:03}/{number:05}-{copy}.{ending}").write_bytes(data)


def write_photos(root: Path, count: int, copies: int) -> None:
    for label in range(CLASSES):
        (root / f"class{label:03}").mkdir(parents=True)
    originals()
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.starmap(_write, [(root, number, copies) for number in range(count)])
    os.sync()
