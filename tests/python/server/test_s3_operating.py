"""What those who ran MinIO expect: its health routes, their old keys, SIGHUP, and a proxy."""

import json
import shutil
import signal
import ssl
import subprocess
import zipfile
from types import SimpleNamespace

import pytest
from serving import Server, eventually, free_ports, read, refused
from support import ROOT, conda_programs

import tensorwell as tw


def test_settings_that_were_never_set(s3, bucket):
    for call, code in [
        (s3.get_bucket_encryption, "ServerSideEncryptionConfigurationNotFoundError"),
        (s3.get_object_lock_configuration, "ObjectLockConfigurationNotFoundError"),
        (s3.get_bucket_ownership_controls, "OwnershipControlsNotFoundError"),
        (s3.get_public_access_block, "NoSuchPublicAccessBlockConfiguration"),
        (s3.get_bucket_replication, "ReplicationConfigurationNotFoundError"),
        (s3.get_bucket_website, "NoSuchWebsiteConfiguration"),
    ]:
        with refused(code):
            call(Bucket=bucket)
        with refused("NoSuchBucket"):
            call(Bucket="missing")
    assert s3.get_bucket_request_payment(Bucket=bucket)["Payer"] == "BucketOwner"
    assert "LoggingEnabled" not in s3.get_bucket_logging(Bucket=bucket)
    s3.delete_bucket_encryption(Bucket=bucket)
    with refused("NotImplemented"):
        s3.put_bucket_website(Bucket=bucket, WebsiteConfiguration={})
    s3.put_object(Bucket=bucket, Key="a", Body=b"cold", StorageClass="GLACIER")
    assert read(s3, bucket, "a") == b"cold"


def test_minios_health_routes_leave_a_bucket_of_that_name_alone(server, s3):
    for name in ["live", "ready", "cluster", "cluster/read"]:
        for method in ["GET", "HEAD"]:
            assert server.ask(method, f"/minio/health/{name}", key=False).status == 200
    s3.create_bucket(Bucket="minio")
    s3.put_object(Bucket="minio", Key="health/live", Body=b"mine")
    assert read(s3, "minio", "health/live") == b"mine"
    assert server.ask("GET", "/minio/health/live", key=False).body == b"ok\n"
    s3.put_bucket_acl(Bucket="minio", ACL="public-read")
    assert server.ask("GET", "/minio/health/live", key=False).body == b"mine"
    s3.delete_object(Bucket="minio", Key="health/live")
    s3.delete_bucket(Bucket="minio")


def test_adopted_and_expiring_keys(store):
    old = {"access_key": "minio-user", "secret_key": "it's $old/+"}
    adopt = ["keys", "add", "--access-key", old["access_key"], "--secret-key"]
    store.run(*adopt, "-", input=old["secret_key"].encode() + b"\r\n")
    assert "has this key already" in store.run(*adopt, "another", status=2).stderr
    assert "go together" in store.run("keys", "add", "--access-key", "alone", status=2).stderr
    for text, words in [("2001-01-01", "future"), ("03/04/2090", "either"), ("soon", "30d")]:
        assert words in store.run("keys", "add", "--expires", text, status=2).stderr
    path = store.folder / "keys.json"
    assert json.loads(path.read_text())["version"] == 1

    assert store.json("keys", "add", "--expires", "30 days")["expires"]
    key = store.json("keys", "add", "--expires", "31 Jan 2090")
    assert key["expires"] == "2090-01-31T00:00:00Z"
    # The first release reads only version 1, so it cannot take these for lasting keys.
    assert json.loads(path.read_text())["version"] == 2
    with Server(store) as server:
        server.client(old).create_bucket(Bucket="data")
        server.client(key).list_buckets()
        path.write_text(path.read_text().replace("2090-01-31T", "2020-01-31T") + "\n")
        with refused("AccessDenied", "expired at 2020-01-31"):
            server.client(key).list_buckets()
        s3 = server.client(key, signature_version=None)
        address = s3.generate_presigned_url("get_object", {"Bucket": "data", "Key": "a"})
        assert b"key expired" in server.ask("GET", address.removeprefix(server.url), key=False).body
    assert b"expired 2020-01-31" in store.run("keys", "list").stdout


def test_a_secret_longer_than_a_hashs_block(store):
    with Server(store, key={"access_key": "long", "secret_key": "s" * 100}) as server:
        assert server.client().list_buckets()["Buckets"] == []


def certificate(folder):
    folder.mkdir()
    made = SimpleNamespace(cert=folder / "cert.pem", key=folder / "key.pem")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += f" -addext subjectAltName=IP:127.0.0.1 -out {made.cert} -keyout {made.key}"
    subprocess.run(command.split(), check=True, capture_output=True)
    return made


