"""Other loaders of safetensors files, for weights.py. Each gives a dict of tensors on the GPU."""

import importlib.util
import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from harness import MIB


def load_file(files: list[str]) -> dict:
    return {k: v for f in files for k, v in safetensors.torch.load_file(f, "cuda").items()}


def fastsafetensors(files: list[str], threads: int, bounce_mib: int) -> dict:
    os.environ["FASTSAFETENSORS_ODIRECT"] = "0"
    from fastsafetensors import SafeTensorsFileLoader

    loader = SafeTensorsFileLoader(None, "cuda:0", bounce_mib * 1024, threads, nogds=True)
    loader.add_filenames({0: files})
    buffers = loader.copy_files_to_device()
    tensors = {name: buffers.get_tensor(name) for name in loader.get_keys()}
    HELD.extend([loader.close, buffers.close])
    return tensors


def runai(files: list[str], threads: int) -> dict:
    os.environ["RUNAI_STREAMER_CONCURRENCY"] = str(threads)
    os.environ["RUNAI_STREAMER_OBJ_CONCURRENCY"] = str(threads)
    os.environ["RUNAI_STREAMER_FS_STRATEGY"] = "sync_buffered"
    from runai_model_streamer import SafetensorsStreamer

    with SafetensorsStreamer() as streamer:
        streamer.stream_files(files, device="cuda:0")
        return {name: tensor.cuda() for name, tensor in streamer.get_tensors()}


def instanttensor(files: list[str], backend: str, threads: int | None) -> dict:
    import instanttensor

    chosen = getattr(instanttensor.Backend, backend)
    with instanttensor.safe_open(files, "pt", 0, backend=chosen, concurrency=threads) as opened:
        return dict(opened.tensors())


def kvikio(files: list[str], threads: int, task_mib: int) -> dict:
    os.environ |= {"KVIKIO_NTHREADS": str(threads), "KVIKIO_COMPAT_MODE": "ON"}
    os.environ["KVIKIO_AUTO_DIRECT_IO_READ"] = "OFF"
    import kvikio

    tensors, reads = {}, []
    for name in files:
        with Path(name).open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length))
        opened = kvikio.CuFile(name)
        HELD.append(opened.close)
        header.pop("__metadata__")
        for key, entry in header.items():
            tensors[key] = torch.empty(entry["shape"], dtype=torch.bfloat16, device="cuda")
            at, target = 8 + length + entry["data_offsets"][0], tensors[key].view(torch.uint8)
            reads.append(opened.pread(target, file_offset=at, task_size=task_mib * MIB))
    for read in reads:
        read.get()
    return tensors


# What a peer must close, once its tensors are checked and outside its time.
HELD: list = []

# Each module's loader, and the settings of which the best counts. All read the page cache,
# which the first three by default go around.
PEERS = {
    "fastsafetensors": (fastsafetensors, [(16, 16), (16, 256)]),
    "runai_model_streamer": (runai, [(8,), (16,)]),
    "instanttensor": (instanttensor, [("MMAP", 8), ("MMAP", 16), ("URING_BUFFERED", None)]),
    "kvikio": (kvikio, [(16, 1), (16, 4), (16, 16)]),
}


def contenders(files: list[Path]) -> dict[str, dict[str, Callable[[], dict]]]:
    """For each installed module, a load at each of its settings."""
    names = list(map(str, files))
    found = {"safetensors": {"load_file": partial(load_file, names)}}
    for module, (load, settings) in PEERS.items():
        if importlib.util.find_spec(module):
            found[module] = {str(each): partial(load, names, *each) for each in settings}
        else:
            print(f"{module}: not installed")
    return found
