"""tw.Audio on the CPU."""

import io
import random
import struct

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from dataset_files import tar_of
from media_files import AUDIO_KINDS, Pipe, any_ffmpeg, sound, tone, video  # noqa: F401
from support import cpu_loader, write_tree

import tensorwell as tw

SPEECH = tw.Audio(16_000, seconds=2)


def decoded(folder, files, audio=SPEECH):
    (batch,) = cpu_loader(write_tree(folder, files), decode=audio)
    return dict(zip(batch.keys, zip(batch.data, batch["lengths"], strict=True), strict=True))


@pytest.mark.usefixtures("any_ffmpeg")
def test_every_kind_becomes_the_mean_of_its_channels_at_the_models_rate(tmp_path):
    stereo = [tone(440, 48_000), tone(1000, 48_000)]
    files = {f"a.{kind}": sound(stereo, 48_000, kind) for kind in AUDIO_KINDS}
    files["tagged.mp3"] = files["a.mp3"] + b"TAG" + bytes(125)
    files["piped.wav"] = sound(stereo, 48_000, out=Pipe())
    files["flac_by_another_name.wav"] = files["a.flac"]
    wanted = (tone(440, 16_000) + tone(1000, 16_000)) / 2
    ours = decoded(tmp_path, files | {"README.md": b"words"})
    assert ours.keys() == files.keys()
    for key, (samples, length) in ours.items():
        is_lossy = key.endswith(("mp3", "opus", "m4a"))
        errors = np.abs(samples[:16_000] - wanted)[600:-600]
        assert errors.mean() < 0.02 if is_lossy or "8" in key else errors.max() < 0.001, key
        assert 16_000 <= length <= (16_400 if key == "a.m4a" else 16_001), key
        assert samples.shape == (32_000,) and not samples[length:].any(), key


@pytest.mark.parametrize("rate", [8000, 11_025, 16_000, 22_050, 44_100, 44_101, 96_000])
def test_other_rates_and_more_channels(tmp_path, rate):
    files = {f"{count}.wav": sound([tone(440, rate)] * count, rate) for count in (1, 2, 6)}
    for samples, length in decoded(tmp_path, files).values():
        assert abs(length - 16_000) <= 1
        assert np.abs(samples[:16_000] - tone(440, 16_000))[200:-200].max() < 0.001


def test_samples_at_the_wanted_rate_are_unchanged_and_long_ones_are_cut(tmp_path):
    noise = np.random.default_rng(0).integers(-30_000, 30_000, 50_000) / 32_768
    samples, length = decoded(tmp_path, {"a.flac": sound([noise], 16_000, "flac")})["a.flac"]
    assert length == 32_000 and (samples == noise[:32_000]).all()


@pytest.mark.parametrize("channels", [1, 2, 6])
def test_flac_is_the_same_when_a_tag_leaves_it_to_ffmpeg(tmp_path, channels):
    noise = np.random.default_rng(0).normal(0, 0.01, (channels, 44_100))
    data = sound(noise + tone(440, 44_100), 44_100, "flac")
    ours = decoded(tmp_path, {"a.flac": data, "b.flac": b"ID3\3\0\0\0\0\0\x0a" + bytes(10) + data})
    assert ours["a.flac"][1] == ours["b.flac"][1] == 16_000
    assert (ours["a.flac"][0] == ours["b.flac"][0]).all()


def test_tones_above_the_new_rates_limit_do_not_fold_back(tmp_path):
    files = {f"{hertz}.wav": sound([tone(hertz, 44_100)], 44_100) for hertz in (6800, 8400)}
    peaks = {key: np.abs(s[500:15_000]).max() for key, (s, _) in decoded(tmp_path, files).items()}
    assert peaks["6800.wav"] > 0.49 and peaks["8400.wav"] < 0.001


