"""Rows of tokens, mixes and fine checksums on a real GPU, which must give what the CPU gives."""

import itertools

import numpy as np
import pytest
import token_files as files
from image_files import encode, scene
from support import write_tree
from token_files import numbered, parquet, source_of, split_numbers

import tensorwell as tw

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

DOCUMENTS = numbered(1500, longest=300)


def plain(value):
    return [plain(part) for part in value] if isinstance(value, tuple) else value.tolist()


def check_against_cpu(source, batch_size, count=6, **options):
    with (
        tw.Loader(source, batch_size, **options) as on_gpu,
        tw.Loader(source, batch_size, device="cpu", **options) as on_cpu,
    ):
        pairs = list(itertools.islice(zip(on_gpu, on_cpu, strict=True), count))
    for ours, theirs in pairs:
        assert ours.data.is_cuda and ours.keys == theirs.keys
        assert ours.index.tolist() == theirs.index.tolist()
        assert theirs.source is None or ours.source.tolist() == theirs.source.tolist()
        for name, value in theirs.to_dict().items():
            assert ours[name] == value if type(value) is int else plain(ours[name]) == plain(value)


@pytest.mark.parametrize("pack", ["concat", "fit", None])
def test_a_mix_of_tokens_in_place_and_from_the_host(tmp_path, store, pack):
    short = [[token % 65_536 for token in document] for document in DOCUMENTS]
    store.run("import", files.write_megatron(tmp_path / "short", short, "uint16"), "tw://b/")
    kinds = "megatron", "parquet", "zstd"
    sources = {kind: source_of(kind, tmp_path / kind, DOCUMENTS)[0] for kind in kinds}
    mixed = tw.mix(sources | {"stored": tw.scan("tw://b/", store=store.folder)})
    decode = tw.Tokens(333, pack=pack, tokenizer=split_numbers, end_token=False, pad_token=5)
    check_against_cpu(mixed, 37, decode=decode)


def test_a_mask_and_a_short_last_batch(tmp_path):
    masks = [[token % 3 > 0 for token in document] for document in DOCUMENTS[:40]]
    source = parquet(tmp_path, input_ids=DOCUMENTS[:40], mask=masks)
    check_against_cpu(source, 16, decode=tw.Tokens(100, mask="mask"))


def test_an_id_outside_the_vocabulary_is_named(tmp_path):
    source, _ = source_of("megatron", tmp_path / "in", [[1, 2], [3, 777, 5]])
    with pytest.raises(tw.Error, match="has the id 777"):
        list(tw.Loader(source, 2, decode=tw.Tokens(4, vocab_size=100)))


def test_plain_rows_verify_little_more_than_themselves(store):
    tokens = np.random.default_rng(0).integers(0, 2**15, (2000, 2049), "int16")
    store.put({"tw://b/rows.bin": tokens.tobytes()})
    with tw.Loader("tw://b/", 100, store=store.folder, decode=tw.Arrays("int16", 2049)) as loader:
        for batch in loader:
            assert (batch.data.cpu().numpy() == tokens[batch.index.tolist()]).all()
        before = loader.stats()["paths"]["mapped"]
        assert sum(map(len, loader)) == 2000
        assert tokens.nbytes < loader.stats()["paths"]["mapped"] - before < 1.3 * tokens.nbytes
        store.flip_bit(tokens[1000].tobytes(), 2000)
        with pytest.raises(tw.Error, match="checksum"):
            list(loader)


def test_a_mix_of_samples(tmp_path):
    tables = {
        name: parquet(
            tmp_path / name, n=[*range(count)], text=["ab" * (n % 7) for n in range(count)]
        )
        for name, count in (("a", 300), ("b", 41))
    }
    check_against_cpu(tw.mix(tables, {"a": 2, "b": 1}), 50)
    for name in "cd":
        write_tree(tmp_path / name, {f"{name}/{i}.jpg": encode(scene(i, 90, 70)) for i in range(5)})
    mixed = tw.mix({name: tmp_path / name for name in "cd"})
    with tw.Loader(mixed, 8, decode=tw.Images(32, train=False, dtype="uint8")) as loader:
        batch = next(iter(loader))
    assert batch.labels.tolist() == batch.source.tolist() == [0, 1] * 4
    (alone,) = tw.Loader(tmp_path / "c", shuffle=False, decode=tw.Images(32, False, dtype="uint8"))
    assert torch.equal(batch.data, alone.data[batch.index])
