"""Exact counts on Lua and SQLite, against callgrind and against the program alone."""

from pathlib import Path

from harness import WORKLOADS, Command, show, side_by_side


def run(folder: Path) -> None:
    step: Command = ["arcprof", "step", "-q", "-o", folder / "step.data"]
    valgrind: Command = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={folder}/callgrind.out"]
    lua: Command = [WORKLOADS / "plain/lua", WORKLOADS / "calls.lua"]

    workloads: dict[str, Command] = {
        "calls.lua 60": [*lua, "60"],
        "sqlite 300000": [WORKLOADS / "plain/sqlite", "300000"],
    }
    for name, command in workloads.items():
        alone, callgrind, ours = side_by_side(command, [*valgrind, *command], [*step, "--", *command], rounds=3)
        show(f"step {name} / callgrind", ours.wall, callgrind.wall, "s", at_most=0.1)
        show(f"step {name} / callgrind, CPU time", ours.cpu, callgrind.cpu, "s", at_most=0.1)
        show(f"step {name} / the program alone", ours.wall, alone.wall, "s")

    short: Command = [*lua, "3"]
    callgrind, whole, function = side_by_side(
        [*valgrind, *short], [*step, "--", *short], [*step, "--function", "str_format", "--", *short], rounds=5
    )
    show("step calls.lua 3 / callgrind", whole.wall, callgrind.wall, "s")
    show("step --function str_format calls.lua 3 / callgrind", function.wall, callgrind.wall, "s", at_most=1)

    ours, callgrind = side_by_side([*step, "true"], [*valgrind, "true"])
    show("step true / callgrind", ours.wall, callgrind.wall, "s", at_most=1)
