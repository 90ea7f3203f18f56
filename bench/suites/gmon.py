"""`arcprof gprof` against GNU gprof."""

import contextlib
import subprocess
import sys
from pathlib import Path

from harness import ROOT, WORKLOADS, show, side_by_side


def sqlite() -> None:
    program = WORKLOADS / "pg/sqlite-one"
    subprocess.run([program, "100000"], check=True, stdout=subprocess.DEVNULL)
    ours, peer = side_by_side(["arcprof", "gprof", program], ["gprof", program])
    show("gprof on SQLite, CPU time / GNU gprof", ours.cpu, peer.cpu, "s", at_most=1 / 3)
    ours, peer = side_by_side(["arcprof", "gprof", "-l", program], ["gprof", "-l", program], rounds=1)
    show("gprof -l on SQLite, CPU time / GNU gprof", ours.cpu, peer.cpu, "s", at_most=1 / 200)


def many_functions(count: int) -> list[str]:
    subprocess.run([sys.executable, ROOT / "bench/workloads/many_functions.py", str(count), str(count)], check=True)
    return ["gprof", f"{count}/prog", f"{count}/gmon.out"]


def run(folder: Path) -> None:
    with contextlib.chdir(folder):
        small, large = many_functions(20_000), many_functions(200_000)
        ours, peer = side_by_side(["arcprof", *small], small, rounds=3)
        show("gprof on 20,000 functions, CPU time / GNU gprof", ours.cpu, peer.cpu, "s", at_most=1 / 20)
        ours, ours_large = side_by_side(["arcprof", *small], ["arcprof", *large], rounds=11)
        show("gprof on 200,000 functions, CPU time / 20,000", ours_large.cpu, ours.cpu, "s", at_most=12)
        show("gprof on 200,000 functions, memory / the limit", ours_large.megabytes, 500, "MB", at_most=1)
        sqlite()
