"""Loading models on a GPU, beside other loaders and the disk. See docs/reference/benchmarks.md."""

import argparse
import importlib
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import harness
import llama
import model_cases
import torch
import weights_files
import weights_peers
from harness import MIB, show
from weights_files import Files, shards_of

import tensorwell as tw


class Run(NamedTuple):
    rate: float  # in GB/s
    cpu: float  # in seconds for each GB


def finish() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def measure(load: Callable[[], dict], model: Path, runs: int, before=lambda: None) -> list[Run]:
    """All runs get their memory from the driver anew. The last one's tensors are checked."""
    results = []
    for left in reversed(range(runs)):
        before()
        torch.cuda.empty_cache()
        start, start_cpu = time.perf_counter(), time.process_time()
        tensors = load()
        finish()
        seconds, cpu = time.perf_counter() - start, time.process_time() - start_cpu
        gigabytes = llama.size_of(tensors) / 1e9
        results.append(Run(gigabytes / seconds, cpu / gigabytes))
        assert left or weights_files.is_right(tensors, model)
        del tensors
        while weights_peers.HELD:
            weights_peers.HELD.pop()()
    return results


def best_of(module: str, loads: dict[str, Callable], model: Path, runs: int) -> Run | None:
    """One fresh process tries each setting. Its first call is shown apart."""

    def work() -> Run:
        importlib.import_module(module)
        if torch.cuda.is_available():
            torch.zeros(1, device="cuda")
        first, medians = measure(next(iter(loads.values())), model, 1)[0], []
        for setting, load in loads.items():
            rates, cpus = zip(*measure(load, model, runs), strict=True)
            note = f"{statistics.median(cpus):.3f} CPU s/GB"
            note += "" if medians else f"; first call {first.rate:.1f}"
            rate = show(f"{model.name}: {module} {setting}", list(rates), "GB/s", note)
            medians.append(Run(rate, statistics.median(cpus)))
        return max(medians)

    weights_files.read_into_cache(shards_of(model))
    if not (best := llama.alone(work)):
        print(f"{model.name}: {module} does not run here")
    return best


def compare(ours: Run, model: Path, runs: int, settings: int | None = None) -> None:
    for module, loads in weights_peers.contenders(shards_of(model)).items():
        chosen = dict(list(loads.items())[:settings])
        if peer := best_of(module, chosen, model, 1 if module == "safetensors" else runs):
            share = f"at {100 * ours.cpu / peer.cpu:.0f}% of its CPU time"
            show("  ours against it", [ours.rate / peer.rate], "x", share)


def link_rate() -> float:
    host = torch.empty(256 * MIB, dtype=torch.uint8, pin_memory=True)
    gpu = host.cuda()
    seconds = min(harness.timed(partial(gpu.copy_, host)) for _ in range(10))
    return len(host) / seconds / 1e9


def bench_dense(files: Files) -> None:
    model = files.dense()
    link = show("the link: a copy from pinned memory", [llama.alone(link_rate)], "GB/s")
    ours = best_of("tensorwell", {"load": partial(tw.load, model)}, model, 5)
    show("  share of the link (target: 90)", [100 * ours.rate / link], "%")
    compare(ours, model, 3)
    others = {
        "from the store, verified": partial(tw.load, "tw://bench/model", store=files.store()),
        "mapped": partial(tw.load, model, path="mapped"),
    }
    best_of("tensorwell", others, model, 3)


def bench_cold(files: Files) -> None:
    model = files.dense()
    shards, disk = shards_of(model), []

    def before() -> None:
        disk.append(harness.direct_rate(shards, *harness.DISK_SETTINGS[len(disk) - 2]))

    def work() -> tuple[list[Run], list[float]]:
        tw.load(model, names="model.layers.0.*")
        harness.evict(shards)
        return measure(partial(tw.load, model), model, 2, before), disk

    runs, disk = llama.alone(work)
    show("cold: direct reads, 32 x 1 MiB and 8 x 16 MiB in flight", disk, "GB/s")
    rate = show("cold: tw.load", [run.rate for run in runs], "GB/s")
    show("  share of the disk's better rate (target: 95)", [100 * rate / max(disk)], "%")


def pauses(files: Files, device: str) -> list[float]:
    shapes, found = weights_files.expert_shapes(files.tiny), []
    tensors = {n: torch.ones(s, dtype=torch.bfloat16, device=device) for n, s in shapes.items()}
    for _ in range(3):
        finish()
        start = time.perf_counter()
        future = tw.async_save(tensors, files.root / "saved", snapshot="gpu")
        found.append((time.perf_counter() - start) * 1e3)
        future.result()
    (files.root / "saved").unlink()
    return found


def bench_experts(files: Files, device: str = "cuda") -> None:
    model = files.experts()
    best_of("tensorwell", {"load (target: 25)": partial(tw.load, model, device)}, model, 5)
    first, *later = llama.alone(pauses, files, device)
    show("experts: the pause of tw.async_save (target: 40)", later, "ms", f"first {first:.0f}")


def bench_expert_peers(files: Files) -> None:
    model = files.experts()
    compare(best_of("tensorwell", {"load": partial(tw.load, model)}, model, 1), model, 1, 1)


def bench_small(files: Files, device: str = "cuda") -> None:
    def work(store: Path) -> list[float]:
        url, tensor = "tw://bench/small.safetensors", torch.randn(MIB // 2)
        tw.save({"w": tensor}, url, store=store)
        load = partial(tw.load, url, device, store=store)
        assert torch.equal(load()["w"].cpu(), tensor)
        return [harness.timed(load) * 1e3 for _ in range(500)]

    with harness.scratch() as scratch:
        times = llama.alone(work, Path(scratch) / "store")
    show("one tensor of 2 MiB from the store (target: 0.3)", times, "ms")


def prepare(files: Files) -> None:
    files.dense(), files.experts(), files.store()


# `cold` empties the page cache, so it comes last.
CASES = {
    "prepare": prepare,
    "small": bench_small,
    "experts": bench_experts,
    "expert-peers": bench_expert_peers,
    "dense": bench_dense,
    "logits": model_cases.bench_logits,
    "logits-s3": model_cases.bench_logits_from_s3,
    "cold": bench_cold,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; the default is all")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the 20 GB of files")
    parser.add_argument("--tiny", action="store_true", help="small files, to try the benchmark")
    parser.add_argument("--cpu", action="store_true", help="`small` and tiny `experts`, on the CPU")
    given = parser.parse_args()
    known = CASES
    if given.cpu:
        known = {name: partial(CASES[name], device="cpu") for name in ("small", "experts")}
    if not set(given.cases) <= set(known):
        parser.error(f"the cases are {', '.join(known)}")
    if not given.cpu and given.cases != ["prepare"]:
        card = llama.alone(torch.cuda.get_device_name)
        print(f"{card}, {os.cpu_count()} cores, PyTorch {torch.__version__}", flush=True)
    failed = []
    with harness.scratch() as scratch:
        files = Files(given.keep or Path(scratch), given.tiny or given.cpu)
        for case in given.cases or known:
            try:
                seconds = harness.timed(partial(known[case], files))
                print(f"({case} took {seconds:.0f} s)", flush=True)
            except Exception:
                traceback.print_exc()
                failed.append(case)
    if failed:
        sys.exit(f"these cases failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
