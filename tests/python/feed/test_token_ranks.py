"""Rows of tokens on several ranks, and resuming: no token is repeated or skipped."""

import collections
import itertools
import json

import numpy as np
import pytest
import token_files as files
from support import ROOT, cpu_loader
from token_files import numbered, ranks_of, rows_of, source_of, tokens_of

import tensorwell as tw

DOCUMENTS = numbered(400)
ALL = [token for document in DOCUMENTS for token in document]
STATES = ROOT / "tests/stores/states-tokens-v1.json"


def steps(loaders, count):
    return [token for loader in loaders for token in tokens_of(itertools.islice(loader, count))]


@pytest.mark.parametrize("pack", ["concat", "fit", None])
@pytest.mark.parametrize("kind", ["megatron", "parquet"])
def test_one_state_serves_any_number_of_ranks(tmp_path, kind, pack):
    source, _ = source_of(kind, tmp_path / "in", DOCUMENTS)
    decode, state, seen = tw.Tokens(90, pack=pack), None, []
    for world_size, batch_size, count in (3, 2, 4), (3, 5, 2), (2, 3, 5), (7, 1, 3), (5, 4, None):
        loaders = ranks_of(source, decode, world_size, batch_size, state)
        taken = [list(itertools.islice(loader, count)) for loader in loaders]
        assert len({tuple(map(len, batches)) for batches in taken}) == 1
        seen += tokens_of(itertools.chain(*taken))
        state = loaders[-1].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
        assert len(json.dumps(state)) < 1000
    assert sorted(seen) == ALL and state["epoch"] == 1


def test_more_ranks_than_rows_and_dropping_the_last_batch(tmp_path):
    source, _ = source_of("parquet", tmp_path / "in", [[1, 2, 3], [4, 5, 6, 7, 8, 9]])
    batches = [list(loader) for loader in ranks_of(source, tw.Tokens(4), 5)]
    assert [batch.padding for (batch,) in batches] == [0, 0, 0, 1, 1]
    assert sorted(tokens_of(itertools.chain(*batches))) == list(range(1, 10))
    for loader in ranks_of(source, tw.Tokens(1), 2, drop_last=True):
        assert [len(batch) for batch in loader] == [3] and len(loader) == 1


@pytest.mark.parametrize("pack", ["concat", "fit"])
@pytest.mark.parametrize("kind", ["megatron", "parquet", "zstd"])
def test_the_same_ranks_go_on_with_the_same_batches(tmp_path, kind, pack):
    source, options = source_of(kind, tmp_path / "in", DOCUMENTS)
    decode = tw.Tokens(32, pack=pack, **options)
    whole = [rows_of(itertools.islice(loader, 30)) for loader in ranks_of(source, decode, 2)]
    loaders, rows = ranks_of(source, decode, 2), [[], []]
    for turn, count in enumerate([0, 7, 1, 22]):
        for rank, loader in enumerate(loaders):
            rows[rank] += rows_of(itertools.islice(loader, count))
        states = [loader.state_dict() for loader in loaders]
        loaders = ranks_of(source, decode, 2)
        for loader, own in zip(loaders, states, strict=True):
            loader.load_state_dict(own if turn % 2 else states[::-1] * 2)
    assert rows == whole


@pytest.mark.parametrize("pack", ["concat", "fit"])
@pytest.mark.parametrize("kind", ["text", "zstd"])
def test_a_stream_resumes_from_all_ranks_states(tmp_path, kind, pack):
    source, options = source_of(kind, tmp_path / "in", DOCUMENTS)
    decode, states, seen = tw.Tokens(32, pack=pack, **options), None, []
    for world_size, batch_size, count in (2, 3, 9), (5, 2, 4), (5, 1, 3), (3, 4, 6), (1, 5, None):
        loaders = ranks_of(source, decode, world_size, batch_size, states)
        seen += steps(loaders, count)
        states = [loader.state_dict() for loader in loaders]
    assert sorted(seen) == ALL


