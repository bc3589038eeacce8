"""A shared store on Cloudflare R2 and Google Cloud Storage, as mocks on loopback."""

import hashlib
import hmac
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from urllib.parse import unquote, urlsplit

import pytest
from cluster import Node
from proxy import Reply, refusal
from serving import KEY
from support import cpu_loader, write_tree

ADDRESS = "s3://data/store"


class Bucket:
    """The little of S3 that a shared store needs. What a test puts into `objects` is very old."""

    def __init__(self):
        self.objects, self.modified, self.lock = {}, {}, threading.Lock()

    def __call__(self, request):
        key = unquote(urlsplit(request.path).path).removeprefix("/data").removeprefix("/")
        with self.lock:
            if request.command != "GET":
                return self.change(request, key)
            return self.get(request, key) if key else self.list(request.query()["prefix"])

    def only_new(self, request):
        return request.headers["If-None-Match"] == "*"

    def change(self, request, key):
        if request.command == "DELETE":
            found = self.objects.pop(key, None) is not None
            return Reply(204) if found else refusal(404, "NoSuchKey")
        if self.only_new(request) and key in self.objects:
            return refusal(412, "PreconditionFailed")
        self.objects[key] = request.body
        self.modified[key] = time.strftime("%FT%TZ", time.gmtime())
        return Reply(200, headers={"ETag": '"any"'})

    def get(self, request, key):
        if key not in self.objects:
            return refusal(404, "NoSuchKey")
        data, headers = self.objects[key], {"ETag": '"any"'}
        if "Range" not in request.headers:
            return Reply(200, data, headers)
        first, last = map(int, re.findall(r"\d+", request.headers["Range"]))
        if first >= len(data):
            return refusal(416, "InvalidRange")
        headers["Content-Range"] = f"bytes {first}-{min(last, len(data) - 1)}/{len(data)}"
        return Reply(206, data[first : last + 1], headers)

    def list(self, prefix):
        rows = "".join(
            f"<Contents><Key>{key}</Key><Size>{len(data)}</Size><LastModified>"
            f"{self.modified.get(key, '2020-01-01T00:00:00Z')}</LastModified></Contents>"
            for key, data in sorted(self.objects.items())
            if key.startswith(prefix)
        )
        document = f"<ListBucketResult>{rows}</ListBucketResult>".encode()
        return Reply(200, document, {"Date": formatdate(usegmt=True)})


class R2(Bucket):
    """One write a second to a key. To be strict, a delete or a failed condition counts as one."""

    def __init__(self):
        super().__init__()
        self.written_at, self.refused = {}, []

    def change(self, request, key):
        if time.monotonic() < self.written_at.get(key, -1) + 1:
            self.refused.append(key)
            return refusal(429, "TooManyRequests")
        self.written_at[key] = time.monotonic()
        return super().change(request, key)


class Google(Bucket):
    """Writes ignore If-None-Match, and a request may not have both x-amz- and x-goog- headers."""

    def __init__(self, headers):
        super().__init__()
        self.headers = headers

    def __call__(self, request):
        families = {name.lower().split("-")[1] for name in request.headers if name[:2] == "x-"}
        if len(families) > 1:
            reply = refusal(400, "ExcessHeaderValues")
        elif "goog" in families and request.headers["Authorization"] != self.signed(request):
            reply = refusal(403, "SignatureDoesNotMatch")
        else:
            reply = super().__call__(request)
        reply.headers |= self.headers
        return reply

    def only_new(self, request):
        return request.headers["x-goog-if-generation-match"] == "0"

    def signed(self, request):
        names = ["host", *sorted(name for name in request.headers if name.startswith("x-goog-"))]
        lines = [f"{name}:{request.headers[name]}" for name in names]
        body = hashlib.sha256(request.body).hexdigest()
        canonical = "\n".join(
            [request.command, request.path, "", *lines, "", ";".join(names), body]
        )
        date = request.headers["x-goog-date"]
        scope = f"{date[:8]}/us-east-1/storage/goog4_request"
        text = (
            f"GOOG4-HMAC-SHA256\n{date}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
        )
        key = f"GOOG4{KEY['secret_key']}".encode()
        for part in *scope.split("/"), text:
            key = hmac.digest(key, part.encode(), "sha256")
        return (
            f"GOOG4-HMAC-SHA256 Credential={KEY['access_key']}/{scope}, "
            f"SignedHeaders={';'.join(names)}, Signature={key.hex()}"
        )


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY["access_key"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", KEY["secret_key"])


def write_at_once(bucket, tmp_path, names):
    """A node for each name starts, and imports one object."""

    def write(name):
        folder = write_tree(tmp_path / f"in-{name}", {name: name.encode()})
        Node(ADDRESS, tmp_path / name).run("import", folder, "tw://b/")

    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(write, names))
    assert not any("readers/" in key for key in bucket.objects)


