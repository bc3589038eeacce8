"""The S3 server beside MinIO, SeaweedFS, Garage and nginx."""

import argparse
import base64
import io
import json
import os
import random
import statistics
import subprocess
import tarfile
import zlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import servers
from harness import scratch, show
from servers import BUCKET, CLIENT_CORE, Server

KIB, MIB = 1 << 10, 1 << 20
OBJECTS = {"small": (10_000, 2 * KIB), "medium": (2_000, 110 * KIB), "large": (4, 64 * MIB)}
PAGE_KEYS = BATCH_KEYS = 1000
SECONDS = 2
PUT_KEYS = 30_000 * SECONDS  # more than a run can send, so that none repeats
PART_BYTES = 8 * MIB
STARTERS = ["tensorwell", "minio", "seaweedfs", "garage", "nginx"]


@dataclass
class Work:
    name: str
    unit: str
    target: float
    count: float = 1  # units in a request
    connections: int = 64
    by_wall_clock: bool = False


WORKS = {
    "small": Work("GET 2 KiB", "requests", 4),
    "medium": Work("GET 110 KiB", "requests", 8),
    "large": Work("GET 64 MiB", "GB", 2, 64 * MIB / 1e9, connections=4),
    "parts": Work("GET 64 MiB, uploaded in parts", "GB", 2, 64 * MIB / 1e9, connections=4),
    "list": Work("Listing", "keys", 5, PAGE_KEYS, connections=4),
    "batch": Work("Batch read of 2 KiB objects", "objects", 12, BATCH_KEYS, connections=4),
    "put": Work("PUT 2 KiB, synced", "requests", 10, by_wall_clock=True),
}


def key_of(kind: str, index: int) -> str:
    return f"{kind}/class{index // 1000:04}/sample{index:08}.bin"


def bytes_of(key: str) -> bytes:
    return random.Random(key).randbytes(OBJECTS[key.split("/")[0].replace("parts", "large")][1])


def keys_of(kind: str) -> list[str]:
    return [key_of(kind, i) for i in range(OBJECTS["large" if kind == "parts" else kind][0])]


def upload_in_parts(server: Server, key: str) -> None:
    data = bytes_of(key)
    upload = server.ask("POST", key, uploads="").decode().split("UploadId>")[1][:-2]
    parts = ""
    for number, at in enumerate(range(0, len(data), PART_BYTES), 1):
        connection = server.connect()
        target = server.target("PUT", key, partNumber=str(number), uploadId=upload)
        connection.request("PUT", target, data[at : at + PART_BYTES])
        etag = connection.getresponse().getheader("ETag")
        parts += f"<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"
    document = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>"
    server.ask("POST", key, document.encode(), uploadId=upload)


def stored_kinds(work: Iterable[str]) -> list[str]:
    return [kind for kind in [*OBJECTS, "parts"] if kind == "small" or kind in work]


def fill(server: Server, folder: Path, work: Iterable[str] = WORKS) -> None:
    keys = [key for kind in stored_kinds(work) if kind != "parts" for key in keys_of(kind)]
    in_parts = keys_of("parts") if "parts" in work else []
    if not server.signs:
        for key in keys + in_parts:
            (folder / BUCKET / key).parent.mkdir(parents=True, exist_ok=True)
            (folder / BUCKET / key).write_bytes(bytes_of(key))
        return

    def put(key: str) -> None:
        servers.until_it_works(lambda: server.ask("PUT", key, bytes_of(key)))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(put, keys))
        list(pool.map(lambda key: upload_in_parts(server, key), in_parts))


def verify(server: Server, work: Iterable[str] = WORKS) -> None:
    """A rate counts only if the answers are right."""
    for key in (keys_of(kind)[-1] for kind in stored_kinds(work)):
        assert server.ask("GET", key) == bytes_of(key), (server.name, key)
    if server.signs:
        page = server.ask("GET", list_type="2", prefix="small/", start_after=key_of("small", 500))
        assert page.count(b"<Key>") == PAGE_KEYS, server.name
    if server.name == "Tensorwell":
        keys = keys_of("small")[::10]
        archive = server.ask("POST", body="\n".join(map(json.dumps, keys)).encode(), batch="")
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            assert [tar.extractfile(member).read() for member in tar] == list(map(bytes_of, keys))


def raw(server: Server, method: str, target: str, body: bytes = b"", **headers: str) -> bytes:
    headers |= {"Host": f"127.0.0.1:{server.port}"}
    headers |= {"Content-Length": str(len(body))} if body else {}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{method} {target} HTTP/1.1\r\n{lines}\r\n".encode() + body


def put_request(server: Server, generator: random.Random) -> bytes:
    """A new, random key: the catalog's worst case."""
    body = generator.randbytes(2 * KIB)
    crc = base64.b64encode(zlib.crc32(body).to_bytes(4, "big")).decode()
    headers = {"x-amz-checksum-crc32": crc}
    target = server.target("PUT", f"new/{generator.getrandbits(128):032x}", headers)
    return raw(server, "PUT", target, body, **headers)


