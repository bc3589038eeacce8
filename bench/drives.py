"""A cold epoch on two equally throttled drives, against one. See docs/reference/benchmarks.md.

It needs root: the drives are loop devices, which the blkio cgroup throttles.
"""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import harness
import numpy as np
from harness import MIB, URL, cli, show

DRIVE_BYTES = 4096 * MIB
DRIVE_RATE = 100 * MIB
SAMPLE_BYTES = 128 * 1024
SAMPLES = 8192
RUNS = 3
BLKIO = Path("/sys/fs/cgroup/blkio")


def add_drive(stack: ExitStack, folder: Path, group: Path) -> Path:
    image = folder.with_suffix(".img")
    with image.open("wb") as file:
        file.truncate(DRIVE_BYTES)
    device = subprocess.check_output(["losetup", "--find", "--show", image], text=True).strip()
    stack.callback(subprocess.check_call, ["losetup", "--detach", device])
    subprocess.check_call(["mkfs.ext4", "-q", device])
    folder.mkdir()
    subprocess.check_call(["mount", device, folder])
    stack.callback(subprocess.check_call, ["umount", "--lazy", folder])
    number = Path(device).stat().st_rdev
    name = f"{os.major(number)}:{os.minor(number)}"
    if group.parent == BLKIO:
        (group / "blkio.throttle.read_bps_device").write_text(f"{name} {DRIVE_RATE}")
    else:
        (group / "io.max").write_text(f"{name} rbps={DRIVE_RATE}")
    return folder


def cold_epoch(store: Path, group: Path) -> float:
    """In MiB/s, by `tensorwell feed` in the throttled group."""
    harness.evict(harness.segments(store))
    command = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs", "tensorwell"]
    command += ["--store", store, "feed", URL, "--device", "cpu"]
    seconds = harness.timed(lambda: subprocess.run(command, check=True, capture_output=True))
    return SAMPLES * SAMPLE_BYTES / MIB / seconds


def main() -> None:
    if os.geteuid() != 0:
        sys.exit("bench/drives.py needs root, for loop devices and a cgroup")
    # So that the devices and the group are removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with harness.scratch() as folder, ExitStack() as stack:
        root = Path(folder)
        group = (BLKIO if BLKIO.exists() else BLKIO.parent) / f"tensorwell-bench-{os.getpid()}"
        group.mkdir()
        stack.callback(group.rmdir)
        first, second = (add_drive(stack, root / name, group) for name in ("first", "second"))
        generator = np.random.default_rng(0)
        for index in range(SAMPLES):
            path = root / "files" / harness.sample_path(index)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(generator.bytes(SAMPLE_BYTES))
        one, two = first / "one", first / "two"
        cli(two, "drives", "add", second)
        for store in two, one:
            cli(store, "import", root / "files", URL)
        shares = [drive["bytes"] / MIB for drive in cli(two, "drives", "list")["drives"]]
        print(f"the two drives hold {shares[0]:.0f} and {shares[1]:.0f} MiB")
        rates = [[cold_epoch(store, group) for store in (one, two)] for _ in range(RUNS)]
        alone = show("cold epoch, one drive", [rate[0] for rate in rates], "MiB/s")
        both = show("cold epoch, two drives", [rate[1] for rate in rates], "MiB/s")
        show("  two against one (target: 1.8)", [both / alone], "x")


if __name__ == "__main__":
    main()
