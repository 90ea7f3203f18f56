"""What any recording costs, counting calls against glibc's mcount, and recording against perf."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import ROOT, WORKLOADS, Command, measure, median, settings, show, side_by_side

PERF = ["perf", "record", "--quiet", "--no-buildid-cache", "-F", "999", "--call-graph", "dwarf", "-o", "perf.data"]
RECORD = ["arcprof", "record"]
FIXED_COST = 0.05
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def fixed_cost_as(who: str, prefix: Command, folder: Path) -> None:
    cache = folder / "cache"
    for program in ("true", "./short"):
        plain: Command = [*prefix, "env", f"XDG_CACHE_HOME={cache}"]
        alone, cold, warm = [], [], []
        for _ in range(settings.rounds or 15):
            shutil.rmtree(cache, ignore_errors=True)
            alone.append(measure([*plain, program]))
            cold.append(measure([*plain, "./arcprof", "record", "-o", f"{who}.data", program]))
            warm.append(measure([*plain, "./arcprof", "record", "-o", f"{who}.data", program]))
        what = f"record {program} as {who}: added CPU time"
        show(f"{what} / the limit", median(warm).cpu - median(alone).cpu, FIXED_COST, "s", at_most=1)
        show(f"{what}, empty cache", median(cold).cpu - median(alone).cpu, FIXED_COST, "s")


def fixed_cost() -> None:
    """In a folder of its own, which an ordinary user can reach."""
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        os.chmod(name, 0o777)
        shutil.copy(shutil.which("arcprof") or "arcprof", "arcprof")
        subprocess.run(["gcc", "-O2", "-g", ROOT / "bench/workloads/short.c", "-o", "short"], check=True)
        traced = ["env", "ARCPROF_LOG=debug", "./arcprof", "record", "./short"]
        if "libc.so.6: names and lines" not in subprocess.run(traced, capture_output=True, text=True).stderr:
            print("libc's debug file is not installed, so the next figures are too low")
        is_root = os.geteuid() == 0
        if is_root:
            fixed_cost_as("root", [], Path(name))
        fixed_cost_as("user", NOBODY if is_root else [], Path(name))


def counting(name: str, arguments: Command) -> None:
    counted: Command = [WORKLOADS / "pg" / name, *arguments]
    plain, glibc, preloaded, recorded = side_by_side(
        [WORKLOADS / "plain" / name, *arguments],
        counted,
        ["sh", "-c", 'LD_PRELOAD=$(arcprof runtime shared) exec "$@"', "-", *counted],
        [*RECORD, "--", *counted],
        rounds=11,
    )
    added = glibc.cpu - plain.cpu
    show(f"{name}: CPU time that counting adds, against glibc", preloaded.cpu - plain.cpu, added, "s", at_most=0.5)
    show(f"{name}: the same for all of `record`", recorded.cpu - plain.cpu, added, "s")


def run(folder: Path) -> None:
    fixed_cost()
    counting("lua-one", [WORKLOADS / "calls.lua", "60"])
    counting("sqlite-one", ["300000"])

    sqlite: Command = ["--", WORKLOADS / "plain/sqlite", "1000000"]
    ours, perf = side_by_side([*RECORD, *sqlite], [*PERF, *sqlite], rounds=3)
    show("record sqlite 1000000: wall time, against perf", ours.wall, perf.wall, "s", at_most=1)
    ours_size, perf_size = ((folder / name).stat().st_size / 1e6 for name in ("arcprof.data", "perf.data"))
    show("record sqlite 1000000: file size, against perf", ours_size, perf_size, "MB", at_most=0.01)

    ours, perf = side_by_side([*RECORD, "true"], [*PERF, "true"])
    show("record true: wall time, against perf", ours.wall, perf.wall, "s", at_most=0.1)
