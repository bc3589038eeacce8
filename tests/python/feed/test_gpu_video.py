"""tw.Video on NVDEC."""

import io
import random

import pytest
import torch
from support import write_tree

import tensorwell as tw

media = pytest.importorskip("media_files", reason="it needs PyAV: pip install av")

# NVDEC takes no HEVC below 144 pixels. Neither side is a whole number of blocks.
SIZE = (228, 152)
WHOLE = {"size": SIZE[::-1], "dtype": "uint8", "scale": (1, 1), "ratio": (1.5, 1.5), "flip": False}
FOR_THE_CPU = {"av1.webm", "mpeg4.avi", "444.mp4"}

# FFmpeg's own releases differ in where they place the chroma of these.
UNLIKE_PYAV = {"hevc_10_bits.mp4", "interlaced.mp4"}


def remuxed(data, **options):
    media.remux(out := io.BytesIO(), data, **options)
    return out.getvalue()


@pytest.fixture(scope="module")
def films():
    def film(kind, **options):
        return media.video(kind, size=SIZE, **options)

    made = media.films_of_every_kind(SIZE)
    hidden_frames = {"deadline": "good", "cpu-used": "5", "auto-alt-ref": "1", "g": "30"}
    return made | {
        "h264.mkv": remuxed(made["h264.mp4"], container="matroska"),
        "hevc.mkv": remuxed(made["hevc.mp4"], container="matroska"),
        "vp9.mp4": remuxed(made["vp9.webm"]),
        "slices.mp4": film("h264", options={"slices": "3"}),
        "baseline.mp4": film("h264", options={"profile": "baseline", "bf": "0"}),
        "interlaced.mp4": film("h264", options={"x264-params": "interlaced=1"}),
        "hidden_frames.webm": film("vp9", options=hidden_frames),
        "hevc_10_bits.mp4": film("hevc", pix_fmt="yuv420p10le", colorspace=9),
        "hevc_full_range.mp4": film("hevc", colorspace=1, color_range=2),
        "vp9_full_range.webm": film("vp9", colorspace=1, color_range=2),
        "444.mp4": film("h264", pix_fmt="yuv444p"),
    }


def clips(folder, decode, device="cuda", epochs=1, **options):
    """Each clip's key, pixels and times in milliseconds, and the loader's counts."""
    with tw.Loader(folder, 8, decode=decode, device=device, **options) as loader:
        found = [
            (key, pixels.cpu(), (times * 1000).round().int().tolist())
            for _ in range(epochs)
            for batch in loader
            for key, pixels, times in zip(batch.keys, batch.data, batch["times"], strict=True)
        ]
        return found, loader.stats()["video"]


def check_against_the_cpu(folder, decode, tolerance, **options):
    (ours, counts), (wanted, _) = (clips(folder, decode, d, **options) for d in ("cuda", "cpu"))
    for (key, pixels, times), other in zip(ours, wanted, strict=True):
        assert (key, times) == other[::2]
        assert (pixels.float() - other[1].float()).abs().max() <= tolerance, key
    return counts


@pytest.mark.parametrize(("frames", "stride"), [(6, 3), (40, 1)])
def test_random_clips_have_ffmpegs_frames(tmp_path, films, frames, stride):
    folder = write_tree(tmp_path, {key: films[key] for key in films.keys() - UNLIKE_PYAV})
    found, counts = clips(folder, tw.Video(frames, stride=stride, **WHOLE), epochs=4)
    for key, pixels, times in found:
        media.check_frames(films[key], pixels.numpy(), times, stride)
    # The CPU also takes a clip that starts just before a keyframe of an open GOP.
    assert 0 <= counts["cpu_clips"] - 4 * len(FOR_THE_CPU) <= (0 if frames == 40 else 8)


