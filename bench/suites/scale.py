"""Whether time and memory follow the input: a very large C++ library, and a tenfold recording.

The library is HotSpot's libjvm.so with Debian's debug file, which is unpacked and never installed.
"""

import os
import subprocess
from pathlib import Path

from harness import PERF_RECORD, ROOT, UNCACHED, WORKLOADS, Command, Cost, measure, show, side_by_side

HOME = ROOT / "target/jvm/root"
PATIENCE = 60
DEBUG = HOME / "usr/lib/debug"


def java() -> Path:
    if not HOME.exists():
        HOME.parent.mkdir(parents=True, exist_ok=True)
        script = """
            version=$(apt-cache pkgnames openjdk- | grep -- '-dbg$' | sort -V | head -1)
            apt-get download "$version" "${version%dbg}jre-headless"
            for package in ./*.deb; do dpkg-deb --extract "$package" unpacked; done
            find unpacked -lname '/etc/java*' | while read -r link; do
                ln -sfnr "unpacked$(readlink "$link")" "$link"
            done
            rm ./*.deb && mv unpacked root"""
        subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script], cwd=HOME.parent, check=True)
    return next(HOME.glob("usr/lib/jvm/java-*-openjdk-*/bin/java"))


def megabytes_with_debug_information(file: Path) -> float:
    """As one uncompressed file would be."""
    measure(["objcopy", "--decompress-debug-sections", file, "expanded"])
    size = os.path.getsize("expanded") / 1e6
    os.remove("expanded")
    return size


def show_growth(what: str, small: Cost, large: Cost, growth: float) -> None:
    show(f"{what}: CPU time", large.cpu, small.cpu, "s", at_most=growth)
    show(f"{what}: memory", large.megabytes, small.megabytes, "MB", at_most=growth)


def large_binary() -> None:
    # Compiling every method runs much of the optimising compiler, which is heavily inlined C++.
    measure([*PERF_RECORD, "-o", "large.data", java(), "-Xcomp", "-XX:-TieredCompilation", "--list-modules"])
    measure([*PERF_RECORD, "-o", "small.data", WORKLOADS / "plain/sqlite", "1000000"])
    debug_file = max(DEBUG.rglob("*.debug"), key=os.path.getsize)
    sizes = [megabytes_with_debug_information(file) for file in (debug_file, WORKLOADS / "plain/libsq.so")]
    show("libjvm.so / libsq.so: size with debug information", sizes[0], sizes[1], "MB")

    jobs = {
        "report --by line": (["report", "--by", "line"], ["report", "--by", "line"]),
        "annotate": (["annotate", "sqlite3VdbeExec"], ["annotate", "PhaseChaitin::Split"]),
    }
    for name, (on_small, on_large) in jobs.items():
        small, large = side_by_side(
            ["arcprof", *on_small, "small.data"], ["arcprof", *on_large, "large.data", "--debug-dir", DEBUG], rounds=3
        )
        show_growth(f"{name}, libjvm.so / libsq.so", small, large, sizes[0] / sizes[1])

    # perf looks for a debug file only in its own cache.
    build_id = Path("cache/.build-id", debug_file.parent.name, debug_file.stem)
    build_id.mkdir(parents=True)
    (build_id / "debug").symlink_to(debug_file)
    perf = ["perf", "--buildid-dir", "cache", "report", "--stdio", "-i", "large.data"]
    report: Command = ["arcprof", "report", "large.data", "--debug-dir", DEBUG]
    ours, uncached, names_only = side_by_side(report, [*UNCACHED, *report], [*perf, "--no-inline"], rounds=5)
    usual = measure(["sh", "-c", f'timeout {PATIENCE} "$@" || [ $? = 124 ]', "-", *perf])
    show(f"report on libjvm.so / perf, stopped after {PATIENCE} s", ours.wall, usual.wall, "s", at_most=1 / 3)
    show("report on libjvm.so / perf --no-inline, which reads no DWARF", ours.wall, names_only.wall, "s", at_most=1)
    show("the same without a cache", uncached.wall, names_only.wall, "s", at_most=1)
    show("report on libjvm.so, memory / the limit", max(ours.megabytes, uncached.megabytes), 150, "MB", at_most=1)


def long_recording() -> None:
    lua: Command = ["--", WORKLOADS / "plain/lua", WORKLOADS / "calls.lua"]
    lengths = {"short": "200", "long": "2000"}
    short, long = (measure(["arcprof", "record", "-o", f"{name}.data", *lua, n]) for name, n in lengths.items())
    growth = long.cpu / short.cpu
    show("a tenfold run under `record`: CPU time", long.cpu, short.cpu, "s")
    show("a tenfold run under `record`: memory", long.megabytes, short.megabytes, "MB", at_most=growth)
    sizes = [os.path.getsize(f"{name}.data") / 1e3 for name in lengths]
    show("a tenfold run under `record`: file", sizes[1], sizes[0], "KB", at_most=growth)
    for command in (
        ["report"],
        ["export", "--format", "firefox", "-o", "-"],
        ["export", "--format", "html", "-o", "-"],
    ):
        short, long = side_by_side(*(["arcprof", *command, f"{name}.data"] for name in lengths), rounds=3)
        show_growth(f"{' '.join(command[:3])}, tenfold", short, long, growth)

    for name, rounds in lengths.items():
        measure([*PERF_RECORD, "-o", f"{name}.perf", *lua, rounds])
    sizes = [os.path.getsize(f"{name}.perf") / 1e6 for name in lengths]
    show("a tenfold perf.data: size", sizes[1], sizes[0], "MB")
    short, long = side_by_side(*(["arcprof", "report", f"{name}.perf"] for name in lengths), rounds=3)
    show_growth("report on a tenfold perf.data", short, long, sizes[1] / sizes[0])


def run(_folder: Path) -> None:
    large_binary()
    long_recording()
