"""Signatures, keys and public buckets."""

import datetime
import json
import stat
from contextlib import contextmanager
from unittest import mock
from urllib.parse import urlsplit

import pytest
from serving import KEY, Server, keys_in, read, refused, upload_parts


@contextmanager
def clock_off_by(minutes):
    then = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(minutes=minutes)
    with (
        mock.patch("botocore.auth.get_current_datetime", return_value=then),
        mock.patch("botocore.crt.auth.get_current_datetime", return_value=then),
    ):
        yield


def presign(client, operation, expires=60, **parameters):
    url = urlsplit(client.generate_presigned_url(operation, parameters, ExpiresIn=expires))
    return f"{url.path}?{url.query}"


def test_a_wrong_key_or_none_is_refused(server, s3, bucket):
    for code, key in [
        ("SignatureDoesNotMatch", KEY | {"secret_key": "wrong"}),
        ("InvalidAccessKeyId", KEY | {"access_key": "unknown"}),
        ("AccessDenied", False),
    ]:
        client = server.client(key)
        with refused(code):
            client.list_buckets()
        with refused(code):
            client.put_object(Bucket=bucket, Key="k", Body=bytes(3_000_000))
    assert keys_in(s3, bucket) == []


def test_a_signature_covers_the_whole_request(server, s3, bucket):
    target = f"/{bucket}/k?x-id=PutObject"
    headers = server.sign("PUT", target, b"body", {"Content-Length": "4", "x-amz-meta-a": "1"})
    for code, changed in [
        ("SignatureDoesNotMatch", ("DELETE", target, headers, b"body")),
        ("SignatureDoesNotMatch", ("PUT", target.replace("/k", "/l"), headers, b"body")),
        ("SignatureDoesNotMatch", ("PUT", target + "&tagging", headers, b"body")),
        ("SignatureDoesNotMatch", ("PUT", target, headers | {"x-amz-meta-a": "2"}, b"body")),
        ("SignatureDoesNotMatch", ("PUT", target, headers | {"Host": "other"}, b"body")),
        ("AccessDenied", ("PUT", target, headers | {"x-amz-acl": "private"}, b"body")),
        ("XAmzContentSHA256Mismatch", ("PUT", target, headers, b"Body")),
    ]:
        assert server.send(*changed).code == code
    assert keys_in(s3, bucket) == []
    assert server.send("PUT", target.replace("/k", "/%6b"), headers, b"body").status == 200


@pytest.mark.parametrize(
    ("header", "code"),
    [
        ("AWS test:c2lnbmF0dXJl", "AccessDenied"),
        ("Basic dGVzdA==", "InvalidRequest"),
        ("AWS4-HMAC-SHA256 nothing", "AuthorizationHeaderMalformed"),
        (
            "AWS4-HMAC-SHA256 Credential=/,SignedHeaders=host,Signature=0",
            "AuthorizationHeaderMalformed",
        ),
        (
            "AWS4-HMAC-SHA256 Credential=test/20260101/r/ec2/aws4_request,"
            "SignedHeaders=host,Signature=0",
            "AuthorizationHeaderMalformed",
        ),
    ],
)
def test_a_malformed_signature_is_named(server, header, code):
    assert server.ask("GET", "/", headers={"Authorization": header}, key=False).code == code


def test_a_clock_may_be_off_by_a_quarter_of_an_hour(server, bucket):
    for minutes, code in [
        (-14, None),
        (14, None),
        (-16, "RequestTimeTooSkewed"),
        (16, "RequestTimeTooSkewed"),
    ]:
        with clock_off_by(minutes):
            assert server.ask("GET", f"/{bucket}").code == code


def test_presigned_addresses(server, s3, bucket):
    where = {"Bucket": bucket, "Key": "a b+c"}
    target = presign(s3, "put_object", **where)
    assert server.ask("PUT", target, b"body", key=False).status == 200
    # It cannot be turned into a copy of something else.
    copy = {"x-amz-copy-source": f"{bucket}/secret"}
    assert server.ask("PUT", target, headers=copy, key=False).code == "AccessDenied"
    assert server.ask("GET", target, key=False).code == "SignatureDoesNotMatch"

    def get(minutes, expires):
        with clock_off_by(minutes):
            return server.ask("GET", presign(s3, "get_object", expires, **where), key=False)

    assert get(-600, 86400).body == b"body"
    assert b"Request has expired" in get(-2, 60).body
    assert b"not valid yet" in get(60, 86400).body
    assert get(0, 604801).code == "AuthorizationQueryParametersError"
    old = presign(server.client(signature_version="s3"), "get_object", **where)
    assert server.ask("GET", old, key=False).body == b"body"