def test_deep_and_interlaced_frames_equal_the_cpus(tmp_path, films):
    folder = write_tree(tmp_path, {key: films[key] for key in UNLIKE_PYAV})
    assert check_against_the_cpu(folder, tw.Video(40, **WHOLE), 2)["cpu_clips"] == 0


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"dtype": "uint8"}, 1),
        ({"interpolation": "bicubic", "train": False, "fit": "pad", "fill": 7}, 0.02),
    ],
)
def test_videos_of_many_sizes_and_turns_get_the_cpus_crops(tmp_path, films, options, tolerance):
    files = {"odd.webm": media.video("vp9", 8, (171, 149))} | {
        f"{kind}_{size[0]}.{media.VIDEO_KINDS[kind][0]}": media.video(kind, 8, size)
        for kind in ("h264", "hevc", "vp9")
        for size in [(144, 256), (200, 150), (256, 144), (250, 250), (640, 360)]
    }
    files |= {f"{turn}.mp4": remuxed(films["h264.mp4"], rotation=turn) for turn in (90, 180, 270)}
    files["refresh.mp4"] = media.video(size=SIZE, options={"intra-refresh": "1", "bf": "0"})
    folder = write_tree(tmp_path, files)
    counts = check_against_the_cpu(folder, tw.Video(4, 64, **options), tolerance, epochs=3)
    assert counts["hardware_clips"] > 5 * counts["cpu_clips"] > 0


def test_a_long_clip_is_resampled_in_several_launches(tmp_path):
    folder = write_tree(tmp_path, {"a.mp4": media.video(count=150, size=(640, 360))})
    assert check_against_the_cpu(folder, tw.Video(140, 32, dtype="uint8"), 1)["cpu_clips"] == 0


def test_a_busy_gpu_changes_no_pixel(tmp_path, films):
    folder = write_tree(tmp_path, {key: films[key] for key in ("h264.mp4", "hevc.mp4", "vp9.webm")})
    square = torch.ones(8192, 8192, device="cuda")
    with tw.Loader(folder, shuffle=False, decode=tw.Video(40, **WHOLE), device="cuda") as loader:
        (wanted,) = loader
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(40):
                square @ square
        for _ in range(3):
            (batch,) = loader
            assert torch.equal(batch.data, wanted.data)


def test_bad_files_are_errors_with_their_key_or_counted_skips(tmp_path, films):
    bad = media.bad_videos(tmp_path, films | {"h264.mp4": media.video()})
    files = {key: data for key, (data, _) in bad.items()} | {"z.mp4": films["h264.mp4"]}
    folder = write_tree(tmp_path / "in", files)
    with pytest.raises(OSError, match=r"cut\.mp4"):
        clips(folder, tw.Video(6), shuffle=False)
    decode = tw.Video(6, SIZE[::-1], train=False, resize=SIZE[1], dtype="uint8", on_error="skip")
    (batch,) = tw.Loader(folder, shuffle=False, decode=decode, device="cuda")
    assert batch.keys == ["z.mp4"]
    times = (batch["times"][0] * 1000).round().int().tolist()
    assert media.check_frames(files["z.mp4"], batch.data[0].cpu().numpy(), times) == 17
    for (key, (_, cause)), message in zip(sorted(bad.items()), batch.skipped, strict=True):
        assert key in message and cause in message


def test_damaged_files_leave_the_sound_ones_right(tmp_path, films):
    chance, files = random.Random(0), {}
    films = {key: films[key] for key in sorted(films.keys() - UNLIKE_PYAV)}
    for key, data in films.items():
        files[f"sound_{key}"] = data
        for i in range(4):
            at = chance.randrange(len(data) - 4)
            files[f"{i}{key}"] = data[:at] + chance.randbytes(4) + data[at + 4 :]
    found, _ = clips(write_tree(tmp_path, files), tw.Video(8, on_error="skip", **WHOLE))
    sound = [clip for clip in found if clip[0].startswith("sound_")]
    assert len(sound) == len(films) and len(found) < len(files)
    for key, pixels, times in sound:
        media.check_frames(files[key], pixels.numpy(), times)


def test_the_cpu_decodes_on_request(tmp_path, films, monkeypatch):
    folder = write_tree(tmp_path, {"a.mp4": films["h264.mp4"]})
    monkeypatch.setenv("TENSORWELL_VIDEO_DECODER", "cpu")
    assert check_against_the_cpu(folder, tw.Video(4, 32), 0)["hardware_clips"] == 0
