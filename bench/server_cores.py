"""GETs of 2 KiB on 1 to 8 cores, as far as the machine has them, by HTTP and over TLS."""

import argparse
import os
import random
import socket
import subprocess
from pathlib import Path

import servers
from harness import scratch, show
from server import SECONDS, WORKS, fill, load, requests_of, verify

CORES = sorted(os.sched_getaffinity(0))
CONNECTIONS_PER_CORE = 64


def certificate(root: Path) -> list[str]:
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
    command += " -out cert.pem -keyout key.pem"
    subprocess.run(command.split(), cwd=root, check=True, capture_output=True)
    return ["--tls-cert", "cert.pem", "--tls-key", "key.pem"]


def measure(root: Path, count: int, tls: list[str], runs: int) -> None:
    own, others = CORES[:count], CORES[count : 2 * count]
    (port,) = servers.free_ports(1)
    command = ["taskset", "-c", ",".join(map(str, own)), "tensorwell", "serve", "--store", "store"]
    command += ["--listen", f"127.0.0.1:{port}", *tls]
    key = {"TENSORWELL_ACCESS_KEY": servers.ACCESS_KEY, "TENSORWELL_SECRET_KEY": servers.SECRET_KEY}
    with servers.running("Tensorwell", port, root, command, one_core=False, **key) as server:
        servers.until_it_works(lambda: socket.create_connection(("127.0.0.1", port)).close())
        requests = requests_of(server, "small", random.Random(0))
        (root / "requests").write_bytes(b"".join(b"%d\n%s" % (len(r), r) for r in requests))
        how = {"cores": others or own, "connections": count * CONNECTIONS_PER_CORE}
        how |= {"scheme": "https" if tls else "http"}
        # The first run warms up.
        results = [
            load(server, root / "requests", WORKS["small"], SECONDS if run else 1, **how)
            for run in range(runs + 1)
        ][1:]
    assert all(r["requests"] for r in results), "a run had no replies; is the machine busy?"
    per_cpu = sum(r["requests"] for r in results) / sum(r["cpu"] for r in results)
    note = f"{per_cpu:,.0f} /CPU s; wrk has {len(others) or 'the same'} cores"
    name = f"{'TLS' if tls else 'HTTP'} on {count} of {len(CORES)} cores, requests"
    show(name, [r["requests"] / r["seconds"] for r in results], "/s", note)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    with scratch() as name:
        root = Path(name)
        with servers.tensorwell(root) as server:
            fill(server, root, ["small"])
            verify(server, ["small"])
        for tls in [], certificate(root):
            for count in (1, 2, 4, 6, 8):
                if count <= len(CORES):
                    measure(root, count, tls, runs)


if __name__ == "__main__":
    main()
