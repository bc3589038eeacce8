"""Real clients upload, list, read and delete, over HTTP and over HTTPS."""

import os
import random
import subprocess

import pyarrow
import pyarrow.fs
import pyarrow.parquet
import pytest
import s3fs
from serving import KEY, MIB, Server, keys_in
from support import Store, conda_programs, read_tree, write_tree

FILES = {
    "empty": b"",
    "a b/50%+é.txt": b"odd name",
    "large.bin": random.Random(0).randbytes(21 * MIB + 5),
    **{f"many/{i:02}.bin": random.Random(i).randbytes(i * 3000) for i in range(30)},
}


@pytest.fixture(scope="module", params=["http", "https"])
def server(request, tmp_path_factory, tls):
    store = Store(tmp_path_factory.mktemp("served") / "store")
    with Server(store, tls=tls if request.param == "https" else None) as started:
        yield started


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_tree(tmp_path_factory.mktemp("source"), FILES)


@pytest.fixture
def run(server, tls, tmp_path):
    programs = conda_programs("clients", "awscli", "rclone", "s5cmd", "minio-client")
    environment = {
        "HOME": str(tmp_path),
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": KEY["access_key"],
        "AWS_SECRET_ACCESS_KEY": KEY["secret_key"],
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": server.url,
        "S3_ENDPOINT_URL": server.url,
        "SSL_CERT_FILE": str(tls.cert),
        "RCLONE_S3_PROVIDER": "Other",
        "RCLONE_S3_ENV_AUTH": "true",
        "RCLONE_S3_ENDPOINT": server.url,
        "RCLONE_S3_UPLOAD_CUTOFF": "8M",
        "MC_UPDATE": "off",
    }

    def run_program(program, *words):
        extra = {"AWS_CA_BUNDLE": str(tls.cert)} if program == "aws" else {}
        # The CRT engine speaks TLS unless this very option names an http:// address.
        words += ("--endpoint-url", server.url) if program == "aws" else ()
        command = [programs / program, *map(str, words)]
        done = subprocess.run(command, env=environment | extra, capture_output=True, timeout=120)
        assert done.returncode == 0, done.stderr.decode()[-2000:]
        return (done.stdout + done.stderr).decode()

    return run_program


def check_stored(server, bucket):
    assert server.store.contents(f"tw://{bucket}/") == FILES


def test_boto3(server, s3, bucket, source, tmp_path):
    for key in FILES:
        s3.upload_file(source / key, bucket, key)
    check_stored(server, bucket)
    assert keys_in(s3, bucket) == sorted(FILES)
    s3.copy({"Bucket": bucket, "Key": "large.bin"}, bucket, "copy")
    for key, data in (FILES | {"copy": FILES["large.bin"]}).items():
        s3.download_file(bucket, key, tmp_path / "file")
        assert (tmp_path / "file").read_bytes() == data
        s3.delete_object(Bucket=bucket, Key=key)
    s3.delete_bucket(Bucket=bucket)


@pytest.mark.parametrize("engine", ["classic", "crt"])
def test_aws_cli(server, s3, bucket, source, tmp_path, run, engine):
    settings = f"[default]\ns3 =\n  preferred_transfer_client = {engine}\n"
    write_tree(tmp_path, {".aws/config": settings.encode()})
    log = run("aws", "s3", "sync", source, f"s3://{bucket}/", "--debug")
    assert ("s3transfer.crt" in log) == (engine == "crt")
    check_stored(server, bucket)
    listed = run("aws", "s3", "ls", "--recursive", f"s3://{bucket}/")
    assert all(key in listed for key in FILES)
    run("aws", "s3", "cp", "--recursive", f"s3://{bucket}/", tmp_path / "back")
    assert read_tree(tmp_path / "back") == FILES
    run("aws", "s3", "rm", "--recursive", f"s3://{bucket}/")
    assert keys_in(s3, bucket) == []


