"""Reports on one perf.data of SQLite with DWARF stacks, beside perf.

Wall time is compared, since perf does part of its work in children that it does not wait for.
"""

import os
import subprocess
from pathlib import Path

from harness import PERF_RECORD, WORKLOADS, show, side_by_side


def run(folder: Path) -> None:
    data = folder / "perf.data"
    record = [*PERF_RECORD, "-o", str(data)]
    subprocess.run([*record, str(WORKLOADS / "plain/sqlite"), "1000000"], check=True, stdout=subprocess.DEVNULL)
    print(f"perf.data has {os.path.getsize(data) / 1e6:.0f} MB")
    jobs = [
        (["report"], ["report"], 3),
        (["report", "--by", "line"], ["report", "--sort", "srcline", "--no-children", "-g", "none"], 5),
        (["annotate", "sqlite3VdbeExec"], ["annotate", "sqlite3VdbeExec"], 5),
    ]
    for ours, theirs, speedup in jobs:
        cost, peer = side_by_side(["arcprof", *ours, data], ["perf", *theirs, "--stdio", "-i", data], rounds=5)
        name = " ".join(ours)
        show(f"{name}: time, against perf", cost.wall, peer.wall, "s", at_most=1 / speedup)
        show(f"{name}: memory, against perf", cost.megabytes, peer.megabytes, "MB", at_most=1)
