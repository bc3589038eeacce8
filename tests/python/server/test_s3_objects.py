"""Putting, getting, copying and deleting objects."""

import hashlib
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from serving import KIB, KINDS, MIB, checksum, keys_in, read, refused, upload_parts

import tensorwell as tw

# Where the way in, the format or the way out changes.
SIZES = [0, 1, 64 * KIB, 64 * KIB + 1, 256 * KIB, 256 * KIB + 1, MIB, MIB + 1, 5 * MIB + 7]
ODD_KEYS = ["a b", "a+b", "50%", "%41", "a//b/./c/../d", "dir/", "a", "a/b", "é" * 512, "/lead"]
ODD_KEYS += ["?&=#", "<&>\"'", "tab\tnew\nline\x01", "~*()!", "日本語/🙂", ".system"]


@pytest.mark.parametrize("size", SIZES)
def test_an_object_comes_back_whole_and_in_any_range(s3, bucket, size):
    generator = random.Random(size)
    data = generator.randbytes(size)
    etag = s3.put_object(Bucket=bucket, Key="k", Body=data)["ETag"]
    assert etag == f'"{hashlib.md5(data).hexdigest()}"'
    assert read(s3, bucket, "k") == data
    assert s3.head_object(Bucket=bucket, Key="k")["ContentLength"] == size
    assert s3.list_objects_v2(Bucket=bucket)["Contents"][0]["ETag"] == etag
    for _ in range(10 if size else 0):
        first, last = sorted(generator.randrange(size) for _ in range(2))
        assert read(s3, bucket, "k", Range=f"bytes={first}-{last}") == data[first : last + 1]


def test_keys_are_stored_as_written(server, s3, bucket):
    for key in ODD_KEYS:
        s3.put_object(Bucket=bucket, Key=key, Body=key.encode())
    assert keys_in(s3, bucket) == sorted(ODD_KEYS, key=str.encode)
    assert server.store.keys(f"tw://{bucket}/") == sorted(ODD_KEYS, key=str.encode)
    for key in ODD_KEYS:
        s3.copy_object(Bucket=bucket, Key="copy", CopySource={"Bucket": bucket, "Key": key})
        assert read(s3, bucket, key) == read(s3, bucket, "copy") == key.encode()
    with refused("KeyTooLongError"):
        s3.put_object(Bucket=bucket, Key="é" * 512 + "x")
    for path in ["%ff", "a%00b"]:
        assert server.ask("PUT", f"/{bucket}/{path}").code == "InvalidURI"


def test_a_request_may_name_the_whole_url_as_awss_crt_does(server, s3, bucket):
    s3.put_object(Bucket=bucket, Key="a b", Body=b"data")
    path = f"/{bucket}/a%20b"
    signed = server.sign("GET", path, b"", {}, None)
    assert server.send("GET", server.url + path, signed).body == b"data"
    assert server.send("GET", f"{server.url}{path}c", signed).code == "SignatureDoesNotMatch"
    for other in "http://other", "http://", f"{server.url}0", "ftp" + server.url[4:]:
        assert server.send("GET", other + path, signed).code == "InvalidURI"
    assert server.send("GET", server.url, server.sign("GET", "/", b"", {}, None)).status == 200


@pytest.mark.parametrize(
    ("asked", "status", "body", "content_range"),
    [
        ("bytes=10-", 416, None, "bytes */10"),
        ("bytes=-0", 416, None, "bytes */10"),
        ("bytes=5-15", 206, b"56789", "bytes 5-9/10"),
        ("bytes=-3", 206, b"789", "bytes 7-9/10"),
        ("bytes=-30", 206, b"0123456789", "bytes 0-9/10"),
        (f"bytes=9-{10**30}", 206, b"9", "bytes 9-9/10"),
        ("bytes=33-10", 200, b"0123456789", None),
        ("bytes=0-1,3-4", 200, b"0123456789", None),
        ("lines=1-2", 200, b"0123456789", None),
    ],
)
def test_ranges_of_ten_bytes(server, s3, bucket, asked, status, body, content_range):
    s3.put_object(Bucket=bucket, Key="k", Body=b"0123456789")
    reply = server.ask("GET", f"/{bucket}/k", headers={"Range": asked})
    assert (reply.status, reply.headers["Content-Range"]) == (status, content_range)
    assert reply.body == body or reply.code == "InvalidRange"


