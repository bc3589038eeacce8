"""Fashion-MNIST as a folder of images, one PGM file each: SPLIT/CLASS/NUMBER.pgm.

The data is by Zalando Research (Xiao, Rasul and Vollgraf, 2017), under the MIT licence. It comes
from Debian's package dataset-fashion-mnist, or from the folder that FASHION_MNIST names.
"""

import gzip
import os
import sys
from pathlib import Path

SOURCE = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
SIDE = 28
HEADER = f"P5\n{SIDE} {SIDE}\n255\n".encode()
CLASSES = "t-shirt trouser pullover dress coat sandal shirt sneaker bag ankle-boot"


def unpack(folder: Path) -> Path:
    """Writes the 70,000 images, unless an earlier call has."""
    if folder.exists():
        return folder
    if not SOURCE.exists():
        sys.exit(f"{SOURCE} is missing; install the package dataset-fashion-mnist")
    print(f"Writing Fashion-MNIST to {folder}, one file per image")
    partial = folder.with_name(folder.name + ".partial")
    for split, stem in ("train", "train"), ("test", "t10k"):
        pixels = gzip.decompress((SOURCE / f"{stem}-images-idx3-ubyte.gz").read_bytes())[16:]
        labels = gzip.decompress((SOURCE / f"{stem}-labels-idx1-ubyte.gz").read_bytes())[8:]
        classes = [partial / split / name for name in CLASSES.split()]
        for path in classes:
            path.mkdir(parents=True, exist_ok=True)
        for i, label in enumerate(labels):
            image = pixels[i * SIDE**2 : (i + 1) * SIDE**2]
            (classes[label] / f"{i:05}.pgm").write_bytes(HEADER + image)
    return partial.rename(folder)
