"""`tensorwell mark` five times, in turn with PyTorch doing the same work on the same card.

usage: mark.py [--once] [OPTION...]   The options go to `mark`, such as `-o marks.jsonl`.
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

from harness import show

RUNS = 5
PEER_RUNS = (1, 3)  # PyTorch follows these runs of `mark`
SIDE, COPY_BYTES = 16384, 2**30


def sustained(operation: Callable[[], object], warm_up_s: float, seconds: float) -> float:
    """Operations a second, by the GPU's clock."""
    import torch

    def rate(count: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(count):
            operation()
        end.record()
        end.synchronize()
        return 1000 * count / start.elapsed_time(end)

    rate(1)
    return rate(round(seconds * rate(round(warm_up_s * rate(2)))))


def pytorch() -> dict[str, float]:
    import torch

    def product(dtype: torch.dtype) -> float:
        a, b, c = (torch.randn(SIDE, SIDE, dtype=dtype, device="cuda") for _ in range(3))
        return sustained(lambda: torch.mm(a, b, out=c), 3, 5) * 2 * SIDE**3 / 1e12

    def fp8_product() -> float:
        a, b = (torch.randn(SIDE, SIDE, device="cuda").to(torch.float8_e4m3fn) for _ in range(2))
        one = torch.ones((), device="cuda")
        c = torch.empty(SIDE, SIDE, dtype=torch.bfloat16, device="cuda")

        def multiply() -> object:
            return torch._scaled_mm(a, b.t(), one, one, out_dtype=torch.bfloat16, out=c)

        return sustained(multiply, 3, 5) * 2 * SIDE**3 / 1e12

    def copy(target: torch.Tensor, source: torch.Tensor) -> float:
        return sustained(lambda: target.copy_(source, non_blocking=True), 0.25, 1) * 2**30 / 1e9

    a, b = (torch.randint(256, (COPY_BYTES,), dtype=torch.uint8, device="cuda") for _ in range(2))
    host = torch.empty(COPY_BYTES, dtype=torch.uint8, pin_memory=True).copy_(a)
    rates = {
        "fp16_tflops": product(torch.float16),
        "bf16_tflops": product(torch.bfloat16),
        "copy_gb_per_s": 2 * copy(b, a),
        "host_to_gpu_gb_per_s": copy(a, host),
        "gpu_to_host_gb_per_s": copy(host, a),
    }
    if torch.cuda.get_device_capability() >= (8, 9):
        rates["fp8_tflops"] = fp8_product()
    return rates


def output_of(*command: str) -> dict:
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main(runs: int, peer_runs: tuple[int, ...], options: list[str]) -> None:
    ours, theirs, seconds = [], [], []
    for run in range(runs):
        start = time.perf_counter()
        result = output_of("tensorwell", "mark", "--device", "cuda:0", "--json", *options)
        seconds.append(time.perf_counter() - start)
        ours.append(result["records"][0])
        print(ours[-1]["metrics"], *ours[-1]["notes"], flush=True)
        if run in peer_runs:
            # In a process of its own, so that it is off the card while `mark` runs.
            theirs.append(output_of(sys.executable, __file__, "--pytorch"))
            print("PyTorch", theirs[-1], flush=True)
    print(ours[0]["gpus"][0]["model"])
    show("One run", seconds, "s")
    for metric in theirs[0]:
        rates = [record["metrics"][metric] for record in ours]
        peer = show(f"{metric}, PyTorch", [run[metric] for run in theirs], "")
        spread = (max(rates) - min(rates)) / statistics.mean(rates)
        gap = statistics.median(rates) / peer - 1
        show(f"{metric}, mark", rates, "", f"range {spread:.2%}, {gap:+.2%} from PyTorch")


if __name__ == "__main__":
    if sys.argv[1:] == ["--pytorch"]:
        print(json.dumps(pytorch()))
    elif sys.argv[1:2] == ["--once"]:
        main(1, (0,), sys.argv[2:])
    else:
        main(RUNS, PEER_RUNS, sys.argv[1:])
