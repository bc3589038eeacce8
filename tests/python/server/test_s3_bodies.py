"""Bodies as clients frame them, and as nobody should."""

import random
import socket
from contextlib import ExitStack, suppress

import pytest
from serving import KINDS, MIB, checksum, chunked_put, eventually, head, keys_in, read, read_reply


def trailer_of(kind, data):
    return f"x-amz-checksum-{kind.lower()}", checksum(kind, data)


def in_http_chunks(headers, body, generator):
    pieces, at = [], 0
    while at < len(body):
        piece = body[at : at + generator.choice([1, 7, 500, 70_000])]
        pieces.append(b"%x\r\n%s\r\n" % (len(piece), piece))
        at += len(piece)
    del headers["Content-Length"]
    return headers | {"Transfer-Encoding": "chunked"}, b"".join([*pieces, b"0\r\n\r\n"])


@pytest.mark.parametrize("size", [0, 10, 70_000, 3 * MIB + 1])
@pytest.mark.parametrize("http_chunks", [False, True])
@pytest.mark.parametrize(("signed", "trailing"), [(False, True), (True, True), (True, False)])
def test_aws_chunked_framing_is_removed(server, s3, bucket, signed, trailing, http_chunks, size):
    generator = random.Random(f"{signed}{trailing}{http_chunks}{size}")
    data, kind = generator.randbytes(size), generator.choice(KINDS)
    trailer = trailer_of(kind, data) if trailing else None
    request = chunked_put(server, f"/{bucket}/k", data, signed, trailer)
    request = in_http_chunks(*request, generator) if http_chunks else request
    assert server.send("PUT", f"/{bucket}/k", *request).status == 200
    reply = s3.get_object(Bucket=bucket, Key="k")
    assert reply["Body"].read() == data
    assert "ContentEncoding" not in reply
    assert not trailing or reply[f"Checksum{kind}"] == trailer[1]


@pytest.mark.parametrize("codings", ["aws-chunked, gzip", "gzip,aws-chunked"])
def test_other_encodings_are_kept(server, s3, bucket, codings):
    request = chunked_put(server, f"/{bucket}/k", b"x", True, headers={"Content-Encoding": codings})
    server.send("PUT", f"/{bucket}/k", *request)
    assert s3.head_object(Bucket=bucket, Key="k")["ContentEncoding"] == "gzip"


@pytest.mark.parametrize("size", [20_000, 3 * MIB])
def test_a_damaged_chunked_body_stores_nothing(server, s3, bucket, size):
    data, target = b"d" * size, f"/{bucket}/k"
    trailer = trailer_of("CRC32", data)

    def code_of(signed, change=lambda body: body, trailer=trailer, length=size):
        declared = {"x-amz-decoded-content-length": str(length)}
        headers, body = chunked_put(server, target, data, signed, trailer, headers=declared)
        body = change(body)
        return server.send("PUT", target, headers | {"Content-Length": len(body)}, body).code

    def flip(body):
        return body.replace(b"dddddddddd", b"ddddddddde", 1)

    assert code_of(True, flip) == "SignatureDoesNotMatch"
    assert code_of(False, flip) == "BadDigest"
    assert code_of(True, trailer=trailer_of("CRC32", b"other")) == "BadDigest"
    assert (
        code_of(True, lambda b: b.replace(trailer[1].encode(), b"AAAAAA=="))
        == "SignatureDoesNotMatch"
    )
    assert code_of(True, lambda b: b[: b.rindex(b"x-amz-trailer-sig")]) == "SignatureDoesNotMatch"
    assert code_of(False, lambda b: b[: b.rindex(b"x-amz-checksum")]) == "MalformedTrailerError"
    assert code_of(True, lambda b: b[: b.rindex(b"\r\n0;") + 2]) == "IncompleteBody"
    assert code_of(False, lambda b: b[: len(b) // 2]) == "IncompleteBody"
    assert code_of(False, length=size - 1) == code_of(False, length=size + 1) == "IncompleteBody"
    assert code_of(False, lambda b: b"zz" + b) == code_of(False, lambda b: data) == "InvalidRequest"
    assert keys_in(s3, bucket) == []


@pytest.mark.parametrize("size", [1000, 4 * MIB])
def test_a_body_cut_short_leaves_the_old_object(server, s3, bucket, size):
    s3.put_object(Bucket=bucket, Key="k", Body=b"old")
    before = server.metric("requests_total", status="cut_off")
    headers = {"Content-Length": str(size), "x-amz-content-sha256": "UNSIGNED-PAYLOAD"}
    with server.connect() as connection:
        connection.sendall(
            head("PUT", f"/{bucket}/k", server.sign("PUT", f"/{bucket}/k", b"", headers))
        )
        connection.sendall(bytes(size - 1))
        assert read(s3, bucket, "k") == b"old"
    eventually(lambda: server.metric("requests_total", status="cut_off") > before)
    assert read(s3, bucket, "k") == b"old"


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Content-MD5": "1B2M2Y8AsgTpgAmY7PhCfg=="}, "BadDigest"),
        ({"Content-MD5": "short"}, "InvalidDigest"),
        (
            {"x-amz-checksum-crc32": "AAAAAA==", "x-amz-checksum-crc32c": "AAAAAA=="},
            "InvalidRequest",
        ),
        ({"x-amz-content-sha256": "nonsense"}, "InvalidArgument"),
        ({"x-amz-trailer": "x-amz-checksum-crc32"}, "InvalidRequest"),
        ({"Content-Length": str(6 * 2**40)}, "EntityTooLarge"),
    ],
)
def test_wrong_claims_about_a_body_are_refused(server, s3, bucket, headers, code):
    assert server.ask("PUT", f"/{bucket}/k", b"body", headers).code == code
    assert keys_in(s3, bucket) == []


