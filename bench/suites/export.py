"""The HTML report's size and speed, and `merge` beside `gprof -s`."""

import json
import os
import random
import subprocess
from pathlib import Path

from harness import ROOT, WORKLOADS, Command, measure, show, side_by_side
from made_up import made_up_stacks, write_recording


def time_page(what: str, profile: str, load_budget: float) -> None:
    """A page has no peer, so its figures stand against budgets."""
    measure(["arcprof", "export", "--format", "html", "-o", "page.html", profile])
    driver = ROOT / "crates/arcprof/tests/programs/export/timing.js"
    for browser in ("chromium", "firefox-esr"):
        seconds: dict[str, float] = json.loads(subprocess.check_output(["node24", driver, "page.html", browser]))
        show(f"{what}, {browser}: until drawn / budget", seconds.pop("load"), load_budget, "s", at_most=1)
        slowest = max(seconds, key=lambda action: seconds[action])
        show(f"{what}, {browser}: slowest action, {slowest} / budget", seconds[slowest], 0.3, "s", at_most=1)


def write_stacks(path: Path, count: int) -> None:
    chance = random.Random(1)
    lines = (";".join(f"function_{frame}" for frame in stack) for stack in made_up_stacks(count))
    path.write_text("".join(f"{line} {chance.randint(1, 20)}\n" for line in lines))


def copies(original: str, count: int) -> list[str]:
    """Links, since 10,000 real copies of SQLite's gmon file would take 5 GB."""
    names = [f"{original}.{number}" for number in range(count)]
    for name in names:
        os.link(original, name)
    return names


def run(folder: Path) -> None:
    measure(["arcprof", "record", "-o", "sqlite.data", "--", WORKLOADS / "pg/sqlite", "600000"])
    time_page("SQLite's page", "sqlite.data", load_budget=1)
    show("SQLite's page: size / budget", Path("page.html").stat().st_size / 1e6, 3, "MB", at_most=1)
    write_stacks(folder / "many.folded", 100_000)
    time_page("100,000 stacks", "many.folded", load_budget=2)
    write_recording(folder / "million.data", samples=1_000_000, stacks=100_000)
    time_page("A million samples", "million.data", load_budget=3)

    program = WORKLOADS / "pg/sqlite-one"
    measure([program, "100000"])
    # With debug information, gprof 2.40 takes minutes to read the symbols.
    measure(["strip", "-g", "-o", "bare", program])
    gmons = copies("gmon.out", 10_000)
    merge: Command = ["arcprof", "merge", "-o", "sum.data"]
    ours, gprof, tenfold = side_by_side(
        [*merge, "-x", program, *gmons[:1000]],
        ["gprof", "-s", "bare", *gmons[:1000]],
        [*merge, "-x", program, *gmons],
        rounds=1,
    )
    show("merge 1,000 gmon files / gprof -s", ours.wall, gprof.wall, "s", at_most=0.1)
    show("merge 10,000 gmon files / 1,000", tenfold.wall, ours.wall, "s", at_most=12)

    recordings = copies("sqlite.data", 2000)
    few, many = side_by_side([*merge, *recordings[:200]], [*merge, *recordings], rounds=1)
    show("merge 2,000 recordings / 200", many.wall, few.wall, "s", at_most=12)
    show("merge 2,000 recordings / 200, memory", many.megabytes, few.megabytes, "MB", at_most=1.5)
