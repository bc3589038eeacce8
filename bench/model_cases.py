"""The cases of weights.py that go from the call to a model's first logits."""

import hashlib
import importlib.util
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import harness
import llama
import servers
import torch
import weights_peers
from harness import show
from weights_files import Files

URL = "s3://bench/model/"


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


def race(contenders: dict[str, tuple[Callable, str, int]], warm: Callable[[], object]) -> None:
    """Each has a load, a target and a number of runs, which are each the first load of a fresh
    process. The first contender is ours."""
    # The children then find these imported.
    importlib.import_module("transformers.models.llama.modeling_llama")
    importlib.import_module("transformers.models.auto.modeling_auto")
    importlib.import_module("tensorwell.huggingface").from_pretrained  # noqa: B018
    ours, digests = 0.0, set()
    for name, (load, target, count) in contenders.items():
        runs = []
        for _ in range(count):
            warm()
            runs.append(llama.alone(first_logits, load))
        if not all(runs):
            print(f"{name}: does not run here")
            continue
        digests |= {digest for _, digest in runs}
        seconds = show(name, [run[0] * 1e3 for run in runs], "ms", f"logits {runs[0][1][:8]}")
        if ours:
            show(f"  ours against it (target: {target})", [seconds / ours], "x")
        ours = ours or (0.0 if target else seconds)
    assert len(digests) == 1, "the logits differ"


def bench_logits(files: Files) -> None:
    model = files.dense()
    race(
        {
            "first logits: our from_pretrained": (partial(by_us, url=model), "", 5),
            "first logits: transformers'": (partial(by_transformers, model=model), "3", 5),
        },
        files.dense,
    )


@contextmanager
def distant_server(files: Files) -> Iterator[None]:
    """It is Tensorwell's, behind a proxy that holds each request back for 30 ms."""
    folder = files.store().parent
    with (
        servers.tensorwell(folder, one_core=False) as server,
        servers.delayed(server, folder) as proxy,
    ):
        os.sched_setaffinity(proxy.process.pid, os.sched_getaffinity(0))
        os.environ |= proxy.variables() | {"RUNAI_STREAMER_S3_USE_VIRTUAL_ADDRESSING": "0"}
        yield


def streaming(model: Path, threads: int) -> Callable:
    importlib.import_module("runai_model_streamer_s3")
    urls = [URL + path.name for path in sorted(model.glob("*.safetensors"))]
    return partial(by_streaming, model=model, stream=partial(weights_peers.runai, urls, threads))


def bench_logits_from_s3(files: Files) -> None:
    copy = files.root / "copy"
    contenders = {"from S3: our from_pretrained": (partial(by_us, url=URL), "", 2)}
    for threads in (8, 32) if importlib.util.find_spec("runai_model_streamer_s3") else ():
        load = streaming(files.dense(), threads)
        contenders[f"from S3: Run:ai's streamer, {threads} threads"] = load, "over 1", 1
    download = partial(by_downloading, url=URL, copy=copy)
    contenders["from S3: export, then transformers'"] = download, "3", 1
    try:
        with distant_server(files):
            race(contenders, files.store)
    finally:
        shutil.rmtree(copy, ignore_errors=True)
