"""Rows of tokens: packing, masks, tokenizers and bad input."""

import json
import threading

import numpy as np
import pyarrow as pa
import pytest
import token_files as files
from dataset_files import tar_of
from support import cpu_loader, python, write_tree
from token_files import numbered, parquet, segments_of, source_of, split_numbers, tokens_of
from tokenizers import Tokenizer

import tensorwell as tw

KINDS = ["megatron", "parquet", "text", "zstd", "prepared"]
DOCUMENTS = numbered(300)
ALL = [token for document in DOCUMENTS for token in document]
TEXTS = [f"{'the cat sat, ' * (i % 7)}naïve 東京 number {i}" for i in range(200)] + [""]


def epoch(source, decode, batch_size=4, **options):
    with cpu_loader(source, batch_size, decode=decode, **options) as loader:
        return list(loader)


@pytest.mark.parametrize("kind", KINDS)
def test_concatenation_keeps_the_order_of_the_files(tmp_path, kind):
    source, options = source_of(kind, tmp_path / "in", DOCUMENTS)
    batches = epoch(source, tw.Tokens(64, **options), shuffle=False)
    assert tokens_of(batches) == ALL
    ids = np.concatenate([batch["input_ids"] for batch in batches]).ravel()
    assert ids.dtype == np.int64 and ids.tolist() == ALL + [0] * (-len(ALL) % 64)
    starts = {document[0] for document in DOCUMENTS if document} | set(ALL[::64])
    assert {segment[0] for batch in batches for segment in segments_of(batch)} == starts
    assert batches[0]["cu_seq_lens_q"].dtype == np.int32
    assert batches[0].keys[0] == source.key(0)