def requests_of(server: Server, kind: str, generator: random.Random) -> Iterable[bytes]:
    small = keys_of("small")
    if kind == "put":
        count = PUT_KEYS if server.name == "Tensorwell" else PUT_KEYS // 8
        return (put_request(server, generator) for _ in range(count))
    if kind == "list":
        starts = generator.sample(small[:-PAGE_KEYS], 100)
        query = {"list_type": "2", "prefix": "small/"}
        return (raw(server, "GET", server.target("GET", start_after=s, **query)) for s in starts)
    if kind == "batch":
        lists = (
            "\n".join(map(json.dumps, generator.sample(small, BATCH_KEYS))) for _ in range(100)
        )
        return (raw(server, "POST", server.target("POST", batch=""), k.encode()) for k in lists)
    keys = keys_of(kind)
    generator.shuffle(keys)
    return (raw(server, "GET", server.target("GET", key)) for key in keys)


def load(
    server: Server,
    path: Path,
    work: Work,
    seconds: int,
    cores: Sequence[int] = (CLIENT_CORE,),
    connections: int = 0,
    scheme: str = "http",
) -> dict:
    command = ["taskset", "-c", ",".join(map(str, cores)), "wrk", f"-t{len(cores)}"]
    command += [f"-c{connections or work.connections}"]
    command += [f"-d{seconds}", "--timeout", "60", "-s", Path(__file__).with_name("requests.lua")]
    before = server.cpu_seconds()
    output = subprocess.check_output([*command, f"{scheme}://127.0.0.1:{server.port}", "--", path])
    result = json.loads(output.splitlines()[-1]) | {"cpu": server.cpu_seconds() - before}
    if result["errors"]:
        assert server.name != "Tensorwell", output
        print(f"({server.name} failed {result['errors']} of {result['requests']}, which count too)")
    return result


def measure(
    server: Server, kind: str, root: Path, turn: int, seconds: int = SECONDS, warm_up: bool = True
) -> tuple[float, float]:
    """Units for each second of the server's CPU, and of the clock."""
    work, path = WORKS[kind], root / "requests"
    with path.open("wb") as file:
        for request in requests_of(server, kind, random.Random(turn)):
            file.write(b"%d\n%s" % (len(request), request))
    os.sync()
    if warm_up and kind != "put":
        load(server, path, work, 1)
    result = load(server, path, work, seconds)
    # Large replies that were under way at the end count for what had arrived.
    units = result["bytes"] / 1e9 if work.unit == "GB" else result["requests"] * work.count
    return units / result["cpu"], units / result["seconds"]


def report(kind: str, results: dict[str, list[tuple[float, float]]], single: dict) -> dict:
    work, figures = WORKS[kind], {}
    print(f"\n{work.name}")
    for name, runs in results.items():
        per_cpu, per_clock = zip(*runs, strict=True)
        if work.by_wall_clock:
            unit, values, note = "/s", per_clock, f"{statistics.median(per_cpu):,.0f} /CPU s"
        else:
            unit, values, note = "/CPU s", per_cpu, f"{statistics.median(per_clock):,.2f} /s"
        figures[name] = show(f"  {name}, {work.unit}", list(values), unit, note)
    left_out = {"Tensorwell", "nginx"} | ({"SeaweedFS"} if kind == "put" else set())
    peers = {n: v for n, v in (single if kind == "batch" else figures).items() if n not in left_out}
    if peers and "Tensorwell" in figures:
        best = max(peers, key=peers.__getitem__)
        ratio = figures["Tensorwell"] / peers[best]
        show(f"  Tensorwell against {best}", [ratio], "times", f"target: {work.target}")
    return figures


def takes_part(server: Server, kind: str) -> bool:
    return server.name == "Tensorwell" or (
        kind != "batch" and (server.signs or kind not in ("list", "put"))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", nargs="+", choices=STARTERS, default=STARTERS)
    parser.add_argument("--work", nargs="+", choices=list(WORKS), default=list(WORKS))
    parser.add_argument("--runs", type=int, default=5)
    given = parser.parse_args()
    with scratch() as name, ExitStack() as stack:
        root, started, single = Path(name), [], {}
        for starter in given.servers:
            (root / starter).mkdir()
            started.append(stack.enter_context(getattr(servers, starter)(root / starter)))
            fill(started[-1], root / starter, given.work)
            verify(started[-1], given.work)
        for kind in given.work:
            results = {server.name: [] for server in started if takes_part(server, kind)}
            for turn in range(given.runs):
                for server in (s for s in started if s.name in results):
                    results[server.name].append(measure(server, kind, root, turn))
            figures = report(kind, results, single)
            single = figures if kind == "small" else single


if __name__ == "__main__":
    main()
