"""What a loader's `decode` can be."""

import ctypes
import functools
import importlib.util
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from tensorwell import _pillow
from tensorwell._arguments import name as field_name
from tensorwell._arguments import whole
from tensorwell._errors import InvalidError

# To the values of tw_split.
_SPLITS = {None: 0, True: 1, False: 2}

# In the order of tw_interpolation and of tw_fit.
_INTERPOLATIONS = ("bilinear", "bicubic")
_FITS = ("crop", "pad", "stretch")


def _dtype_name(dtype: Any) -> str:
    """Takes a name, or a type of PyTorch's or NumPy's."""
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    if str(dtype).lower() == "bfloat16":
        return "bfloat16"
    if importlib.util.find_spec("numpy") is None:
        return str(dtype)
    try:
        return str(importlib.import_module("numpy").dtype(dtype))
    except TypeError:
        return str(dtype)


def numbers(name: str, given: Any, count: int, above: float) -> tuple[float, ...]:
    try:
        values = tuple(map(float, given if hasattr(given, "__len__") else [given] * count))
    except (TypeError, ValueError):
        values = ()
    if len(values) != count or not all(above < value < math.inf for value in values):
        bound = f" above {above}" if above > -math.inf else ""
        raise InvalidError(f"{name} is {given!r}; expected {count} numbers{bound}")
    return values


def _choice(name: str, given: Any, choices: tuple[str, ...]) -> int:
    """Takes a word, or the member of that name of one of Pillow's or torchvision's enums."""
    word = str(getattr(given, "name", given)).lower()
    if word not in choices:
        raise InvalidError(f"{name} is {given!r}; expected {' or '.join(map(repr, choices))}")
    return choices.index(word)


def skips(on_error: str) -> bool:
    if on_error not in ("raise", "skip"):
        raise InvalidError(f'on_error is {on_error!r}; expected "raise" or "skip"')
    return on_error == "skip"


class Decoder:
    """What turns one field of each sample into an array."""

    _kind: ClassVar[str]  # as in native/options.c
    _needs_source: ClassVar[bool] = False  # so a plain address is scanned
    _prepares: ClassVar[bool] = False

    def _native(self) -> tuple[Any, ...]:
        raise NotImplementedError


def by_field(decode: Any) -> dict[bytes | None, Decoder]:
    """A loader's `decode` as a dict. A decoder under None finds its own field."""
    if decode is None:
        return {}
    given = decode if isinstance(decode, Mapping) else {None: decode}
    if not all(isinstance(decoder, Decoder) for decoder in given.values()):
        raise InvalidError(
            f"decode is {decode!r}; expected Images(…), Arrays(…), Tokens(…) or a dict of "
            "decoders. `transform` and Dataset take a function"
        )
    return {None if key is None else field_name(key): decoder for key, decoder in given.items()}


def native_decoders(decoders: Mapping[bytes | None, Decoder]) -> tuple[Any, ...]:
    return tuple((field, decoder._kind, decoder._native()) for field, decoder in decoders.items())