@pytest.mark.parametrize("pack", ["concat", "fit"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_epoch_has_every_token_once_in_a_new_order(tmp_path, kind, pack):
    source, options = source_of(kind, tmp_path / "in", DOCUMENTS)
    with cpu_loader(source, 4, decode=tw.Tokens(64, pack=pack, **options)) as loader:
        first, second = list(loader), list(loader)
        assert sorted(tokens_of(first)) == sorted(tokens_of(second)) == ALL
        assert tokens_of(first) != tokens_of(second)
        assert loader.stats()["tokens"] == 2 * len(ALL)
        loader.set_epoch(0)
        assert tokens_of(loader) == tokens_of(first)
        if options:
            with pytest.raises(TypeError, match="count steps"):
                len(loader)
        else:
            assert len(loader) == len(first) == len(second)
    if pack == "fit":
        parts = [d[at : at + 64] for d in DOCUMENTS for at in range(0, len(d), 64)]
        assert sorted(segment for batch in first for segment in segments_of(batch)) == parts


@pytest.mark.parametrize("kind", KINDS)
def test_padded_rows_are_documents(tmp_path, kind):
    source, options = source_of(kind, tmp_path / "in", DOCUMENTS)
    with cpu_loader(source, 7, decode=tw.Tokens(64, pack=None, **options)) as loader:
        with pytest.warns(RuntimeWarning, match="cut short"):
            batches = list(loader)
        assert len(loader) == len(batches)
        assert loader.stats()["truncated_tokens"] == sum(len(d[64:]) for d in DOCUMENTS)
    assert sorted(i for batch in batches for i in batch.index) == list(range(300))
    for batch in batches:
        rows = [(DOCUMENTS[i] + [0] * 64)[:64] for i in batch.index]
        assert batch["input_ids"].tolist() == rows and segments_of(batch)
        assert (batch["attention_mask"] == (batch["input_ids"] != 0)).all()


def test_padded_rows_carry_numbers(tmp_path):
    source = parquet(tmp_path, input_ids=DOCUMENTS, label=list(range(300)))
    (batch,) = epoch(source, tw.Tokens(90, pack=None), 300, fields=["label"])
    assert batch["label"].tolist() == batch.index.tolist()
    with pytest.raises(ValueError, match=r"\"label\".*not packed"):
        epoch(source, tw.Tokens(90), fields=["label"])


def test_best_fit_wastes_little_on_log_normal_lengths(tmp_path):
    lengths = np.random.default_rng(0).lognormal(5, 1, 4000).astype(int) + 1
    folder = files.write_megatron(tmp_path, [np.ones(n) for n in lengths], "uint16")
    with cpu_loader(tw.scan(folder), 1, decode=tw.Tokens(1024, pack="fit")) as loader:
        assert lengths.sum() / (1024 * len(loader)) > 0.99


@pytest.mark.parametrize("pack", ["concat", "fit"])
def test_the_rows_of_one_huge_document_are_shuffled(tmp_path, pack):
    np.save(tmp_path / "tokens.npy", np.arange(1, 100_001, dtype="uint32"))
    tokens = tokens_of(epoch(tw.scan(tmp_path), tw.Tokens(100, pack=pack), 100))
    assert sorted(tokens) == list(range(1, 100_001))
    assert abs(np.corrcoef(tokens, range(100_000))[0, 1]) < 0.2


def test_views_of_a_source(tmp_path):
    chosen = [250, 3, 120, 7, 299]
    source = parquet(tmp_path, input_ids=DOCUMENTS)
    expected = [token for i in chosen for token in DOCUMENTS[i]]
    assert tokens_of(epoch(source.select(chosen), tw.Tokens(16), shuffle=False)) == expected
    assert sorted(tokens_of(epoch(source.select(chosen), tw.Tokens(16)))) == sorted(expected)
    parts = [tokens_of(epoch(part, tw.Tokens(16))) for part in source.split([0.9, 0.1])]
    assert sorted(parts[0] + parts[1]) == ALL
    assert sorted(tokens_of(epoch(tmp_path, {"input_ids": tw.Tokens(16)}))) == ALL


@pytest.mark.parametrize("name", ["mask", "labels"])
@pytest.mark.parametrize("prepared", [False, True])
def test_a_field_masks_the_loss(tmp_path, name, prepared):
    mark = (lambda t: t % 3 > 0) if name == "mask" else (lambda t: t if t % 3 else -100)
    masks = [[mark(token) for token in document] for document in DOCUMENTS]
    source = parquet(tmp_path / "in", input_ids=DOCUMENTS, **{name: masks})
    decode = tw.Tokens(32, mask=name)
    if prepared:
        source, decode = tw.prepare(source, tmp_path / "out", decode=decode), tw.Tokens(32)
    for batch in epoch(source, decode):
        ids = batch["input_ids"]
        assert (batch["labels"] == np.where(ids % 3 * batch["position_ids"], ids, -100)).all()


# ---- Tokenizers ----


@pytest.mark.parametrize("given", ["object", "ready", "file", "folder", "function"])
def test_text_gets_the_ids_of_the_bare_tokenizer(tmp_path, given):
    def ready(**settings):
        made = Tokenizer.from_str(json.dumps(files.tokenizer_json() | settings))
        return made.compile() if hasattr(made, "compile") else made

    cut = {"max_length": 4, "stride": 0, "strategy": "LongestFirst", "direction": "Right"}
    saved = json.dumps(files.tokenizer_json() | {"truncation": cut}).encode()
    settings = {"model/tokenizer_config.json": b'{"eos_token": "<stop>"}'}
    write_tree(tmp_path, settings | {"model/tokenizer.json": saved, "alone.json": saved})
    tokenizer, truncating = ready(), ready(truncation=cut)
    options, end, pad = {
        "object": ({"tokenizer": Tokenizer.from_str(saved.decode())}, 2, 1),
        "ready": ({"tokenizer": truncating, "pad_token": 3}, 2, 3),
        "file": ({"tokenizer": tmp_path / "alone.json"}, 2, 1),
        "folder": ({"tokenizer": str(tmp_path / "model")}, 3, 1),
        "function": ({"tokenizer": tokenizer.encode, "end_token": 3}, 3, 0),
    }[given]
    source = parquet(tmp_path / "in", text=TEXTS)
    batches = epoch(source, tw.Tokens(50, **options), shuffle=False)
    expected = [token for text in TEXTS for token in [*tokenizer.encode(text).ids, end]]
    rows = np.concatenate([batch["input_ids"] for batch in batches])
    assert rows.ravel().tolist() == expected + [pad] * (-len(expected) % 50)


def test_text_is_tokenised_on_other_threads_from_any_format(tmp_path):
    threads = set()

    def tokenize(text):
        threads.add(threading.get_ident())
        return np.array(split_numbers(text))

    (tmp_path / "0.tar").write_bytes(tar_of((f"{i}.txt", b"%d 70000" % i) for i in range(1, 9)))
    decode = tw.Tokens(6, tokenizer=tokenize, end_token=9)
    with cpu_loader(tw.scan(tmp_path / "0.tar"), 2, decode=decode) as loader:
        threads.clear()
        assert sorted(tokens_of(loader)) == [*range(1, 9), *[9] * 8, *[70000] * 8]
    assert threads and threading.get_ident() not in threads


def test_a_missing_end_token_is_reported(tmp_path):
    with pytest.warns(RuntimeWarning, match="end_token"):
        epoch(parquet(tmp_path, text=["1 2"]), tw.Tokens(4, tokenizer=split_numbers))


def test_a_program_ends_while_text_is_tokenised(tmp_path):
    parquet(tmp_path, text=files.as_text(numbered(3000)))
    code = """
import gc, sys, time, tensorwell as tw
def slow(text):
    gc.collect(0)
    return [int(word) for word in text.split()]
def start():
    decode = tw.Tokens(64, tokenizer=slow, end_token=False)
    loader = tw.Loader(sys.argv[1], 2, device="cpu", framework="numpy", decode=decode)
    loader.cycle = loader
    next(iter(loader))
    return loader
start()
time.sleep(0.1)
kept = start()
print("done")
"""
    assert python(code, tmp_path) == "done\n"


# ---- Bad input ----


@pytest.mark.parametrize("kind", ["megatron", "parquet", "text"])
@pytest.mark.parametrize("bad", [50_000, -1])
def test_an_id_outside_the_vocabulary_names_its_document(tmp_path, kind, bad):
    source, options = source_of(kind, tmp_path / "in", [[1, 2], [3, 4, 5], [6, bad, 7]])
    with pytest.raises(tw.Error, match=rf"in/.*row [23]\b.*{bad}"):
        epoch(source, tw.Tokens(4, vocab_size=100, **options))
    with pytest.raises(tw.Error, match=rf"in/.*row [23]\b.*{bad}"):
        tw.prepare(source, tmp_path / "out", decode=tw.Tokens(4, vocab_size=100, **options))


@pytest.mark.parametrize("pack", ["concat", "fit", None])
@pytest.mark.parametrize(("bad", "cause"), [(b"4 \xff", "UTF-8"), (None, "null"), (b"x", "int")])
def test_a_bad_text_is_named_or_skipped(tmp_path, pack, bad, cause):
    source = parquet(tmp_path, text=pa.array([b"1 2", b"3", bad, b"5"], pa.binary()))
    options = {"tokenizer": split_numbers, "end_token": False, "pack": pack}
    with pytest.raises(tw.Error, match=rf"0\.parquet.*row [23]\b.*{cause}"):
        epoch(source, tw.Tokens(4, **options))
    with cpu_loader(source, 4, decode=tw.Tokens(4, on_error="skip", **options)) as loader:
        assert sorted(tokens_of(loader)) == [1, 2, 3, 5] and loader.stats()["skipped"] == 1


def test_null_ids_are_named_or_skipped(tmp_path):
    source = parquet(tmp_path, input_ids=[[1], None, [2]])
    with pytest.raises(tw.Error, match=r"row [12]\b.*null"):
        epoch(source, tw.Tokens(4))
    for _ in "measured", "kept":
        with cpu_loader(source, 4, decode=tw.Tokens(4, on_error="skip")) as loader:
            assert sorted(tokens_of(loader)) == [1, 2] and loader.stats()["skipped"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"field": "body"}, r'no field "body".*"input_ids", "text"'),
        ({"field": "text"}, "needs a tokenizer"),
        ({"field": "scores"}, "whole numbers"),
        ({"field": "none"}, "empty"),
        ({"mask": "short"}, "2 tokens, but its mask has 1"),
        ({"mask": "other"}, "expected 0 or 1"),
        ({"mask": "assistant"}, 'no field "assistant"'),
        ({"mask": "short", "tokenizer": split_numbers, "end_token": 1}, "needs given tokens"),
        ({"tokenizer": 7}, "expected a model's name"),
        ({"tokenizer": "./nowhere/tokenizer.json"}, "no tokenizer at"),
        ({"pad_token": 9, "vocab_size": 9}, "pad token is 9"),
        ({"pack": "best"}, "pack is 'best'"),
        ({"length": 0}, "length is 0"),
        ({"length": 2**30}, "a row may have"),
    ],
)
def test_a_mistake_is_named(tmp_path, options, message):
    none = pa.array([[]], pa.list_(pa.int32()))
    source = parquet(
        tmp_path,
        input_ids=[[5, 6]],
        text=["1"],
        scores=[[0.5]],
        short=[[1]],
        other=[[1, 2]],
        none=none,
    )
    with pytest.raises(tw.Error, match=message):
        epoch(source, tw.Tokens(**{"length": 4} | options))


def test_a_stream_of_empty_texts_does_not_hang(tmp_path):
    decode = tw.Tokens(4, tokenizer=split_numbers, end_token=False)
    with pytest.raises(ValueError, match="no tokens"):
        epoch(parquet(tmp_path, text=[""] * 9), decode, rank=0, world_size=2)


def test_damaged_tokens_in_the_store_are_not_delivered(tmp_path, store):
    documents = numbered(3000)
    store.run("import", files.write_megatron(tmp_path / "in", documents), "tw://b/")
    with cpu_loader(tw.scan("tw://b/", store=store.folder), 64, decode=tw.Tokens(64)) as loader:
        assert len(set(tokens_of(loader))) == sum(map(len, documents))
        store.flip_bit(np.arange(40_000, 40_008, dtype="int32").tobytes())
        with pytest.raises(tw.Error, match=r"data\.bin.*checksum"):
            tokens_of(loader)
