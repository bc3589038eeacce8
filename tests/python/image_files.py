"""Images for the tests, and what torchvision's eval preset makes of them, by way of Pillow."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageFile

# Pillow guesses too small a buffer for noise that it writes with optimised tables.
ImageFile.MAXBLOCK = 2**22


def scene(seed, width=200, height=150):
    """Gradients, discs with sharp edges in strong colours, and grain."""
    generator = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    waves = generator.uniform(-0.05, 0.05, (2, 3))
    pixels = 128 + 90 * np.sin(x[..., None] * waves[0] + y[..., None] * waves[1] + seed)
    for _ in range(12):
        centre, radius = generator.uniform(0, (width, height)), generator.uniform(2, 30)
        pixels[np.hypot(x - centre[0], y - centre[1]) < radius] = generator.uniform(20, 235, 3)
    pixels += generator.normal(0, 5, (height, width, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def encode(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def every_kind():
    """The names of those that nvJPEG may take start with "plain"."""
    image = scene(1)
    plain = encode(image, quality=90)
    kinds = {f"plain-{s}.jpg": encode(image, subsampling=s) for s in range(3)}
    sizes = [(1, 1), (7, 300), (301, 9), (33, 17), (64, 64), (640, 481), (1500, 2001)]
    kinds |= {f"plain-{w}x{h}.JPEG": encode(scene(w, w, h), quality=92) for w, h in sizes}
    turned = Image.Exif()
    turned[0x0112] = 6
    kinds |= {
        "plain-grey.jpg": encode(image.convert("L")),
        "plain-restarts.jpg": encode(image, restart_marker_blocks=3, optimize=True),
        "plain-trailer.jpg": plain + b"what a camera appends\xff\xd8",
        "plain-exif.jpg": encode(image, exif=turned),
        "plain-stray-bytes.jpg": plain.replace(b"\xff\xda", b"\0\0\xff\xda", 1),
        "grey-sampled-2x2.jpg": encode(image.convert("L"), subsampling=2),
        "progressive.jpg": encode(image, progressive=True),
        "rgb.jpg": encode(image, keep_rgb=True),
        "cmyk.jpg": encode(Image.merge("CMYK", [*image.split(), scene(2).convert("L")])),
        "wide.jpg": encode(scene(3, 16400, 70)),
        "png.jpg": encode(image, "PNG"),
    }
    modes = ["1", "L", "LA", "P", "RGBA"]
    kinds |= {f"png-{mode}.png": encode(image.convert(mode), "PNG") for mode in modes}
    return {f"kinds/{name}": data for name, data in kinds.items()}


def corrupt_kinds():
    """Each file, and some words of its error."""
    jpeg, png = encode(scene(1), quality=90), encode(scene(1), "PNG")
    frame = jpeg.index(b"\xff\xc0") + 5
    header = b"IHDR" + struct.pack(">II", 40000, 25000) + png[24:29]
    huge_png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    progressive = encode(scene(1), progressive=True)
    return {
        "empty.jpg": (b"", "empty"),
        "page.jpg": (b"<html>404</html>", "neither a JPEG nor a PNG"),
        "head.jpg": (jpeg[:100], "JPEG does not decode"),
        "half.jpg": (jpeg[: len(jpeg) // 2], "Premature end"),
        "half-progressive.jpg": (progressive[: len(progressive) // 2], "Premature end"),
        "half.webp": (encode(scene(1), "WEBP")[:999], "WebP does not decode"),
        "billion.jpg": (jpeg[:frame] + b"\x7f\xff" * 2 + jpeg[frame + 4 :], "32767 x 32767 pixels"),
        "billion.png": (huge_png, "40000 x 25000 pixels"),
        "half.png": (png[: len(png) // 2], "PNG does not decode"),
        "half.bmp": (encode(scene(1), "BMP")[:9999], "truncated"),
    }


def evaluated(data, size, resize):
    """Resize and CenterCrop, as [3, size, size] in grey levels."""
    image = Image.open(io.BytesIO(data)).convert("RGB")
    width, height = (int(resize * side / min(image.size)) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image.crop((left, top, left + size, top + size))).transpose(2, 0, 1)


def distance(a, b):
    return np.abs(np.asarray(a, np.float64) - np.asarray(b, np.float64)).mean()


def jpeg_variants(size, **options):
    """JPEGs of one size that differ in all that their scans can."""
    image = scene(4, *size)
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8))
    framed = Image.new("RGB", size, "white")
    framed.paste(image.resize((size[0] // 2 + 1, size[1] // 3 + 1)), (size[0] // 4, size[1] // 2))
    pictures = {"scene": image, "noise": noise, "framed": framed}
    settings = {
        "coarse": {"quality": 15},
        "usual": {"quality": 90, "optimize": True},
        "finest": {"quality": 100},
        "restarts": {"restart_marker_blocks": 1},
        "rows": {"restart_marker_rows": 1, "quality": 95},
    }
    return {
        f"{picture}-{setting}-{chroma}.jpg": encode(pixels, **more, **sampling, **options)
        for picture, colours in pictures.items()
        for setting, more in settings.items()
        for chroma, pixels, sampling in [
            *((str(s), colours, {"subsampling": s}) for s in range(3)),
            ("grey", colours.convert("L"), {}),
        ]
    }


def whole(data):
    """Pillow's pixels, as [3, height, width]."""
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB")).transpose(2, 0, 1)


def damaged(data, seed):
    """With a bit flipped or some bytes missing, somewhere in its scans."""
    generator = np.random.default_rng(seed)
    at = generator.integers(data.index(b"\xff\xda") + 14, len(data) - 2)
    flipped = bytes([data[at] ^ 1 << generator.integers(8)])
    return data[:at] + (flipped + data[at + 1 :] if seed % 3 else data[at + 20 : -2] + data[-2:])
