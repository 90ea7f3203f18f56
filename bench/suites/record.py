"""Counting calls against glibc's mcount, and recording against perf."""

from pathlib import Path

from harness import WORKLOADS, Command, show, side_by_side

PERF = ["perf", "record", "--quiet", "--no-buildid-cache", "-F", "999", "--call-graph", "dwarf", "-o", "perf.data"]
RECORD = ["arcprof", "record"]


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
    counting("lua-one", [WORKLOADS / "calls.lua", "60"])
    counting("sqlite-one", ["300000"])

    sqlite: Command = ["--", WORKLOADS / "plain/sqlite", "1000000"]
    ours, perf = side_by_side([*RECORD, *sqlite], [*PERF, *sqlite], rounds=3)
    show("record sqlite 1000000: wall time, against perf", ours.wall, perf.wall, "s", at_most=1)
    ours_size, perf_size = ((folder / name).stat().st_size / 1e6 for name in ("arcprof.data", "perf.data"))
    show("record sqlite 1000000: file size, against perf", ours_size, perf_size, "MB", at_most=0.01)

    ours, perf = side_by_side([*RECORD, "true"], [*PERF, "true"])
    show("record true: wall time, against perf", ours.wall, perf.wall, "s", at_most=0.1)
