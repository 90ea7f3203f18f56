"""Reports on one perf.data of SQLite with DWARF stacks, beside perf.

Wall time is compared, since perf does part of its work in children that it does not wait for.
"""

import os
import subprocess
from pathlib import Path

from harness import PERF_RECORD, UNCACHED, WORKLOADS, Command, show, side_by_side


def run(folder: Path) -> None:
    data = folder / "perf.data"
    record = [*PERF_RECORD, "-o", str(data)]
    subprocess.run([*record, str(WORKLOADS / "plain/sqlite"), "1000000"], check=True, stdout=subprocess.DEVNULL)
    print(f"perf.data has {os.path.getsize(data) / 1e6:.0f} MB")
    jobs = [
        (["report"], ["report"]),
        (["report", "--by", "line"], ["report", "--sort", "srcline", "--no-children", "-g", "none"]),
        (["annotate", "sqlite3VdbeExec"], ["annotate", "sqlite3VdbeExec"]),
    ]
    for ours, theirs in jobs:
        command: Command = ["arcprof", *ours, data]
        cost, uncached, peer = side_by_side(command, [*UNCACHED, *command], ["perf", *theirs, "--stdio", "-i", data])
        name = " ".join(ours)
        show(f"{name}: time, against perf", cost.wall, peer.wall, "s", at_most=1 / 12)
        show(f"{name}: the same without a cache", uncached.wall, peer.wall, "s")
        show(f"{name}: memory, against perf", cost.megabytes, peer.megabytes, "MB", at_most=1)
