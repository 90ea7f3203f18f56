"""`arcprof gprof` and the merging of gmon files, against GNU gprof."""

import contextlib
import subprocess
import sys
from pathlib import Path

from harness import ROOT, WORKLOADS, show, side_by_side

MERGED_FILES = 1000


def sqlite() -> None:
    program = WORKLOADS / "pg/sqlite-one"
    subprocess.run([program, "100000"], check=True, stdout=subprocess.DEVNULL)
    ours, peer = side_by_side(["arcprof", "gprof", program], ["gprof", program])
    show("gprof on SQLite, CPU time / GNU gprof", ours.cpu, peer.cpu, "s", at_most=1 / 3)
    ours, peer = side_by_side(["arcprof", "gprof", "-l", program], ["gprof", "-l", program], rounds=1)
    show("gprof -l on SQLite, CPU time / GNU gprof", ours.cpu, peer.cpu, "s", at_most=1 / 200)

    files = [Path(f"gmon.out.{number}") for number in range(MERGED_FILES)]
    for file in files:
        file.hardlink_to("gmon.out")
    merge = ["arcprof", "merge", "-o", "merged.data", "-x", str(program)]
    ours, few, peer = side_by_side([*merge, *files], [*merge, *files[:10]], ["gprof", "-s", program, *files], rounds=1)
    show(f"merge {MERGED_FILES} gmon files, wall time / gprof -s", ours.wall, peer.wall, "s", at_most=1 / 10)
    show(f"merge {MERGED_FILES} gmon files, memory / 10 files", ours.megabytes, few.megabytes, "MB", at_most=1.5)


def many_functions(count: int) -> list[str]:
    subprocess.run([sys.executable, ROOT / "bench/workloads/many_functions.py", str(count), str(count)], check=True)
    return ["gprof", f"{count}/prog", f"{count}/gmon.out"]


def run(folder: Path) -> None:
    with contextlib.chdir(folder):
        small, large = many_functions(20_000), many_functions(200_000)
        ours, ours_large, peer = side_by_side(["arcprof", *small], ["arcprof", *large], small, rounds=5)
        show("gprof on 20,000 functions, CPU time / GNU gprof", ours.cpu, peer.cpu, "s", at_most=1 / 20)
        show("gprof on 200,000 functions, CPU time / 20,000", ours_large.cpu, ours.cpu, "s", at_most=15)
        show("gprof on 200,000 functions, memory / the limit", ours_large.megabytes, 500, "MB", at_most=1)
        sqlite()