@pytest.mark.parametrize("asked", ["bytes=0-", "bytes=0-8388607", "bytes=-1"])
def test_any_range_of_an_empty_object_gives_its_size(server, s3, bucket, asked):
    s3.put_object(Bucket=bucket, Key="k")
    reply = server.ask("GET", f"/{bucket}/k", headers={"Range": asked})
    assert (reply.status, reply.headers["Content-Type"]) == (416, "application/xml")
    assert b"<ActualObjectSize>0</ActualObjectSize>" in reply.body


def test_part_one_of_a_plain_object_is_all_of_it(server, s3, bucket):
    s3.put_object(Bucket=bucket, Key="k", Body=b"body")
    reply = server.ask("GET", f"/{bucket}/k?partNumber=1")
    assert (reply.status, reply.headers["Content-Range"]) == (206, "bytes 0-3/4")
    assert server.ask("GET", f"/{bucket}/k?partNumber=2").code == "InvalidPart"
    assert server.ask("GET", f"/{bucket}/k?partNumber=0").code == "InvalidArgument"


@pytest.mark.parametrize("size", [100, 3 * MIB])
@pytest.mark.parametrize("kind", KINDS)
def test_a_checksum_is_verified_kept_and_left_out_of_ranges(s3, bucket, kind, size):
    data, name = random.randbytes(size), f"Checksum{kind}"
    with refused("BadDigest", kind):
        s3.put_object(Bucket=bucket, Key="k", Body=data, **{name: checksum(kind, b"other")})
    assert keys_in(s3, bucket) == []
    s3.put_object(Bucket=bucket, Key="k", Body=data, **{name: checksum(kind, data)})
    s3.copy_object(Bucket=bucket, Key="copy", CopySource=f"{bucket}/k")
    for key in ["k", "copy"]:
        where = {"Bucket": bucket, "Key": key}
        assert s3.head_object(**where, ChecksumMode="ENABLED")[name] == checksum(kind, data)
        attributes = s3.get_object_attributes(**where, ObjectAttributes=["Checksum", "ObjectSize"])
        assert (attributes["Checksum"][name], attributes["ObjectSize"]) == (
            checksum(kind, data),
            size,
        )
    ranged = s3.get_object(Bucket=bucket, Key="k", Range="bytes=0-9", ChecksumMode="ENABLED")
    assert not [name for name in ranged if name.startswith("Checksum")]


def test_imported_objects_are_served_with_their_crc32c(server, s3, tmp_path):
    data = random.randbytes(9 * MIB)
    (tmp_path / "large").write_bytes(data)
    server.store.run("import", tmp_path, "tw://im_ported/")
    reply = s3.get_object(Bucket="im_ported", Key="large", ChecksumMode="ENABLED")
    assert (reply["Body"].read(), reply["ChecksumCRC32C"]) == (data, checksum("CRC32C", data))


def test_the_loader_reads_what_was_uploaded(server, s3, bucket):
    files = {f"{size:08}": random.randbytes(size) for size in SIZES}
    for key, data in files.items():
        s3.put_object(Bucket=bucket, Key=key, Body=data)
        s3.put_object_tagging(Bucket=bucket, Key=key, Tagging={"TagSet": []})
    parts = [random.randbytes(5 * MIB + 3), b"end"]
    s3.complete_multipart_upload(**upload_parts(s3, bucket, "parts", parts))
    files["parts"] = b"".join(parts)
    options = {"device": "cpu", "framework": "numpy", "store": server.store.folder}
    with tw.Loader(f"tw://{bucket}/", batch_size=1, **options) as loader:
        assert {batch.keys[0]: batch.data.tobytes() for batch in loader} == files
    assert server.store.contents(f"tw://{bucket}/") == files


