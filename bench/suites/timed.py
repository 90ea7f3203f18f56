"""Timed calls in the process: what each costs, beside uftrace, and what they cost a Redis server."""

import os
import re
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from harness import ROOT, Command, measure, settings, show

CALLS = 3_000_000
SPEC = "work%return round flags"
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.geteuid() == 0 else []


def run(folder: Path) -> None:
    program = folder / "timed"
    subprocess.run(["gcc", "-O2", "-g", ROOT / "bench/workloads/timed.c", "-o", program], check=True)
    call_cost(program)
    steady_rate(program)
    redis_throughput(folder)


def call_cost(program: Path) -> None:
    """The program reads its own thread's CPU time."""
    tools: list[Command] = [
        [],
        ["arcprof", "probe", "--by", "flags", SPEC, "--"],
        ["uftrace", "record", "--no-libcall", "-P", "work", "-A", "work@arg1,arg2"],
    ]
    times: list[list[float]] = [[] for _ in tools]
    for _ in range(settings.rounds or 5):
        for tool, own in zip(tools, times, strict=True):
            measure([*tool, program, str(CALLS)])
            own.append(float(Path("timed.txt").read_text().split()[0]))
    plain, ours, peer = map(statistics.median, times)
    show("what a timed call with two integers adds, against 60 ns", ours - plain, 60, "ns", at_most=1)
    show("  against uftrace", ours - plain, peer - plain, "ns", at_most=1 / 3)


def steady_rate(program: Path) -> None:
    probe: Command = ["arcprof", "probe", "--json", "-o", os.devnull, SPEC, "--", program, str(CALLS), "1000"]
    lost = re.search(r"([\d,]+) lost", subprocess.run(probe, capture_output=True, text=True, check=True).stderr)
    assert lost
    show("hits lost of a million a second, each written as JSON", int(lost[1].replace(",", "")), CALLS, "", at_most=0)
    show("  the run's length, against its schedule", float(Path("timed.txt").read_text().split()[1]), CALLS / 1e6, "s")


def redis_throughput(folder: Path) -> None:
    """Two servers of an ordinary user take turns under the same load."""
    for path in (folder.parent, folder):
        path.chmod(0o777)
    shutil.copy(str(shutil.which("arcprof")), "arcprof")
    probe = ["./arcprof", "probe", "--by", "command", "call%return command=c->cmd->fullname", "--"]
    tools: dict[str, list[str]] = {"plain.sock": [], "probed.sock": probe}
    server = ["redis-server", "--port", "0", "--save", "", "--unixsocket"]
    servers = [
        subprocess.Popen([*AS_NOBODY, *tool, *server, name], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        for name, tool in tools.items()
    ]
    try:
        while not all(map(os.path.exists, tools)) and all(process.poll() is None for process in servers):
            time.sleep(0.1)
        rounds = [[requests_per_second(name) for name in tools] for _ in range(settings.rounds or 21)]
    finally:
        for process in servers:
            process.terminate()
            process.wait()
    plain, probed = (1e6 / statistics.median(rates) for rates in zip(*rounds, strict=True))
    show("Redis: time of a request with `call%return` by command", probed, plain, "us", at_most=1 / 0.95)


def requests_per_second(socket: str) -> float:
    load = ["redis-benchmark", "-s", socket, "--csv", "-t", "set", "-n", "100000", "-r", "100000"]
    row = subprocess.run(load, capture_output=True, text=True, check=True).stdout.splitlines()[-1]
    return float(row.split(",")[1].strip('"'))
