"""Pillow, for the images that the library does not decode itself. A loader's threads call this."""

import importlib
import io
from typing import Any

_ORIENTATION = 0x0112


def _orientation(image: Any) -> int:
    # Pillow turns a TIFF upright by itself, and would decode a PNG to look for EXIF data.
    if image.format == "TIFF" or (image.format == "PNG" and "exif" not in image.info):
        return 0
    try:
        return int(image.getexif().get(_ORIENTATION, 0))
    except Exception:  # Damaged EXIF data does no harm to the pixels.
        return 0


def _colours(image: Any) -> Any:
    # Pillow would clip 16 bits to white.
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        image = image.convert("I").point(lambda value: value / 256)
    image.load()
    image.info.pop("transparency", None)
    return image if image.mode == "RGB" else image.convert("RGB")


def _classes(image: Any) -> Any:
    if image.mode in ("P", "PA", "LA"):
        image = image.getchannel(0)
    if image.mode in ("1", "P"):
        image = image.point([0] + [1] * 255, "L") if image.mode == "1" else image
        image = importlib.import_module("PIL.Image").frombytes("L", image.size, image.tobytes())
    elif len(image.getbands()) > 1:
        image, *others = image.convert("RGB").split()
        if any(other.tobytes() != image.tobytes() for other in others):
            raise ValueError("it is no mask of class numbers, as it has colours")
    if image.mode in ("I", "F") and (image.mode == "F" or image.getextrema()[0] < 0):
        raise ValueError("it is no mask of class numbers, as it has fractions or negative numbers")
    return image.convert("I")


def read(data: bytes, wants_pixels: bool, is_mask: bool) -> tuple[int, int, int, bytes] | bytes:
    """Gives the width, the height, the orientation and the pixels, or else a message."""
    try:
        pillow = importlib.import_module("PIL.Image")
    except ImportError:
        return b"Pillow may read it, so run `pip install pillow`"
    try:
        with pillow.open(io.BytesIO(data)) as image:
            if image.format == "EPS":
                return b"it is PostScript, which is a program, and is not run"
            if not wants_pixels:
                return image.width, image.height, _orientation(image), b""
            result = _classes(image) if is_mask else _colours(image)
            return result.width, result.height, 0, result.tobytes()
    except MemoryError:
        raise
    except pillow.UnidentifiedImageError:
        return b"Pillow finds no image in it"
    except Exception as error:  # Its plugins raise errors of every kind for a damaged file.
        return f"Pillow says: {error}".encode(errors="replace")
