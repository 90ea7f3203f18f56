"""`record --calls`, against the plain run, `-pg` and uftrace."""

from pathlib import Path
from subprocess import run as execute

from harness import ROOT, WORKLOADS, Command, show, side_by_side

RECORD = ["arcprof", "record", "--quiet"]
CALLS = [*RECORD, "--calls", "--"]


def overhead(name: str, arguments: Command, short: Command, at_most: float) -> None:
    program = WORKLOADS / "plain" / name
    plain, patched, rebuilt = side_by_side(
        [program, *arguments],
        [*CALLS, program, *arguments],
        [*RECORD, "--", WORKLOADS / "pg" / name, *arguments],
        rounds=5,
    )
    show(f"{name}: CPU time, against the plain run", patched.cpu, plain.cpu, "s", at_most=at_most)
    show(f"{name}: against its -pg build under `record`", patched.cpu, rebuilt.cpu, "s", at_most=1)
    ours, peer = side_by_side([*CALLS, program, *short], ["uftrace", "record", "-P", ".", program, *short], rounds=3)
    show(f"{name}: a shorter run, against uftrace -P .", ours.cpu, peer.cpu, "s", at_most=0.1)


def run(folder: Path) -> None:
    overhead("lua-one", [WORKLOADS / "calls.lua", "150"], [WORKLOADS / "calls.lua", "10"], 1.6)
    overhead("sqlite-one", ["1000000"], ["100000"], 1.4)

    threads = folder / "threads"
    execute(["cc", "-O2", "-pthread", ROOT / "bench/workloads/threads.c", "-o", threads], check=True)
    one, two = side_by_side([*CALLS, threads, "1"], [*CALLS, threads, "2"])
    show("the same calls in two threads, against one", two.cpu, one.cpu, "s", at_most=1.1)

    node = ["node", "--version"]
    sampled, patched = side_by_side([*RECORD, "--", *node], [*CALLS, *node])
    show("wall time that patching node adds, against a second", patched.wall - sampled.wall, 1, "s", at_most=1)
