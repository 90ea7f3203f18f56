"""What each sampler costs the program, whether it keeps up, and how many stacks are whole."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import ROOT, WORKLOADS, Command, measure, settings, show, with_baseline

PROGRAMS = ROOT / "crates/arcprof/tests/programs"
SAMPLERS = {"perf events": ["-e", "cpu-clock"], "ptrace": ["--no-perf"]}
ROUNDS = 9
PYTHON_SCRIPT = """
import json, re, zlib
for i in range(40):
    text = json.dumps([{"key": str(n), "values": list(range(n % 50))} for n in range(5000)])
    sorted(json.loads(text), key=lambda row: row["key"]), re.findall(r"[0-9]+", text), zlib.compress(text.encode())
"""


def record(sampler: list[str], command: Command) -> Command:
    return ["arcprof", "record", "--quiet", *sampler, "--", *command]


def summary() -> dict[str, Any]:
    found: dict[str, Any] = json.loads(subprocess.check_output(["arcprof", "report", "--json"]))["summary"]
    return found


def own_seconds(launcher: Command) -> float:
    """How long SQLite takes by a clock inside the recording, which leaves out our start and end."""
    timed: Command = [
        "bash",
        "-c",
        'TIMEFORMAT=%R; { time "$@"; } 2>seconds',
        "-",
        WORKLOADS / "plain/sqlite",
        "500000",
    ]
    measure([*launcher, *timed])
    return float(Path("seconds").read_text().split()[-1])


def slowdown() -> None:
    launchers: list[Command] = [[], *(record(sampler, []) for sampler in SAMPLERS.values()), record(["--wall"], [])]
    if settings.baseline_path:
        launchers += [with_baseline(launcher) for launcher in launchers[1:]]
    rounds = [[own_seconds(launcher) for launcher in launchers] for _ in range(settings.rounds or ROUNDS)]
    # Noise only ever adds time.
    alone, perf, ptrace, wall, *baseline = map(min, zip(*rounds, strict=True))
    show("SQLite at 999 Hz with perf events / alone", perf, alone, "s", at_most=1.03)
    show("SQLite at 999 Hz with ptrace / alone", ptrace, alone, "s", at_most=1.10)
    show("SQLite at 999 Hz with --wall / alone", wall, alone, "s")
    for name, ours, theirs in zip([*SAMPLERS, "--wall"], (perf, ptrace, wall), baseline, strict=False):
        show(f"SQLite at 999 Hz with {name} / the baseline", ours, theirs, "s")


def crowd() -> None:
    subprocess.run(
        ["gcc", "-O2", "-pthread", f"-I{PROGRAMS}", PROGRAMS / "anywhere/crowd.c", "-o", "crowd"], check=True
    )
    for name, sampler in SAMPLERS.items():
        measure(record(sampler, ["./crowd", "64", "0.15"]))
        found = summary()
        show(f"64 busy threads, {name}: lost / taken", found["lost_samples"], found["samples"], "", at_most=0)
        show(f"64 busy threads, {name}: sampled / CPU time", found["sampled_seconds"], found["cpu_seconds"], "s")


def show_cuts(what: str) -> None:
    found = summary()
    show(f"{what}: cut / all stacks", found["cut_stacks"], found["samples"], "", at_most=0.01)


def cargo_build(folder: Path) -> None:
    """The two builds run at the same time, on a core each, so that both meet the same noise."""
    manifest = ROOT / "crates/profile/Cargo.toml"
    cargo: Command = ["cargo", "build", "--quiet", "--jobs=1", "--manifest-path", manifest]
    builds = [record([], [*cargo, "--target-dir", folder / "recorded"]), [*cargo, "--target-dir", folder / "plain"]]
    with ThreadPoolExecutor() as pool:
        recorded, plain = pool.map(measure, builds)
    show_cuts("cargo build")
    show("cargo build: CPU time with arcprof's / alone", recorded.cpu, plain.cpu, "s", at_most=1.3)


def python() -> None:
    for name, sampler in SAMPLERS.items():
        measure(record(sampler, ["/usr/bin/python3", "-c", PYTHON_SCRIPT]))
        show_cuts(f"python3, {name}")


def run(folder: Path) -> None:
    slowdown()
    crowd()
    cargo_build(folder)
    if os.access("/usr/bin/python3", os.X_OK):
        python()
