"""Audio and video files as FFmpeg writes them, and FFmpeg's own view of their frames."""

import io
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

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
    with av.open(out, "w", format=container) as file:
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


def remux(path, *parts, container="mp4", rotation=0, options=None):
    """Joins videos without encoding them again."""
    with av.open(path, "w", format=container, options=options or {}) as file:
        stream, shift = None, 0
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


def frames_of(data):
    """Each frame's time in milliseconds, and its pixels as [3, height, width]."""
    with av.open(io.BytesIO(data)) as file:
        return {
            round(frame.time * 1000): frame.to_ndarray(
                format="rgb24", interpolation="BICUBIC"
            ).transpose(2, 0, 1)
            for frame in file.decode(video=0)
        }
