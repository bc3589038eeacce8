"""Starts Tensorwell and its peers on loopback, each on one core, and signs requests for them."""

import hashlib
import hmac
import http.client
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

PEERS = Path(__file__).parents[1] / "build/peers/bin"
ACCESS_KEY = "GK" + "0" * 24  # Garage's form
SECRET_KEY = "1" * 64
REGION = "us-east-1"
BUCKET = "bench"
SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]


@dataclass
class Server:
    name: str
    port: int
    process: subprocess.Popen
    signs: bool = True

    def pids(self) -> list[int]:
        tasks = Path(f"/proc/{self.process.pid}/task")
        children = [int(p) for task in tasks.glob("*/children") for p in task.read_text().split()]
        return [self.process.pid, *children]

    def cpu_seconds(self) -> float:
        stats = (Path(f"/proc/{pid}/stat").read_text() for pid in self.pids())
        ticks = sum(int(n) for stat in stats for n in stat.rpartition(")")[2].split()[11:13])
        return ticks / os.sysconf("SC_CLK_TCK")

    def target(self, method: str, key: str = "", headers: dict | None = None, **query: str) -> str:
        """The path and query of a presigned request."""
        path = quote(f"/{BUCKET}/{key}".rstrip("/"))
        if not self.signs:
            return path
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        scope = f"{now[:8]}/{REGION}/s3/aws4_request"
        signed = sorted(({"host": f"127.0.0.1:{self.port}"} | (headers or {})).items())
        names = ";".join(name for name, _ in signed)
        query = {name.replace("_", "-"): value for name, value in query.items()} | {
            "X-Amz-Algorithm": "AWS4-HMAC-SHA256",
            "X-Amz-Credential": f"{ACCESS_KEY}/{scope}",
            "X-Amz-Date": now,
            "X-Amz-Expires": "7200",
            "X-Amz-SignedHeaders": names,
        }
        text = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))
        lines = "".join(f"{name}:{value}\n" for name, value in signed)
        request = "\n".join([method, path, text, lines, names, "UNSIGNED-PAYLOAD"])
        digest = hashlib.sha256(request.encode()).hexdigest()
        mac = f"AWS4{SECRET_KEY}".encode()
        for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{digest}"]:
            mac = hmac.digest(mac, part.encode(), "sha256")
        return f"{path}?{text}&X-Amz-Signature={mac.hex()}"

    def variables(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120, blocksize=1 << 20)

    def ask(self, method: str, key: str = "", body: bytes | None = None, **query: str) -> bytes:
        connection = self.connect()
        try:
            connection.request(method, self.target(method, key, **query), body)
            reply = connection.getresponse()
            data = reply.read()
        finally:
            connection.close()
        if reply.status not in (200, 204):
            raise RuntimeError(f"{self.name}: {method} {key}: {reply.status} {data[:300]!r}")
        return data


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [s.getsockname()[1] for s in sockets]
    for s in sockets:
        s.close()
    return ports


def until_it_works(work) -> None:
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        with suppress(OSError, RuntimeError, http.client.HTTPException, subprocess.SubprocessError):
            work()
            return
        time.sleep(0.005)
    work()


@contextmanager
def running(
    name: str, port: int, folder: Path, command: list, one_core: bool = True, **variables
) -> Iterator[Server]:
    confined = ["taskset", "-c", str(SERVER_CORE)] if one_core else []
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [*confined, *map(str, command)],
            cwd=folder,
            env=os.environ | {"AWS_EC2_METADATA_DISABLED": "true"} | variables,
            stdout=log,
            stderr=log,
        )
    try:
        yield Server(name, port, process)
    finally:
        process.terminate()
        try:
            process.wait(2)
        except subprocess.TimeoutExpired:
            process.kill()


@contextmanager
def tensorwell(folder: Path, *options: str, one_core: bool = True, **more) -> Iterator[Server]:
    (port,) = free_ports(1)
    command = ["tensorwell", "serve", "--store", folder / "store", "--listen", f"127.0.0.1:{port}"]
    keys = {"TENSORWELL_ACCESS_KEY": ACCESS_KEY, "TENSORWELL_SECRET_KEY": SECRET_KEY} | more
    with running("Tensorwell", port, folder, [*command, *options], one_core, **keys) as server:
        until_it_works(lambda: server.ask("PUT"))
        yield server


