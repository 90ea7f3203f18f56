#!/usr/bin/env python3
"""Prints the licence of every crate that is linked into arcprof, for a binary package to carry."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NOTICES = ("LICENSE", "LICENCE", "COPYING", "NOTICE")


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked", "--quiet"], cwd=ROOT, text=True)


tree = cargo("tree", "--package=arcprof", "--edges=normal,no-proc-macro", "--prefix=none")
linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
packages = json.loads(cargo("metadata", "--format-version=1", "--filter-platform=host-tuple"))["packages"]

print("arcprof contains these crates, under these licences, whose texts follow.\n")
users: dict[str, set[str]] = defaultdict(set)
for package in packages:
    if package["source"] and (package["name"], f"v{package['version']}") in linked:
        print(f"  {package['name']} {package['version']}: {package['license']}")
        # A crate that wraps a C library has that library's licence in a subfolder.
        for path in sorted(Path(package["manifest_path"]).parent.rglob("*")):
            if path.name.upper().startswith(NOTICES) and path.is_file():
                users[path.read_text(errors="replace").strip()].add(package["name"])
for text, names in users.items():
    # deny.toml admits a crate under the GPL only if it offers another licence too, which is the one taken.
    if not text.startswith("GNU GENERAL PUBLIC LICENSE"):
        print(f"\n{'=' * 80}\n{', '.join(sorted(names))}\n\n{text}")