@pytest.fixture
def limited(server, s3, bucket):
    """A key that may read in/ and write out/."""
    for key in ["in/a", "in2/a", "out/a", "secret"]:
        s3.put_object(Bucket=bucket, Key=key, Body=key.encode())
    grants = ["--read", f"tw://{bucket}/in", "--write", f"tw://{bucket}/out/"]
    return server.store.json("keys", "add", *grants)


def test_a_limited_key_does_its_work(server, bucket, limited):
    client = server.client(limited)
    assert [row["Name"] for row in client.list_buckets()["Buckets"]] == [bucket]
    client.head_bucket(Bucket=bucket)
    client.create_bucket(Bucket=bucket)
    assert read(client, bucket, "in/a") == b"in/a"
    assert keys_in(client, bucket, Prefix="in/") == ["in/a"]
    client.copy_object(Bucket=bucket, Key="out/b", CopySource=f"{bucket}/in/a")
    upload = upload_parts(client, bucket, "out/c", [b"part"])
    assert len(client.list_multipart_uploads(Bucket=bucket, Prefix="out/")["Uploads"]) == 1
    client.complete_multipart_upload(**upload)
    client.delete_object(Bucket=bucket, Key="out/a")
    assert keys_in(server.client(), bucket, Prefix="out") == ["out/b", "out/c"]


def test_every_operation_honours_a_limited_key(server, s3, bucket, limited):
    theirs = upload_parts(s3, bucket, "secret", [b"part"])["UploadId"]
    ours = upload_parts(s3, bucket, "out/b", [])["UploadId"]
    reads = ["", "?tagging", "?acl", "?attributes"]
    listings = [
        "",
        "?prefix=in",
        "?list-type=2&prefix=out%2F",
        "?versions",
        "?uploads&prefix=in%2F",
    ]
    writes = [("PUT", ""), ("DELETE", ""), ("POST", "?uploads"), ("PUT", "?tagging")]
    writes += [("DELETE", "?tagging"), ("PUT", "?acl")]
    parts = [(method, f"?uploadId={theirs}") for method in ["GET", "POST", "DELETE"]]
    parts += [("PUT", f"?partNumber=1&uploadId={theirs}")]
    attempts = [("GET", f"/{key}{q}") for key in ["secret", "in2/a", "out/a", "no"] for q in reads]
    attempts += [("GET", "/in/../secret"), *(("GET", q) for q in [*listings, "?tagging", "?acl"])]
    attempts += [(method, f"/{key}{q}") for key in ["in/a", "secret"] for method, q in writes]
    attempts += [(method, f"/secret{q}") for method, q in parts]
    attempts += [("DELETE", ""), ("PUT", "?acl"), ("PUT", "?tagging"), ("PUT", "/out/a?acl")]
    for method, target in attempts:
        code = server.ask(method, f"/{bucket}{target}", key=limited).code
        assert code == ("NoSuchKey" if ".." in target else "AccessDenied"), (method, target)
    for method, query in parts[::2] + parts[3:]:
        assert server.ask(method, f"/{bucket}/out/b{query}", key=limited).code == "NoSuchUpload"
    for query in ["", f"?partNumber=1&uploadId={ours}"]:
        for source in ["secret", "out/a", "absent"]:
            copy = {"x-amz-copy-source": f"{bucket}/{source}"}
            assert server.ask("PUT", f"/{bucket}/out/b{query}", b"", copy, limited).status == 403
    assert server.ask("PUT", "/another-bucket", key=limited).code == "AccessDenied"
    assert server.ask("PUT", f"/{bucket}", b"", {"x-amz-acl": "public-read"}, limited).status == 403

    objects = {"Objects": [{"Key": key} for key in ["in/a", "out/a", "secret"]]}
    reply = server.client(limited).delete_objects(Bucket=bucket, Delete=objects)
    assert [(row["Key"], row["Code"]) for row in reply["Errors"]] == [
        ("in/a", "AccessDenied"),
        ("secret", "AccessDenied"),
    ]
    assert keys_in(s3, bucket) == ["in/a", "in2/a", "secret"]