@contextmanager
def minio(folder: Path) -> Iterator[Server]:
    port, console = free_ports(2)
    command = [PEERS / "minio", "server", "--quiet", "--address", f"127.0.0.1:{port}"]
    command += [
        "--console-address",
        f"127.0.0.1:{console}",
        "-S",
        folder / "certs",
        folder / "data",
    ]
    settings = {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_SCANNER_SPEED": "slowest",
    }
    has_bucket = (folder / "data" / BUCKET).exists()
    with running("MinIO", port, folder, command, **settings) as server:
        until_it_works(lambda: server.ask("HEAD" if has_bucket else "PUT"))
        yield server


@dataclass
class Delayed(Server):
    counter: Path = Path()

    def sent_bytes(self) -> int:
        """In all replies so far, with their headers."""
        return int.from_bytes(self.counter.read_bytes(), "little")


@contextmanager
def delayed(server: Server, folder: Path, delay_ms: int = 30) -> Iterator[Delayed]:
    """The same server behind a proxy, on its core, that holds each request back."""
    (port,) = free_ports(1)
    folder = folder / "proxy"
    folder.mkdir(exist_ok=True)
    command = [PEERS.parents[1] / "release/delay_proxy", port, server.port, delay_ms, "sent"]
    with running(server.name, port, folder, command) as proxy:
        until_it_works(lambda: proxy.ask("HEAD"))
        yield Delayed(server.name, port, proxy.process, counter=folder / "sent")


def upload(server: Server, folder: Path, prefix: str) -> list[str]:
    """Returns the keys."""
    paths = {prefix + str(p.relative_to(folder)): p for p in folder.rglob("*") if p.is_file()}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: server.ask("PUT", key, paths[key].read_bytes()), paths))
    return sorted(paths)


@contextmanager
def seaweedfs(folder: Path) -> Iterator[Server]:
    ports = free_ports(8)
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "bench", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    command = [PEERS / "weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]
    command += ["-volume.max=0", "-master.volumeSizeLimitMB=1024"]
    for i, part in enumerate(["s3", "master", "volume", "filer"]):
        command += [f"-{part}.port={ports[i]}", f"-{part}.port.grpc={ports[i + 4]}"]
    with running("SeaweedFS", ports[0], folder, command) as server:
        until_it_works(lambda: server.ask("PUT"))
        until_it_works(lambda: server.ask("PUT", "ready", b"ready"))
        yield server


@contextmanager
def garage(folder: Path) -> Iterator[Server]:
    port, rpc = free_ports(2)
    (folder / "garage.toml").write_text(f"""
        metadata_dir = "{folder}/meta"
        data_dir = "{folder}/data"
        db_engine = "lmdb"
        metadata_fsync = true
        data_fsync = true
        compression_level = "none"
        block_size = "10M"
        replication_factor = 1
        rpc_bind_addr = "127.0.0.1:{rpc}"
        rpc_public_addr = "127.0.0.1:{rpc}"
        rpc_secret = "{SECRET_KEY}"
        [s3_api]
        s3_region = "{REGION}"
        api_bind_addr = "127.0.0.1:{port}"
    """)
    program = [PEERS / "garage", "-c", folder / "garage.toml"]

    def admin(*words: str) -> str:
        return subprocess.run([*program, *words], check=True, capture_output=True, text=True).stdout

    with running("Garage", port, folder, [*program, "server"], RUST_LOG="error") as server:
        until_it_works(lambda: admin("status"))
        admin("layout", "assign", "-z", "here", "-c", "100G", admin("node", "id", "-q")[:16])
        admin("layout", "apply", "--version", "1")
        admin("key", "import", "--yes", ACCESS_KEY, SECRET_KEY)
        admin("bucket", "create", BUCKET)
        admin("bucket", "allow", "--read", "--write", BUCKET, "--key", ACCESS_KEY)
        yield server


@contextmanager
def nginx(folder: Path) -> Iterator[Server]:
    """Serves the files under folder/bench, with no signatures and no checksums."""
    (port,) = free_ports(1)
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    (folder / "nginx.conf").write_text(f"""
        daemon off;
        master_process off;
        pid {folder}/pid;
        worker_rlimit_nofile 16384;
        events {{ worker_connections 1024; }}
        http {{
            access_log off;
            sendfile on;
            tcp_nopush on;
            keepalive_requests 100000000;
            open_file_cache max=15000 inactive=10m;
            open_file_cache_valid 10m;
            {" ".join(f"{kind}_temp_path {folder}/temp;" for kind in kinds)}
            server {{ listen 127.0.0.1:{port}; root {folder}; }}
        }}
    """)
    command = ["/usr/sbin/nginx", "-e", "stderr", "-c", folder / "nginx.conf"]
    with running("nginx", port, folder, command) as server:
        server.signs = False
        until_it_works(lambda: socket.create_connection(("127.0.0.1", port)).close())
        yield server
