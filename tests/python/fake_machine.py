"""The proc, sys, dev and etc of a made-up server, for `doctor --root`.

It has two sockets. On each, one PCIe switch holds a GPU, an NVMe drive and an RDMA NIC.
"""

import os
import struct
from types import SimpleNamespace

BRIDGE, GPU, NVME, NIC = 0x060400, 0x030200, 0x010802, 0x020700
ACS_REDIRECTING = 0x1D


class FakeMachine:
    def __init__(self, root):
        self.root = root
        self.sides = [self.add_side(socket) for socket in range(2)]
        self.write("sys/devices/system/cpu/online", "0-1")
        self.write("sys/devices/system/node/online", "0-1")
        self.write("proc/cpuinfo", "processor\t: 0\n\nprocessor\t: 1\n")
        self.write("proc/sys/kernel/osrelease", "6.8.0-51-generic")
        self.write("proc/self/limits", "Max locked memory   unlimited   unlimited   bytes")
        self.write(
            "proc/driver/nvidia/version",
            "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.95.05  Release Build",
        )
        self.write("proc/driver/nvidia-fs/version", "2.26")
        self.write("dev/nvidia-fs0", "")
        self.configure("")
        self.export("nvme_v2_register_nvfs_dma_ops", "rpcrdma_register_nvfs_dma_ops")
        self.mount("xfs")

    def write(self, name, data):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data if isinstance(data, bytes) else f"{data}\n".encode())

    def link(self, name, target):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.root / target).mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.path.relpath(self.root / target, path.parent))

    def add_pci(self, parent, bus, slot, kind, below=(0, 0)):
        name = f"0000:{bus:02x}:{slot:02x}.0"
        path = f"{parent}/{name}"
        config = bytearray(4096)
        struct.pack_into("<HH4xIxxB", config, 0, 0x1234, 1, kind << 8, kind == BRIDGE)
        struct.pack_into("<BBB", config, 0x18, bus, *below)
        # Error reporting comes first in the list of capabilities, and then ACS.
        struct.pack_into("<I", config, 0x100, 0x148 << 20 | 0x10001)
        struct.pack_into("<IHH", config, 0x148, 0x1000D, 0x5F, 0)
        self.write(f"{path}/config", bytes(config))
        self.write(f"{path}/class", f"0x{kind:06x}")
        self.write(f"{path}/local_cpus", 1 << (bus >> 7))
        self.write(f"{path}/iommu_group/type", "identity")
        self.link(f"sys/bus/pci/devices/{name}", path)
        return path

    def add_side(self, socket):
        cpu, node = f"sys/devices/system/cpu/cpu{socket}", f"sys/devices/system/node/node{socket}"
        for name in ("package_cpus", "core_cpus", "core_siblings", "thread_siblings"):
            self.write(f"{cpu}/topology/{name}", 1 << socket)
        self.write(f"{cpu}/topology/physical_package_id", socket)
        self.write(f"{cpu}/topology/core_id", 0)
        self.write(f"{node}/cpumap", 1 << socket)
        self.write(f"{node}/meminfo", f"Node {socket} MemTotal: 1048576 kB")
        bus = 0x80 * socket
        port = self.add_pci(f"sys/devices/pci0000:{bus:02x}", bus, 1, BRIDGE, (bus + 8, bus + 12))
        switch = self.add_pci(port, bus + 8, 0, BRIDGE, (bus + 9, bus + 12))
        ports = [self.add_pci(switch, bus + 9, i, BRIDGE, (bus + 10 + i,) * 2) for i in range(3)]
        gpu, drive, nic = (
            self.add_pci(ports[i], bus + 10 + i, 0, kind) for i, kind in enumerate((GPU, NVME, NIC))
        )
        self.link(f"sys/class/infiniband/mlx5_{socket}", f"{nic}/infiniband/mlx5_{socket}")
        self.link(f"{nic}/infiniband/mlx5_{socket}/device", nic)
        disk = self.add_nvme(f"{drive}/nvme/nvme{socket}", f"nvme{socket}n1", "pcie")
        self.link(f"sys/dev/block/259:{socket}", disk)
        return SimpleNamespace(ports=ports, gpu=gpu, disk=disk)

    def add_nvme(self, controller, name, transport):
        self.write(f"{controller}/transport", transport)
        self.write(f"{controller}/model", "A fast drive      ")
        self.link(f"{controller}/{name}/device", controller)
        return f"{controller}/{name}"

    def use_subsystem(self, controller, transport, kernel):
        """A namespace under native multipath, as that version of Linux shows it."""
        subsystem = "sys/devices/virtual/nvme-subsystem/nvme-subsys2"
        way = self.add_nvme(controller, "nvme2c2n1", transport)
        self.write("proc/sys/kernel/osrelease", "{}.{}.0".format(*kernel))
        self.link(f"{subsystem}/nvme2", controller)
        self.link(f"{subsystem}/nvme2n1/device", subsystem)
        self.use_disk(f"{subsystem}/nvme2n1", [way] * (kernel >= (6, 15)), "multipath")

    def use_disk(self, path, members=(), folder="slaves"):
        for member in members:
            self.link(f"{path}/{folder}/{member.rpartition('/')[2]}", member)
        self.link("sys/dev/block/9:0", path)
        self.mount("xfs", device="9:0")

    def mount(self, kind, options="rw", device="259:0", point="/"):
        lines = [
            "20 1 8:1 / / rw - btrfs /dev/sda1 rw",
            f"21 20 {device} / {point} rw,relatime shared:1 - {kind} /dev/data {options}",
            "22 20 0:5 / /proc rw - proc proc rw",
        ]
        self.write("proc/self/mountinfo", "\n".join(lines))

    def export(self, *hooks):
        lines = [f"0000000000000000 T {hook}\t[driver]" for hook in hooks]
        self.write(
            "proc/kallsyms", "\n".join(["0000000000000000 T pci_p2pdma_add_resource", *lines])
        )

    def configure(self, properties, more=""):
        text = f"""{{ // a comment with a " in it
            "logging": {{"dir": "a//b"}}, /* another */ {more}
            "properties": {{{properties}}} }}"""
        self.write("etc/cufile.json", text)

    def turn_acs_on(self, port):
        with (self.root / port / "config").open("r+b") as config:
            config.seek(0x148 + 6)
            config.write(bytes([ACS_REDIRECTING]))