def test_a_public_bucket_can_be_read_by_anybody(server, s3, bucket):
    anybody = server.client(False)
    s3.put_object(Bucket=bucket, Key="open", Body=b"open")
    s3.put_object(Bucket=bucket, Key="closed", Body=b"closed", ACL="private")
    s3.put_bucket_acl(Bucket=bucket, ACL="public-read")
    assert [g["Permission"] for g in s3.get_bucket_acl(Bucket=bucket)["Grants"]][1:] == ["READ"]
    assert read(anybody, bucket, "open") == b"open"
    assert keys_in(anybody, bucket) == ["closed", "open"]
    s3.copy_object(Bucket=bucket, Key="copy", CopySource=f"{bucket}/closed")
    for method, target in [
        ("GET", "/closed"),
        ("GET", "/copy"),
        ("PUT", "/open"),
        ("DELETE", "/open"),
        ("POST", "?delete"),
        ("GET", "?uploads"),
        ("PUT", "?acl"),
    ]:
        assert server.ask(method, f"/{bucket}{target}", key=False).code == "AccessDenied"
    s3.put_object_acl(Bucket=bucket, Key="closed", ACL="public-read")
    assert read(anybody, bucket, "closed") == b"closed"
    with refused("NotImplemented"):
        s3.put_bucket_acl(Bucket=bucket, ACL="public-read-write")
    s3.put_bucket_acl(Bucket=bucket, ACL="private")
    with refused("AccessDenied"):
        read(anybody, bucket, "open")


def test_a_new_bucket_with_a_public_ones_name_is_private(server, s3):
    s3.create_bucket(Bucket="again", ACL="public-read")
    assert server.ask("GET", "/again", key=False).status == 200
    server.store.run("rm", "-r", "tw://again")
    server.store.put({"tw://again/k": b"secret"})
    assert server.ask("GET", "/again/k", key=False).code == "AccessDenied"


def test_keys_count_from_their_adding_to_their_removal(server, bucket):
    key = server.store.json("keys", "add", "--name", "reader", "--read", "tw://")
    assert server.ask("GET", f"/{bucket}", key=key).status == 200
    assert server.ask("PUT", f"/{bucket}/k", key=key).status == 403
    listed = server.store.run("keys", "list").stdout.decode()
    assert f"{key['access_key']}" in listed
    assert "read tw://\n" in listed
    assert key["secret_key"] not in listed + json.dumps(server.store.json("keys", "list"))
    assert stat.S_IMODE((server.store.folder / "keys.json").stat().st_mode) == 0o600

    server.store.run("keys", "remove", key["access_key"])
    assert server.ask("GET", f"/{bucket}", key=key).code == "InvalidAccessKeyId"
    assert "no such access key" in server.store.run("keys", "remove", "x", status=1).stderr


@pytest.mark.parametrize(
    "words",
    [["frob"], ["remove"], ["add", "x"], ["list", "--read", "tw://a"], ["add", "--read", "photos"]],
)
def test_keys_refuses_wrong_usage(store, words):
    store.run("keys", *words, status=2)
    assert not store.folder.exists()


def test_the_first_start_makes_a_key_and_shows_it_once(store):
    with Server(store, key=None) as server:
        key = server.announced
        server.client().create_bucket(Bucket="bucket")
    with Server(store, key=None) as server:
        assert list(server.announced) == ["url"]
        assert server.ask("GET", "/bucket", key=key).status == 200


def test_a_damaged_or_newer_file_of_keys_lets_nobody_in(store):
    key = store.json("keys", "add")
    path = store.folder / "keys.json"
    text = path.read_text()
    with Server(store) as server:
        path.write_text(text[:-40])
        assert server.ask("GET", "/", key=key).code == "InvalidAccessKeyId"
        assert "keys.json: line" in server.log.read_text()
        assert server.ask("GET", "/").status == 200
    path.write_text(text.replace('"version": 1', '"version": 3'))
    for words in [["serve", "--listen", "127.0.0.1:0"], ["keys", "add"]]:
        assert "format version 3" in store.run(*words, status=1).stderr