@dataclass(frozen=True)
class Images(Decoder):
    """A loader's `decode` for images, which follows torchvision's presets.

    Each batch's `data` has the shape `[N, 3, height, width]`.

    Args:
        size: The side of a square image, or `(height, width)`.
        train: If true, each image gets a random crop and flip, as with `RandomResizedCrop` and
            `RandomHorizontalFlip`. If false, it is resized and its centre is cut out, as with
            `Resize` and `CenterCrop`.
        resize: Without `train`, the shorter side before the crop. The default is 8/7 of `size`.
        scale: With `train`, the least and the most of an image's area that a crop covers.
        ratio: With `train`, the least and the most of a crop's width divided by its height.
        flip: With `train`, whether half of the images are mirrored.
        mean: What is subtracted from each channel's values, which are from 0 to 1. The default is
            ImageNet's.
        std: What each channel is then divided by. The default is ImageNet's.
        dtype: "float32", "float16", "bfloat16" or "uint8". Images in uint8 are not normalised.
        channels_last: Whether a pixel's channels lie together in memory. The shape is the same.
        on_error: With "raise", a corrupt image is an error. With "skip", it is left out of its
            batch, listed in `Batch.skipped` and counted in the loader's statistics.
        interpolation: "bilinear" or "bicubic". Both are antialiased, as Pillow's are.
        fit: "crop" takes a part of the image, as `train` says. "pad" takes all of it, keeps its
            shape, and puts it in the middle of a border. "stretch" takes all of it, and changes its
            shape. With these two, `train` only flips.
        fill: The colour of the border, as one or three levels from 0 to 255.
        exif_orientation: Whether each image is first turned upright, as its EXIF data says.
        draft: Whether a JPEG that is much larger than the output may be decoded at a half, a
            quarter or an eighth of its size, which is faster and nearly the same.
        geometry: Whether a batch also has the fields "crop", "flip" and "image_size". A crop is the
            left, top, width and height of what the output shows, in the image's pixels. A size is
            the image's height and width.
        views: The number of random crops of each image, which is decoded once. With this, `data`
            has the shape `[N, views, 3, height, width]`.
        more_views: Views with other options, such as `{"local": Images(96, views=8)}`. Each is a
            field of the batch. They get `on_error`, `exif_orientation` and `draft` from this one.

    Raises:
        ValueError: An argument is not valid.
    """

    _kind = "images"
    _prepares = True

    size: int | tuple[int, int] = 224
    train: bool = True
    _: KW_ONLY
    resize: int | None = None
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip: bool = True
    mean: float | Sequence[float] = (0.485, 0.456, 0.406)
    std: float | Sequence[float] = (0.229, 0.224, 0.225)
    dtype: Any = "float32"
    channels_last: bool = False
    on_error: Literal["raise", "skip"] = "raise"
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    fit: Literal["crop", "pad", "stretch"] = "crop"
    fill: float | Sequence[float] = 0
    exif_orientation: bool = False
    draft: bool = True
    geometry: bool = False
    views: int | None = None
    more_views: "Mapping[str, Images] | None" = None

    def __post_init__(self) -> None:
        self._native()

    def _native(self) -> tuple[Any, ...]:
        more = self.more_views or {}
        if not isinstance(more, Mapping) or not all(
            isinstance(views, Images) and not views.more_views for views in more.values()
        ):
            raise InvalidError(f"more_views is {more!r}; expected a dict of plain Images(…)")
        named = (views._view_set(field_name(name)) for name, views in more.items())
        return self._view_set(b""), *named

    def _view_set(self, name: bytes) -> tuple[Any, ...]:
        sides = self.size if isinstance(self.size, tuple | list) else [self.size] * 2
        if len(sides) != 2:
            raise InvalidError(f"size is {self.size!r}; expected a side, or (height, width)")
        return (
            *(whole("size", side, 1, 31) for side in sides),
            0 if self.resize is None else whole("resize", self.resize, 1, 31),
            self.train,
            self.flip,
            self.channels_last,
            skips(self.on_error),
            numbers("scale", self.scale, 2, 0),
            numbers("ratio", self.ratio, 2, 0),
            numbers("mean", self.mean, 3, -math.inf),
            numbers("std", self.std, 3, 0),
            _dtype_name(self.dtype),
            _choice("interpolation", self.interpolation, _INTERPOLATIONS),
            _choice("fit", self.fit, _FITS),
            numbers("fill", self.fill, 3, -math.inf),
            self.exif_orientation,
            self.draft,
            self.geometry,
            0 if self.views is None else whole("views", self.views, 1, 31),
            name,
            _pillow.read,
        )


@dataclass(frozen=True)
class Masks(Decoder):
    """A loader's `decode` for a field of class numbers, which follows the `Images` before it.

    With `decode={"jpg": Images(512), "png": Masks()}`, `batch["png"]` has the shape
    `[N, 512, 512]`. Each mask gets its image's crop, padding, flip and views. A pixel takes the
    grey value or the palette index of the nearest stored pixel, so classes are never mixed.

    Args:
        dtype: "int64", "int32", "int16" or "uint8".
        fill: The class of the border, if the images are padded.

    Raises:
        ValueError: An argument is not valid.
    """

    _kind = "masks"
    _prepares = True

    dtype: Any = "int64"
    _: KW_ONLY
    fill: int = 255

    def __post_init__(self) -> None:
        self._native()

    def _native(self) -> tuple[Any, ...]:
        return _dtype_name(self.dtype), whole("fill", self.fill, -(2**31), 31)


@dataclass(frozen=True)
class Arrays(Decoder):
    """A loader's `decode` for .npy files, fixed-size records and runs of tokens.

    Each batch's `data` has the shape `[N, *shape]`.

    Args:
        dtype: The type of the elements, as a name or as a type of NumPy's or PyTorch's. For .npy
            files the default is the first file's type.
        shape: The shape of one sample. For .npy files the default is the first file's shape.
        split: Whether each object is cut into as many samples as it holds. By default a .npy file
            is cut if its rows have `shape`, and other objects are cut if they hold at least 16
            samples on average.

    Raises:
        ValueError: An argument is not valid.
    """

    _kind = "arrays"

    dtype: Any = None
    shape: int | Sequence[int] | None = None
    _: KW_ONLY
    split: bool | None = None

    def __post_init__(self) -> None:
        self._native()

    def _native(self) -> tuple[Any, ...]:
        if self.split not in _SPLITS:
            raise InvalidError(f"split is {self.split!r}; expected True, False or None")
        sides = self.shape if isinstance(self.shape, Sequence) else [self.shape]
        return (
            None if self.dtype is None else _dtype_name(self.dtype),
            None if self.shape is None else tuple(whole("shape", side, 1, 63) for side in sides),
            _SPLITS[self.split],
        )


def nvjpeg_libraries() -> list[Path]:
    """nvJPEG in NVIDIA's packages, where the system's loader does not look."""
    spec = importlib.util.find_spec("nvidia")
    folders = (spec and spec.submodule_search_locations) or ()
    return [path for folder in folders for path in Path(folder).glob("*/lib/libnvjpeg.so.1[23]")]


@functools.cache
def find_nvjpeg() -> None:
    for library in nvjpeg_libraries():
        ctypes.CDLL(str(library))