def test_rclone(server, s3, bucket, source, tmp_path, run):
    remote = f":s3:{bucket}"
    run("rclone", "copy", source, remote)
    check_stored(server, bucket)
    assert sorted(run("rclone", "-q", "lsf", "-R", "--files-only", remote).splitlines()) == sorted(
        FILES
    )
    for options in [[], ["--download"]]:
        report = run("rclone", "check", source, remote, *options)
        assert "0 differences found" in report
        assert "could not be checked" not in report
    run("rclone", "touch", f"{remote}/large.bin")
    run("rclone", "copy", remote, tmp_path / "back")
    assert read_tree(tmp_path / "back") == FILES
    assert "ERROR" not in run("rclone", "purge", remote)
    assert bucket not in [row["Name"] for row in s3.list_buckets()["Buckets"]]


def test_s5cmd(server, s3, bucket, source, tmp_path, run):
    run("s5cmd", "cp", "--part-size", "5", f"{source}/", f"s3://{bucket}/")
    check_stored(server, bucket)
    listed = run("s5cmd", "ls", f"s3://{bucket}/*")
    assert all(key in listed for key in FILES)
    run("s5cmd", "cp", "--part-size", "5", f"s3://{bucket}/*", f"{tmp_path}/back/")
    assert read_tree(tmp_path / "back") == FILES
    run("s5cmd", "rm", f"s3://{bucket}/*")
    assert keys_in(s3, bucket) == []


def test_minio_client_which_signs_each_chunk(server, s3, bucket, source, tmp_path, run):
    run("mc", "alias", "set", "here", server.url, *KEY.values(), "--api", "S3v4")
    run("mc", "mirror", source, f"here/{bucket}")
    run("mc", "cp", "--checksum", "CRC32C", source / "large.bin", f"here/{bucket}/")
    check_stored(server, bucket)
    run("mc", "mirror", f"here/{bucket}", tmp_path / "back")
    assert read_tree(tmp_path / "back") == FILES
    run("mc", "rm", "--recursive", "--force", f"here/{bucket}")
    assert keys_in(s3, bucket) == []


def test_s3fs(server, s3, bucket, tls):
    options = {"endpoint_url": server.url, "client_kwargs": {"verify": str(tls.cert)}}
    files = s3fs.S3FileSystem(key=KEY["access_key"], secret=KEY["secret_key"], **options)
    for key, data in FILES.items():
        with files.open(f"{bucket}/{key}", "wb", block_size=5 * MIB) as file:
            for at in range(0, len(data), MIB):
                file.write(data[at : at + MIB])
    check_stored(server, bucket)
    assert files.find(bucket) == [f"{bucket}/{key}" for key in sorted(FILES)]
    assert (
        files.cat(bucket, recursive=True, on_error="omit").items()
        >= {f"{bucket}/{key}": data for key, data in FILES.items()}.items()
    )
    with files.open(f"{bucket}/large.bin", "ab") as file:
        file.write(b"more")
    with files.open(f"{bucket}/large.bin") as file:
        file.seek(-10, os.SEEK_END)
        assert file.read() == FILES["large.bin"][-6:] + b"more"
    files.rm(files.find(bucket))
    assert keys_in(s3, bucket) == []


def test_pyarrow(server, s3, bucket, tls):
    options = {"endpoint_override": server.url, "tls_ca_file_path": str(tls.cert)}
    files = pyarrow.fs.S3FileSystem(**KEY, region="us-east-1", **options)
    for key, data in FILES.items():
        with files.open_output_stream(f"{bucket}/{key}") as file:
            file.write(data)
    check_stored(server, bucket)
    infos = files.get_file_info(pyarrow.fs.FileSelector(bucket, recursive=True))
    sizes = {info.path: info.size for info in infos if info.is_file}
    assert sizes == {f"{bucket}/{key}": len(data) for key, data in FILES.items()}
    for key, data in FILES.items():
        assert files.open_input_file(f"{bucket}/{key}").read() == data

    table = pyarrow.table({"part": [i % 2 for i in range(10_000)], "value": range(10_000)})
    pyarrow.parquet.write_to_dataset(table, f"{bucket}/table", ["part"], filesystem=files)
    values = pyarrow.parquet.read_table(f"{bucket}/table", filesystem=files)["value"]
    assert sorted(values.to_pylist()) == list(range(10_000))
    files.delete_dir_contents(bucket)
    assert keys_in(s3, bucket) == []
