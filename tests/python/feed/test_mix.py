"""Mixes of sources: in tokens with `Tokens`, and else in samples."""

import collections
import itertools

import numpy as np
import pytest
from image_files import encode, scene
from support import cpu_loader, samples_of, write_tree
from token_files import numbered, parquet, ranks_of, rows_of, source_of, split_numbers, tokens_of

import tensorwell as tw

CODE = 1_000_000  # the first id of the source "code"
WEB_DOCUMENTS, CODE_DOCUMENTS = numbered(600, longest=20), numbered(100, longest=60, first=CODE)
WEIGHTS = {"web": 0.7, "code": 0.3}
TEXT = {"tokenizer": split_numbers, "end_token": False}


def sources(tmp_path, kinds=("parquet", "megatron")):
    return {
        "web": source_of(kinds[0], tmp_path / "web", WEB_DOCUMENTS)[0],
        "code": source_of(kinds[1], tmp_path / "code", CODE_DOCUMENTS)[0],
    }


def take(loader, count):
    return list(itertools.islice(loader, count))


def web_share(tokens):
    return np.mean(np.array(tokens) < CODE)


def spread(counts, expected):
    """How much more often the most frequent of `expected` has come than the rarest."""
    return np.ptp([counts[token] for document in expected for token in document])


@pytest.mark.parametrize("pack", ["concat", "fit", None])
@pytest.mark.parametrize("kinds", [("parquet", "megatron"), ("text", "zstd"), ("megatron", "text")])
def test_shares_count_tokens_and_sources_repeat(tmp_path, kinds, pack):
    mixed = tw.mix(sources(tmp_path, kinds), WEIGHTS)
    with cpu_loader(mixed, 16 if pack else 80, decode=tw.Tokens(64, pack=pack, **TEXT)) as loader:
        batches, stats = take(loader, 30), loader.stats()["sources"]
        with pytest.raises(TypeError, match="count steps"):
            len(loader)
    tokens = tokens_of(batches)
    assert abs(web_share(tokens) - 0.7) < 0.01
    for at in range(0, 30, 3):
        assert abs(web_share(tokens_of(batches[at : at + 3])) - 0.7) < (0.03 if pack else 0.08)
    counts = collections.Counter(tokens)
    for name, documents in ("web", WEB_DOCUMENTS), ("code", CODE_DOCUMENTS):
        own = [token for token in tokens if (token < CODE) == (name == "web")]
        size = sum(map(len, documents))
        assert spread(counts, documents) <= 2 and own[:200] != own[size : size + 200]
        assert stats[name]["tokens"] == len(own) and stats[name]["weight"] == WEIGHTS[name]
        assert stats[name]["share"] == pytest.approx(len(own) / len(tokens))
        assert len(own) / size - 0.1 < stats[name]["epochs"] < len(own) / size + 1
    for batch in batches:
        firsts = batch["input_ids"][:, 0]
        assert ((firsts >= CODE) == batch.source)[firsts > 0].all()


def test_the_ranks_hold_the_shares_together_at_each_step(tmp_path):
    loaders = ranks_of(tw.mix(sources(tmp_path), WEIGHTS), tw.Tokens(16), 10, 1)
    for step in zip(*(take(loader, 12) for loader in loaders), strict=True):
        assert sum(batch.source[0] for batch in step) == 3