def test_a_stream_on_several_ranks_goes_on_into_new_passes(tmp_path):
    source, options = source_of("text", tmp_path / "in", DOCUMENTS)
    decode = tw.Tokens(32, **options)
    loaders = ranks_of(source, decode, 3, 8)
    seen = steps(loaders, len(ALL) * 5 // 2 // (3 * 8 * 32))
    (last,) = ranks_of(source, decode, 1, 8, [loader.state_dict() for loader in loaders])
    assert collections.Counter(seen + tokens_of(last)) == dict.fromkeys(ALL, 3)


@pytest.mark.parametrize("pack", ["concat", "fit"])
@pytest.mark.parametrize("kind", ["zstd", "parquet", "megatron"])
def test_a_source_that_is_larger_than_a_window(tmp_path, kind, pack):
    documents = numbered(3000, longest=2000 if kind != "zstd" else 1000)
    source, options = source_of(kind, tmp_path / "in", documents)
    decode, states, seen = tw.Tokens(512, pack=pack, **options), None, []
    for world_size, count in (1, 9), (2, 7), (1, None):
        loaders = ranks_of(
            source, decode, world_size, 32, states, shuffle="blocks", memory_budget=2**24
        )
        seen += [b["input_ids"].ravel() for one in loaders for b in itertools.islice(one, count)]
        states = [loader.state_dict() for loader in loaders]
    assert states[0]["sources"][""]["window_blocks"] <= 2
    assert (np.bincount(np.concatenate(seen))[1:] == 1).all()
    assert np.concatenate(seen).max() == sum(map(len, documents))


def test_a_state_that_does_not_fit_is_refused(tmp_path):
    source, options = source_of("text", tmp_path / "in", DOCUMENTS)
    loaders = ranks_of(source, tw.Tokens(32, **options), 2)
    steps(loaders, 3)
    states = [loader.state_dict() for loader in loaders]
    steps(loaders[1:], 4)
    shifted = {"tokenizer": lambda text: [n + 1 for n in files.split_numbers(text)]}
    other, _ = source_of("text", tmp_path / "other", DOCUMENTS[1:])
    for given, change, loader_options, state, message in [
        (source, shifted, {}, states, "another tokenizer"),
        (source, {"end_token": 7}, {}, states, "another tokenizer"),
        (source, {"length": 64}, {}, states, "another length: 32"),
        (source, {"pack": "fit"}, {}, states, "another pack"),
        (source, {}, {"seed": 1}, states, "another seed"),
        (other, {}, {}, states, "dataset has changed"),
        (source, {}, {}, states[0], "rank 1 of 2 is missing.*list of all ranks"),
        (source, {}, {}, [states[0], loaders[1].state_dict()], "different steps"),
        (source, {}, {}, [], "no state"),
        (source, {}, {}, cpu_loader(source).state_dict(), "not the state of a loader of tokens"),
        (source, {}, {}, states[0] | {"stages": [{}]}, "damaged"),
        (source, {}, {}, states[0] | {"version": 2}, "upgrade"),
    ]:
        decode = tw.Tokens(**{"length": 32} | options | change)
        with pytest.raises(tw.Error, match=message):
            cpu_loader(given, decode=decode, **loader_options).load_state_dict(state)


def test_a_list_of_equal_states_serves_any_loader(tmp_path):
    source, _ = source_of("parquet", tmp_path / "in", DOCUMENTS)
    first, second = (cpu_loader(source, 150) for _ in range(2))
    before = first.state_dict()
    next(iter(first))
    second.load_state_dict([first.state_dict()] * 2)
    assert sum(map(len, second)) == 250
    with pytest.raises(ValueError, match="different steps"):
        second.load_state_dict([before, first.state_dict()])


def test_the_states_of_the_first_version_go_on_as_they_did(tmp_path):
    """The sample's files are written by `json`, so they are the same with any version of Arrow."""
    for name, documents in ("ids", DOCUMENTS[:200]), ("text", files.as_text(DOCUMENTS[200:])):
        field = "input_ids" if name == "ids" else "text"
        files.write_lines(tmp_path / name / "0.jsonl", ({field: d} for d in documents))
    mixed = tw.mix(
        {name: tw.scan(tmp_path / name) for name in ("ids", "text")}, {"ids": 2, "text": 1}
    )
    decode = tw.Tokens(16, tokenizer=files.split_numbers, end_token=False)
    saved = json.loads(STATES.read_text())
    loaders = ranks_of(mixed, decode, 3, state=saved["states"])
    assert [rows_of(itertools.islice(loader, 2)) for loader in loaders] == saved["next_rows"]
    twice = tw.mix(dict.fromkeys("ab", tmp_path / "ids"), {"a": 2, "b": 1})
    loaders = ranks_of(twice, None, 3, state=saved["samples"])
    assert [next(iter(loader)).index.tolist() for loader in loaders] == saved["next_samples"]