def test_samples_equal_those_of_ffmpegs_resampler_to_both_ends(tmp_path):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 30_011).astype("float32")
    rates = 8000, 11_025, 22_050, 32_000, 44_100, 48_000
    files = {f"{rate}.wav": sound([noise], rate, "float.WAV") for rate in rates}
    ours = decoded(tmp_path, files, tw.Audio(seconds=4))
    for rate in rates:
        graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_abuffer(sample_rate=rate, format="flt", layout="mono"),
            graph.add("aresample", "16000:filter_size=64:cutoff=0.94"),
            graph.add("abuffersink"),
        ).configure()
        # FFmpeg mirrors the sound at its ends, where we have silence.
        frame = av.AudioFrame.from_ndarray(np.pad(noise, rate)[None], "flt", "mono")
        frame.sample_rate = rate
        graph.push(frame)
        samples, length = ours[f"{rate}.wav"]
        assert length == -(-len(noise) * 16_000 // rate)
        wanted = graph.pull().to_ndarray()[0, 16_000:][:length]
        assert np.abs(samples[:length] - wanted).max() < 1e-4, rate


def test_a_file_does_not_depend_on_the_one_before_it(tmp_path):
    files = {f"{i:02}.wav": sound([tone(300 + i, 44_100, 3 - i % 3)], 44_100) for i in range(12)}
    together = decoded(tmp_path / "all", files)
    for key in "01.wav", "11.wav":
        assert (decoded(tmp_path / key, {key: files[key]})[key][0] == together[key][0]).all()


def test_audio_in_parquet_as_the_hub_keeps_it(tmp_path):
    clips = [sound([tone(440, 8000, (i + 1) / 4)], 8000, "flac") for i in range(3)]
    audio = [{"bytes": clip, "path": "a.flac"} for clip in clips]
    pq.write_table(pa.table({"id": [7, 8, 9], "audio": audio}), tmp_path / "0.parquet")
    (batch,) = cpu_loader(tw.scan(tmp_path), shuffle=False, decode={"audio": SPEECH})
    assert batch["audio"].shape == (3, 32_000) and batch["id"].tolist() == [7, 8, 9]
    assert batch["lengths"].tolist() == [4000, 8000, 12_000]


@pytest.mark.filterwarnings("ignore:.*notes.csv")
@pytest.mark.parametrize("ending", ["aiff", "sph", "m4v"])
def test_a_scan_knows_the_endings_that_the_decoders_know(tmp_path, ending):
    files = {f"{word}/0.{ending}": sound([tone(440, 8000)], 8000) for word in ("no", "yes")}
    files["notes.csv"] = b"a,b\n1,2\n"
    write_tree(tmp_path, {"all.tar": tar_of(files.items())})
    for place in write_tree(tmp_path / "files", files), tmp_path / "all.tar":
        (batch,) = cpu_loader(tw.scan(place), shuffle=False, decode=SPEECH)
        assert batch["lengths"].tolist() == [16_000] * 2 and batch.labels.tolist() == [0, 1]


def bad_files():
    noise = [np.random.default_rng(0).uniform(-0.5, 0.5, 48_000)]
    whole = {kind: sound(noise, 48_000, kind) for kind in ("wav", "flac", "mp3", "opus", "m4a")}
    wav, flac = whole["wav"], whole["flac"]
    at = wav.index(b"data") + 4
    return {
        f"half.{kind}": (data[: len(data) // 2], "truncated") for kind, data in whole.items()
    } | {
        "nearly_whole.wav": (wav[:-100], "truncated"),
        "days.wav": (wav[:at] + struct.pack("<I", 0xF000_0000) + wav[at + 4 :], "claims"),
        "one_hertz.wav": (wav[:24] + struct.pack("<II", 1, 2) + wav[32:], "sample rate is 1 Hz"),
        "flipped.flac": (flac[:20_000] + bytes([flac[20_000] ^ 1]) + flac[20_001:], "damaged"),
        "silent_film.m4a": (video(count=3), "no audio track"),
        "playlist.wav": (b"ffconcat version 1.0\nfile good.wav\n", "no audio or video file"),
        "empty.wav": (b"", "no audio or video file"),
    }


@pytest.mark.usefixtures("any_ffmpeg")
def test_bad_files_are_errors_with_their_key_or_counted_skips(tmp_path):
    bad = bad_files()
    good = {
        name: sound([tone(440, 8000, n)], 8000) for name, n in (("good.wav", 1), ("z.wav", 0.5))
    }
    folder = write_tree(tmp_path, {key: data for key, (data, _) in bad.items()} | good)
    with pytest.raises(OSError, match=r"days\.wav"):
        list(cpu_loader(folder, shuffle=False, decode=SPEECH))
    loader = cpu_loader(folder, shuffle=False, decode=tw.Audio(seconds=2, on_error="skip"))
    (batch,) = loader
    assert batch.keys == list(good) and batch["lengths"].tolist() == [16_000, 8000]
    assert np.abs(batch.data[1, 200:7800] - tone(440, 16_000)[200:7800]).max() < 0.001
    assert loader.stats()["skipped"] == len(bad)
    for (key, (_, cause)), message in zip(sorted(bad.items()), batch.skipped, strict=True):
        assert key in message and cause in message


def test_any_damage_is_survived(tmp_path):
    chance, files = random.Random(0), {}
    for kind in AUDIO_KINDS:
        data = sound([tone(440, 48_000, 0.2)], 48_000, kind)
        for i in range(25):
            damaged = io.BytesIO(data)
            damaged.seek(chance.randrange(len(data) if i % 2 else 100))
            damaged.write(chance.randbytes(4))
            files[f"{i}.{kind}"] = damaged.getvalue()
    audio = tw.Audio(seconds=0.5, on_error="skip")
    (batch,) = cpu_loader(write_tree(tmp_path, files), 256, decode=audio)
    assert len(batch) + len(batch.skipped) == len(files) and len(batch) > 0 < len(batch.skipped)


@pytest.mark.parametrize(
    "options", [{"rate": 16}, {"seconds": 0}, {"seconds": 1e9}, {"on_error": "ignore"}]
)
def test_bad_options_are_named(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        cpu_loader(tmp_path, decode=tw.Audio(**options))
