#!/usr/bin/env python3
"""Runs a bash script as root in a throwaway virtual machine with Debian's kernel and no network.

The current folder is copied in under the same path, and copied back afterwards. The guest has
arcprof, busybox, glibc, libstdc++ and `as-user COMMAND`. The script's output and status are
passed on. With one CPU the guest's clock counts instructions, 4 ns each, so that samples do not
follow the host's load; with more it is the host's. scripts/install-tools installs what this needs.
"""

import argparse
import fcntl
import hashlib
import io
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

HERE = Path(__file__).resolve().parent
TARGET = HERE.parent.parent / "target"
TOOLS = (TARGET / "tools/guest").resolve()
LIBRARIES = ["libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6"]
DISK_BYTES = 2 << 30


@dataclass
class Architecture:
    qemu: list[str]
    cpu: str
    console: str
    libraries: str
    loader: str
    arcprof: str


ARCHITECTURES = {
    "amd64": Architecture(
        qemu=["qemu-system-x86_64"],
        cpu="Haswell",
        console="ttyS0",
        libraries="/usr/lib/x86_64-linux-gnu",
        loader="lib64/ld-linux-x86-64.so.2",
        arcprof="debug/arcprof",
    ),
    "arm64": Architecture(
        qemu=["qemu-system-aarch64", "-machine", "virt"],
        cpu="neoverse-n1",
        console="ttyAMA0",
        libraries="/usr/aarch64-linux-gnu/lib",
        loader="lib/ld-linux-aarch64.so.1",
        arcprof="cross/aarch64-unknown-linux-gnu/debug/arcprof",
    ),
}


