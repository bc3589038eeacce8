"""The path `rdma` beside ucx_perftest and HTTP, on a GPU if there is one.

usage: rdma.py [cpu|cuda]
"""

import fcntl
import os
import resource
import socket
import struct
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import harness
import numpy as np
import servers
from harness import MIB, show

import tensorwell as tw

OBJECT_BYTES = 64 * MIB
OBJECTS = 16
SAVED = 4
RUNS = 3
TRANSPORTS = {"tcp": "tcp,cuda_copy", "shm": "mm,tcp,cuda_copy"}
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def perftest(transport: str, test: str, memory: str) -> float:
    """The better of UCX's defaults and the product's setting. The sender has host memory."""
    rates = []
    for tuning in {}, {"UCX_TCP_TX_SEG_SIZE": "64K"}:
        variables = os.environ | {"UCX_TLS": TRANSPORTS[transport]} | tuning
        command = ["ucx_perftest", "-p", str(servers.free_ports(1)[0])]
        options = f"127.0.0.1 -t {test} -m host,{memory} -s {OBJECT_BYTES} -n 8 -w 1 -f -v"
        with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL) as receiver:
            time.sleep(0.5)
            try:
                output = subprocess.check_output(
                    command + options.split(), env=variables, timeout=60
                )
            finally:
                receiver.kill()
        rates.append(float(output.splitlines()[-1].split(b",")[5]) * MIB / 1e9)
    return show(f"  ucx_perftest {test}, {memory} memory", [max(rates)], "GB/s")


def cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_SELF)[:2])


def measure(name: str, work, size: int, server: servers.Server, ceiling: float = 0) -> None:
    work()
    before = cpu_seconds(), server.cpu_seconds()
    rates = [size / harness.timed(work) / 1e9 for _ in range(RUNS)]
    after = cpu_seconds(), server.cpu_seconds()
    client, served = ((b - a) / (RUNS * size / 1e9) for a, b in zip(before, after, strict=True))
    share = f", {np.median(rates) / ceiling:.0%} of ucx_perftest" if ceiling else ""
    show(f"  {name}", rates, "GB/s", f"CPU s/GB: client {client:.3f}, server {served:.2f}{share}")


def run_way(device: str, path: str, server: servers.Server, tensors: dict, put=0.0, get=0.0):
    objects = len(tensors)
    options = {"device": device, "framework": "numpy" if device == "cpu" else "torch", "path": path}

    def one_at_a_time() -> None:
        for index in tensors:
            tw.load(f"s3://bench/in/{index}.safetensors", **options)

    def save_all() -> None:
        for index in range(SAVED):
            tw.save({"w": tensors["0"]}, f"s3://bench/out/{index}", path=path)

    size = objects * OBJECT_BYTES
    with tw.Loader("s3://bench/in/", 1, glob=f"{{{','.join(tensors)}}}.*", **options) as loader:
        measure("in: the loader", lambda: sum(map(len, loader)), size, server, put)
        stats = loader.stats()
    measure("in: tw.load, one object at a time", one_at_a_time, size, server, put)
    measure("out: tw.save, one object at a time", save_all, SAVED * OBJECT_BYTES, server, get)
    whole = partial(tw.save, tensors, "s3://bench/out/all", path=path)
    measure("out: tw.save, all as one", whole, size, server, get)
    print("  by", *(name for name, moved in stats["paths"].items() if moved), stats["ucx"] or "")


def main(device: str) -> None:
    generator = np.random.default_rng(0)
    tensors = {str(i): generator.random(OBJECT_BYTES // 8) for i in range(OBJECTS)}
    if device != "cpu":
        import torch

        print(torch.cuda.get_device_name())
        tensors = {name: torch.from_numpy(array).cuda() for name, array in tensors.items()}
    subprocess.run(["ucx_info", "-v"], check=True)
    for transport in "http", *TRANSPORTS:
        with harness.scratch() as scratch:
            store = Path(scratch) / "store"
            for name, tensor in tensors.items():
                tw.save({name: tensor}, f"tw://bench/in/{name}.safetensors", store=store)
            harness.cli(store, "check")
            tls = TRANSPORTS.get(transport, "tcp")
            with servers.tensorwell(Path(scratch), "--rdma", one_core=False, UCX_TLS=tls) as server:
                os.environ |= server.variables()
                if transport == "http":
                    print("HTTP")
                    run_way(device, "host" if device == "cpu" else "staged", server, tensors)
                    continue
                for memory in ["host"] if device == "cpu" else ["host", "gpu"]:
                    print(f"UCX over {transport}, with the window in {memory} memory")
                    os.environ["TENSORWELL_RDMA_MEMORY"] = memory
                    kind = "cuda" if memory == "gpu" else memory
                    ceilings = [perftest(transport, t, kind) for t in ("ucp_put_bw", "ucp_get")]
                    # Without a card, UCX moves GPU memory slowly.
                    some = dict(list(tensors.items())[: SAVED if memory == "gpu" else None])
                    run_way(device, "rdma", server, some, *ceilings)


if __name__ == "__main__":
    # ucx_perftest listens on every interface, so all runs where there is only loopback.
    if "--alone" not in sys.argv:
        alone = ["unshare", "--net", "--map-root-user", sys.executable, __file__]
        os.execvp("unshare", [*alone, *(sys.argv[1:] or ["cuda"]), "--alone"])
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    main(sys.argv[1])
