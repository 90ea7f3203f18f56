"""`record --heap` against the plain run and heaptrack, and what `record --locks` adds to a free lock."""

import statistics
from pathlib import Path
from subprocess import run as execute

from harness import ROOT, Command, measure, settings, show, side_by_side

RECORD = ["arcprof", "record", "--quiet"]
SAMPLED = [*RECORD, "--heap", "--"]
EXACT = [*RECORD, "--heap=exact", "--"]


def run(folder: Path) -> None:
    program = folder / "allocations"
    execute(["g++", "-std=c++20", "-O2", "-g", ROOT / "bench/workloads/allocations.cc", "-o", program], check=True)
    overhead(program)
    threads(program)
    memory(program)
    uncontended(folder / "uncontended")


def overhead(program: Path) -> None:
    plain, sampled, exact, peer = side_by_side(
        [program], [*SAMPLED, program], [*EXACT, program], ["heaptrack", "-o", "peer", program]
    )
    show("--heap: wall time, against the plain run", sampled.wall, plain.wall, "s", at_most=1.15)
    show("  CPU time, with arcprof's own", sampled.cpu, plain.cpu, "s")
    show("--heap=exact: wall time, against heaptrack", exact.wall, peer.wall, "s", at_most=1 / 3)
    show("  CPU time", exact.cpu, peer.cpu, "s", at_most=1 / 3)


def threads(program: Path) -> None:
    for name, tool in [("--heap", SAMPLED), ("--heap=exact", EXACT)]:
        one, two = side_by_side([*tool, program, "1"], [*tool, program, "2"])
        show(f"{name}: the same allocations in two threads, against one", two.cpu, one.cpu, "s", at_most=1.1)


def memory(program: Path) -> None:
    once, often = side_by_side(
        [*EXACT, program], [*EXACT, "sh", "-c", f"for _ in $(seq 10); do {program}; done"], rounds=1
    )
    show("--heap=exact: memory for ten runs, against one", often.megabytes, once.megabytes, "MB", at_most=1.25)


def uncontended(program: Path) -> None:
    execute(["cc", "-O2", "-pthread", ROOT / "bench/workloads/uncontended.c", "-o", program], check=True)
    tools: list[Command] = [[*RECORD, "--"], [*RECORD, "--locks", "--"]]
    times: list[list[float]] = [[] for _ in tools]
    for _ in range(settings.rounds or 7):
        for tool, own in zip(tools, times, strict=True):
            measure([*tool, program])
            own.append(float(Path("uncontended.txt").read_text()))
    sampled, watched = map(statistics.median, times)
    show("what --locks adds to a free lock, against 5 ns", watched - sampled, 5, "ns", at_most=1)
