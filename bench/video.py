"""Clips of 720p H.264, beside PyAV and bare NVDEC. See docs/reference/benchmarks.md."""

import argparse
import os
import random
import time
from pathlib import Path

import av
import harness
import numpy as np
import torch
from bare_nvdec import BareNvdec
from harness import show

import tensorwell as tw

RUNS = 3
ALL_CORES = sorted(os.sched_getaffinity(0))
OUR_CORES = 4

FRAMES, SIDE, BATCH = 16, 224, 8
PEER_BATCH = 4
VIDEO_FRAMES, KEYFRAME_INTERVAL = 300, 60
NVDEC_DECODERS = (14, 21)


def write_videos(folder: Path, count: int) -> list[Path]:
    """Ten seconds of 720p H.264 at 3 Mbit/s with B-frames: a pan over a textured scene."""
    first = folder / "video.h264"
    if not first.exists():
        folder.mkdir(parents=True, exist_ok=True)
        texture = np.random.default_rng(0).integers(0, 256, (90, 240, 3), "uint8")
        scene = av.VideoFrame.from_ndarray(texture).to_ndarray(width=1920, height=720)
        with av.open(folder / "unfinished", "w", format="mp4") as file:
            options = {"g": str(KEYFRAME_INTERVAL), "preset": "veryfast"}
            stream = file.add_stream("libx264", 30, options, width=1280, height=720)
            stream.bit_rate, stream.thread_type = 3_000_000, "FRAME"
            for number in range(VIDEO_FRAMES):
                pixels = np.ascontiguousarray(scene[:, 2 * number :][:, :1280])
                file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
            file.mux(stream.encode())
        (folder / "unfinished").rename(first)
    paths = [folder / str(count) / f"{number}.mp4" for number in range(count)]
    paths[0].parent.mkdir(exist_ok=True)
    for path in paths:
        if not path.exists():
            path.hardlink_to(first)
    return paths


class Clips(torch.utils.data.Dataset):
    """It scales whole frames in one step and returns bytes, which is the quickest way."""

    def __init__(self, paths: list[Path], skips: bool) -> None:
        self.paths, self.skips = paths, skips
        self.scaler = av.video.reformatter.VideoReformatter()

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        with av.open(self.paths[index]) as file:
            stream, frames = file.streams.video[0], []
            stream.codec_context.thread_count = 1
            start = stream.duration * random.randrange(stream.frames - FRAMES) // stream.frames
            file.seek(start, stream=stream)
            for packet in file.demux(stream):
                is_early = self.skips and packet.size and packet.pts < start
                stream.codec_context.skip_frame = "NONREF" if is_early else "DEFAULT"
                frames += [
                    self.scaler.reformat(frame, SIDE, SIDE, "rgb24", threads=1).to_ndarray()
                    for frame in packet.decode()
                    if frame.pts >= start
                ]
                if len(frames) >= FRAMES:
                    break
        return torch.from_numpy(np.stack(frames[:FRAMES]))


def peer_rates(paths: list[Path], skips: bool, device: str) -> list[float]:
    """A run is one batch from each worker, while all of them go on. The first is left out."""
    workers = len(ALL_CORES)
    loader = torch.utils.data.DataLoader(
        Clips(paths[: (RUNS + 2) * workers * PEER_BATCH], skips),
        PEER_BATCH,
        num_workers=workers,
        pin_memory=device != "cpu",
        in_order=False,
    )
    batches, rates = iter(loader), []
    for _ in range(1 + RUNS):
        start = time.perf_counter()
        for _ in range(workers):
            next(batches).to(device, non_blocking=True)
        rates.append(workers * PEER_BATCH / (time.perf_counter() - start))
    return rates[1:]


def own_rates(folder: Path, device: str) -> tuple[list[float], list[float], list[float]]:
    """For whole epochs: clips and NVDEC's frames per second, and the cores that were busy."""
    runs = []
    with tw.Loader(folder, BATCH, device=device, decode=tw.Video(FRAMES, SIDE)) as loader:
        for _ in range(1 + RUNS):
            frames = loader.stats()["video"]["hardware_frames"]
            start, start_cpu = time.perf_counter(), time.process_time()
            clips = sum(len(batch.data) for batch in loader)
            seconds, cpu = time.perf_counter() - start, time.process_time() - start_cpu
            frames = loader.stats()["video"]["hardware_frames"] - frames
            runs.append((clips / seconds, frames / seconds, cpu / seconds))
    return tuple(map(list, zip(*runs[1:], strict=True)))


def compare_with_pyav(own: float, paths: list[Path], skips: bool, device: str) -> None:
    name = f"PyAV, {len(ALL_CORES)} cores, " + ("skipping frames" if skips else "as usual")
    peer = show(name, peer_rates(paths, skips, device), "clips/s")
    show("  tw.Loader against it", [own / peer], "x")


def compare_with_nvdec(frames: list[float], path: Path) -> None:
    own = show("tw.Loader on NVDEC", frames, "frames/s")
    nvdec = BareNvdec(path, max(NVDEC_DECODERS))
    bare = [show(f"Bare NVDEC, {n} decoders", [nvdec.rate(n)], "frames/s") for n in NVDEC_DECODERS]
    show("  tw.Loader's share", [100 * own / max(bare)], "%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--data", type=Path, default=Path("build/videos"), help="kept for reuse")
    parser.add_argument("--prepare", action="store_true", help="only make the videos")
    given = parser.parse_args()
    paths = write_videos(given.data, 4 * BATCH * len(ALL_CORES))
    if given.prepare:
        return
    cores = ALL_CORES if given.device == "cpu" else ALL_CORES[:OUR_CORES]
    harness.confine(set(cores))
    clips, frames, busy = own_rates(paths[0].parent, given.device)
    own = show(f"tw.Loader, {len(cores)} cores", clips, "clips/s")
    show("  busy", busy, "cores")
    harness.confine(set(ALL_CORES))
    compare_with_pyav(own, paths, True, given.device)
    if given.device != "cpu":
        compare_with_nvdec(frames, paths[0])
    compare_with_pyav(own, paths, False, given.device)


if __name__ == "__main__":
    main()
