"""The decoders for audio and video."""

import importlib.util
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from tensorwell._arguments import whole
from tensorwell._decode import Decoder, Images, numbers, skips


def ffmpeg_folder() -> bytes | None:
    """Where PyAV's wheel keeps FFmpeg's libraries, if PyAV is installed."""
    spec = importlib.util.find_spec("av")
    return os.fsencode(Path(spec.origin).parents[1] / "av.libs") if spec and spec.origin else None


@dataclass(frozen=True)
class Audio(Decoder):
    """A loader's `decode` for sound in WAV, FLAC, MP3, Opus, Vorbis and AAC files.

    Each batch's `data` is float32, and has the shape `[N, rate * seconds]`. The channels are
    averaged. A longer sound is cut, and a shorter one is padded with zeros. `batch["lengths"]` has
    the number of samples before the padding.

    Args:
        rate: The samples per second of the result.
        seconds: The length of the result.
        on_error: As for `Images`.

    Raises:
        ValueError: An argument is not valid.
    """

    _kind = "audio"

    rate: int = 16_000
    seconds: float = 30
    _: KW_ONLY
    on_error: Literal["raise", "skip"] = "raise"

    def __post_init__(self) -> None:
        self._native()

    def _native(self) -> tuple[Any, ...]:
        (seconds,) = numbers("seconds", self.seconds, 1, 0)
        return whole("rate", self.rate, 1, 31), seconds, skips(self.on_error), ffmpeg_folder()


@dataclass(frozen=True)
class Video(Decoder):
    """A loader's `decode` for clips from MP4, MOV, WebM, Matroska and AVI files.

    Each batch's `data` has the shape `[N, frames, 3, height, width]`. `batch["times"]` has the
    shape `[N, frames]`, and says at which second the video shows each frame.

    Args:
        frames: The number of frames in a clip.
        size: The side of a square frame, or `(height, width)`.
        stride: 1 takes neighbouring frames, 2 takes every second frame, and so on.
        train: If true, a clip starts at a random time, and all its frames get one random crop and
            flip. If false, it is the middle of the video, with the centre of each frame.
        resize: As for `Images`.
        scale: As for `Images`.
        ratio: As for `Images`.
        flip: As for `Images`.
        mean: As for `Images`.
        std: As for `Images`.
        dtype: As for `Images`.
        on_error: As for `Images`. A video that is shorter than the clip counts as corrupt.
        interpolation: As for `Images`.
        fit: As for `Images`.
        fill: As for `Images`.

    Raises:
        ValueError: An argument is not valid.
    """

    _kind = "video"

    frames: int = 16
    size: int | tuple[int, int] = 224
    stride: int = 1
    train: bool = True
    _: KW_ONLY
    resize: int | None = None
    scale: tuple[float, float] = Images.scale
    ratio: tuple[float, float] = Images.ratio
    flip: bool = True
    mean: float | Sequence[float] = Images.mean
    std: float | Sequence[float] = Images.std
    dtype: Any = "float32"
    on_error: Literal["raise", "skip"] = "raise"
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    fit: Literal["crop", "pad", "stretch"] = "crop"
    fill: float | Sequence[float] = 0

    def __post_init__(self) -> None:
        self._native()

    def _native(self) -> tuple[Any, ...]:
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        clip = [whole(name, options.pop(name), 1, 31) for name in ("frames", "stride")]
        return *clip, ffmpeg_folder(), Images(**options)._native()
