"""tw.Video on the CPU."""

import random
import re
import tarfile

import av
import numpy as np
import pytest
from media_files import VIDEO_KINDS, Pipe, any_ffmpeg, frames_of, remux, sound, tone, video  # noqa: F401
from support import cpu_loader, write_tree

import tensorwell as tw

WHOLE = {"size": (64, 96), "resize": 64, "dtype": "uint8"}
UNCROPPED = WHOLE | {"scale": (1, 1), "ratio": (1.5, 1.5), "flip": False}


def clips(url, decode, epochs=1, **options):
    """Each clip's key, pixels, and times in milliseconds."""
    loader = cpu_loader(url, decode=decode, **options)
    return [
        (key, pixels, np.round(times * 1000).astype(int).tolist())
        for _ in range(epochs)
        for batch in loader
        for key, pixels, times in zip(batch.keys, batch.data, batch["times"], strict=True)
    ]


def check_frames(data, pixels, times, stride=1):
    """Returns the number of the clip's first frame."""
    wanted = frames_of(data)
    first = list(wanted).index(times[0])
    assert times == list(wanted)[first::stride][: len(times)]
    for frame, time in zip(pixels, times, strict=True):
        assert np.abs(frame.astype(int) - wanted[time]).max() <= 2
    return first


@pytest.fixture(scope="module")
def films():
    uneven = np.cumsum(np.random.default_rng(0).choice([10, 40, 170], 40)).tolist()
    made = {f"{kind}.{VIDEO_KINDS[kind][0]}": video(kind) for kind in VIDEO_KINDS}
    recorded = Pipe()
    remux(recorded, made["vp9.webm"], container="webm")
    return made | {
        "variable.mp4": video("h264", times_ms=uneven),
        "variable.webm": video("vp9", times_ms=uneven),
        "recorded.webm": recorded.getvalue(),
        "bt709.MOV": video(colorspace=1),
        "full_range.mp4": video(color_range=2),
    }


@pytest.mark.usefixtures("any_ffmpeg")
@pytest.mark.parametrize("stride", [1, 3])
def test_random_clips_have_ffmpegs_frames(tmp_path, films, stride):
    starts = {key: set() for key in films}
    decode = tw.Video(6, stride=stride, **UNCROPPED)
    for key, pixels, times in clips(write_tree(tmp_path, films), decode, epochs=8):
        assert pixels.shape == (6, 3, 64, 96)
        starts[key].add(check_frames(films[key], pixels, times, stride))
    assert all(len(found) > 2 for found in starts.values()), starts


@pytest.mark.usefixtures("any_ffmpeg")
def test_a_clip_may_be_the_whole_video(tmp_path, films):
    for key, pixels, times in clips(write_tree(tmp_path, films), tw.Video(40, **UNCROPPED), 2):
        assert check_frames(films[key], pixels, times) == 0


def test_every_start_is_drawn_and_evaluation_takes_the_middle(tmp_path):
    data = video(count=12)
    folder = write_tree(tmp_path, {f"{i}.mp4": data for i in range(60)})
    assert {times[0] for *_, times in clips(folder, tw.Video(8, size=8))} == {0, 40, 80, 120, 160}
    assert {times[0] for *_, times in clips(folder, tw.Video(8, size=8, train=False))} == {80}


def test_a_clip_has_one_crop_and_the_seed_repeats_it(tmp_path):
    still = (
        np.random.default_rng(0).integers(0, 256, (4, 6, 3), "uint8").repeat(16, 0).repeat(16, 1)
    )
    folder = write_tree(tmp_path, {"a.mp4": video(frames=[still] * 9, options={"qp": "0"})})
    first, again, other = (clips(folder, tw.Video(4, 32), seed=seed)[0][1] for seed in (1, 1, 2))
    assert first.dtype == np.float32 and (first == first[0]).all()
    assert (first == again).all() and (first != other).any()


