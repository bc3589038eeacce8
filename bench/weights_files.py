"""The files of weights.py. They are made without a GPU, and kept for the next run."""

import json
import math
import os
import shutil
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import harness
import llama
import numpy as np
import safetensors.torch
import torch
from harness import MIB

EXPERTS = 20_000
_POOL = 2**20 - 3  # a prime, so that no two rows of a tensor are equal


def _tensor(pool: np.ndarray, name: str, shape: tuple[int, ...]) -> torch.Tensor:
    start, count = zlib.crc32(name.encode()) % _POOL, math.prod(shape)
    values = np.resize(pool[start : start + min(count, _POOL)], shape)
    return torch.from_numpy(values).view(torch.bfloat16)


def _write_shard(file: Path, shapes: dict[str, tuple[int, ...]]) -> dict[str, int]:
    """Returns each tensor's sum, as words of 32 bits."""
    normal = np.random.default_rng(0).normal(0, 0.02, _POOL).astype(np.float32)
    pool = np.tile((normal.view(np.int32) >> 16).astype(np.int16), 2)
    tensors = {name: _tensor(pool, name, shape) for name, shape in shapes.items()}
    safetensors.torch.save_file(tensors, file, {"format": "pt"})
    return {name: int(t.view(torch.int32).numpy().sum()) for name, t in tensors.items()}


def _write_model(folder: Path, shapes: dict[str, tuple[int, ...]], shards: int) -> None:
    homes = {
        name: f"model-{shards * i // len(shapes) + 1:05}-of-{shards:05}.safetensors"
        for i, name in enumerate(shapes)
    }

    def write(file: str) -> dict[str, int]:
        return _write_shard(folder / file, {n: s for n, s in shapes.items() if homes[n] == file})

    with ThreadPoolExecutor() as pool:
        sums = {k: v for part in pool.map(write, set(homes.values())) for k, v in part.items()}
    (folder / "sums").write_text(json.dumps(sums))
    if shards > 1:
        index = {"metadata": {}, "weight_map": homes}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def _write_dense(width: int, layers: int, folder: Path) -> None:
    inner = width * 7 // 2
    _write_model(folder, llama.shapes_of(width, inner, layers, True), 2)
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "dtype": "bfloat16",
        "vocab_size": 128_256,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": width // 128,
        "num_key_value_heads": width // 512,
    }
    (folder / "config.json").write_text(json.dumps(config))


def expert_shapes(tiny: bool) -> dict[str, tuple[int, ...]]:
    shape = (4 if tiny else 384, 256)
    return {f"model.layers.{n // 400}.mlp.experts.{n % 400}.weight": shape for n in range(EXPERTS)}


def shards_of(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.safetensors"))


def is_right(tensors: dict[str, torch.Tensor], folder: Path) -> bool:
    sums = json.loads((folder / "sums").read_text())
    found = torch.stack([tensors[name].view(torch.int32).sum() for name in sums])
    return len(tensors) == len(sums) and found.tolist() == list(sums.values())


def read_into_cache(files: Iterable[Path]) -> None:
    """Some virtual machines drop idle pages within a minute, so each contender gets this."""

    def read(path: Path, start: int) -> None:
        with path.open("rb", buffering=0) as file:
            file.seek(start)
            for _ in range(64):
                file.read(4 * MIB)

    starts = [(path, at) for path in files for at in range(0, path.stat().st_size, 256 * MIB)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(read, *zip(*starts, strict=True)))


class Files:
    """Each method makes a folder unless it exists, and brings it into the page cache."""

    def __init__(self, root: Path, tiny: bool) -> None:
        self.root, self.tiny = root.resolve() / ("tiny" if tiny else "whole"), tiny

    def _made(self, name: str, make: Callable[[Path], object]) -> Path:
        folder, draft = self.root / name, self.root / f"{name}.draft"
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            make(draft)
            os.sync()
            draft.rename(folder)
        read_into_cache(path for path in folder.rglob("*") if path.is_file())
        return folder

    def dense(self) -> Path:
        """Llama 3 8B with 14 of its layers: 8.2 GB in 129 tensors."""
        return self._made("dense", partial(_write_dense, *((512, 2) if self.tiny else (4096, 14))))

    def experts(self) -> Path:
        """20,000 tensors of 192 KiB. Tiny ones have 2 KiB, and show the work for each tensor."""
        return self._made("experts", lambda to: _write_model(to, expert_shapes(self.tiny), 1))

    def store(self) -> Path:
        """It has the dense model at tw://bench/model/."""

        def fill(folder: Path) -> None:
            harness.cli(folder / "store", "import", self.dense(), "tw://bench/model/")

        return self._made("stored", fill) / "store"
