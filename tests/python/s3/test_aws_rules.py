"""AWS's own rules, and replies that only look like success. Every service is a mock on loopback."""

import base64
import hashlib
import random
import uuid

import numpy as np
import pytest
from cluster import Node
from models import facts, load
from proxy import Reply, refusal
from serving import Server
from support import SANITIZED, UNPRIVILEGED, Store, cpu_loader, python, samples_of, varied_files
from test_credentials import KEYS, aws, sts  # noqa: F401

import tensorwell as tw

SMALL = {"w": np.arange(9)}
LARGE = {"w": np.frombuffer(random.Random(0).randbytes(17 * 2**20), "uint8")}
PAGE = Reply(200, b"<!DOCTYPE html>\n<html><body>Sign in to the network</body></html>")
ROLE = f"[profile user]\n{KEYS}[default]\nrole_arn = any\nsource_profile = user\n"


def as_aws(request, server):
    reply = request.forward(server.port)
    reply.headers["server"] = "AmazonS3"
    reply.headers.pop("x-tensorwell-batch", None)
    return reply


def completes(request):
    return request.command == "POST" and "uploadId" in request.path


def sts_error(status, code):
    error = f"<Error><Type>Sender</Type><Code>{code}</Code></Error>"
    return Reply(status, f"<ErrorResponse>{error}</ErrorResponse>".encode())


@pytest.mark.parametrize(
    "failure",
    [
        sts_error(400, "Throttling"),
        sts_error(400, "IDPCommunicationError"),
        sts_error(200, "InternalFailure"),
        Reply(200, b"<AssumeRoleResponse><AssumeRoleResult><Cred"),
    ],
)
def test_sts_is_asked_again(aws, served, proxy, failure):  # noqa: F811
    service = proxy(answer=lambda request: failure if len(service.log) < 3 else sts(request))
    aws(ROLE, ENDPOINT_URL_STS=service.url, ENDPOINT_URL=served.server.url)
    assert len(service.log) == 3


def test_a_refusal_by_sts_is_final_and_no_request_goes_unsigned(aws, served, proxy):  # noqa: F811
    service, bucket = proxy(answer=lambda r: sts_error(403, "AccessDenied")), proxy(served.server)
    assert "AccessDenied" in aws(ROLE, ENDPOINT_URL_STS=service.url, status=1)
    assert (len(service.log), bucket.log) == (1, [])


def test_a_failing_metadata_service_is_not_an_instance_without_a_role(aws, served, proxy):  # noqa: F811
    service = proxy(answer=lambda r: Reply(200, b"token") if r.command == "PUT" else Reply(401))
    bucket = proxy(served.server)
    variables = {"EC2_METADATA_SERVICE_ENDPOINT": service.url, "EC2_METADATA_DISABLED": "false"}
    assert "the metadata service is failing" in aws(status=1, MAX_ATTEMPTS=1, **variables)
    assert bucket.log == []


@pytest.mark.parametrize("fault", ["Is a directory", "Permission denied"])
def test_a_file_of_settings_that_cannot_be_read_is_skipped(served, tmp_path, monkeypatch, fault):
    path = tmp_path / "credentials"
    if fault == "Is a directory":
        path.mkdir()
    else:
        path.touch(0)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(path))
    monkeypatch.setenv("AWS_CONFIG_FILE", f"~/{uuid.uuid4().hex}")
    monkeypatch.delenv("HOME", raising=False)

    def ls(status):
        store = Store(tmp_path, SANITIZED)
        return store.run("ls", "--folders", served.url, status=status, wrapper=UNPRIVILEGED)

    assert ls(0).stdout
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert f"cannot read {path}: {fault}" in ls(1).stderr
    monkeypatch.setenv("AWS_PROFILE", "team")
    assert f"cannot read {path}: {fault}" in ls(2).stderr


@pytest.mark.parametrize(
    "failure",
    [refusal(200, "NewKindOfError"), refusal(200, "AccessDenied"), PAGE],
    ids=["unknown", "known", "page"],
)
def test_any_error_inside_a_200_is_tried_again(served, proxy, failure):
    seen = set()

    def answer(request):
        first = (request.command, request.path) not in seen
        seen.add((request.command, request.path))
        reads_bytes = "If-Match" in request.headers
        return failure if first and not reads_bytes else as_aws(request, served.server)

    proxy(answer=answer)
    for name, tensors in ("small", SMALL), ("large", LARGE):
        tw.save(tensors, f"s3://data/late/{name}")
        assert facts(load(f"s3://data/late/{name}")) == facts(tensors)


def test_a_completion_that_breaks_off_is_tried_again(served, proxy):
    failures = [Reply(200, b"  \n"), Reply(200, b"<CompleteMultipartUploadResult><ETag>")]
    proxy(
        answer=lambda r: failures.pop() if completes(r) and failures else as_aws(r, served.server)
    )
    tw.save(LARGE, "s3://data/late/broken")
    assert facts(load("s3://data/late/broken")) == facts(LARGE) and not failures


@pytest.mark.parametrize("reply", [PAGE, refusal(404, "NoSuchKey"), Reply(404), Reply(200)])
def test_a_reply_that_is_no_listing_is_not_an_empty_prefix(served, proxy, reply):
    proxy(answer=lambda request: reply)
    with pytest.raises(OSError, match=r"HTTP 404|other than an S3") as failure:
        cpu_loader(served.url)
    assert not isinstance(failure.value, FileNotFoundError)


