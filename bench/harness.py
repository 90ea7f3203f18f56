"""Measures commands side by side. A suite is a module in suites/ with a `run(folder)` function."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ROOT / "target/workloads"
PERF_RECORD = ["perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", "999", "--call-graph", "dwarf"]

# Runs the command that follows with no cache to read or write.
UNCACHED = ["env", "XDG_CACHE_HOME=/dev/null"]

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    """Seconds, and the peak memory of the largest process."""

    wall: float
    cpu: float
    megabytes: float


@dataclass
class Settings:
    """From the command line."""

    rounds: int | None = None
    # A PATH in which `arcprof` is the binary to compare with.
    baseline_path: str | None = None


settings = Settings()


def measure(command: Command) -> Cost:
    with tempfile.TemporaryFile() as errors, tempfile.NamedTemporaryFile("r") as peak:
        # A child of Python starts with Python's peak memory as its own; one of `time` does not.
        timed = ["time", "--format=%M", f"--output={peak.name}", *command]
        start = time.perf_counter()
        process = subprocess.Popen(timed, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read().decode(errors='replace')}")
        return Cost(wall, usage.ru_utime + usage.ru_stime, int(peak.read()) / 1024)


def cpu_seconds(pid: int) -> float:
    """Of all the process's threads, without its children."""
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def own_megabytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon:")) / 1024


def with_baseline(command: Command) -> Command:
    return ["env", f"PATH={settings.baseline_path}", *command]


def median(costs: Sequence[Cost]) -> Cost:
    return Cost(
        statistics.median(cost.wall for cost in costs),
        statistics.median(cost.cpu for cost in costs),
        statistics.median(cost.megabytes for cost in costs),
    )


def side_by_side(*commands: Command, rounds: int = 7) -> list[Cost]:
    """The median cost of each command. They take turns, so that noise hits all alike.

    With a baseline, each that runs arcprof is also run with that, and the two are shown.
    """
    ours: list[list[Cost]] = [[] for _ in commands]
    baseline: list[list[Cost]] = [[] for _ in commands]
    for _ in range(settings.rounds or rounds):
        for index, command in enumerate(commands):
            if settings.baseline_path and runs_arcprof(command):
                # It goes first, so that the files that stay are ours.
                baseline[index].append(measure(with_baseline(command)))
            ours[index].append(measure(command))
    for command, new, old in zip(commands, ours, baseline, strict=True):
        if old:
            print(f"Against the baseline: {' '.join(Path(word).name for word in command[:12])}")
            show("  CPU time", median(new).cpu, median(old).cpu, "s")
            show("  wall time", median(new).wall, median(old).wall, "s")
            show("  memory", median(new).megabytes, median(old).megabytes, "MB")
    return [median(costs) for costs in ours]


def runs_arcprof(command: Command) -> bool:
    return any(isinstance(word, str) and (word == "arcprof" or "$(arcprof " in word) for word in command)


misses: list[str] = []


def show(what: str, ours: float, peer: float, unit: str, *, at_most: float | None = None) -> None:
    """Prints our figure, the peer's and their ratio, against the target if there is one."""
    ratio = ours / peer
    verdict = "" if at_most is None else f"  target {at_most:.3g}: {'met' if ratio <= at_most else 'MISSED'}"
    if verdict.endswith("MISSED"):
        misses.append(what)
    print(f"{what:<60} {ours:9.4g} / {peer:9.4g} {unit:<2} = {ratio:7.3g}{verdict}", flush=True)
