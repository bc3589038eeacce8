"""Made-up output of the tools that buyers run, in the forms that the tools print."""

import json

MODEL = "NVIDIA H100 80GB HBM3"


def nccl(hosts, busbw, wrong=0, ended=True):
    ranks = [(host, gpu) for host in hosts for gpu in range(2)]
    lines = [
        "# Collective test starting: all_reduce_perf",
        "# nThread 1 nGpus 1 minBytes 1024 maxBytes 4096 step: 4(factor) validation: 1",
        *(
            f"#  Rank {rank:2} Group  0 Pid    7 on {host:>10} device  {gpu} [0000:18:00] {MODEL}"
            for rank, (host, gpu) in enumerate(ranks)
        ),
        "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong",
        "#   (B) (elements) (us) (GB/s) (GB/s) (us) (GB/s) (GB/s)",
        "   1024  256  float  sum  -1  9.5  0.11  0.20  0  9.4  0.11  0.20  0",
        f"{hosts[0]}:7:7 [0] NCCL INFO Connected all rings",
    ]
    if ended:
        lines += [
            f"   4096  1024  float  sum  -1  9.9  1.5  {busbw:.2f}  0  9.9  1.5  1.0  {wrong}",
            f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}",
            "# Avg bus bandwidth    : 1.5",
        ]
    return "\n".join(lines) + "\n"


def nvbandwidth(slow=None, gpus=8):
    def cell(row, column):
        return "N/A" if row == column else "90.50" if (row, column) == slow else "390.25"

    numbers = range(gpus)
    heading = "  " + "".join(f"{n:>10}" for n in numbers)
    lines = [
        "nvbandwidth Version: v0.6\n",
        *(f"Device {n}: {MODEL} (00000000:{n:02}:00)" for n in numbers),
        "\nRunning host_to_device_memcpy_ce.",
        "memcpy CE CPU(row) -> GPU(column) bandwidth (GB/s)",
        heading,
        " 0" + "     55.10" * gpus,
        "\nSUM host_to_device_memcpy_ce 440.80",
        "\nRunning device_to_device_memcpy_read_ce.",
        "memcpy CE GPU(row) -> GPU(column) bandwidth (GB/s)",
        heading,
        *(f"{row:2}" + "".join(f"{cell(row, n):>10}" for n in numbers) for row in numbers),
        "\nSUM device_to_device_memcpy_read_ce 1.00",
    ]
    return "\n".join(lines) + "\n"


def dcgm(memory="Pass - All"):
    def row(name, result):
        return f"| {name:<26}| {result:<47}|"

    rule = "+" + "-" * 27 + "+" + "-" * 48 + "+"
    lines = [
        rule,
        row("Diagnostic", "Result"),
        "|-----  Metadata  ----------+" + "-" * 48 + "|",
        row("DCGM Version", "3.3.8"),
        "|-----  Deployment  --------+" + "-" * 48 + "|",
        row("Inforom", "Pass"),
        "+-----  Hardware  ----------+" + "-" * 48 + "+",
        *(row("" if n else "GPU Memory", part) for n, part in enumerate(memory.split("\n"))),
        row("Info", "GPU 0 Allocated 1 byte: Fail is only a word"),
        row("Pulse Test", "Skip - All"),
        rule,
    ]
    return "\n".join(lines) + "\n"


def dcgm_json(status="Pass"):
    results = [{"entity_id": 0, "status": "Pass"}, {"entity_id": 5, "status": status}]
    test = {"name": "memory", "results": results, "test_summary": {"status": status}}
    return json.dumps({"DCGM Diagnostic": {"test_categories": [{"tests": [test]}]}}, indent=1)


def gpu_burn(host, faulty=None, gpus=8, ended=True):
    numbers = range(gpus)
    rates = " - ".join("80 (50000 Gflop/s)" for _ in numbers)
    errors = "- ".join("3  (WARNING!)" if n == faulty else "0 " for n in numbers)
    lines = [
        *(f"GPU {n}: {MODEL} (UUID: GPU-{host}-{n})" for n in numbers),
        "Burning for 60 seconds.",
        "Initialized device 0 with 81000 MB of memory, using FLOATS",
        "".join(f"\r{n}.0%  proc'd: {rates}   errors: {errors}  temps: 60 C" for n in (50, 100)),
    ]
    if ended:
        lines += [f"Tested {gpus} GPUs:"]
        lines += [f"\tGPU {n}: {'FAULTY' if n == faulty else 'OK'}" for n in numbers]
    return "\n".join(lines) + "\n"


def nvidia_smi(remap_failed=None, gpus=8):
    rows = [f"{n}, {MODEL}, 70.5 W, {'Yes' if n == remap_failed else 'No'}" for n in range(gpus)]
    return "\n".join(["index, name, power.draw [W], remapped_rows.failure", *rows]) + "\n"


def superbench(host, code=0, gpus=8):
    line = {"node": host, "nccl-bw/return_code": 0, "nccl-bw/allreduce_8_busbw": float("nan")}
    for n in range(gpus):
        line[f"gemm-flops/return_code:{n}"] = code * (n == 2)
        line[f"gemm-flops/fp16_flops:{n}"] = 600000 + n
    return json.dumps(line) + "\n"


def vllm_json():
    counts = {"num_prompts": 100, "completed": 90, "total_input_tokens": 9000}
    rates = {"request_throughput": 4.0, "request_goodput": 3.0, "output_throughput": 800.0}
    return json.dumps({"backend": "vllm", "model_id": "m", "request_rate": "inf"} | counts | rates)


def vllm_table():
    rows = {
        "Successful requests": 100,
        "Output token throughput (tok/s)": 800.5,
        "Total Token throughput (tok/s)": 1600,
        "P99 TTFT (ms)": 45.25,
    }
    lines = [f"{name + ':':<40} {value}" for name, value in rows.items()]
    return "\n".join(["=" * 12 + " Serving Benchmark Result " + "=" * 12, *lines, "=" * 50]) + "\n"