def test_headers_are_kept_and_can_be_overridden(server, s3, bucket):
    headers = {"CacheControl": "no-cache", "ContentDisposition": 'inline; filename="a  b"'}
    headers |= {"ContentEncoding": "gzip", "ContentLanguage": "de", "ContentType": "image/jpeg"}
    headers |= {"Metadata": {"one": "1", "empty": "", "with_underscore": "a, b"}}
    s3.put_object(Bucket=bucket, Key="k", Body=b"x", **headers)
    assert headers.items() <= s3.head_object(Bucket=bucket, Key="k").items()
    reply = s3.get_object(Bucket=bucket, Key="k", ResponseContentType="text/plain")
    assert (reply["ContentType"], reply["ContentLanguage"]) == ("text/plain", "de")

    # Text from a query stays text.
    injected = "a%0D%0ASet-Cookie%3A%20b"
    assert server.ask("GET", f"/{bucket}/k?response-expires={injected}").code == "InvalidArgument"
    assert server.ask("PUT", f"/{bucket}/k?x-amz-meta-a={injected}").code == "InvalidArgument"
    assert server.ask("PUT", f"/{bucket}/k?x-amz-meta-{injected}=a").code == "InvalidArgument"

    s3.put_object(Bucket=bucket, Key="k", Metadata={"a": "x" * 2047})
    assert s3.head_object(Bucket=bucket, Key="k")["ContentType"] == "binary/octet-stream"
    with refused("MetadataTooLarge"):
        s3.put_object(Bucket=bucket, Key="k", Metadata={"a": "x" * 2048})


def test_conditional_reads(server, s3, bucket):
    etag = s3.put_object(Bucket=bucket, Key="k", Body=b"body")["ETag"]
    written = s3.head_object(Bucket=bucket, Key="k")["LastModified"]
    before = written - timedelta(seconds=1)
    for code, conditions in [
        ("PreconditionFailed", {"IfMatch": '"other"'}),
        ("PreconditionFailed", {"IfUnmodifiedSince": before}),
        ("304", {"IfNoneMatch": f'"other", W/{etag}'}),
        ("304", {"IfModifiedSince": written}),
    ]:
        with refused(code):
            read(s3, bucket, "k", **conditions)
    assert read(s3, bucket, "k", IfMatch=etag, IfUnmodifiedSince=before) == b"body"
    assert read(s3, bucket, "k", IfNoneMatch='"other"', IfModifiedSince=written) == b"body"
    for version, body in [(etag, b"bo"), ('"other"', b"body")]:
        headers = {"Range": "bytes=0-1", "If-Range": version}
        assert server.ask("GET", f"/{bucket}/k", headers=headers).body == body


def test_conditional_writes_and_deletes(s3, bucket):
    where = {"Bucket": bucket, "Key": "k"}
    with refused("NoSuchKey"):
        s3.put_object(**where, Body=b"0", IfMatch='"any"')
    first = s3.put_object(**where, Body=b"1", IfNoneMatch="*")["ETag"]
    second = s3.put_object(**where, Body=b"2", IfMatch=first)["ETag"]
    for attempt in [
        lambda: s3.put_object(**where, Body=b"3", IfMatch=first),
        lambda: s3.put_object(**where, Body=bytes(2 * MIB), IfNoneMatch="*"),
        lambda: s3.complete_multipart_upload(
            **upload_parts(s3, bucket, "k", [b"3"]), IfMatch=first
        ),
        lambda: s3.delete_object(**where, IfMatch=first),
        lambda: s3.delete_object(**where, IfMatchSize=2),
    ]:
        with refused("PreconditionFailed"):
            attempt()
    reply = s3.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": "k", "ETag": first}]})
    assert reply["Errors"][0]["Code"] == "PreconditionFailed"
    assert read(s3, bucket, "k") == b"2"
    s3.delete_object(**where, IfMatch=second)
    assert keys_in(s3, bucket) == []


