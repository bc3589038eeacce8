"""tw.Video on the CPU."""

import io
import random
import tarfile

import av
import numpy as np
import pytest
from media_files import (
    any_ffmpeg,  # noqa: F401
    bad_videos,
    check_frames,
    films_of_every_kind,
    frames_of,
    remux,
    video,
)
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


@pytest.fixture(scope="module")
def films():
    return films_of_every_kind()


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


def begun_late(container, options=None):
    out = io.BytesIO()
    remux(out, video(count=30), container=container, options=options, shift=100 * 12800)
    return out.getvalue()


UNUSUAL_TIMES = {
    "xvid.avi": lambda: video("mpeg4", 30, options={"bf": "2", "g": "250"}),
    "h264.avi": lambda: video("h264", 30, options={"g": "250"}, container="avi"),
    "late.mp4": lambda: begun_late("mp4"),
    "late.mkv": lambda: begun_late("matroska"),
    "piece.mp4": lambda: begun_late("mp4", {"movflags": "frag_keyframe+delay_moov+frag_discont"}),
}


@pytest.mark.usefixtures("any_ffmpeg")
@pytest.mark.parametrize("name", UNUSUAL_TIMES)
def test_clips_start_anywhere_if_times_are_missing_or_begin_late(tmp_path, name):
    data = UNUSUAL_TIMES[name]()
    with av.open(io.BytesIO(data)) as file:
        frames = [f.to_ndarray(format="rgb24", interpolation="BICUBIC") for f in file.decode()]
    frames = np.array(frames, int).transpose(0, 3, 1, 2)

    def start_of(pixels, times):
        start = np.abs(frames - pixels[0]).sum(axis=(1, 2, 3)).argmin()
        assert np.abs(frames[start : start + 6] - pixels).max() <= 2
        assert set(np.diff(times)) == {40}
        return start

    folder = write_tree(tmp_path, {f"{i}{name}": data for i in range(100)})
    starts = {start_of(*clip[1:]) for clip in clips(folder, tw.Video(6, **UNCROPPED))}
    assert len(starts) >= 20
    assert 10 <= start_of(*clips(folder, tw.Video(6, train=False, **WHOLE))[0][1:]) <= 14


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


@pytest.mark.usefixtures("any_ffmpeg")
def test_bad_files_are_errors_with_their_key_or_counted_skips(tmp_path, films):
    bad = bad_videos(tmp_path, films)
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
