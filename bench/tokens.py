"""Rows of tokens, beside transformers' collator, LitData and bare `tokenizers`.

See docs/reference/benchmarks.md.

usage: tokens.py [pack] [text] [waste]   on one core of the CPU
       tokens.py gpu                     from the store to a GPU, on two cores
       tokens.py llama [OPTION...]       examples/pretrain_llama.py, on made-up data in S3
"""

import itertools
import json
import os
import runpy
import struct
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import corpus
import harness
import numpy as np
from harness import show

import tensorwell as tw

LENGTH, ROWS = 2048, 32
VOCABULARY = 50_257
PACKED_TOKENS = 40_000_000  # in each of two sources
TEXTS = 3000
GPU_TOKENS, GPU_PLAIN_ROWS, GPU_PACKED_ROWS = 2**29, 1024, 256
WEIGHTS = {"web": 0.7, "code": 0.3}
RUNS = 3


def log_normal_lengths(tokens: int, seed: int, median: int = 600, sigma: float = 1) -> np.ndarray:
    """The defaults have a mean of about 1,000 tokens, as web text has."""
    lengths = np.random.default_rng(seed).lognormal(np.log(median), sigma, tokens // median) + 1
    return lengths[: np.searchsorted(lengths.cumsum(), tokens)].astype("int64")


def write_megatron(folder: Path, lengths: np.ndarray) -> Path:
    folder.mkdir()
    some = np.random.default_rng(0).integers(VOCABULARY, size=2**22 + 1, dtype="uint16")
    np.resize(some, lengths.sum()).tofile(folder / "data.bin")
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, len(lengths), len(lengths) + 1)
    arrays = lengths.astype("int32"), 2 * (lengths.cumsum() - lengths), np.arange(len(lengths) + 1)
    (folder / "data.idx").write_bytes(header + b"".join(array.tobytes() for array in arrays))
    return folder


def rate(name: str, run: Callable[[], int], unit: float = 1e6, runs: int = RUNS) -> float:
    """After one run that warms up."""
    rates = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        rates.append(run() / (time.perf_counter() - start) / unit)
    units = "M tokens/s" if unit == 1e6 else "G tokens/s"
    return show(name, rates[1:], units, f"the first run: {rates[0]:,.2f}")


def consume(batches: Iterable[tw.Batch]) -> int:
    """Takes every array, as a model would."""
    return sum(batch.to_dict()["input_ids"].numel() for batch in batches)


# ---- Packing on the CPU ----


def collator_rate(documents: list[np.ndarray]) -> float:
    import transformers

    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    step = ROWS * LENGTH // 1000

    def run(features: list[dict]) -> int:
        batches = (collate(features[at : at + step]) for at in range(0, len(features), step))
        return sum(batch["input_ids"].numel() for batch in batches)

    lists = [{"input_ids": document.tolist()} for document in documents[:2000]]
    return rate("  DataCollatorWithFlattening, on lists in memory", lambda: run(lists))


def model_inputs(rows: list) -> dict:
    """Ids, labels and positions from LitData's rows, in which the id 0 ends a document."""
    import torch

    ids = np.stack(rows).astype("int64")
    is_start = np.empty(ids.shape, bool)
    is_start[:, 0], is_start[:, 1:] = True, ids[:, :-1] == 0
    starts = np.flatnonzero(is_start)
    positions = np.arange(ids.size) - np.repeat(starts, np.diff(starts, append=ids.size))
    labels = ids.copy()
    labels.ravel()[starts] = -100
    arrays = {"input_ids": ids, "labels": labels, "position_ids": positions.reshape(ids.shape)}
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def litdata_rates(folder: Path, documents: dict[str, list[np.ndarray]]) -> tuple[float, float]:
    """With its own rows, which are only ids of 16 bits; and with the arrays that a model takes."""
    import litdata
    from litdata.streaming import Cache, TokensLoader

    for name, some in documents.items():
        (folder / name).mkdir()
        writer = Cache(str(folder / name), chunk_size=LENGTH * 8192, item_loader=TokensLoader())
        for number, document in enumerate(some):
            writer[number] = np.append(document[1:], np.uint16(0))
        writer.done()
        writer.merge()

    def run(method: str, collate: Callable | None) -> int:
        parts = [
            litdata.StreamingDataset(
                str(folder / name), item_loader=TokensLoader(LENGTH), shuffle=True
            )
            for name in WEIGHTS
        ]
        mixed = litdata.CombinedStreamingDataset(
            parts, weights=[*WEIGHTS.values()], iterate_over_all=False, batching_method=method
        )
        batches = litdata.StreamingDataLoader(mixed, batch_size=ROWS, collate_fn=collate)
        return sum((batch["input_ids"] if collate else batch).numel() for batch in batches)

    bare, whole = (
        max(
            rate(f"  LitData, {method}, {what}", lambda m=method, c=collate: run(m, c))
            for method in ("stratified", "per_stream")
        )
        for what, collate in (("16-bit ids alone", None), ("the same arrays", model_inputs))
    )
    return bare, whole


