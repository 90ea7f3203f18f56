"""`arcprof probe` beside `perf probe` and `perf record`. Set VMLINUX to use a kernel of your own."""

import os
import subprocess
from pathlib import Path

from harness import ROOT, Command, show, side_by_side

HITS = 1_000_000


def run(folder: Path) -> None:
    kernel_definitions()
    if os.geteuid() == 0:
        hit_cost(folder)
    else:
        print("skipped the cost of a uprobe hit: it needs root")


def vmlinux() -> Path:
    """Debian's kernel with debug information, unpacked and never installed."""
    if "VMLINUX" in os.environ:
        return Path(os.environ["VMLINUX"])
    home = ROOT / "target/kernel"
    if not any(home.glob("vmlinux-*")):
        home.mkdir(parents=True, exist_ok=True)
        script = """
            apt-get download "$(apt-cache depends linux-image-cloud-amd64-dbg | awk '/Depends/ { print $2 }')"
            dpkg-deb --fsys-tarfile ./*.deb | tar x --wildcards './usr/lib/debug/boot/vmlinux-*' --strip-components=5
            rm ./*.deb"""
        subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script], cwd=home, check=True)
    return max(home.glob("vmlinux-*"))


def kernel_definitions() -> None:
    question: Command = ["probe", "-k", vmlinux(), "-D", "vfs_fstatat $params"]
    ours, perf = side_by_side(["arcprof", *question], ["perf", *question], rounds=5)
    show("-D 'vfs_fstatat $params' in a vmlinux, against perf", ours.wall, perf.wall, "s", at_most=1 / 3)
    show("  memory", ours.megabytes, perf.megabytes, "MB", at_most=1)


def hit_cost(folder: Path) -> None:
    """What a run with many hits takes beyond a run with one, so that starting up does not count."""
    program = folder / "hits"
    subprocess.run(["gcc", "-O2", "-g", ROOT / "bench/workloads/timed.c", "-o", program], check=True)
    event = f"bench_{os.getpid()}:work"
    subprocess.run(["perf", "probe", "-q", "-x", program, "-a", f"{event}=work $params"], check=True)
    try:
        ours: Command = ["arcprof", "probe", "--backend", "uprobe", "-o", "hits.txt", "work $params"]
        perf: Command = ["perf", "record", "-q", "-B", "-N", "--no-bpf-event", "-m", "8M", "-e", event]
        tools: list[Command] = [ours, [*ours, "--json"], perf]
        runs: list[Command] = [[*tool, "--", program, str(count)] for tool in tools for count in (HITS, 1)]
        costs = side_by_side(*runs, rounds=5)
    finally:
        subprocess.run(["perf", "probe", "-q", "-d", event], check=True)
    pairs = zip(costs[::2], costs[1::2], strict=True)
    text, json, peer = ((many.cpu - one.cpu) / HITS * 1e6 for many, one in pairs)
    show("CPU time of a uprobe hit as text, against perf record", text, peer, "us", at_most=1.5)
    show("  as JSON", json, peer, "us", at_most=1.5)
    show(f"  wall time of the whole run with {HITS:,} hits", costs[0].wall, costs[4].wall, "s", at_most=1.5)
