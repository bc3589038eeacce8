"""Audio and video reach a GPU as they reach the CPU."""

import pytest
import torch
from support import write_tree

import tensorwell as tw

media_files = pytest.importorskip("media_files", reason="it needs PyAV: pip install av")


def test_audio_and_video_equal_the_cpus(tmp_path):
    sounds = {f"{i}.wav": media_files.sound([media_files.tone(440, 8000, i)], 8000) for i in (1, 3)}
    films = {"1.mp4": media_files.video(), "3.webm": media_files.video("vp9")}
    for name, files, decode, extra, tolerance in [
        ("audio", sounds, tw.Audio(seconds=2, on_error="skip"), "lengths", 0),
        ("video", films, tw.Video(4, 32, dtype="bfloat16", on_error="skip"), "times", 0.02),
    ]:
        folder = write_tree(tmp_path / name, files | {"2.mp4": b"damaged"})
        (host,), (gpu,) = (tw.Loader(folder, decode=decode, device=d) for d in ("cpu", "cuda"))
        assert gpu.keys == host.keys and len(gpu) == 2 and gpu.data.is_cuda
        assert (gpu.data.cpu() - host.data).abs().max() <= tolerance
        assert torch.equal(gpu[extra].cpu(), host[extra])
