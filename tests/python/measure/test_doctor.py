"""`doctor`, on made-up machines with a stand-in card, and on this one."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from fake_card import FakeCard
from fake_machine import FakeMachine
from support import UNPRIVILEGED, Store, read_tree, varied_files, write_tree

QUICK = ("--bench", "--bytes", "2MiB", "--seconds", 0.02, "--step-time", 0.005)


class Patient(FakeMachine):
    def __init__(self, folder):
        super().__init__(folder / "root")
        self.card = FakeCard(folder)
        self.data = folder / "my data"
        self.data.mkdir()

    def examine(self, *words, traits="cufile_compat", status=1):
        """The checks that are not `ok`, but for the transfer, as {check: level}."""
        words = ("doctor", self.data, "--root", self.root, *words)
        (self.record,) = self.card.records(*words, traits=traits, status=status)
        checks = self.record["details"]["checks"]
        self.text = "\n".join(f"{check['finding']}; {check['fix']}" for check in checks)
        self.verdict = self.record["details"]["verdict"]
        return {
            check["check"]: check["level"]
            for check in checks
            if check["level"] not in ("ok", "note") and check["check"] != "transfer"
        }

    def examine_direct(self, *words, traits=""):
        found = self.examine(*words, traits=traits, status=0)
        assert self.verdict == "direct"
        return found


@pytest.fixture
def machine(tmp_path):
    return Patient(tmp_path)


def test_nvme_with_gds(machine):
    assert machine.examine_direct() == {}
    assert "nvme0n1 is NVMe on PCIe: A fast drive;" in machine.text
    assert "to the drive 0000:0b:00.0, it stays within PCIe switches" in machine.text
    assert "nearest RDMA NIC 0000:0c:00.0" in machine.text
    assert "4194304 bytes bypassed the CPU" in machine.text
    assert list(machine.data.iterdir()) == []


@pytest.mark.parametrize(
    ("traits", "words"), [("cufile_compat", "compatibility mode"), ("cufile_refuses", "error 5027")]
)
def test_only_a_transfer_proves_a_direct_path(machine, traits, words):
    assert machine.examine(traits=traits) == {}
    assert machine.verdict == "indirect" and words in machine.text
    assert "arrived intact by" in machine.text


def test_acs(machine):
    machine.turn_acs_on(machine.sides[1].ports[1])
    assert machine.examine_direct() == {}
    machine.turn_acs_on(machine.sides[0].ports[1])
    assert machine.examine_direct() == {"acs": "slows"}
    assert "up to the CPU at 0000:09:01.0;" in machine.text
    for config in machine.root.glob("sys/bus/pci/devices/*/config"):
        os.truncate(config, 64)
    assert machine.examine_direct() == {"acs": "unknown"}


def test_a_route_across_sockets(machine):
    assert machine.examine_direct(traits="twin") == {"route": "slows"}
    assert "from cuda:1 to the drive 0000:0b:00.0, it crosses sockets" in machine.text
    assert "from cuda:1 to the nearest RDMA NIC 0000:8c:00.0, it stays" in machine.text
    assert machine.examine_direct("--device", "cuda:0", traits="twin") == {}


def test_the_iommu(machine):
    machine.write(f"{machine.sides[0].gpu}/iommu_group/type", "DMA-FQ")
    assert machine.examine_direct() == {"iommu": "slows"}


def test_nfs(machine):
    machine.mount("nfs", "rw,vers=3,proto=rdma,port=20049,mountproto=tcp", "0:52")
    assert machine.examine_direct() == {}
    machine.turn_acs_on(machine.sides[0].ports[2])
    machine.write("proc/self/limits", "Max locked memory   65536   65536   bytes")
    machine.export("nvme_v2_register_nvfs_dma_ops")
    assert machine.examine() == {"acs": "slows", "locked_memory": "slows", "nvidia_fs": "blocks"}
    assert "Install the rpcrdma driver" in machine.text
    shutil.rmtree(machine.root / "sys/class/infiniband")
    assert machine.examine()["route"] == "blocks"
    machine.mount("nfs4", "rw,vers=4.2,proto=tcp", "0:52")
    assert machine.examine() == {"mount_options": "blocks"}


@pytest.mark.parametrize(
    ("kind", "options", "blocked"),
    [
        ("ext4", "rw,data=ordered", None),
        ("ext4", "rw", "mount_options"),
        ("ext4", "rw,data=writeback", "mount_options"),
        ("overlay", "rw", "file_system"),
        ("fuse.s3fs", "rw", "file_system"),
        ("lustre", "rw", "nvidia_fs"),
        ("wekafs", "rw", None),
    ],
)
def test_file_systems(machine, kind, options, blocked):
    machine.mount(kind, options, point=str(machine.data).replace(" ", "\\040"))
    assert machine.examine() == ({blocked: "blocks"} if blocked else {})


def test_a_neighbouring_mount_is_not_taken(machine):
    machine.mount("xfs", point=str(machine.data.parent / "my"))
    assert machine.examine() == {"file_system": "blocks"} and "/ is btrfs" in machine.text


@pytest.mark.parametrize(
    ("path", "fact", "value", "found", "words"),
    [
        ("md0", "md/level", "raid0", {}, "md0 is a raid0 array"),
        ("md0", "md/level", "raid5", {"device": "blocks"}, "takes only raid0"),
        ("dm-0", "dm/name", "vg-data", {"device": "blocks"}, "vg-data is the device mapper's"),
    ],
)
def test_layered_devices(machine, path, fact, value, found, words):
    path = f"sys/devices/virtual/block/{path}"
    partition = f"{machine.sides[1].disk}/nvme1n1p1"
    machine.write(f"{partition}/partition", 1)
    machine.write(f"{path}/{fact}", value)
    machine.use_disk(path, [machine.sides[0].disk, partition])
    assert machine.examine() == found | {"route": "slows"}
    assert words in machine.text and "farthest drive 0000:8b:00.0" in machine.text


@pytest.mark.parametrize(("transport", "blocked"), [("rdma", "nvidia_fs"), ("tcp", "device")])
@pytest.mark.parametrize("kernel", [(6, 8), (6, 15)])
def test_nvme_over_fabrics(machine, transport, blocked, kernel):
    machine.use_subsystem("sys/devices/virtual/nvme-fabrics/ctl/nvme2", transport, kernel)
    assert machine.examine() == {blocked: "blocks"} and "NVMe-oF over" in machine.text
    machine.export("nvme_rdma_v1_register_nvfs_dma_ops")
    assert ("nvidia_fs" in machine.examine(), "multipath" in machine.text) == (False, True)


@pytest.mark.parametrize("kernel", [(5, 15), (6, 15)])
def test_a_local_drive_under_native_multipath(machine, kernel):
    drive = machine.sides[0].disk.partition("/nvme/")[0]
    machine.use_subsystem(f"{drive}/nvme/nvme2", "pcie", kernel)
    assert "device" not in machine.examine() and "NVMe-oF" not in machine.text
    assert "NVMe on PCIe: A fast drive" in machine.text and "0000:0b:00.0" in machine.text


def test_a_preset_says_how_many_gpus_the_storage_feeds(machine):
    words = "doctor", machine.data, "--device", "cpu", *QUICK, "--preset", "resnet50"
    preset = machine.card.records(*words)[0]["details"]["bench"]["preset"]
    each = 0.9 * 400 * 114660 / 0.224 / 1e9
    assert preset["gpus"][0] == {
        "gpu": "H100",
        "gb_per_s_each": pytest.approx(each),
        "fed": preset["gb_per_s"] // each,
    }
    assert "not an official MLPerf result" in machine.card.run(*words).stdout


def test_a_virtual_disk(machine):
    machine.use_disk("sys/devices/pci0000:00/0000:00:05.0/virtio1/block/vda")
    assert machine.examine() == {"device": "blocks"} and "virtual disk" in machine.text


def test_nvidia_fs_or_p2pdma(machine):
    (machine.root / "dev/nvidia-fs0").unlink()
    assert machine.examine() == {"nvidia_fs": "blocks"} and "Give the container" in machine.text
    shutil.rmtree(machine.root / "proc/driver/nvidia-fs")
    assert machine.examine() == {"nvidia_fs": "blocks"} and "use_pci_p2pdma" in machine.text
    machine.configure('"use_pci_p2pdma": true')
    assert machine.examine_direct() == {}
    machine.write("proc/driver/nvidia/version", "NVIDIA UNIX Open Kernel Module for x86_64  550.54")
    assert machine.examine() == {"nvidia_fs": "blocks"} and "565.47 or newer" in machine.text
    machine.write("proc/sys/kernel/osrelease", "5.15.0")
    assert machine.examine() == {"nvidia_fs": "blocks"} and "Linux 6.2" in machine.text


def test_cufile_and_its_settings(machine):
    machine.configure('"force_compat_mode": true')
    assert machine.examine() == {"cufile_settings": "blocks"}
    machine.card.environment["CUFILE_FORCE_COMPAT_MODE"] = "false"
    assert machine.examine() == {}
    machine.configure("", '"denylist": {"filesystems": ["xfs"]},')
    assert machine.examine() == {"cufile_settings": "blocks"}
    machine.configure("nonsense")
    assert machine.examine() == {"cufile_settings": "unknown"} and "line 3" in machine.text
    machine.card.spoil("libcufile.so.0")
    assert machine.examine()["cufile"] == "blocks"


def test_a_sandbox_without_sysfs(machine):
    shutil.rmtree(machine.root / "sys")
    assert machine.examine() == {"device": "unknown", "route": "unknown"}


def test_without_a_gpu(machine):
    machine.mount("tmpfs")
    assert machine.examine(traits="absent", status=3) == {"gpu": "unknown", "file_system": "blocks"}
    assert machine.verdict == "no_gpu"
    assert machine.examine("--device", "cpu", status=0) == {"file_system": "blocks"}


def test_wrong_bytes_fail(machine):
    machine.examine(traits="gather_garbles")
    assert (machine.record["status"], machine.record["flags"]) == ("failed", ["wrong_result"])


def test_a_hang_ends_with_the_checks_so_far(machine):
    machine.examine("--timeout", 1, traits="gather_hangs", status=3)
    assert (machine.record["status"], machine.verdict) == ("partial", "unproven")
    assert "A fast drive" in machine.text and "does not answer" in machine.record["notes"][0]


@pytest.mark.parametrize(("traits", "status"), [("", 0), ("cufile_refuses", 1)])
def test_the_benchmark_takes_every_path(machine, traits, status):
    machine.examine(*QUICK, traits=traits, status=status)
    bench = machine.record["details"]["bench"]
    rows = {(row["path"], row["work"], row["pattern"]): row for row in bench["rows"]}
    paths = {"posix", "staged", "mapped", "auto"} | (set() if status else {"gds"})
    for pattern in ("large", "small", "unaligned"):
        assert {path for path, *rest in rows if rest == ["read", pattern]} == paths
        assert {path for path, *rest in rows if rest == ["write", pattern]} == paths - {"mapped"}
    for path in paths - {"posix", "auto"}:
        row = rows[path, "read", "large"]
        assert row["bytes"] == row["paths"][path] == 2 * 2**20
        assert machine.record["metrics"][f"{path}_read_large_gb_per_s"] == row["gb_per_s"]
    for row in rows.values():
        given = [row[name] for name in ("ms_p50", "ms_p95", "ms_p99") if row[name] is not None]
        assert len(given) == sum(row["requests"] >= least for least in (10, 20, 100))
        assert given == sorted(given) and min([row["ms_mean"], *given]) > 0
    training = rows["staged", "training", "unaligned"]
    assert training["steps_per_s"] == pytest.approx((1 - training["gpu_wait_share"]) / 0.005, 1e-3)
    fallback = bench["fallback"]
    assert (fallback["path"], fallback["against"]) == [("staged", "gds"), ("auto", "staged")][
        status
    ]
    assert ("5027" in (bench["fallback_reason"] or ""), list(bench["refused"])) == (
        (True, ["gds"]) if status else (False, [])
    )
    assert bench["bottleneck"]["name"] in ("storage", "link", "cpu")
    assert list(machine.data.iterdir()) == []


def test_the_users_own_data_is_only_read(store, tmp_path):
    files = varied_files(300)
    folder = write_tree(tmp_path / "files", files)
    store.run("import", folder, "tw://data/")
    changed = folder.stat().st_mtime_ns
    for address in (folder, "tw://data/"):
        words = ("doctor", address, "--device", "cpu", "--dataset", "--seconds", "0.2")
        (record,) = store.json(*words, "--step-time", "0.001")["records"]
        rows = record["details"]["bench"]["rows"]
        assert [row["work"] for row in rows] == ["read", "training", "warm_read"] * 2
        assert all(row["bytes"] > 0 and row["pattern"] == "dataset" for row in rows)
        assert record["settings"]["dataset"] == str(address)
    assert read_tree(folder) == files and folder.stat().st_mtime_ns == changed


def test_this_machine_as_a_table(store, tmp_path):
    words = [*map(str, QUICK), "--device", "cpu", "--price-per-hour", "2", "-o", "doctor.jsonl"]
    text = store.run("doctor", *words, cwd=tmp_path).stdout.decode()
    for part in (f"Data at {tmp_path}", "Cold reads", "an hour", "Fallback:", "The bottleneck is"):
        assert part in text
    assert json.loads((tmp_path / "doctor.jsonl").read_text())["kind"] == "doctor"


def test_a_folder_that_cannot_be_written(store, tmp_path):
    folder = write_tree(tmp_path / "files", {"a": b"some bytes"})
    folder.chmod(0o555)
    words = ("doctor", folder, "--device", "cpu")
    assert b"arrived intact" in store.run(*words, wrapper=UNPRIVILEGED).stdout
    done = store.run(*words, "--bench", wrapper=UNPRIVILEGED, status=3)
    assert b"Permission denied" in done.stdout and b"GB/s" not in done.stdout


def test_ctrl_c_leaves_no_file(store, tmp_path):
    words = ["doctor", tmp_path, "--device", "cpu", "--bytes", "1MiB", "--seconds", "600"]
    with subprocess.Popen(
        store.command(*words), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as running:
        assert b"measuring" in running.stderr.readline()
        running.send_signal(signal.SIGINT)
        assert b"interrupted" in running.communicate(timeout=60)[0]
    assert (running.returncode, list(tmp_path.iterdir())) == (-signal.SIGINT, [])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing"], "missing: No such file"),
        (["/dev/null"], "neither a file nor a folder"),
        (["s3://bucket/", "--bench"], "tensorwell feed"),
        (["tw://bucket/"], "no store"),
        (["--device", "tpu"], "expected cpu, cuda"),
        (["--root", "missing"], "no folder"),
        (["--bytes", "10"], "from 1MiB"),
    ],
)
def test_wrong_usage(tmp_path, words, message):
    done = Store(tmp_path / "store").run("doctor", *words, cwd=tmp_path, status=2)
    assert message in done.stderr and done.stdout == b""
