"""Saving from a GPU: the pause, the steps that follow, and the disk."""

import argparse
import os
import shutil
import statistics
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path

import harness
import llama
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from harness import MIB, show

import tensorwell as tw
from tensorwell import checkpoint

GIB = 2**30


class Training:
    """Eager steps of a transformer, of about 30 ms, which the GPU times."""

    def __init__(self) -> None:
        layer = torch.nn.TransformerEncoderLayer(2048, 16, 8192, batch_first=True)
        self.model = torch.nn.TransformerEncoder(layer, 6).cuda().bfloat16()
        self.optimiser = torch.optim.AdamW(self.model.parameters(), fused=True)
        self.batch = torch.randn(8, 1024, 2048, dtype=torch.bfloat16, device="cuda")

    def step(self) -> tuple[torch.cuda.Event, torch.cuda.Event]:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        self.optimiser.zero_grad()
        self.model(self.batch).square().mean().backward()
        self.optimiser.step()
        end.record()
        return start, end

    def steps_ms(self, going_on: Callable[[int], bool]) -> tuple[torch.cuda.Event, float]:
        """The first step's start, and the mean time from one to the next."""
        steps = [self.step()]
        while going_on(len(steps)):
            steps.append(self.step())
            steps[-2][1].synchronize()
        torch.cuda.synchronize()
        return steps[0][0], steps[0][0].elapsed_time(steps[-1][1]) / len(steps)

    def around(self, save: Callable[[], Future]) -> tuple[float, float, float]:
        """The pause in ms, the slowing of later steps in percent, and the seconds until durable."""
        _, usual_ms = self.steps_ms(lambda count: count < 15)
        _, before = self.step()
        # As after reading a loss. Otherwise queued work would hide the call's time on the CPU.
        torch.cuda.synchronize()
        start, future = time.perf_counter(), save()
        after, later_ms = self.steps_ms(lambda _: not future.done())
        future.result()
        seconds = time.perf_counter() - start
        return before.elapsed_time(after), 100 * (later_ms / usual_ms - 1), seconds


def bench_pause(make: Callable[[], dict], folder: Path, runs: int, with_dcp: bool) -> None:
    warnings.simplefilter("ignore")
    tensors, training = make(), Training()
    size, target = llama.size_of(tensors), folder / "saved"
    training.steps_ms(lambda count: count < 30)
    flat = torch.empty(size, dtype=torch.uint8, device="cuda").random_()
    pinned = torch.empty(size, dtype=torch.uint8, pin_memory=True)
    copies = [harness.timed(partial(pinned.copy_, flat)) * 2e3 * GIB / size for _ in range(6)][1:]
    print(f"Pauses for each 2 GiB of {size / GIB:.2f} GiB in {len(tensors)} tensors")
    copy_ms = show("one pinned copy", copies, "ms")

    def measure(name: str, save: Callable[[], Future], count: int = runs) -> float:
        results = []
        for _ in range(1 + count):
            target.mkdir()
            results.append(training.around(save))
            shutil.rmtree(target)
        pauses, slowing, seconds = zip(*results[1:], strict=True)
        note = f"first {results[0][0] * 2 * GIB / size:,.0f}; durable after "
        note += f"{statistics.median(seconds):.2f} s; steps {statistics.median(slowing):+.1f}%"
        return show(name, [pause * 2 * GIB / size for pause in pauses], "ms", note)

    ours = partial(tw.async_save, tensors, target / "model.safetensors")
    measure('tw.async_save, snapshot="gpu" (target: 5)', partial(ours, snapshot="gpu"))
    show("  against the copy (target: 1.15)", [measure("tw.async_save", ours) / copy_ms], "x")
    if not with_dcp:
        return
    theirs = partial(dcp.async_save, tensors, checkpoint_id=target)
    writer, stager = checkpoint.Writer(), checkpoint.Stager("gpu")
    measure("dcp.async_save, our Writer", partial(theirs, storage_writer=writer))
    measure('  and Stager("gpu")', partial(theirs, storage_writer=writer, async_stager=stager))
    tuned = dcp.FileSystemWriter(target, thread_count=4, cache_staged_state_dict=True)
    measure("dcp.async_save, cached pinned staging", partial(theirs, storage_writer=tuned), 3)
    measure("dcp.async_save, by default", theirs, 1)


def bench_durable(folder: Path) -> None:
    tensors, file, store = llama.large(), folder / "model.safetensors", folder / "store"
    size = llama.size_of(tensors)

    def disk(setting: tuple[int, int], amount: int) -> float:
        rate = harness.direct_rate([file], *setting, write=amount)
        file.unlink()
        return rate

    def rate(save: Callable[[], object], url: str | Path = file) -> float:
        seconds = harness.timed(save)
        assert llama.digest(tw.load(url, store=store, names="*.13.*")).items() <= expected.items()
        file.unlink(missing_ok=True)
        shutil.rmtree(store, ignore_errors=True)
        return size / seconds / 1e9

    def save_file() -> None:
        safetensors.torch.save_file(tensors, file)
        with file.open("rb") as written:
            os.fdatasync(written.fileno())

    expected = llama.digest(tensors)
    best = max(harness.DISK_SETTINGS, key=lambda setting: disk(setting, 2 * GIB))
    works = {
        f"direct write, {best[0]} x {best[1] // MIB} MiB in flight": partial(disk, best, size),
        "tw.save": partial(rate, partial(tw.save, tensors, file)),
        "tw.async_save": partial(rate, lambda: tw.async_save(tensors, file).result()),
        "tw.save to the store": partial(
            rate, partial(tw.save, tensors, "tw://b/m", store=store), "tw://b/m"
        ),
    }
    rounds = [[work() for work in works.values()] for _ in range(3)]
    peer = statistics.median(rates[0] for rates in rounds)
    for name, rates in zip(works, zip(*rounds, strict=True), strict=True):
        show(name, list(rates), "GB/s", f"{statistics.median(rates) / peer:.0%} of the disk")
    show("safetensors' save_file, and a sync", [rate(save_file)], "GB/s")


CASES = {
    "pause": partial(bench_pause, llama.small, runs=3, with_dcp=True),
    "pause-large": partial(bench_pause, llama.large, runs=2, with_dcp=False),
    "durable": bench_durable,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; the default is all")
    cases = parser.parse_args().cases or CASES
    if not set(cases) <= set(CASES):
        parser.error(f"the cases are {', '.join(CASES)}")
    with harness.scratch() as scratch:
        card = llama.alone(torch.cuda.get_device_name)
        print(f"{card}, {os.cpu_count()} cores, PyTorch {torch.__version__}", flush=True)
        for case in cases:
            llama.alone(CASES[case], Path(scratch))


if __name__ == "__main__":
    main()