def stored(tmp_path):
    return Node(ADDRESS, tmp_path / "reader").contents("tw://b/")


def test_nodes_start_together_on_r2(proxy, tmp_path):
    bucket = R2()
    proxy(answer=bucket)
    for names in "abcdef", "ghijkl":
        bucket.refused.clear()
        write_at_once(bucket, tmp_path, names)
        assert 0 < bucket.refused.count("store/tensorwell.json") <= len(names)
    assert stored(tmp_path) == {name: name.encode() for name in "abcdefghijkl"}


@pytest.mark.parametrize(
    "headers",
    [{"Server": "UploadServer", "X-GUploader-UploadID": "1"}, {}],
    ids=["known", "hidden"],
)
def test_nodes_start_together_on_googles_storage(proxy, tmp_path, headers):
    bucket = Google(headers)
    proxy(answer=bucket)
    write_at_once(bucket, tmp_path, "abcd")
    write_at_once(bucket, tmp_path, "ef")
    assert stored(tmp_path) == {name: name.encode() for name in "abcdef"}


def test_a_throttled_probe_is_no_proof(proxy, tmp_path):
    bucket = R2()
    sound = Bucket()
    proxy(answer=sound)
    write_at_once(sound, tmp_path, "a")
    bucket.objects, bucket.only_new = dict(sound.objects), lambda request: False
    bucket.written_at["store/tensorwell.json"] = float("inf")
    proxy(answer=bucket)
    done = Node(ADDRESS, tmp_path / "b").run("rm", "tw://b/a", status=1)
    assert "ignores `If-None-Match: *`" in done.stderr and bucket.objects == sound.objects


def test_a_probe_that_a_killed_node_left_is_no_obstacle(proxy, tmp_path):
    bucket = Bucket()
    bucket.objects[f"store/readers/{'0' * 32}/condition"] = b""
    proxy(answer=bucket)
    node = Node(ADDRESS, tmp_path / "node")
    node.run("import", write_tree(tmp_path / "in", {"a": b"a"}), "tw://b/")
    node.run("compact")
    assert not any("readers/" in key for key in bucket.objects)


@pytest.mark.parametrize(
    ("reply", "words"),
    [(refusal(404, "NoSuchBucket"), "no such bucket"), (Reply(200, b"Blocked"), "not confirm")],
)
def test_a_delete_that_did_not_happen_is_a_failure(proxy, tmp_path, monkeypatch, reply, words):
    bucket = Bucket()
    proxy(answer=bucket)
    write_at_once(bucket, tmp_path, "a")
    bucket.objects[f"store/readers/{'0' * 32}"] = b""
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    proxy(answer=lambda request: reply if request.command == "DELETE" else bucket(request))
    assert words in Node(ADDRESS, tmp_path / "a").run("compact", status=1).stderr


def test_a_listing_goes_on_while_it_has_a_token_and_needs_each_size(proxy):
    pages = {
        None: "<Contents><Key>a</Key><Size>1</Size></Contents>"
        "<NextContinuationToken>more</NextContinuationToken>",
        "more": "<Contents><Key>b</Key><Size>1</Size></Contents>",
    }

    def answer(request):
        if request.reads:
            return Reply(200, b"x")
        page = pages[request.query().get("continuation-token")]
        return Reply(200, f"<ListBucketResult>{page}</ListBucketResult>".encode())

    proxy(answer=answer)
    assert sum(map(len, cpu_loader("s3://data/"))) == 2
    pages["more"] = "<Contents><Key>b</Key></Contents>"
    with pytest.raises(OSError, match="other than an S3 listing"):
        cpu_loader("s3://data/")
