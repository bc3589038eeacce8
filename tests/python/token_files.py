"""Documents whose every token is different, in each format, and what a loader makes of them."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dataset_files import megatron_of
from support import cpu_loader

import tensorwell as tw

PAD = 0


def numbered(count, seed=0, longest=90, first=1):
    """Lists of ids that count on from `first`. Some are empty."""
    lengths = np.random.default_rng(seed).integers(0, longest, count)
    ids = np.arange(first, first + lengths.sum())
    return [part.tolist() for part in np.split(ids, lengths.cumsum()[:-1])]


def parquet(folder, group_rows=50, **columns):
    folder.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), folder / "0.parquet", row_group_size=group_rows)
    return tw.scan(folder)


def write_lines(path, rows):
    path.parent.mkdir(exist_ok=True)
    kind = "zstd" if path.suffix == ".zst" else None
    with pa.output_stream(path, compression=kind) as file:
        file.write("".join(json.dumps(row) + "\n" for row in rows).encode())


def write_megatron(folder, documents, dtype="int32"):
    folder.mkdir(exist_ok=True)
    for name, data in zip(("data.bin", "data.idx"), megatron_of(documents, dtype), strict=True):
        (folder / name).write_bytes(data)
    return folder


def as_text(documents):
    return [" ".join(map(str, document)) for document in documents]


def split_numbers(text):
    """The tokenizer for `as_text`."""
    return [int(word) for word in text.split()]


def tokenizer_json():
    """Byte-level BPE that starts each text with <s>. Its special tokens have the ids 0 to 3."""
    special = ["<s>", "<pad>", "<|endoftext|>", "<stop>"]
    shown = [*range(33, 127), *range(161, 173), *range(174, 256), *range(256, 324)]
    merges = [["t", "h"], ["th", "e"], ["a", "t"], ["Ġ", "c"], ["Ġc", "at"]]
    words = [*special, *map(chr, shown), *map("".join, merges)]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    parts = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    bytes_first = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": word, "special": True} | flags for i, word in enumerate(special)
        ],
        "pre_tokenizer": bytes_first,
        "decoder": bytes_first,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": parts,
            "pair": [*parts, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
        "model": {"type": "BPE", "vocab": {w: i for i, w in enumerate(words)}, "merges": merges},
    }


def source_of(kind, folder, documents):
    """A source, and the options of a `Tokens` that reads it."""
    text = {"tokenizer": split_numbers, "end_token": False}
    if kind == "megatron":
        return tw.scan(write_megatron(folder, documents)), {}
    if kind == "parquet":
        return parquet(folder, input_ids=documents), {}
    if kind == "text":
        return parquet(folder, text=as_text(documents)), text
    step = -(-len(documents) // 3)
    for i in range(3):
        rows = ({"text": text} for text in as_text(documents[i * step : (i + 1) * step]))
        write_lines(folder / f"{i}.jsonl.zst", rows)
    if kind == "prepared":
        return tw.prepare(tw.scan(folder), f"{folder}-ready", decode=tw.Tokens(8, **text)), {}
    return tw.scan(folder), text


def segments_of(batch):
    """Checks that a batch's arrays agree. Gives the ids of each segment, without any padding."""
    ids, labels, positions, edges = (
        np.array(batch[name].tolist()).ravel()
        for name in ("input_ids", "labels", "position_ids", "cu_seq_lens_q")
    )
    assert edges.tolist() == [*np.flatnonzero(positions == 0), len(ids)]
    assert edges.tolist() == batch["cu_seq_lens_k"].tolist()
    assert batch["max_length_q"] == batch["max_length_k"] == np.diff(edges).max()
    assert (positions == np.arange(len(ids)) - np.repeat(edges[:-1], np.diff(edges))).all()
    assert (labels == np.where((positions == 0) | (ids == PAD), -100, ids)).all()
    length = batch["input_ids"].shape[1]
    assert (positions[::length] == 0).all()
    end = (len(batch) - batch.padding) * length
    return [ids[a:b].tolist() for a, b in itertools.pairwise(edges) if a < end and ids[a] != PAD]


def tokens_of(batches):
    return [token for batch in batches for segment in segments_of(batch) for token in segment]


def rows_of(batches):
    return [batch["input_ids"].tolist() for batch in batches]


def ranks_of(source, decode, world_size, batch_size=3, state=None, **options):
    loaders = [
        cpu_loader(source, batch_size, decode=decode, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]
    for loader in loaders if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return loaders
