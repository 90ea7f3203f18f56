"""What `top` itself uses while it shows SQLite at 999 Hz on a terminal."""

import os
import pty
import select
import subprocess
import termios
import time
from pathlib import Path

from harness import WORKLOADS, show

SECONDS = 20


def cpu_seconds(pid: int) -> float:
    """Of all the process's threads, without its children."""
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def own_megabytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon:")) / 1024


def watch(screen: int, seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        if select.select([screen], [], [], left)[0]:
            os.read(screen, 1 << 16)


def run(_folder: Path) -> None:
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (50, 120))
    workload = ["sh", "-c", 'while "$0" 1000000; do :; done', str(WORKLOADS / "plain/sqlite")]
    environment = {**os.environ, "TERM": "xterm"}
    command = ["arcprof", "top", "-F", "999", "--", *workload]
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, env=environment) as top:
        try:
            watch(screen, SECONDS)
            early = own_megabytes(top.pid)
            watch(screen, SECONDS)
            table, late = cpu_seconds(top.pid), own_megabytes(top.pid)
            os.write(screen, b"/sqlite3VdbeExec\r\r")
            watch(screen, SECONDS / 2)
            annotating = cpu_seconds(top.pid) - table
        finally:
            os.write(screen, b"q")
            watch(screen, 1)
    show("top: CPU time from the start, against elapsed time", table, 2 * SECONDS, "s", at_most=0.05)
    show("top: the same while annotating sqlite3VdbeExec", annotating, SECONDS / 2, "s", at_most=0.05)
    show(f"top: memory after {2 * SECONDS} s, against that after {SECONDS} s", late, early, "MB", at_most=1.1)