def test_a_hang_up_reloads_the_certificate_and_the_log(store, tmp_path):
    used, renewed, log = certificate(tmp_path / "a"), certificate(tmp_path / "b"), tmp_path / "log"
    with Server(store, "--access-log", log, tls=used) as server:
        s3 = server.client()
        s3.create_bucket(Bucket="before")
        eventually(lambda: "before" in log.read_text())
        first = used.cert.read_text()
        log.rename(tmp_path / "rotated")
        shutil.copy(renewed.cert, used.cert)
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: "old certificate stays" in server.log.read_text() and log.exists())
        assert ssl.get_server_certificate(("127.0.0.1", server.port)) == first

        shutil.copy(renewed.key, used.key)
        server.process.send_signal(signal.SIGHUP)
        address = ("127.0.0.1", server.port)
        eventually(lambda: ssl.get_server_certificate(address) == renewed.cert.read_text())
        s3.create_bucket(Bucket="after")
    assert "after" in log.read_text() and "after" not in (tmp_path / "rotated").read_text()


@pytest.fixture
def behind_nginx(server, tmp_path, monkeypatch):
    """The example's settings, on other ports."""
    [port] = free_ports(1)
    site = (ROOT / "examples/nginx.conf").read_text().replace(":9000", f":{server.port}")
    site = site.replace("listen 80", f"listen 127.0.0.1:{port}")
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    paths = "".join(f"{kind}_temp_path {tmp_path};" for kind in kinds)
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
        f"http {{ access_log off; {paths} {site} }}"
    )
    program = shutil.which("nginx") or "/usr/sbin/nginx"
    with subprocess.Popen([program, "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as nginx:
        try:
            eventually((tmp_path / "pid").exists)
            server.export(monkeypatch)
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
            yield
        finally:
            nginx.terminate()


def test_batch_reads_behind_nginx(server, s3, bucket, behind_nginx):
    files = {f"{number:02} ü+/a": bytes([number]) * 100 for number in range(40)}
    for key, data in files.items():
        s3.put_object(Bucket=bucket, Key=key, Body=data)
    before = server.metric("requests_total", operation="GetObject")
    with tw.Loader(f"s3://{bucket}/", 20, device="cpu", framework="numpy") as loader:
        assert sorted(key for batch in loader for key in batch.keys) == sorted(files)
    assert server.metric("requests_total", operation="GetObject") - before < 3


def test_the_guide_to_moving_from_minio(minio, store, tmp_path, monkeypatch):
    program = conda_programs("clients", "awscli", "rclone", "s5cmd", "minio-client") / "mc"

    def mc(*words, **options):
        command = [program, "--config-dir", tmp_path / "mc", *words]
        done = subprocess.run(command, capture_output=True, cwd=tmp_path, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    old = minio.client()
    old.create_bucket(Bucket="moving")
    for key in ["open/a", "closed/b"]:
        old.put_object(Bucket="moving", Key=key, Body=key.encode())
    mc("alias", "set", "old", minio.url, *minio.key.values())
    mc("admin", "user", "add", "old", "trainer", "an old secret")
    mc("anonymous", "set", "download", "old/moving/open")
    mc("ilm", "rule", "add", "--prefix", "tmp/", "--expire-days", "7", "old/moving")

    minio.export(monkeypatch)
    store.run("sync", "s3://moving/", "tw://moving/")
    assert store.json("du", "s3://moving")["bytes"] == store.json("du", "tw://moving")["bytes"]
    mc("admin", "cluster", "iam", "export", "old")
    with zipfile.ZipFile(tmp_path / "old-iam-info.zip") as exported:
        secret = json.loads(exported.read("iam-assets/users.json"))["trainer"]["secretKey"]
    adopt = ["keys", "add", "--access-key", "trainer", "--secret-key", "-"]
    store.run(*adopt, "--read", "tw://", input=secret.encode())
    with Server(store) as new:
        mc("alias", "set", "new", new.url, *new.key.values())
        (tmp_path / "policy.json").write_bytes(mc("anonymous", "get-json", "old/moving"))
        mc("anonymous", "set-json", "policy.json", "new/moving")
        mc("ilm", "rule", "import", "new/moving", input=mc("ilm", "rule", "export", "old/moving"))
        mc("version", "enable", "new/moving")
        mc("ready", "new", timeout=60)
        assert b"Anonymous: Enabled" in mc("stat", "new/moving")
        [rule] = new.client().get_bucket_lifecycle_configuration(Bucket="moving")["Rules"]
        assert rule["Expiration"] == {"Days": 7}
        assert new.ask("GET", "/moving/open/a", key=False).body == b"open/a"
        assert new.ask("GET", "/moving/closed/b", key=False).status == 403
        trainer = new.client({"access_key": "trainer", "secret_key": "an old secret"})
        assert read(trainer, "moving", "closed/b") == b"closed/b"