@pytest.mark.parametrize("size", [10, 2 * MIB])
def test_one_of_eight_racing_puts_wins(server, s3, bucket, size):
    def put(number):
        body = bytes([number]) * size
        return server.ask("PUT", f"/{bucket}/{turn}", body, {"If-None-Match": "*"}).status

    for turn in range(5):
        with ThreadPoolExecutor(8) as pool:
            statuses = list(pool.map(put, range(8)))
        assert sorted(statuses) == [200] + [412] * 7
        assert read(s3, bucket, str(turn)) == bytes([statuses.index(200)]) * size


def test_a_read_sees_every_write_before_it_from_any_process(server, s3, bucket):
    for number in range(30):
        server.store.put({f"tw://{bucket}/k": b"library %d" % number})
        assert read(s3, bucket, "k") == b"library %d" % number
        server.ask("PUT", f"/{bucket}/k", b"server %d" % number)
        assert read(s3, bucket, "k") == b"server %d" % number


def test_delete_objects_takes_a_crc32_alone_and_reports_each_key(server, s3, bucket):
    for key in ["a", "<b>", " c "]:
        s3.put_object(Bucket=bucket, Key=key)
    body = b"<Delete><Object><Key>a</Key></Object></Delete>"
    target = f"/{bucket}?delete"
    assert (
        server.ask("POST", target, body, {"x-amz-checksum-crc32": "AAAAAA=="}).code == "BadDigest"
    )
    reply = server.ask("POST", target, body, {"x-amz-checksum-crc32": checksum("CRC32", body)})
    assert b"<Deleted><Key>a</Key></Deleted>" in reply.body

    objects = [{"Key": "<b>", "VersionId": "null"}, {"Key": " c "}, {"Key": "absent"}]
    reply = s3.delete_objects(Bucket=bucket, Delete={"Objects": objects})
    assert reply["Deleted"] == objects
    assert keys_in(s3, bucket) == []
    assert "Deleted" not in s3.delete_objects(
        Bucket=bucket, Delete={"Objects": objects, "Quiet": True}
    )
    with refused("MalformedXML", "at most 1000"):
        s3.delete_objects(Bucket=bucket, Delete={"Objects": objects * 334})


@pytest.mark.parametrize("size", [0, 100, 7 * MIB + 1])
def test_a_copy_keeps_or_replaces_what_it_is_told(s3, bucket, size):
    data, source = random.randbytes(size), f"{bucket}/k"
    s3.put_object(Bucket=bucket, Key="k", Body=data, Metadata={"a": "1"}, Tagging="t=1")

    def copy(key, **options):
        etag = s3.copy_object(Bucket=bucket, Key=key, CopySource=source, **options)
        assert etag["CopyObjectResult"]["ETag"] == f'"{hashlib.md5(data).hexdigest()}"'
        assert read(s3, bucket, key) == data
        tags = s3.get_object_tagging(Bucket=bucket, Key=key)["TagSet"]
        return s3.head_object(Bucket=bucket, Key=key)["Metadata"], [tag["Key"] for tag in tags]

    assert copy("same", Metadata={"ignored": "as AWS does"}) == ({"a": "1"}, ["t"])
    assert copy("tags", TaggingDirective="REPLACE", Tagging="u=2") == ({"a": "1"}, ["u"])
    assert copy("k", MetadataDirective="REPLACE", Metadata={"b": "2"}) == ({"b": "2"}, ["t"])
    with refused("InvalidRequest", "to itself"):
        copy("k")
    with refused("PreconditionFailed"):
        copy("other", CopySourceIfMatch='"other"')
    with refused("NoSuchKey"):
        s3.copy_object(Bucket=bucket, Key="other", CopySource=f"{bucket}/absent")