def test_object_lock_gets_its_checksum(served, proxy, tmp_path):
    def answer(request):
        md5 = request.headers["Content-MD5"]
        if md5:
            assert md5 == base64.b64encode(hashlib.md5(request.body).digest()).decode()
        elif request.command == "PUT" and "x-amz-checksum-crc32c" not in request.headers:
            what = "Part" if "partNumber" in request.path else "Object"
            words = (
                f"Content-MD5 OR x-amz-checksum- HTTP header is required for Put {what} requests"
            )
            return refusal(400, "InvalidRequest", f"<Message>{words}</Message>")
        return as_aws(request, served.server)

    log = proxy(answer=answer).log
    for name, tensors in ("large", LARGE), ("small", SMALL):
        log.clear()
        tw.save(tensors, f"s3://data/locked/{name}")
        assert facts(load(f"s3://data/locked/{name}")) == facts(tensors)
    assert [method for method, *_ in log].count("PUT") == 1
    files = {"tw://b/empty": b"", "tw://b/small": b"small"}
    Node("s3://data/locked/store", tmp_path / "writer").put(files)
    read = Node("s3://data/locked/store", tmp_path / "reader").contents("tw://b/")
    assert read == {"empty": b"", "small": b"small"}


@pytest.mark.parametrize("completed", [True, False])
def test_an_encrypted_upload_whose_reply_is_lost(served, proxy, completed):
    """With SSE-KMS, an ETag says nothing of the bytes. The old object has the same size."""
    url, old = "s3://data/encrypted/model", {"w": LARGE["w"] ^ 1}
    tw.save(old, url)
    done = []

    def answer(request):
        if completes(request):
            if done or not completed:
                return refusal(404, "NoSuchUpload")
            done.append(as_aws(request, served.server))
            return Reply(200, done[0].body, fault="cut")
        reply = as_aws(request, served.server)
        if request.command == "GET":
            reply.headers["etag"] = f'"{uuid.uuid4().hex}-4"'
            reply.headers["x-amz-server-side-encryption"] = "aws:kms"
        return reply

    proxy(answer=answer)
    if completed:
        tw.save(LARGE, url)
    else:
        with pytest.raises(OSError, match="dropped the upload"):
            tw.save(LARGE, url)
    proxy(served.server)
    assert facts(load(url)) == facts(LARGE if completed else old)


def test_import_takes_an_etag_for_a_version_and_not_for_an_md5(served, proxy, store):
    tag, held = "0" * 32, {"a": b"one"}

    def answer(request):
        if request.reads:
            return Reply(200, held["a"], {"ETag": f'"{tag}"'})
        row = f'<Contents><Key>a</Key><Size>3</Size><ETag>"{tag}"</ETag></Contents>'
        return Reply(200, f"<ListBucketResult>{row}</ListBucketResult>".encode())

    proxy(answer=answer)
    store.run("import", "s3://data/", "tw://copy/")
    assert store.contents("tw://copy/") == held
    tag, held = hashlib.md5(b"one").hexdigest(), {"a": b"two"}
    store.run("import", "s3://data/", "tw://copy/")
    assert store.contents("tw://copy/") == held


def test_response_checksum_validation(served, proxy, monkeypatch, tmp_path):
    served.server.put("unchecked/", {"a": b"sound"})

    def answer(request):
        reply = as_aws(request, served.server)
        reply.headers = {k: v for k, v in reply.headers.items() if "checksum" not in k}
        reply.headers["x-amz-checksum-crc32"] = "AAAAAQ=="
        return reply

    def read():
        return samples_of(next(iter(cpu_loader("s3://data/unchecked/"))))

    log = proxy(answer=answer).log
    (tmp_path / "config").write_text("[default]\nresponse_checksum_validation = when_required\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    assert read() == [b"sound"]
    assert not any("x-amz-checksum-mode" in headers for _, _, headers, _ in log)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("AWS_RESPONSE_CHECKSUM_VALIDATION", "WHEN_SUPPORTED")
    with pytest.raises(tw.Error, match="do not match their checksum"):
        read()
    monkeypatch.setenv("AWS_RESPONSE_CHECKSUM_VALIDATION", "never")
    with pytest.raises(ValueError, match="expected when_supported or when_required"):
        read()


COUNT_OPENS = """
import ctypes, os, sys, tensorwell as tw
libc = ctypes.CDLL(None)
events = libc.inotify_init1(os.O_NONBLOCK)
OPENED, CLOSED = 0x20, 0x10  # Equal events in a row would be joined.
libc.inotify_add_watch(events, os.fsencode(os.environ["AWS_CA_BUNDLE"]), OPENED | CLOSED)
for _ in range(2):
    with tw.Loader("s3://data/", 10, device="cpu", framework="numpy") as loader:
        assert sum(map(len, loader)) == 60
assert len(os.read(events, 65536)) == 2 * 16
"""


def test_the_ca_bundle_is_parsed_once_and_again_when_it_changes(store, tls, monkeypatch, tmp_path):
    store.put({f"tw://data/{key}": data for key, data in varied_files(60).items()})
    bundle = tmp_path / "bundle.pem"
    bundle.write_bytes(tls.cert.read_bytes())
    monkeypatch.setenv("AWS_CA_BUNDLE", str(bundle))
    with Server(store, tls=tls) as server:
        server.export(monkeypatch)
        python(COUNT_OPENS)
        cpu_loader("s3://data/").close()
        bundle.write_text("no certificate")
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url.replace("127.0.0.1", "localhost"))
        with pytest.raises(OSError, match=f"cannot read certificates from {bundle}"):
            cpu_loader("s3://data/")
