"""The cases of weights.py beyond a dense model: experts, one small tensor, and the first logits."""

import hashlib
import importlib.util
import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import harness
import llama
import safetensors.torch
import servers
import torch
from harness import MIB, show

import tensorwell as tw

EXPERTS = 20_000
RUNS = 5


def finish(device: str) -> None:
    if device != "cpu":
        torch.cuda.synchronize()


def experts(device: str) -> dict[str, torch.Tensor]:
    """Of 192 KiB each. On the CPU they have 2 KiB, which leaves only the work for each tensor."""
    torch.manual_seed(0)
    shape = (4 if device == "cpu" else 384, 256)
    return {
        f"model.layers.{n // 400}.mlp.experts.{n % 400}.weight": torch.randn(
            shape, dtype=torch.bfloat16, device=device
        )
        for n in range(EXPERTS)
    }


def checksum(tensors: dict[str, torch.Tensor]) -> int:
    sums = [tensors[name].view(torch.int32).sum() for name in sorted(tensors)]
    return hash(tuple(torch.stack(sums).tolist()))


def save_experts(file: Path, device: str) -> tuple[int, int]:
    tensors, pauses = experts(device), []
    for _ in range(1 + RUNS):
        finish(device)
        start = time.perf_counter()
        future = tw.async_save(tensors, file, snapshot="pinned" if device == "cpu" else "gpu")
        pauses.append((time.perf_counter() - start) * 1e3)
        future.result()
    show("experts: the pause of tw.async_save (target: 40)", pauses[1:], "ms")
    return llama.size_of(tensors), checksum(tensors)


def load_experts(load: Callable[[], dict], device: str, expected: int) -> list[float]:
    """All runs allocate anew."""
    seconds = []
    for _ in range(1 + RUNS):
        torch.cuda.empty_cache()
        start = time.perf_counter()
        tensors = load()
        finish(device)
        seconds.append(time.perf_counter() - start)
        assert checksum(tensors) == expected
        del tensors
    return seconds[1:]


def bench_experts(scratch: Path, device: str, peers: dict[str, Callable]) -> None:
    file = scratch / "experts.safetensors"
    size, expected = llama.alone(save_experts, file, device)
    file.read_bytes()
    loads = {
        "tw.load (target: 25)": partial(tw.load, file, device),
        "safetensors' load_file": partial(safetensors.torch.load_file, file, device),
    }
    loads |= {name: partial(load, [str(file)]) for name, load in peers.items()}
    for name, load in loads.items():
        if not (seconds := llama.alone(load_experts, load, device, expected)):
            print(f"experts: {name}: does not run here")
            continue
        each = f"{sorted(seconds)[RUNS // 2] / EXPERTS * 1e6:.1f} µs a tensor"
        show(f"experts: {name}", [size / s / 1e9 for s in seconds], "GB/s", each)


def bench_small(scratch: Path, device: str) -> None:
    def work() -> list[float]:
        url, tensor = "tw://bench/small.safetensors", torch.randn(MIB // 2)
        tw.save({"w": tensor}, url, store=scratch / "store")
        load = partial(tw.load, url, device, store=scratch / "store")
        assert torch.equal(load()["w"].cpu(), tensor)
        return [harness.timed(load) * 1e3 for _ in range(500)]

    show("one tensor of 2 MiB from the store (target: 0.3)", llama.alone(work), "ms")


# ---- From the call to the first logits ----


def write_config(model: Path) -> None:
    import transformers

    transformers.LlamaConfig(
        vocab_size=128_256,
        hidden_size=4096,
        intermediate_size=14_336,
        num_hidden_layers=14,
        num_attention_heads=32,
        num_key_value_heads=8,
        dtype="bfloat16",
    ).save_pretrained(model)


def by_transformers(auto: type, model: Path):
    return auto.from_pretrained(model, device_map="cuda")


def by_us(auto: type, url: Path | str):
    from tensorwell.huggingface import from_pretrained

    return from_pretrained(auto, url)


def by_downloading(auto: type, url: str, copy: Path):
    harness.cli(copy.parent / "store", "export", url, copy)
    return by_transformers(auto, copy)


def by_streaming(auto: type, model: Path, stream: Callable[[], dict]):
    """The tensors become the model's own, with no copy. Its configuration is read from a disk."""
    import transformers

    with torch.device("meta"):
        built = auto.from_config(transformers.AutoConfig.from_pretrained(model))
    built.load_state_dict(stream(), assign=True)
    built.model.rotary_emb = type(built.model.rotary_emb)(built.config).cuda()
    return built.eval()


def first_logits(load: Callable) -> tuple[float, str]:
    """Imports and the start of CUDA, which all contenders share, are outside the time."""
    import transformers
    from transformers import AutoModelForCausalLM, LlamaForCausalLM

    transformers.logging.disable_progress_bar()
    tokens = torch.arange(16, device="cuda")[None]
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 2}
    tiny = transformers.LlamaConfig(**sizes, vocab_size=16, num_hidden_layers=1)
    LlamaForCausalLM(tiny).cuda().bfloat16()(tokens)
    torch.cuda.synchronize()
    start = time.perf_counter()
    with torch.no_grad():
        logits = load(AutoModelForCausalLM)(tokens).logits.cpu()
    seconds = time.perf_counter() - start
    return seconds, hashlib.sha256(logits.view(torch.uint8).numpy().tobytes()).hexdigest()


def race(contenders: dict[str, tuple[Callable, str]], before=lambda: None) -> None:
    """The first is ours. Each run is the first load of a fresh process."""
    # The children then find it imported.
    importlib.import_module("transformers.models.llama.modeling_llama")
    ours, digests = 0.0, set()
    for name, (load, target) in contenders.items():
        runs = [(before(), llama.alone(first_logits, load))[1] for _ in range(2)]
        if not all(runs):
            print(f"{name}: does not run here")
            continue
        digests |= {digest for _, digest in runs}
        assert len(digests) == 1, f"{name} gives other logits"
        seconds = show(name, [run[0] for run in runs], "s")
        if ours:
            show(f"  ours against it (target: {target})", [seconds / ours], "x")
        ours = ours or (0.0 if target else seconds)


def bench_logits(model: Path) -> None:
    write_config(model)
    race(
        {
            "first logits: our from_pretrained": (partial(by_us, url=model), ""),
            "first logits: transformers'": (partial(by_transformers, model=model), "3"),
        }
    )


def bench_logits_from_s3(model: Path, runai: Callable) -> None:
    """The server is Tensorwell's, behind a proxy that holds each request back for 30 ms."""
    write_config(model)
    scratch, url = model.parent, "s3://bench/model/"
    harness.cli(scratch / "store", "import", model, "tw://bench/model/")
    files = [url + path.name for path in sorted(model.glob("*.safetensors"))]
    download = partial(by_downloading, url=url, copy=scratch / "copy")
    contenders = {
        "from S3: our from_pretrained": (partial(by_us, url=url), ""),
        "from S3: export, then transformers'": (download, "3"),
    }
    for threads in (16, 64) if importlib.util.find_spec("runai_model_streamer") else ():
        load = partial(by_streaming, model=model, stream=partial(runai, files, threads))
        contenders[f"from S3: Run:ai's streamer, {threads} threads"] = load, "over 1"
    with (
        servers.tensorwell(scratch, one_core=False) as server,
        servers.delayed(server, scratch) as proxy,
    ):
        os.environ |= proxy.variables() | {"RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0"}
        race(contenders, partial(shutil.rmtree, scratch / "copy", ignore_errors=True))
