import random
import ssl
import time

import numpy as np
import pytest
import safetensors.numpy
from hub import Site, send_file
from proxy import Reply
from support import cpu_loader, samples_of

import tensorwell as tw

FILES = {f"d/part-{n:03}.bin": random.Random(n).randbytes(n * 700) for n in range(12)}
WEIGHTS = {name: np.random.default_rng(0).random(2**20) for name in "ab"}


@pytest.fixture
def site():
    started = Site(FILES | {"model.safetensors": safetensors.numpy.save(WEIGHTS)})
    yield started
    started.close()


def contents(url, **options):
    return [data for b in cpu_loader(url, shuffle=False, **options) for data in samples_of(b)]


def test_braces_name_the_files_and_the_query_goes_with_each(site):
    query = "?sig=a%2Fb+c&x=[1]*"
    assert contents(f"{site.url}/d/part-{{000..011}}.bin{query}#top") == list(FILES.values())
    assert all(path.endswith(f".bin{query}") for _, path, *_ in site.log)
    assert contents(f"{site.url}/d/part-00{{2,1}}.bin") == list(FILES.values())[1:3]
    site.files["a b é.bin"] = b"typed"
    assert contents(f"{site.url}/a b é.bin") == contents(f"{site.url}/a%20b%20é.bin") == [b"typed"]


@pytest.mark.parametrize(
    ("path", "kind", "words"),
    [
        ("d/part-{010..012}.bin?sig=secret", FileNotFoundError, r"part-012\.bin: no such file"),
        ("d/", ValueError, "cannot be listed"),
        ("d/*.bin", ValueError, "cannot be listed"),
        ("d/{0..99999999999}.bin", ValueError, "at most 1000000 names"),
        ("get?part={0..3}", ValueError, "braces only in its path"),
    ],
)
def test_what_is_wrong_with_an_address_is_named(site, path, kind, words):
    with pytest.raises(kind, match=words) as raised:
        contents(f"{site.url}/{path}")
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(200, b"<!doctype html>Sign in", {"content-type": "text/html"}), "a web page"),
        (Reply(302, headers={"location": "/again"}), "redirects over 20 times"),
        (Reply(302, headers={"location": "ftp://127.0.0.1:1/a"}), "not http"),
        (Reply(403), "denies access"),
    ],
)
def test_a_reply_that_is_not_the_file_is_an_error(site, reply, words):
    site.intercept = lambda request: reply
    with pytest.raises(tw.Error, match=words):
        contents(f"{site.url}/d/part-001.bin")


def test_only_the_wanted_range_is_fetched(site):
    stats = {}
    loaded = tw.load(f"{site.url}/model.safetensors", "cpu", "b", "numpy", stats=stats)
    assert np.array_equal(loaded["b"], WEIGHTS["b"])
    assert stats["s3"]["bytes"] < 1.1 * WEIGHTS["b"].nbytes


@pytest.mark.parametrize("size", [100, 2**20])
def test_a_server_that_ignores_ranges_sends_a_large_file_once(site, size):
    weights = {name: np.arange(size) + n for n, name in enumerate("abc")}
    reply = Reply(200, safetensors.numpy.save(weights))
    site.intercept = lambda request: reply
    loaded = tw.load(f"{site.url}/model.safetensors", "cpu", ["b", "c"], "numpy")
    assert all(np.array_equal(loaded[name], weights[name]) for name in "bc")
    assert size == 100 or len(site.log) == 2


@pytest.mark.parametrize("header", ["etag", "last-modified", "size"])
def test_a_file_that_changes_is_an_error(site, header):
    data, version = b"old", "Mon, 01 Jan 2024 00:00:00 GMT"
    site.intercept = lambda request: send_file(request, data, {header: version})
    dataset = tw.Dataset(f"{site.url}/a.bin")
    dataset[0]
    data, version = b"newer" if header == "size" else b"new", "Tue, 02 Jan 2024 00:00:00 GMT"
    with pytest.raises(OSError, match=r"a\.bin: the object has changed"):
        dataset[0]


def test_a_file_with_no_version_is_not_cached(site, tmp_path):
    for data in b"old", b"new":
        site.intercept = lambda request, data=data: send_file(request, data, {})
        assert contents(f"{site.url}/a.bin", cache_dir=tmp_path) == [data]


def test_an_outage_is_waited_out_and_a_cut_reply_goes_on(site):
    loader = cpu_loader(f"{site.url}/d/part-{{001..011}}.bin", shuffle=False)
    ends, cut = time.monotonic() + 0.8, set()

    def misbehave(request):
        if time.monotonic() < ends:
            return Reply(502)
        reply = site.serve(request)
        reply.fault = "" if request.path in cut else "cut"
        cut.add(request.path)
        return reply

    site.intercept = misbehave
    assert [data for b in loader for data in samples_of(b)] == list(FILES.values())[1:]


def test_https_checks_the_certificate_and_never_falls_back_to_http(site, tls, monkeypatch):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tls.cert, tls.key)
    secure = Site(FILES)
    secure.finish_request = lambda connection, peer: secure.RequestHandlerClass(
        context.wrap_socket(connection, server_side=True), peer, secure
    )
    secure.handle_error = lambda *given: None
    url = f"{secure.url.replace('http', 'https')}/d/part-003.bin"
    try:
        with pytest.raises(OSError, match=r"cannot trust the certificate.*SSL_CERT_FILE"):
            contents(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(tls.cert))
        assert contents(url) == [FILES["d/part-003.bin"]]
        moved = Reply(302, headers={"location": f"{site.url}/d/part-003.bin"})
        secure.intercept = lambda request: moved
        with pytest.raises(OSError, match="not https://"):
            contents(url)
    finally:
        secure.close()


def test_a_range_names_shards_at_any_address(anywhere):
    open_at = anywhere({f"s-{n:04}.bin": bytes([n % 256]) for n in range(1500)})
    assert sum(map(len, open_at(at="s-{0002..1400}.bin"))) == 1399
    assert sum(map(len, open_at(at="s-0{000..002}*"))) == 3
    with pytest.raises(FileNotFoundError, match=r"s-1500\.bin is missing"):
        open_at(at="s-{1498..1501}.bin")
