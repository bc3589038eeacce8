"""Loading models on a GPU, beside other loaders and the disk. See docs/reference/benchmarks.md."""

import argparse
import importlib.util
import json
import os
import time
from functools import partial
from pathlib import Path

import harness
import llama
import model_cases
import safetensors.torch
import servers
import torch
from harness import MIB, show

import tensorwell as tw

INDEX = "model.safetensors.index.json"
RUNS = 5
CASES = "small", "experts", "logits", "dense", "logits-s3"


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
    "instanttensor": (instanttensor, [("URING_BUFFERED", None), ("MMAP", 8), ("MMAP", 16)]),
    "kvikio": (kvikio, [(16, 1), (16, 2), (16, 4), (16, 16)]),
}


def write_model(folder: Path) -> tuple[int, dict[str, int]]:
    tensors = llama.large()
    homes = {
        name: f"model-{2 * i // len(tensors) + 1:05}-of-00002.safetensors"
        for i, name in enumerate(tensors)
    }
    for file in set(homes.values()):
        part = {name: tensor for name, tensor in tensors.items() if homes[name] == file}
        safetensors.torch.save_file(part, folder / file, {"format": "pt"})
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    os.sync()
    return llama.size_of(tensors), llama.digest(tensors)


def measure(load, expected: dict[str, int], runs: int, before=lambda: None) -> list[tuple]:
    """Each run's seconds, CPU seconds, and GPU memory beyond the tensors. All allocate anew."""
    results = []
    llama.digest({"start": torch.zeros(2, device="cuda")})
    for _ in range(runs):
        before()
        torch.cuda.empty_cache()
        free = torch.cuda.mem_get_info()[0]
        start, start_cpu = time.perf_counter(), time.process_time()
        tensors = load()
        torch.cuda.synchronize()
        times = time.perf_counter() - start, time.process_time() - start_cpu
        results.append((*times, free - torch.cuda.mem_get_info()[0] - llama.size_of(tensors)))
        assert llama.digest(tensors) == expected
        del tensors
        while HELD:
            HELD.pop()()
    return results


class Bench:
    def __init__(self, folder: Path) -> None:
        self.size, self.expected = llama.alone(write_model, folder)
        self.files = sorted(folder.glob("*.safetensors"))

    def warm(self, name: str, load, imports: str = "os") -> float:
        def work():
            importlib.import_module(imports)
            return measure(load, self.expected, 1 + RUNS)

        if not (runs := llama.alone(work)):
            print(f"{name}: does not run here")
            return 0
        gigabytes, cpu = self.size / 1e9, sorted(run[1] for run in runs[1:])[RUNS // 2]
        note = f"first call {gigabytes / runs[0][0]:.1f}; {cpu / gigabytes:.2f} CPU s/GB; "
        note += f"{max(run[2] for run in runs) / MIB:.0f} MiB more on the GPU"
        return show(name, [gigabytes / run[0] for run in runs[1:]], "GB/s", note)

    def cold(self, name: str, load, files: list[Path]) -> None:
        def before() -> None:
            harness.evict(files)
            disk.append(harness.direct_rate(files, *best))

        harness.evict(files)
        best = max(harness.DISK_SETTINGS, key=lambda each: harness.direct_rate(files[:1], *each))
        disk: list[float] = []
        runs, disk = llama.alone(lambda: (measure(load, self.expected, 3, before), disk))
        peer = show(f"direct read, {best[0]} x {best[1] // MIB} MiB in flight", disk, "GB/s")
        rate = show(name, [self.size / run[0] / 1e9 for run in runs], "GB/s")
        show("  share of the disk (target: 90)", [100 * rate / peer], "%")


def read_into_cache(files: list[Path]) -> None:
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.read(16 * MIB):
                pass


def bench_warm(bench: Bench, model: Path) -> None:
    names = list(map(str, bench.files))
    read_into_cache(bench.files)
    usual = bench.warm("warm: safetensors' load_file", partial(load_file, names))
    best = {}
    for module, (load, settings) in PEERS.items():
        if not importlib.util.find_spec(module):
            print(f"{module}: not installed")
            continue
        best[module] = max(
            bench.warm(f"warm: {module} {setting}", partial(load, names, *setting), module)
            for setting in settings
        )
    ours = bench.warm("warm: tw.load", partial(tw.load, model))
    show("  against load_file (target: 4)", [ours / usual], "x")
    for module, rate in best.items():
        show(f"  against {module} (target: over 1)", [ours / rate if rate else 0], "x")
    for path in "mapped", "staged":
        bench.warm(f"warm: tw.load, path={path}", partial(tw.load, model, path=path))


def bench_dense(bench: Bench, model: Path) -> None:
    store = model.parent / "store"
    bench_warm(bench, model)
    harness.cli(store, "import", model, "tw://bench/model/")
    stored = partial(tw.load, "tw://bench/model", store=store)
    read_into_cache(harness.segments(store))
    bench.warm("warm: tw.load from the store, verified", stored)
    with servers.tensorwell(model.parent, one_core=False) as server:
        os.environ |= server.variables()
        bench.warm("warm: through the server (target: 12)", partial(tw.load, "s3://bench/model"))
    bench.cold("cold: tw.load", partial(tw.load, model), bench.files)


def peers_for_experts() -> dict:
    """Those whose tensors outlive their loader, at each of their settings."""
    return {
        f"{module} {setting}": lambda files, load=load, setting=setting: load(files, *setting)
        for module, (load, settings) in PEERS.items()
        if module in ("runai_model_streamer", "instanttensor") and importlib.util.find_spec(module)
        for setting in settings
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; the default is all")
    parser.add_argument("--cpu", action="store_true", help="for the first two cases: use no GPU")
    given = parser.parse_args()
    known = CASES[:2] if given.cpu else CASES
    cases, device = given.cases or known, "cpu" if given.cpu else "cuda"
    if not set(cases) <= set(known):
        parser.error(f"the cases are {', '.join(known)}")
    card = "No GPU" if given.cpu else llama.alone(torch.cuda.get_device_name)
    print(f"{card}, {os.cpu_count()} cores, PyTorch {torch.__version__}")
    with harness.scratch() as scratch:
        if "small" in cases:
            model_cases.bench_small(Path(scratch), device)
        if "experts" in cases:
            model_cases.bench_experts(
                Path(scratch), device, {} if given.cpu else peers_for_experts()
            )
        if set(cases) <= set(CASES[:2]):
            return
        model = Path(scratch) / "model"
        model.mkdir()
        bench = Bench(model)
        print(f"The dense model has {bench.size:,} bytes")
        read_into_cache(bench.files)
        if "logits" in cases:
            model_cases.bench_logits(model)
        if "dense" in cases:
            bench_dense(bench, model)
        if "logits-s3" in cases:
            model_cases.bench_logits_from_s3(model, runai)


if __name__ == "__main__":
    main()