@pytest.mark.parametrize("kinds", [("parquet", "megatron"), ("megatron", "text")])
def test_weights_ranks_and_sources_may_change_at_a_resume(tmp_path, kinds):
    named, decode, state, seen = sources(tmp_path, kinds), tw.Tokens(8, **TEXT), None, []
    for weights, world_size, count in [
        ({"web": 1}, 2, 10),
        (WEIGHTS, 2, 10),
        (WEIGHTS, 3, 5),
        ({"code": 3, "web": 1}, 3, 10),
        ({"web": 1, "code": 0}, 4, 10),
    ]:
        mixed = tw.mix({name: named[name] for name in weights}, weights)
        loaders = ranks_of(mixed, decode, world_size, 4, state)
        tokens = tokens_of(batch for loader in loaders for batch in take(loader, count))
        assert abs(web_share(tokens) - weights["web"] / sum(weights.values())) < 0.03
        seen += tokens
        state = [loader.state_dict() for loader in loaders]
        if "text" not in kinds:
            assert state == state[:1] * world_size
    assert len(set(seen)) == len(seen)
    for name, documents in ("web", WEB_DOCUMENTS), ("code", CODE_DOCUMENTS):
        (loader,) = ranks_of(
            tw.mix(named, dict.fromkeys(named, 0) | {name: 1}), decode, 1, 1, state
        )
        unseen = {token for document in documents for token in document} - set(seen)
        assert unseen <= set(tokens_of(take(loader, len(unseen) // 8 + 2)))
    with pytest.raises(ValueError, match=r'"code".*weight of 0'):
        ranks_of(tw.mix({"web": named["web"]}), decode, 1, 1, state)


def test_a_mix_resumes_with_the_same_batches(tmp_path):
    mixed, decode = tw.mix(sources(tmp_path, ("text", "parquet")), WEIGHTS), tw.Tokens(64, **TEXT)
    whole = [rows_of(take(loader, 50)) for loader in ranks_of(mixed, decode, 2)]
    loaders = ranks_of(mixed, decode, 2)
    rows = [rows_of(take(loader, 33)) for loader in loaders]
    loaders = ranks_of(mixed, decode, 2, state=[loader.state_dict() for loader in loaders])
    assert [r + rows_of(take(one, 17)) for r, one in zip(rows, loaders, strict=True)] == whole


@pytest.mark.parametrize(
    ("kinds", "world_size"),
    [(("parquet", "megatron"), 1), (("parquet",) * 2, 3), (("text",) * 2, 1)],
)
def test_the_first_source_to_run_out_ends_the_epoch_on_request(tmp_path, kinds, world_size):
    mixed = tw.mix(sources(tmp_path, kinds), WEIGHTS, repeat=False)
    loaders = ranks_of(mixed, tw.Tokens(16, **TEXT), world_size)
    epochs = [list(loader) for loader in loaders]
    assert "text" in kinds or {len(batches) for batches in epochs} == {len(loaders[0])}
    tokens = tokens_of(itertools.chain(*epochs))
    missing = {token for document in WEB_DOCUMENTS for token in document} - set(tokens)
    assert len(set(tokens)) == len(tokens) and len(missing) <= 32 * (world_size - 1)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"web": 1, "code": -1}, r'"code" is -1'),
        ({"web": 1, "code": float("nan")}, r'"code" is nan'),
        ({"web": 1, "code": "much"}, r'"code" is \'much\''),
        ({"web": 0, "code": 0}, "add up to 0"),
        ({"web": 1, "code": 1, "books": 1}, r'"books".*no source'),
        ({"web": 1}, r'"code" has no weight'),
    ],
)
def test_bad_weights_are_named(tmp_path, weights, message):
    with pytest.raises(ValueError, match=message):
        tw.mix(sources(tmp_path), weights)


@pytest.mark.parametrize("decode", [None, tw.Tokens(8)])
def test_an_empty_source_is_named(tmp_path, decode):
    named = sources(tmp_path, ("parquet", "parquet"))
    with pytest.raises(ValueError, match=r'"code".*(empty|no samples)'):
        cpu_loader(tw.mix(named | {"code": named["code"].select([])}, WEIGHTS), decode=decode)


# ---- In samples ----


@pytest.fixture
def tables(tmp_path):
    def table(name, numbers, **more):
        texts = [name * (n % 5) + str(n) for n in numbers]
        return parquet(
            tmp_path / name, n=numbers, text=texts, ids=[[n] * (n % 3) for n in numbers], **more
        )

    return {
        "web": table("w", list(range(500)), url=["x"] * 500),
        "code": table("c", list(range(1000, 1090))),
    }


def numbers_of(batches):
    found = []
    for batch in batches:
        numbers = batch["n"].tolist()
        texts = ["wc"[n >= 1000] * (n % 5) + str(n) for n in numbers]
        assert [text.decode() for text in samples_of(batch["text"])] == texts
        assert batch["ids"].data.tolist() == [n for n in numbers for _ in range(n % 3)]
        assert batch["ids"].offsets.tolist() == [0, *np.cumsum([n % 3 for n in numbers])]
        assert (batch.index + 1000 * batch.source).tolist() == numbers
        assert [key.partition("#")[0] for key in batch.keys] == ["0.parquet"] * len(batch)
        assert sorted(batch.to_dict()) == ["ids", "n", "text"]
        found += numbers
    return found


