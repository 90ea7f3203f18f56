"""What `record --every` itself uses: CPU time at 99 Hz, and memory while programs come and go."""

import statistics
import subprocess
import time
from pathlib import Path

from harness import ROOT, WORKLOADS, cpu_seconds, own_megabytes, show

SECONDS = 10
WINDOW = 10


def cpu_time() -> None:
    workload = ["sh", "-c", 'while "$0" 1000000; do :; done', str(WORKLOADS / "plain/sqlite")]
    command = ["arcprof", "record", "-q", "-F", "99", "--every", str(WINDOW), "-o", "steady", "--", *workload]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as recorder:
        time.sleep(6 * WINDOW)
        used = cpu_seconds(recorder.pid)
        recorder.terminate()
    show("record --every: CPU time at 99 Hz, against one busy core", used, 6 * WINDOW, "s", at_most=0.01)


def memory() -> None:
    source, build_id = ROOT / "bench/workloads/churn.c", b"churnchurnchurn!".hex()
    subprocess.run(["cc", "-O2", source, "-o", "churn", "-ldl"], check=True)
    library = ["-g", "-DLIBRARY", "-shared", "-fPIC", f"-Wl,--build-id=0x{build_id}"]
    subprocess.run(["cc", "-O2", *library, source, "-o", "work.so"], check=True)
    workload = ["./churn", "work.so", str(10 * SECONDS + 2)]
    command = ["arcprof", "record", "-q", "--every", "1", "--keep", "5", "-o", "churning", "--", *workload]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as recorder:
        sizes = []
        for _ in range(10 * SECONDS):
            time.sleep(1)
            sizes.append(own_megabytes(recorder.pid))
        programs = int(recorder.communicate()[0])
    early, late = (statistics.median(sizes[end - 5 : end]) for end in (SECONDS, 10 * SECONDS))
    print(f"{programs:,} processes came and went, each with a library of its own")
    show(f"record --every: memory after {10 * SECONDS} s, against {SECONDS} s", late, early, "MB", at_most=1.15)


def run(_folder: Path) -> None:
    cpu_time()
    memory()