def bench_pack(folder: Path) -> None:
    print(f"A 70/30 mix of Megatron files, shuffled and packed into {ROWS} rows of {LENGTH}")
    documents = {}
    for seed, name in enumerate(WEIGHTS):
        lengths = log_normal_lengths(PACKED_TOKENS, seed)
        tokens = np.fromfile(write_megatron(folder / name, lengths) / "data.bin", "uint16")
        documents[name] = np.split(tokens, lengths.cumsum()[:-1])
        harness.cli(folder / "store", "import", folder / name, f"tw://bench/{name}/")
    own = {}
    for where, pack in itertools.product(("files", "the store"), ("concat", "fit")):
        base = folder if where == "files" else "tw://bench"
        sources = {name: tw.scan(f"{base}/{name}/", store=folder / "store") for name in WEIGHTS}
        mixed = tw.mix(sources, WEIGHTS, repeat=False)
        with tw.Loader(mixed, ROWS, decode=tw.Tokens(LENGTH, pack=pack), device="cpu") as loader:
            own[where, pack] = rate(f"  Tensorwell, {pack}, from {where}", lambda: consume(loader))
    collator = collator_rate(documents["web"])
    (folder / "chunks").mkdir()
    bare, whole = litdata_rates(folder / "chunks", documents)
    for where in "files", "the store":
        ours = own[where, "concat"]
        show(f"  from {where}, against the collator (target: 50)", [ours / collator], "x")
        show("    against LitData with the same arrays (target: 3)", [ours / whole], "x")
        show("    against LitData's 16-bit ids alone", [ours / bare], "x")


def bench_waste(folder: Path) -> None:
    print("Padding that best fit leaves, on log-normal lengths")
    for median, sigma, length in (600, 1, 2048), (600, 1, 8192), (200, 1.5, 2048), (200, 0.5, 4096):
        lengths = log_normal_lengths(PACKED_TOKENS // 2, 0, median, sigma)
        source = tw.scan(write_megatron(folder / f"{median}-{sigma}-{length}", lengths))
        with tw.Loader(source, 1, decode=tw.Tokens(length, pack="fit"), device="cpu") as loader:
            waste = 100 * (1 - lengths.sum() / (len(loader) * length))
        show(f"  median {median}, sigma {sigma}, rows of {length} (target: 1)", [waste], "%")


# ---- Text ----


def train_tokenizer(texts: list[str]):
    """Byte-level BPE, as GPT-2's and Llama 3's are."""
    import tokenizers

    made = tokenizers.Tokenizer(tokenizers.models.BPE())
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=32_000, special_tokens=["<|endoftext|>"], show_progress=False
    )
    made.train_from_iterator(texts, trainer)
    return made


def write_parquet(path: Path, texts: list[str]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"text": texts}), path, row_group_size=1000)


def bench_text(folder: Path) -> None:
    print(f"{TEXTS:,} texts of 3 kB, tokenised on the fly")
    texts = corpus.documents(TEXTS)
    tokenizer = train_tokenizer(texts[:1000])
    write_parquet(folder / "text/0.parquet", texts)
    source, decode = tw.scan(folder / "text"), tw.Tokens(LENGTH, tokenizer=tokenizer)

    def bare(step: int) -> list[list[int]]:
        batches = (texts[at : at + step] for at in range(0, TEXTS, step))
        return [e.ids for batch in batches for e in tokenizer.encode_batch_fast(batch)]

    expected = [token for ids in bare(1000) for token in [*ids, 0]]
    with tw.Loader(source, ROWS, decode=decode, device="cpu", shuffle=False) as loader:
        ids = [token for batch in loader for token in batch["input_ids"].ravel().tolist()]
    assert ids[: len(expected)] == expected and len(ids) - len(expected) < LENGTH
    # The machine's speed drifts, so the two take turns.
    seconds = {64: [], 1000: [], "ours": []}
    with tw.Loader(source, ROWS, decode=decode, device="cpu") as loader:
        for _, (what, times) in itertools.product(range(RUNS), seconds.items()):
            run = (lambda: consume(loader)) if what == "ours" else lambda step=what: bare(step)
            times.append(harness.timed(run))
    names = "bare tokenizers, 64 texts a call", "bare tokenizers, 1,000", "Tensorwell, from Parquet"
    *peers, own = (
        show(f"  {name}", [len(expected) / time / 1e6 for time in times], "M tokens/s")
        for name, times in zip(names, seconds.values(), strict=True)
    )
    show("  with the same ids, against the best (target: 90)", [100 * own / max(peers)], "%")


