"""`sync` of small objects from S3, beside rclone and s5cmd. Each run ends with a sync to disk."""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import time
from pathlib import Path

import servers
from harness import sample_path, scratch, show, write_files
from servers import BUCKET, CLIENT_CORE, Server

CLIENTS = Path(__file__).parents[1] / "build/clients/bin"
SOURCE = f"s3://{BUCKET}/set/"
WORKERS = [16, 128]

# Without these it sends a HEAD for each object, and writes each file under another name first.
RCLONE = "--checksum --fast-list --use-server-modtime --s3-no-head-object --inplace --config="
RCLONE += " --local-no-set-modtime --local-no-preallocate --buffer-size=0 --log-level=ERROR"


def commands(server: Server, target: Path) -> dict[str, list[list]]:
    """Each tool's settings to try. The peers sync nothing themselves."""
    endpoint = server.variables()["AWS_ENDPOINT_URL"]
    remote = f":s3,provider=Other,env_auth,endpoint='{endpoint}':{BUCKET}/set"
    rclone = [CLIENTS / "rclone", "sync", *RCLONE.split(), remote, target]

    def s5cmd(verb: str) -> list[list]:
        program = [CLIENTS / "s5cmd", "--log=error", f"--endpoint-url={endpoint}"]
        words = [verb, "--concurrency=1", SOURCE + "*", f"{target}/"]
        return [[*program, f"--numworkers={n}", *words] for n in WORKERS]

    return {
        "Tensorwell, to the store": [
            ["tensorwell", "--store", target, "sync", SOURCE, "tw://set/"]
        ],
        "Tensorwell, to files": [["tensorwell", "sync", SOURCE, target]],
        "rclone": [[*rclone, f"--transfers={n}", f"--checkers={n}"] for n in WORKERS],
        "s5cmd": s5cmd("sync"),
        # It compares nothing, so it is no mirror, but it may be quicker.
        "s5cmd cp": s5cmd("cp"),
    }


def run(server: Server, command: list, target: Path) -> tuple[float, float]:
    """Seconds on the clock, and of the client's CPU."""
    environment = {k: v for k, v in os.environ.items() if k != "AWS_CA_BUNDLE"} | server.variables()
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    for words in command, ["sync", "--file-system", target]:
        confined = ["taskset", "-c", str(CLIENT_CORE), *words]
        subprocess.run(confined, env=environment, check=True, stdout=subprocess.DEVNULL)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def verify(root: Path, target: Path, count: int) -> None:
    if (target / "catalog.db").exists():
        export = ["tensorwell", "--store", target, "export", "tw://set/", target / "files"]
        subprocess.run(export, check=True, stdout=subprocess.DEVNULL)
        target /= "files"
    for path in map(sample_path, range(count)):
        assert (target / path).read_bytes() == (root / "files" / path).read_bytes(), path


def compare(server: Server, root: Path, count: int, runs: int) -> None:
    print(f"\nFrom {server.name}, {count:,} objects of 2 KiB")
    target = root / "target"

    def fresh(command: list) -> tuple[float, float]:
        # Files that were deleted just now slow down the making of new ones.
        if target.exists():
            target.rename(root / f"old-{time.monotonic_ns()}")
        os.sync()
        return run(server, command, target)

    best = {
        name: min(tried, key=fresh) if len(tried) > 1 else tried[0]
        for name, tried in commands(server, target).items()
    }
    results = {name: [] for name in best}
    for turn in range(runs):
        for name, command in best.items():
            results[name].append((*fresh(command), run(server, command, target)[0]))
            if turn == 0:
                verify(root, target, count)
    rates = {}
    for name, rows in results.items():
        seconds, cpu, again = zip(*rows, strict=True)
        note = f"{1e6 * statistics.median(cpu) / count:,.0f} µs of CPU each; "
        note += f"unchanged: {count / statistics.median(again):,.0f} /s"
        rates[name] = show(f"  {name}, objects", [count / s for s in seconds], "/s", note)
    peer = max(["rclone", "s5cmd", "s5cmd cp"], key=rates.__getitem__)
    show(f"  To files, against {peer}", [rates["Tensorwell, to files"] / rates[peer]], "times")
    for old in root.glob("old-*"):
        shutil.rmtree(old)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    starters = ["tensorwell", "garage", "minio"]
    parser.add_argument("--servers", nargs="+", choices=starters, default=starters[:2])
    parser.add_argument("--objects", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    with scratch() as name:
        root = Path(name)
        write_files(root / "files", given.objects)
        for starter in given.servers:
            (root / starter).mkdir()
            with getattr(servers, starter)(root / starter) as server:
                servers.upload(server, root / "files", "set/")
                compare(server, root, given.objects, given.runs)


if __name__ == "__main__":
    main()
