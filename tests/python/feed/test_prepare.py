"""tw.prepare: tokenising once, to any address, and going on after a stop."""

import shutil

import pytest
import token_files as files
from support import ROOT, cpu_loader
from token_files import numbered, parquet, split_numbers, tokens_of

import tensorwell as tw

TEXT = {"tokenizer": split_numbers, "end_token": False}
SAMPLE = ROOT / "tests/stores/prepared-v1"


def read(source, decode=None):
    with cpu_loader(source, 64, shuffle=False, decode=decode or tw.Tokens(256)) as loader:
        assert len(loader) > 0
        return tokens_of(loader)


def test_a_scan_opens_the_result_at_any_address(tmp_path, place):
    documents = numbered(200)
    source = parquet(tmp_path / "in", body=files.as_text(documents))
    decode = tw.Tokens(8, field="body", vocab_size=20_000, **TEXT)
    ready = tw.prepare(source, place, decode=decode)
    assert [ready[i]["input_ids"] for i in range(len(ready))] == documents
    assert ready.fields == {"input_ids": "list of uint16"}
    expected = [token for document in documents for token in document]
    assert read(tw.scan(place)) == read(tw.scan(place), decode) == expected


def test_a_stopped_run_goes_on(tmp_path):
    texts = [f"{i + 1} {' ' * 2000}" for i in range(2000)]
    source, seen, failing = parquet(tmp_path / "in", text=texts), [], {1800}

    def tokenize(text):
        ids = split_numbers(text)
        seen.extend(ids)
        return [1 // 0] if failing.intersection(ids) else ids

    decode = tw.Tokens(8, tokenizer=tokenize, end_token=False)
    with pytest.raises(tw.Error, match="ZeroDivisionError"):
        tw.prepare(source, tmp_path / "out", decode=decode)
    with pytest.raises(ValueError, match="has not finished"):
        len(tw.scan(tmp_path / "out", on_error="skip"))
    seen.clear()
    failing.clear()
    assert read(tw.prepare(source, tmp_path / "out", decode=decode)) == list(range(1, 2001))
    assert 0 < len(seen) < 600
    seen.clear()
    (tmp_path / "out/README.md").write_text("mine")
    assert len(tw.prepare(source, tmp_path / "out", decode=decode)) == 2000 and not seen


def test_other_work_is_not_mixed_in(tmp_path):
    source, decode = parquet(tmp_path / "in", text=["1 2", "3"]), tw.Tokens(8, **TEXT)
    ready = tw.prepare(source, tmp_path / "out", decode=decode)
    other = tw.Tokens(8, tokenizer=split_numbers, end_token=9)
    with pytest.raises(ValueError, match="another tokenizer"):
        tw.prepare(source, tmp_path / "out", decode=other)
    with pytest.raises(ValueError, match="another tokenizer"):
        read(ready, other)
    with pytest.raises(ValueError, match=r'"b".*another tokenizer'):
        read(tw.mix({"a": ready, "b": tw.prepare(source, tmp_path / "b", decode=other)}))
    with pytest.raises(ValueError, match="other data"):
        tw.prepare(source.select([1]), tmp_path / "out", decode=decode)
    with pytest.raises(ValueError, match=r"other files, such as 0\.parquet"):
        tw.prepare(source, tmp_path / "in", decode=decode)
    with pytest.raises(ValueError, match="decode is"):
        tw.prepare(source, tmp_path / "c", decode=None)


def test_bad_documents_are_left_out_on_request(tmp_path):
    source = parquet(tmp_path / "in", text=["1", None, "x", "2"])
    with pytest.warns(RuntimeWarning, match="2 samples.*left out"):
        ready = tw.prepare(source, tmp_path / "out", decode=tw.Tokens(8, on_error="skip", **TEXT))
    assert len(ready) == 2 and read(ready) == [1, 2]


def test_the_first_version_opens():
    (batch,) = cpu_loader(tw.scan(SAMPLE), shuffle=False, decode=tw.Tokens(8))
    assert batch["input_ids"].tolist() == [[1, 2, 3, 400, 5, 7, 7, 7]]
    assert batch["labels"].tolist() == [[-100, -100, 3, -100, 5, -100, -100, -100]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:-1], "truncated or damaged"),
        (lambda data: data[:50] + b"?" + data[51:], "truncated or damaged"),
        (lambda data: data[:8] + b"\2" + data[9:], "upgrade"),
        (lambda data: bytes(100), "did not write"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, change, message):
    (path,) = shutil.copytree(SAMPLE, tmp_path / "in").iterdir()
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(tw.Error, match=rf"part-0.*{message}"):
        len(tw.scan(path.parent))