class Guest:
    def __init__(self, name: str, cpu: str | None, cpus: int, work: Path) -> None:
        self.arch = ARCHITECTURES[name]
        self.packages = TOOLS / name
        self.work = work
        self.disk = work / "disk"
        self.options = ["-cpu", cpu or self.arch.cpu, "-smp", str(cpus)]
        if cpus == 1:
            self.options += ["-icount", "shift=2,sleep=off"]

    def libraries(self) -> dict[str, Path]:
        """The host's files, by the paths at which a program looks for them."""
        links = [self.arch.loader] + [f"lib/{name}" for name in LIBRARIES]
        return {link: Path(self.arch.libraries, Path(link).name).resolve() for link in links}

    def initrd(self) -> Path:
        root = self.work / "root"
        for folder in ["bin", "dev", "etc", "lib", "lib64", "modules", "proc", "sys", "tmp"]:
            (root / folder).mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        (root / "etc/passwd").write_text("root::0:0::/tmp:/bin/sh\nnobody::65534:65534::/tmp:/bin/sh\n")
        (root / "etc/group").write_text("root::0:\nnogroup::65534:\n")
        shutil.copy(HERE / "init", root)
        shutil.copy(HERE / "as-user", root / "bin")
        shutil.copy(self.packages / "bin/busybox", root / "bin")
        shutil.copy(self.packages / "bin/bash-static", root / "bin/bash")
        # They keep the host's paths, so that the host can read the guest's profiles.
        for link, file in self.libraries().items():
            copy = root / file.relative_to("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
            (root / link).symlink_to(file)
        for number, module in enumerate(self.disk_modules()):
            shutil.copy(module, root / f"modules/{number:02}.ko")
        initrd = self.work / "initrd"
        subprocess.run("find . | cpio -o -H newc -R 0:0 --quiet >../initrd", shell=True, cwd=root, check=True)
        return initrd

    def disk_modules(self) -> list[str]:
        """The drivers of the disk, in the order of loading."""
        version = next((self.packages / "lib/modules").iterdir()).name
        subprocess.run(["/sbin/depmod", "--basedir", self.packages, version], check=True)
        modprobe = ["/sbin/modprobe", "--dirname", str(self.packages), "--set-version", version]
        listing = subprocess.check_output([*modprobe, "--show-depends", "--all", "virtio_pci", "virtio_blk"], text=True)
        words = (line.split() for line in listing.splitlines())
        return list(dict.fromkeys(line[1] for line in words if line[0] == "insmod"))

    @contextmanager
    def started(self, options: list[str], seconds: float) -> Iterator[subprocess.Popen[bytes]]:
        qemu = TOOLS / "qemu/usr"
        kernel = next(self.packages.glob("boot/vmlinuz-*"))
        command = [
            *self.arch.qemu,
            *self.options,
            *("-accel", "tcg", "-m", "2048", "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"),
            *("-L", f"{qemu}/share/qemu", "-L", f"{qemu}/share/seabios", "-serial", "stdio"),
            *("-drive", "file=disk,format=raw,if=virtio,cache=unsafe", "-kernel", str(kernel)),
            *("-append", f"console={self.arch.console} loglevel=4 panic=-1 mitigations=off"),
            *options,
        ]
        environment = {
            "PATH": f"{qemu}/bin:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": ":".join(map(str, [*qemu.glob("lib/*-linux-gnu"), *qemu.glob("../lib/*-linux-gnu")])),
            "QEMU_MODULE_DIR": str(next(qemu.glob("lib/*/qemu"))),
        }
        # QEMU must not outlive a test that is killed.
        command = ["setpriv", "--pdeathsig", "KILL", *command]
        with subprocess.Popen(
            command, cwd=self.work, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT
        ) as process:
            deadline = threading.Timer(seconds, process.kill)
            deadline.start()
            try:
                yield process
            finally:
                deadline.cancel()
                process.kill()

    def saved(self) -> Path:
        """A machine that has booted, which takes far longer than restoring one."""
        inputs = [*sorted(HERE.glob("*.py")), HERE / "init", HERE / "as-user", *self.libraries().values()]
        key = hashlib.sha256(repr([self.options, os.listdir(self.packages / "boot")]).encode())
        for file in inputs:
            key.update(file.read_bytes())
        folder = self.packages / f"saved-{key.hexdigest()[:16]}"
        with open(f"{folder}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "state").exists():
                folder.mkdir(exist_ok=True)
                shutil.move(self.initrd(), folder / "initrd")
                self.boot_and_save(folder)
        return folder

    def boot_and_save(self, folder: Path) -> None:
        options = ["-initrd", str(folder / "initrd"), "-monitor", "unix:monitor,server,nowait"]
        with self.started(options, seconds=900) as qemu, socket.socket(socket.AF_UNIX) as monitor:
            wait_for(qemu, b"guest ready")
            monitor.connect(str(self.work / "monitor"))
            monitor.sendall(b'migrate_set_parameter max-bandwidth 100G\nmigrate "exec:cat >state; touch saved"\n')
            while not (self.work / "saved").exists():
                if qemu.poll() is not None:
                    sys.exit("the guest could not be saved")
                time.sleep(0.05)
        shutil.move(self.work / "state", folder / "state.partial")
        (folder / "state.partial").rename(folder / "state")

    def write_job(self, script: str, files: dict[str, Path]) -> None:
        with self.disk.open("r+b") as disk:
            disk.seek(1 << 20)
            with tarfile.open(fileobj=disk, mode="w", format=tarfile.GNU_FORMAT) as archive:
                for name, file in files.items():
                    archive.add(file, name)
                for name, text in {"job/script": script, "job/folder": str(Path.cwd())}.items():
                    member = tarfile.TarInfo(name)
                    member.size = len(text.encode())
                    archive.addfile(member, io.BytesIO(text.encode()))
            megabytes = disk.tell() >> 20
            disk.seek(0)
            disk.write(b"%d" % megabytes)

    def run(self, script: str, files: dict[str, Path], seconds: float) -> int:
        with self.disk.open("wb") as disk:
            disk.truncate(DISK_BYTES)
        saved = self.saved()
        self.write_job(script, files)
        (self.work / "saved-state").symlink_to(saved / "state")
        with self.started(["-initrd", str(saved / "initrd"), "-incoming", "exec:cat saved-state"], seconds) as qemu:
            wait_for(qemu, b"guest done")
        results = self.work / "results"
        results.mkdir()
        subprocess.run(
            ["tar", "-x", "-f", self.disk, "-C", results, "--warning=no-timestamp", "--no-same-owner"], check=True
        )
        folder = results / Path.cwd().relative_to("/")
        subprocess.run(["cp", "-a", "--remove-destination", f"{folder}/.", "."], check=True)
        sys.stdout.buffer.write((results / "job/stdout").read_bytes())
        sys.stderr.buffer.write((results / "job/stderr").read_bytes())
        return int((results / "job/status").read_text())


def wait_for(qemu: subprocess.Popen[bytes], words: bytes) -> None:
    assert qemu.stdout
    console = []
    for line in qemu.stdout:
        if words in line:
            return
        console.append(line)
    sys.stderr.buffer.writelines(console)
    print(f"the guest stopped, or ran out of time, before it said {words.decode()!r}", file=sys.stderr)
    sys.exit(125)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arch", choices=ARCHITECTURES)
    parser.add_argument("script", help="the text of the script")
    parser.add_argument("--arcprof", type=Path, help="the binary to use, instead of the debug build")
    parser.add_argument("--copy", type=Path, action="append", default=[], help="also copy this in, under the same path")
    parser.add_argument("--cpu", help="another of QEMU's processors")
    parser.add_argument("--cpus", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=600, help="in the host's seconds")
    arguments = parser.parse_args()
    files = {str(path.absolute()): path.resolve() for path in [Path.cwd(), *arguments.copy]}
    files["bin/arcprof"] = (arguments.arcprof or TARGET / ARCHITECTURES[arguments.arch].arcprof).resolve()
    with tempfile.TemporaryDirectory(prefix="arcprof-guest.") as work:
        guest = Guest(arguments.arch, arguments.cpu, arguments.cpus, Path(work))
        return guest.run(arguments.script, files, arguments.timeout)


if __name__ == "__main__":
    sys.exit(main())
