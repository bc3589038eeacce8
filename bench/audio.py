"""Audio, beside a DataLoader on the same cores. See docs/reference/benchmarks.md."""

import argparse
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path

import harness
import numpy as np
import soundfile
import soxr
import torch
import transformers
from harness import show

import tensorwell as tw

RUNS = 3
CORES = len(os.sched_getaffinity(0))

RATE, SECONDS, AUDIO_BATCH = 16_000, 10, 32
AUDIO_KINDS = {"wav": 44_100, "flac": 44_100, "mp3": 44_100, "opus": 48_000}

WHISPER = "openai/whisper-tiny"
SENTENCES = [
    "The train leaves the station at seven in the morning.",
    "Please put the blue book back on the shelf.",
    "We walked along the river until it began to rain.",
    "She bought three apples and a loaf of bread.",
    "The meeting has been moved to next week.",
    "A small dog was sleeping under the table.",
]


def copies(first: Path, count: int) -> list[Path]:
    others = [shutil.copy(first, first.with_stem(str(i))) for i in range(1, count)]
    return [first, *map(Path, others)]


def write_sound(path: Path, rate: int) -> Path:
    """Ten seconds in stereo: a chord that swells and fades, over noise."""
    times = np.arange(rate * SECONDS) / rate
    chord = sum(np.sin(2 * np.pi * hertz * times) for hertz in (220, 277, 330, 1760)) / 8
    noise = np.random.default_rng(0).normal(0, 0.01, (len(times), 2))
    kind = {"format": "OGG", "subtype": "OPUS"} if path.suffix == ".opus" else {}
    path.parent.mkdir()
    soundfile.write(path, (chord * np.sin(times))[:, None] + noise, rate, **kind)
    return path


def read_sound(path: Path) -> torch.Tensor:
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    # NumPy's mean along the short axis is several times slower than this product.
    mono = samples @ np.full(samples.shape[1], 1 / samples.shape[1], "float32")
    mono, padded = soxr.resample(mono, rate, RATE)[: RATE * SECONDS], torch.zeros(RATE * SECONDS)
    padded[: len(mono)] = torch.from_numpy(mono)
    return padded


class Files(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path], read) -> None:
        self.paths, self.read = paths, read

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.read(self.paths[index])


def rate_of(batches: Iterable, device: str) -> float:
    start, count = time.perf_counter(), 0
    for batch in batches:
        data = batch if isinstance(batch, torch.Tensor) else batch.data
        count += len(data.to(device, non_blocking=True))
    return count / (time.perf_counter() - start)


def compare(name: str, paths: list[Path], read, decode, batch_size: int, device: str) -> None:
    theirs = torch.utils.data.DataLoader(
        Files(paths, read),
        batch_size,
        shuffle=True,
        num_workers=CORES,
        persistent_workers=True,
        pin_memory=device != "cpu",
    )
    with tw.Loader(paths[0].parent, batch_size, device=device, decode=decode) as ours:
        pairs = [(rate_of(theirs, device), rate_of(ours, device)) for _ in range(1 + RUNS)][1:]
    peer = show(f"{name}: DataLoader", [rate for rate, _ in pairs], "/s")
    own = show(f"{name}: tw.Loader", [rate for _, rate in pairs], "/s")
    show("  ratio", [own / peer], "x")


def compare_words(folder: Path) -> None:
    """Whether Whisper hears the same in both loaders' samples."""
    folder.mkdir()
    for number, sentence in enumerate(SENTENCES):
        subprocess.run(["espeak-ng", "-w", folder / f"{number}.wav", sentence], check=True)
    audio = tw.Audio(RATE, seconds=SECONDS)
    (batch,) = tw.Loader(folder, shuffle=False, device="cpu", decode=audio)
    theirs = torch.stack([read_sound(folder / key) for key in batch.keys])
    processor = transformers.AutoProcessor.from_pretrained(WHISPER)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)
    heard = []
    for samples in batch.data, theirs:
        inputs = processor(list(samples.numpy()), sampling_rate=RATE, return_tensors="pt")
        texts = processor.batch_decode(model.generate(**inputs, language="en", max_new_tokens=30))
        heard.append([re.findall(r"\w+", re.sub(r"<.*?>", "", text.lower())) for text in texts])
    same = sum(ours == other for ours, other in zip(*heard, strict=True))
    show("Sentences in which Whisper hears the same words", [same], f"of {len(SENTENCES)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    print(f"{CORES} cores")
    with harness.scratch() as folder:
        for kind, rate in AUDIO_KINDS.items():
            paths = copies(write_sound(Path(folder, kind, f"0.{kind}"), rate), 128 * CORES)
            audio = tw.Audio(RATE, seconds=SECONDS)
            compare(f"{kind} files of {SECONDS} s", paths, read_sound, audio, AUDIO_BATCH, device)
        compare_words(Path(folder, "speech"))


if __name__ == "__main__":
    main()
