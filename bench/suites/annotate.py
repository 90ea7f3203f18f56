"""`arcprof annotate` beside `perf annotate`, on one perf.data with DWARF stacks."""

import os
import subprocess
from pathlib import Path

from harness import WORKLOADS, Command, show, side_by_side

FUNCTION = "sqlite3VdbeExec"


def lines(command: Command) -> int:
    return subprocess.run(command, check=True, capture_output=True, stdin=subprocess.DEVNULL).stdout.count(b"\n")


def run(folder: Path) -> None:
    os.environ["PERF_BUILDID_DIR"] = str(folder / "cache")
    record = ["perf", "record", "--quiet", "-e", "cpu-clock", "-F", "999", "--call-graph", "dwarf"]
    subprocess.run([*record, "--", str(WORKLOADS / "plain/sqlite"), "1000000"], check=True, stdout=subprocess.DEVNULL)

    annotate = ["arcprof", "annotate", FUNCTION, "perf.data"]
    perf_annotate = ["perf", "annotate", "--stdio", "-i", "perf.data", FUNCTION]
    ours, peer = side_by_side(annotate, perf_annotate)
    show(f"annotate {FUNCTION} / perf annotate, time", ours.wall, peer.wall, "s", at_most=1 / 5)
    show("  memory", ours.megabytes, peer.megabytes, "MB", at_most=1)
    show("  lines of output", lines(annotate), lines(perf_annotate), "")