# ---- On a GPU ----


def bench_gpu(folder: Path) -> None:
    import torch

    print(f"{GPU_TOKENS:,} tokens from the store to the GPU, exact shuffle, two cores")
    files = write_megatron(folder / "tokens", log_normal_lengths(GPU_TOKENS, 0))
    store = folder / "store"
    harness.cli(store, "import", files, "tw://bench/")
    for segment in harness.segments(store):
        segment.read_bytes()
    torch.zeros(1, device="cuda")
    harness.confine(set(sorted(os.sched_getaffinity(0))[:2]))
    plain = tw.Arrays("uint16", LENGTH + 1)
    with tw.Loader(
        "tw://bench/", GPU_PLAIN_ROWS, decode=plain, glob="*.bin", store=store
    ) as loader:
        name = f"  plain rows of {LENGTH + 1} (target: 10)"
        rate(name, lambda: sum(batch.data.numel() for batch in loader), 1e9, 7)
    source = tw.scan("tw://bench/", store=store)
    for pack, rows in ("concat", GPU_PACKED_ROWS), ("fit", GPU_PACKED_ROWS), ("concat", ROWS):
        with tw.Loader(source, rows, decode=tw.Tokens(LENGTH, pack=pack)) as loader:
            name = f"  {pack} with labels and positions, {rows} rows (target: 2)"
            rate(name, lambda: consume(loader), 1e9)
    print("  paths:", {path: size for path, size in loader.stats()["paths"].items() if size})


def run_llama(folder: Path, options: list[str]) -> None:
    import pyarrow as pa
    import transformers

    texts = corpus.documents(3000)
    (folder / "data/code").mkdir(parents=True)
    for number in range(4):
        write_parquet(folder / f"data/web/{number}.parquet", texts[number:2000:4])
        with pa.output_stream(folder / f"data/code/{number}.jsonl.zst", compression="zstd") as file:
            lines = (json.dumps({"text": text}) + "\n" for text in texts[2000 + number :: 4])
            file.write("".join(lines).encode())
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=train_tokenizer(texts[:200]), eos_token="<|endoftext|>"
    ).save_pretrained(folder / "tokenizer")
    harness.cli(folder / "store", "import", folder / "data", "tw://data/")
    for name in "TENSORWELL_ACCESS_KEY", "AWS_ACCESS_KEY_ID":
        os.environ[name] = "bench"
    for name in "TENSORWELL_SECRET_KEY", "AWS_SECRET_ACCESS_KEY":
        os.environ[name] = "a secret for the benchmark"
    serve = [
        "tensorwell",
        "--store",
        folder / "store",
        "serve",
        "--json",
        "--listen",
        "127.0.0.1:0",
    ]
    with subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
        try:
            os.environ["AWS_ENDPOINT_URL"] = json.loads(server.stdout.readline())["url"]
            words = ["s3://data/web/", "s3://data/code/", "--tokenizer", str(folder / "tokenizer")]
            sys.argv[1:] = [*words, "--steps", "30", "--layers", "8", *options]
            runpy.run_path(str(Path(__file__).parents[1] / "examples/pretrain_llama.py"))
        finally:
            server.terminate()


def main() -> None:
    with harness.scratch() as name:
        folder, words = Path(name), sys.argv[1:]
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
        if words[:1] == ["llama"]:
            run_llama(folder, words[1:])
        elif words == ["gpu"]:
            bench_gpu(folder)
        else:
            harness.confine({max(os.sched_getaffinity(0))})
            for part in words or ("pack", "text", "waste"):
                {"pack": bench_pack, "text": bench_text, "waste": bench_waste}[part](folder)


if __name__ == "__main__":
    main()
