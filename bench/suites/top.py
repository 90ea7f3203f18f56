"""What `top` itself uses while it shows SQLite at 999 Hz on a terminal."""

import os
import pty
import select
import subprocess
import termios
import time
from pathlib import Path

from harness import WORKLOADS, cpu_seconds, own_megabytes, show

SECONDS = 20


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
