"""Runs a script in a QEMU guest: Debian's kernel, this machine's files read-only, and Soft-RoCE.

The guest has no network but a dummy interface of its own, so its packets go nowhere else.
"""

import re
import shutil
import subprocess

from support import ROOT

ADDRESS = "192.0.2.1"
MODULES = "virtio_pci 9pnet_virtio 9p dummy crc32_generic rdma_rxe ib_uverbs rdma_ucm"
INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in {MODULES}; do modprobe $module; done
mount -t 9p -o ro,version=9p2000.L,msize=512000,cache=loose host /host
cd /host
mount -t proc proc proc; mount -t sysfs sys sys; mount -t devtmpfs dev dev
mkdir dev/shm; mount -t tmpfs shm dev/shm
cp /script dev/shm/
chroot . /bin/sh -ec '
    export PATH={ROOT}/.venv/bin:/usr/sbin:/usr/bin
    ip link set lo up
    ip address add {ADDRESS}/24 dev dummy0
    ip link set dummy0 up
    rdma link add rxe0 type rxe netdev dummy0
    ulimit -l unlimited
    cd /dev/shm && python script'
poweroff -f
"""


def kernel():
    folder = ROOT / "build/verbs"
    if not folder.exists():
        needs = subprocess.check_output(["apt-cache", "depends", "linux-image-amd64"], text=True)
        work = ROOT / "build/verbs.part"
        work.mkdir(exist_ok=True)
        package = re.search(r"Depends: (\S+)", needs)[1]
        subprocess.check_call(["apt-get", "-qq", "download", package], cwd=work)
        subprocess.check_call(["dpkg", "-x", *work.glob("*.deb"), work])
        subprocess.check_call(["depmod", "-b", work, package.removeprefix("linux-image-")])
        work.rename(folder)
    return folder


def run_in_guest(script, work):
    """Returns what the guest prints."""
    folder, root = kernel(), work / "root"
    (modules,) = (folder / "lib/modules").iterdir()
    listing = ["modprobe", "-d", folder, "-S", modules.name, "-a", "-D", *MODULES.split()]
    needed = re.findall(r"insmod (\S+)", subprocess.check_output(listing, text=True))
    for path in {*needed, str(modules / "modules.dep")}:
        target = root / path.removeprefix(f"{folder}/")
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    for name in "bin", "host":
        (root / name).mkdir()
    shutil.copy(shutil.which("busybox"), root / "bin")
    (root / "script").write_text(script)
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    subprocess.check_call("find . | busybox cpio -o -H newc > ../initrd", shell=True, cwd=root)
    command = "qemu-system-x86_64 -cpu max -m 2G -nographic -no-reboot -nic none -virtfs "
    command += "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"
    files = ["-kernel", folder / f"boot/vmlinuz-{modules.name}", "-initrd", work / "initrd"]
    words = [*command.split(), *files, "-append", "console=ttyS0 quiet panic=-1"]
    return subprocess.check_output(words, stdin=subprocess.DEVNULL, text=True, timeout=900)
