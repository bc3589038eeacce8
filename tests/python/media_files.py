"""Audio and video files as FFmpeg writes them, and FFmpeg's own view of their frames."""

import io
import re
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import lru_cache, partial

import av
import numpy as np
import pytest

from tensorwell import _media

AUDIO_KINDS = {
    "wav": ("wav", "pcm_s16le"),
    "24.wav": ("wav", "pcm_s24le"),
    "8.wav": ("wav", "pcm_u8"),
    "float.WAV": ("wav", "pcm_f32le"),
    "flac": ("flac", "flac"),
    "mp3": ("mp3", "libmp3lame"),
    "opus": ("ogg", "libopus"),
    "m4a": ("mp4", "aac"),
}

VIDEO_KINDS = {
    "h264": ("mp4", "libx264", {"bf": "3", "g": "12"}),
    "open_gop": ("mp4", "libx264", {"x264-params": "open-gop=1:keyint=10:bframes=3:b-adapt=0"}),
    "hevc": ("mp4", "libx265", {"x265-params": "keyint=12:log-level=none", "preset": "ultrafast"}),
    "vp9": ("webm", "libvpx-vp9", {"g": "12", "deadline": "realtime"}),
    "av1": ("webm", "libsvtav1", {"g": "12", "preset": "12", "svtav1-params": "lp=1"}),
    "mpeg4": ("avi", "mpeg4", {"g": "12"}),
}


@pytest.fixture(params=["PyAV's FFmpeg", "the system's FFmpeg"])
def any_ffmpeg(request, monkeypatch):
    if "system" in request.param:
        monkeypatch.setattr(_media, "ffmpeg_folder", lambda: None)


def tone(hertz, rate, seconds=1.0):
    return np.sin(np.arange(round(rate * seconds)) * 2 * np.pi * hertz / rate) / 2


def sound(channels, rate, kind="wav", out=None):
    container, codec = AUDIO_KINDS[kind]
    out, channels = out or io.BytesIO(), np.array(channels, "float32")
    layout = {1: "mono", 2: "stereo", 6: "5.1"}[len(channels)]
    with av.open(out, "w", format=container) as file:
        stream = file.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(channels, format="fltp", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode()])
    return out.getvalue()


class Pipe:
    """An output in which a writer cannot go back to fill in sizes, as a browser cannot."""

    def __init__(self):
        self.kept = io.BytesIO()
        self.write, self.getvalue = self.kept.write, self.kept.getvalue


def scene(number, width, height):
    """A frame that differs clearly from its neighbours, and from itself when turned."""
    y, x = np.mgrid[:height, :width]
    planes = [x * 255 // width, y * 255 // height, (x + 2 * y + 9 * number) % 128 * 2]
    return np.stack(planes, -1).astype("uint8")


def encode_video(kind, frames, size, times_ms, options, tags):
    container, codec, settings = VIDEO_KINDS[kind]
    out = io.BytesIO()
    with av.open(out, "w", format=tags.pop("container", container)) as file:
        stream = file.add_stream(codec, rate=25, options=settings | options)
        stream.width, stream.height = size
        for name, value in ({"pix_fmt": "yuv420p"} | tags).items():
            setattr(stream.codec_context, name, value)
        if times_ms:
            stream.codec_context.time_base = Fraction(1, 1000)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = times_ms[number] if times_ms else number
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return out.getvalue()


def video(kind="h264", count=40, size=(96, 64), times_ms=None, options=None, frames=None, **tags):
    frames = frames or [scene(number, *size) for number in range(count)]
    # As root, SVT-AV1 gives the calling thread real-time priority, which its children inherit.
    with ThreadPoolExecutor(1) as thread:
        work = thread.submit(encode_video, kind, frames, size, times_ms, options or {}, tags)
        return work.result()


def remux(path, *parts, container="mp4", rotation=0, options=None, shift=0):
    """Joins videos without encoding them again. The shift is in the first one's units."""
    with av.open(path, "w", format=container, options=options or {}) as file:
        stream = None
        for part in parts:
            with av.open(io.BytesIO(part)) as source:
                stream = stream or file.add_stream_from_template(source.streams.video[0])
                if rotation:
                    stream.set_display_rotation(rotation)
                for packet in source.demux(video=0):
                    if packet.size:
                        packet.pts += shift
                        packet.dts = None if packet.dts is None else packet.dts + shift
                        packet.stream = stream
                        file.mux(packet)
                shift += source.streams.video[0].duration or 0


@lru_cache(32)
def frames_of(data):
    """Each frame's time in milliseconds, and its pixels as [3, height, width]."""
    with av.open(io.BytesIO(data)) as file:
        return {
            round(frame.time * 1000): frame.to_ndarray(
                format="rgb24", interpolation="BICUBIC"
            ).transpose(2, 0, 1)
            for frame in file.decode(video=0)
        }


def check_frames(data, pixels, times, stride=1):
    """Returns the number of the clip's first frame."""
    wanted = frames_of(data)
    first = list(wanted).index(times[0])
    assert times == list(wanted)[first::stride][: len(times)]
    for frame, time in zip(pixels, times, strict=True):
        assert np.abs(frame.astype(int) - wanted[time]).max() <= 2
    return first


def films_of_every_kind(size=(96, 64)):
    film = partial(video, size=size)
    uneven = np.cumsum(np.random.default_rng(0).choice([10, 40, 170], 40)).tolist()
    made = {f"{kind}.{VIDEO_KINDS[kind][0]}": film(kind) for kind in VIDEO_KINDS}
    recorded = Pipe()
    remux(recorded, made["vp9.webm"], container="webm")
    return made | {
        "variable.mp4": film("h264", times_ms=uneven),
        "variable.webm": film("vp9", times_ms=uneven),
        "recorded.webm": recorded.getvalue(),
        "bt709.MOV": film(colorspace=1),
        "full_range.mp4": film(color_range=2),
    }


def bad_videos(folder, films):
    """Files that give no clip of six frames from their middle, and what their errors say."""
    inline = {"x264-params": "repeat-headers=1:bframes=0"}
    parts = [video(count=3, size=size, options=inline) for size in ((96, 64), (64, 32))]
    remux(folder / "resized.mp4", *parts)
    remux(folder / "fast.mp4", films["h264.mp4"], options={"movflags": "faststart"})
    fast, vp9 = (folder / "fast.mp4").read_bytes(), films["vp9.webm"]
    with av.open(folder / "fast.mp4") as file:
        middle = [p.pos + p.size // 2 for p in file.demux() if p.is_keyframe][1]
    # Each keyframe states its size after these bytes.
    huge = re.sub(rb"(?s)(\x82\x49\x83\x42).{5}", b"\\1\x07\xff\xf7\xff\xf0", vp9)
    return {
        "short.mp4": (video(count=5), "has 5 frames, and the clip needs 6"),
        "resized.mp4": ((folder / "resized.mp4").read_bytes(), "from 96x64 to 64x32"),
        "scratched.mp4": (fast[:middle] + bytes(40) + fast[middle + 40 :], "damaged"),
        "cut.mp4": (fast[:-300], "truncated"),
        "cut_with_no_index.mp4": (films["h264.mp4"][:3000], "truncated"),
        "cut.webm": (vp9[: len(vp9) * 3 // 4], "truncated"),
        "huge.webm": (huge, "too large"),
        "radio.mp4": (sound([tone(440, 8000)], 8000, "m4a"), "no video track"),
    }