def test_tags(s3, bucket):
    where = {"Bucket": bucket, "Key": "k"}
    s3.put_object(**where, Body=b"x", Tagging="b=a+b%26c&a", Metadata={"m": "1"})
    tags = [{"Key": "a", "Value": ""}, {"Key": "b", "Value": "a b&c"}]
    assert s3.get_object_tagging(**where)["TagSet"] == tags
    most = [{"Key": f"{i}" + "é" * 127, "Value": "<" * 256} for i in range(10)]
    s3.put_object_tagging(**where, Tagging={"TagSet": most})
    for bad in [[*most, tags[0]], tags * 2, [{"Key": "k" * 129, "Value": ""}]]:
        with refused("InvalidTag"):
            s3.put_object_tagging(**where, Tagging={"TagSet": bad})
    assert s3.get_object_tagging(**where)["TagSet"] == most
    assert s3.get_object(**where)["TagCount"] == 10
    s3.delete_object_tagging(**where)
    assert s3.get_object_tagging(**where)["TagSet"] == []
    assert s3.head_object(**where)["Metadata"] == {"m": "1"}

    s3.put_bucket_tagging(Bucket=bucket, Tagging={"TagSet": tags})
    assert s3.get_bucket_tagging(Bucket=bucket)["TagSet"] == tags
    s3.delete_bucket_tagging(Bucket=bucket)
    with refused("NoSuchTagSet"):
        s3.get_bucket_tagging(Bucket=bucket)


@pytest.mark.parametrize(
    ("method", "target", "headers"),
    [
        *(("PUT", f"?{name}", {}) for name in ["website", "encryption", "object-lock"]),
        *(("GET", f"?{name}", {}) for name in ["inventory", "analytics"]),
        *(("PUT", f"/k?{name}", {}) for name in ["retention", "legal-hold", "somethingNew"]),
        ("DELETE", "?inventory", {}),
        ("DELETE", "/k?somethingNew", {}),
        ("POST", "/k?restore", {}),
        ("POST", "?somethingNew", {}),
        ("PUT", "", {"x-amz-bucket-object-lock-enabled": "true"}),
        ("PUT", "/k", {"x-amz-server-side-encryption": "AES256"}),
        ("PUT", "/k?x-amz-server-side-encryption=AES256", {}),
        ("GET", "/k", {"x-amz-server-side-encryption-customer-key": "a"}),
        ("PUT", "/k", {"x-amz-object-lock-mode": "COMPLIANCE"}),
        ("PUT", "/k", {"x-amz-write-offset-bytes": "4"}),
        ("PUT", "/k", {"x-amz-grant-read": "id=other"}),
        ("PUT", "/k", {"x-amz-acl": "public-read"}),
        ("PUT", "/k", {"x-amz-checksum-xxhash64": "AAAAAAAAAAA="}),
    ],
)
def test_what_the_server_lacks_is_refused(server, s3, bucket, method, target, headers):
    s3.put_object(Bucket=bucket, Key="k", Body=b"kept")
    assert server.ask(method, f"/{bucket}{target}", headers=headers).code == "NotImplemented"
    assert read(s3, bucket, "k") == b"kept"


def test_an_upload_by_rdma_is_declined(server, s3, bucket):
    token = {"x-amz-rdma-token": "abc"}
    reply = server.ask("PUT", f"/{bucket}/k", headers=token)
    assert (reply.status, reply.headers["x-amz-rdma-reply"]) == (501, "501")
    assert keys_in(s3, bucket) == []
    assert server.ask("PUT", f"/{bucket}/k", b"body", token).status == 200
    reply = server.ask("GET", f"/{bucket}/k", headers=token)
    assert (reply.body, reply.headers["x-amz-rdma-reply"]) == (b"body", "501")


def test_a_bucket_can_be_named_by_the_host(server, s3, bucket):
    host = {"Host": f"{bucket}.localhost:{server.port}"}
    assert server.ask("PUT", "/a/b", b"body", host).status == 200
    assert read(s3, bucket, "a/b") == b"body"
    assert b"<Key>a/b</Key>" in server.ask("GET", "/?list-type=2", headers=host).body
