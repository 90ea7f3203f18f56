"""Exact counts on Lua, against callgrind and against the program alone."""

from pathlib import Path

from harness import WORKLOADS, Command, show, side_by_side


def run(folder: Path) -> None:
    lua: Command = [WORKLOADS / "plain/lua", WORKLOADS / "calls.lua", "3"]
    step: Command = ["arcprof", "step", "-o", folder / "step.data"]
    alone, callgrind, function, module = side_by_side(
        lua,
        ["valgrind", "--tool=callgrind", f"--callgrind-out-file={folder}/callgrind.out", *lua],
        [*step, "--function", "str_format", "--", *lua],
        [*step, "--module", "liblu.so", "--", *lua],
        rounds=5,
    )
    show("step --function str_format / callgrind", function.wall, callgrind.wall, "s", at_most=1)
    show("step --module liblu.so / callgrind", module.wall, callgrind.wall, "s")
    show("step --function str_format / Lua alone", function.wall, alone.wall, "s")
    show("step --module liblu.so / Lua alone", module.wall, alone.wall, "s")
