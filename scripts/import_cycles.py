#!/usr/bin/env python3
"""Fails if files of one crate import each other in a circle.

A name counts for the file that defines it, whichever `pub use` it came through. Calls of methods are not seen.
"""

import argparse
import graphlib
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

Words = tuple[str, ...]
"""A Rust path, such as `("crate", "dwarf", "Die")`. That of a module starts at the crate's root."""

COMMENT_OR_STRING = re.compile(r"""//[^\n]*|'\\?"'|"(?:\\.|[^"\\])*\"""", re.S)
USE = re.compile(r"\buse ([^;<]+);")
ITEM = re.compile(r"^(?:pub(?:\([^)]*\))? )?(?:\w+ )*?(?:struct|enum|fn|const|type|trait|static) (\w+)", re.M)
PATH = re.compile(r"(?<![.\w:])(?:\w+::)*\w+")


def expand(tree: str) -> Iterator[Words]:
    """The paths that a `use` names, such as `a::b` and `a::c` for `a::{b, c}`."""
    prefix, brace, rest = tree.strip().partition("{")
    if not brace:
        if prefix:
            yield tuple(prefix.split(" as ")[0].split("::"))
        return
    depth, branch = 0, ""
    for character in rest.removesuffix("}") + ",":
        depth += (character == "{") - (character == "}")
        if character == "," and depth == 0:
            yield from ((*prefix.split("::")[:-1], *path) for path in expand(branch))
            branch = ""
        else:
            branch += character


@dataclass
class Module:
    file: Path
    items: set[str]
    imports: list[Words]
    mentions: set[Words]

    @classmethod
    def read(cls, file: Path) -> "Module":
        code = COMMENT_OR_STRING.sub("", file.read_text().split("#[cfg(test)]\nmod tests {")[0])
        imports = [path for tree in USE.findall(code) for path in expand(tree)]
        mentions = {tuple(path.split("::")) for path in PATH.findall(USE.sub("", code))}
        return cls(file, set(ITEM.findall(code)), imports, mentions)


class Crate:
    def __init__(self, folder: Path) -> None:
        self.modules: dict[Words, Module] = {}
        for file in sorted((folder / "src").rglob("*.rs")):
            parts = file.relative_to(folder / "src").with_suffix("").parts
            if parts[-1] != "tests":
                self.modules[parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts] = Module.read(file)

    def resolve(self, at: Words, path: Words, seen: frozenset[Words] = frozenset()) -> Words | None:
        """The module that defines what `path` means in the module `at`, if it is in this crate."""
        if not path or path == ("*",) or path[0] in self.modules[at].items:
            return at
        name, rest = path[0], path[1:]
        start = {"crate": (), "super": at[:-1], "self": at}.get(name, (*at, name))
        if start in self.modules:
            return self.resolve(start, rest, seen)
        if start in seen:
            return None
        leads = (used[:-1] + path for used in self.modules[at].imports if used[-1] in (name, "*"))
        found = (self.resolve(at, lead, seen | {start}) for lead in leads)
        return next((module for module in found if module is not None), None)

    def imported_by(self, at: Words) -> set[Path]:
        module = self.modules[at]
        # A lone lower-case word may be a variable, and `use crate::*` counts by the names that it brings.
        paths = [path for path in module.mentions if len(path) > 1 or path[0][0].isupper()]
        paths += [path for path in module.imports if path[-1] != "*"]
        found = {self.resolve(at, path) for path in paths}
        return {self.modules[other].file for other in found if other is not None and other != at}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crates", nargs="+", type=Path)
    parser.add_argument("--skip", nargs="*", default=[], type=Path, help="folders whose files are not checked")
    arguments, status = parser.parse_args(), 0
    for crate in map(Crate, arguments.crates):
        graph = {module.file: crate.imported_by(at) for at, module in crate.modules.items()}
        graph = {file: used for file, used in graph.items() if not any(map(file.is_relative_to, arguments.skip))}
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            print("Files import each other in a circle:", " -> ".join(map(str, reversed(error.args[1]))))
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