def test_a_copy_may_have_an_empty_chunked_body_but_no_other(server, s3, bucket):
    s3.put_object(Bucket=bucket, Key="source", Body=b"source")
    copy = {"x-amz-copy-source": f"{bucket}/source"}
    for data, status in [(b"body", 400), (b"", 200)]:
        request = chunked_put(server, f"/{bucket}/k", data, True, headers=copy)
        assert server.send("PUT", f"/{bucket}/k", *request).status == status
    assert read(s3, bucket, "k") == b"source"


def test_an_object_needs_a_length(server, bucket):
    target = f"/{bucket}/k"
    assert server.send("PUT", target, server.sign("PUT", target)).status == 411
    headers = server.sign("PUT", target, b"a", {"Transfer-Encoding": "chunked"})
    assert server.send("PUT", target, headers, b"1\r\na\r\n0\r\n\r\n").status == 411
    # Some versions of libmicrohttpd take this number for "unknown", and others refuse it.
    assert server.ask("PUT", target, b"a", {"Content-Length": str(2**64 - 1)}).status in (400, 413)


def test_a_connection_goes_on_after_an_empty_put_that_expects_100(server, bucket):
    target = f"/{bucket}/k"
    expect = {"Expect": "100-continue", "Content-Length": "0"}
    with server.connect() as connection:
        for method, headers in [("PUT", expect), ("PUT", expect), ("GET", {})]:
            connection.sendall(head(method, target, server.sign(method, target, b"", headers)))
            assert read_reply(connection).status == 200


def test_a_refusal_spares_the_body_or_keeps_the_connection(server, bucket):
    target, length = f"/{bucket}/k", {"Host": "h", "Content-Length": 2 * MIB}
    with server.connect() as connection:
        connection.sendall(head("PUT", target, length) + bytes(2 * MIB))
        assert read_reply(connection).code == "AccessDenied"
        connection.sendall(head("PUT", target, length | {"Expect": "100-continue"}))
        assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 403"


LAUGHS = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))


@pytest.mark.parametrize(
    "document",
    [
        "",
        "not xml",
        "<Delete><Object><Key>k</Key></Object>",
        "<Other><Object><Key>k</Key></Object></Other>",
        "<Delete><Object><Key>k</Key></Object><Object></Object></Delete>",
        "<Delete><Object><Key>k</Key><Unknown/></Object></Delete>",
        f'<!DOCTYPE d [<!ENTITY e0 "k">{LAUGHS}]><Delete><Object><Key>&e9;</Key></Object></Delete>',
        '<!DOCTYPE d [<!ENTITY e SYSTEM "k">]><Delete><Object><Key>&e;</Key></Object></Delete>',
        "<Delete>" + "<a>" * 100_000,
        f"<Delete><Object><Key>{'k' * 100_000}</Key></Object></Delete>",
        "<Delete "
        + " ".join(f'a{i}=""' for i in range(100_000))
        + "><Object><Key>k</Key></Object></Delete>",
    ],
    ids=range(11),
)
def test_a_malformed_document_changes_nothing(server, s3, bucket, document):
    s3.put_object(Bucket=bucket, Key="k")
    assert server.ask("POST", f"/{bucket}?delete", document.encode()).code == "MalformedXML"
    assert server.ask("PUT", f"/{bucket}/k?tagging", document.encode()).code == "MalformedXML"
    assert keys_in(s3, bucket) == ["k"]


def test_a_huge_document_is_refused(server, bucket):
    assert (
        server.ask("POST", f"/{bucket}?delete", bytes(9 * MIB)).code == "MaxMessageLengthExceeded"
    )


@pytest.mark.parametrize(("size", "status"), [(13_000, 400), (20_000, 431)])
def test_oversized_headers_are_refused(server, bucket, size, status):
    assert server.ask("GET", f"/{bucket}", headers={"Padding": "p" * size}).status == status
    assert server.ask("GET", f"/{bucket}").status == 200


def mangled(request, generator):
    request = bytearray(request)
    for _ in range(generator.randint(1, 3)):
        at = generator.randrange(len(request))
        request[at : at + generator.randint(0, 4)] = generator.choices(
            b"\0\xff%/&=;:,- \r\n09a", k=2
        )
    return request


def test_mangled_requests_harm_nobody(server, s3, bucket):
    generator = random.Random(0)
    s3.put_bucket_acl(Bucket=bucket, ACL="public-read")
    s3.put_object(Bucket=bucket, Key="k", Body=b"kept")
    headers, body = chunked_put(
        server, f"/{bucket}/new", b"data" * 9, True, trailer_of("SHA1", b""), 9
    )
    anonymous = {"Host": "h", "Range": "bytes=1-2", "If-None-Match": '"a"', "Content-Length": 25}
    samples = [head("PUT", f"/{bucket}/new", headers) + body] + [
        head(method, f"/{bucket}{target}", anonymous) + b'{"key":"k","range":"a"}\n\n'
        for method, target in [
            ("GET", "/k?partNumber=1"),
            ("GET", "?prefix=%C3%A9&delimiter=/"),
            ("POST", "?batch"),
        ]
    ]
    for _ in range(4):
        with ExitStack() as stack:
            connections = [stack.enter_context(server.connect()) for _ in range(400)]
            for connection in connections:
                connection.sendall(mangled(generator.choice(samples), generator))
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_WR)
            for connection in connections:
                with suppress(ConnectionError):
                    assert not connection.recv(12).startswith(b"HTTP/1.1 500")
    assert keys_in(s3, bucket) == ["k"]