def test_shares_count_samples(tables):
    with cpu_loader(tw.mix(tables, WEIGHTS), 20) as loader:
        batches, stats = take(loader, 50), loader.stats()["sources"]
    assert [int(batch.source.sum()) for batch in batches] == [6] * 50
    code = [n for n in numbers_of(batches) if n >= 1000]
    assert sorted(code[:90]) == sorted(code[90:180]) == list(range(1000, 1090))
    assert code[:90] != code[90:180]
    assert stats["code"] == pytest.approx(
        {"weight": 0.3, "share": 0.3, "samples": 300, "tokens": 0, "epochs": 300 / 90}
    )


@pytest.mark.parametrize("shuffle", [True, False])
def test_samples_resume_on_any_ranks_with_any_weights(tables, shuffle):
    state, seen = None, []
    for weights, world_size, batch_size, count in [
        (WEIGHTS, 2, 7, 3),
        (WEIGHTS, 2, 7, 1),
        ({"web": 9, "code": 1}, 3, 5, 4),
        ({"web": 1, "code": 1}, 2, 3, 5),
    ]:
        loaders = ranks_of(
            tw.mix(tables, weights), None, world_size, batch_size, state, shuffle=shuffle
        )
        seen += numbers_of(batch for loader in loaders for batch in take(loader, count))
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
    for name, numbers in ("web", range(500)), ("code", range(1000, 1090)):
        mixed = tw.mix(tables, dict.fromkeys(tables, 0) | {name: 1})
        (loader,) = ranks_of(mixed, None, 1, 1, state, shuffle=shuffle)
        before = [n for n in seen if n in numbers]
        assert sorted(before + numbers_of(take(loader, len(numbers) - len(before)))) == [*numbers]


def test_samples_resume_with_the_same_batches_and_may_end(tables):
    mixed = tw.mix(tables, WEIGHTS, repeat=False)
    whole, first, second = (cpu_loader(mixed, 8, rank=1, world_size=2) for _ in range(3))
    expected = list(whole)
    assert len(expected) == len(whole) and sum(batch.source.sum() for batch in expected) == 45
    batches = take(first, 7)
    second.load_state_dict(first.state_dict())
    assert numbers_of(batches + list(second)) == numbers_of(expected) != numbers_of(whole)


def test_images_from_sources_with_other_classes(tmp_path):
    folders = {"a": ["cat", "dog"], "b": ["dog", "eel"]}
    for name, classes in folders.items():
        images = {f"{c}/{i}.jpg": encode(scene(i, 40, 30)) for c in classes for i in range(4)}
        write_tree(
            tmp_path / name, images | ({"eel/bad.jpg": b"\xff\xd8 no"} if name == "b" else {})
        )
    decode = tw.Images(16, train=False, channels_last=True, on_error="skip")
    alone = {
        (number, key): image.copy()
        for number, name in enumerate(folders)
        for batch in cpu_loader(tw.scan(tmp_path / name), decode=decode)
        for key, image in zip(batch.keys, batch.data, strict=True)
    }
    mixed = tw.mix({name: tmp_path / name for name in folders})
    with cpu_loader(mixed, 6, decode=decode) as loader:
        batches = take(loader, 6)
        assert loader.classes == ["cat", "dog", "eel"] and loader.stats()["skipped"] == 2
    assert sum(map(len, batches)) == 34
    for batch in batches:
        assert [loader.classes[n] for n in batch.labels] == [key[:3] for key in batch.keys]
        for source, key, image in zip(batch.source, batch.keys, batch.data, strict=True):
            assert (image == alone[source, key]).all()


def test_fields_of_other_types_are_named(tmp_path):
    named = {"a": parquet(tmp_path / "a", x=[1]), "b": parquet(tmp_path / "b", x=["1"])}
    with pytest.raises(ValueError, match=r'"b".*"x" is text.*int64'):
        cpu_loader(tw.mix(named))
    with pytest.raises(ValueError, match="no field in common"):
        cpu_loader(tw.mix(named | {"b": parquet(tmp_path / "c", y=[1])}))