@pytest.mark.usefixtures("any_ffmpeg")
@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_phones_video_stands_upright(tmp_path, turns):
    data = video(count=2)
    remux(tmp_path / "a.mp4", data, rotation=90 * turns)
    wanted = np.rot90(frames_of(data)[0], turns, axes=(1, 2))
    decode = tw.Video(2, train=False, **WHOLE | {"size": wanted.shape[1:]})
    assert np.abs(clips(tmp_path, decode)[0][1][0].astype(int) - wanted).max() <= 2


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_only_the_clips_bytes_are_read(served, shuffle):
    noise = list(np.random.default_rng(0).integers(0, 256, (600, 64, 96, 3), "uint8"))
    data = video(frames=noise, options={"qp": "0", "preset": "ultrafast"})
    served.server.put("films/", {"cats/long.mp4": data})
    url = "s3://data/films/"
    loader = cpu_loader(url, shuffle=shuffle, decode=tw.Video(4, train=False, **WHOLE))
    (batch,) = loader
    check_frames(data, batch.data[0], np.round(batch["times"][0] * 1000).astype(int).tolist())
    assert batch.labels.tolist() == [0] and 0 < loader.stats()["s3"]["bytes"] < len(data) / 5


def test_videos_in_tar_shards_beside_their_captions(tmp_path, films):
    with tarfile.open(tmp_path / "0.tar", "w") as shard:
        for name, data in ("a.txt", b"first"), ("a.mp4", films["h264.mp4"]):
            (tmp_path / name).write_bytes(data)
            shard.add(tmp_path / name, name)
    (batch,) = cpu_loader(tw.scan(tmp_path / "0.tar"), decode={"mp4": tw.Video(4, **UNCROPPED)})
    times = np.round(batch["times"][0] * 1000).astype(int).tolist()
    check_frames(films["h264.mp4"], batch["mp4"][0], times)
    assert bytes(batch["txt"].data) == b"first"


def bad_files(folder, films):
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


@pytest.mark.usefixtures("any_ffmpeg")
def test_bad_files_are_errors_with_their_key_or_counted_skips(tmp_path, films):
    bad = bad_files(tmp_path, films)
    files = {key: data for key, (data, _) in bad.items()} | {"z.mp4": films["h264.mp4"]}
    folder = write_tree(tmp_path / "in", files)
    with pytest.raises(OSError, match=r"cut\.mp4"):
        clips(folder, tw.Video(6), shuffle=False)
    decode = tw.Video(6, stride=1, train=False, on_error="skip", **WHOLE)
    (batch,) = cpu_loader(folder, shuffle=False, decode=decode)
    times = np.round(batch["times"][-1] * 1000).astype(int).tolist()
    assert batch.keys == ["z.mp4"] and check_frames(files["z.mp4"], batch.data[0], times) == 17
    for (key, (_, cause)), message in zip(sorted(bad.items()), batch.skipped, strict=True):
        assert key in message and cause in message


def test_a_file_that_changes_is_no_skip(tmp_path, films):
    folder = write_tree(tmp_path, {"a.mp4": films["h264.mp4"]})
    loader = cpu_loader(folder, decode=tw.Video(4, on_error="skip"))
    (folder / "a.mp4").write_bytes(films["hevc.mp4"])
    with pytest.raises(OSError, match=r"a\.mp4.*changed"):
        list(loader)


def test_any_damage_is_survived(tmp_path, films):
    chance, files = random.Random(0), {}
    for key, data in films.items():
        for i in range(15):
            at = chance.randrange(len(data) - 4)
            files[f"{i}{key}"] = data[:at] + chance.randbytes(4) + data[at + 4 :]
    (batch,) = cpu_loader(write_tree(tmp_path, files), 256, decode=tw.Video(8, 8, on_error="skip"))
    assert len(batch) + len(batch.skipped) == len(files) and len(batch) > 0 < len(batch.skipped)


def test_frames_can_be_padded(tmp_path):
    write_tree(tmp_path, {"a.mp4": video()})
    padded = tw.Video(2, 96, train=False, fit="pad", fill=7, interpolation="bicubic", dtype="uint8")
    ((_, pixels, _),) = clips(tmp_path, padded)
    ((_, whole, _),) = clips(tmp_path, tw.Video(2, train=False, **WHOLE))
    assert np.array_equal(pixels[:, :, 16:80], whole)
    assert (pixels[:, :, :16] == 7).all() and (pixels[:, :, 80:] == 7).all()
