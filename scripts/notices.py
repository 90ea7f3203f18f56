#!/usr/bin/env python3
"""Prints the licence of every crate that is linked into arcprof, for a binary package to carry.

The argument is the path at which the package's user finds the terms of the Apache License.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NOTICES = ("LICENSE", "LICENCE", "COPYING", "NOTICE")
APACHE_TERMS = re.compile(r"Apache License\s+Version 2\.0, January 2004.*?END OF TERMS AND CONDITIONS", re.DOTALL)
# deny.toml admits a crate under the GPL only if it offers another licence too, which is the one taken.
GPL_CHOICE = re.compile(r" OR GPL-[\w.-]+")


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked", "--quiet"], cwd=ROOT, text=True)


tree = cargo("tree", "--package=arcprof", "--edges=normal,no-proc-macro", "--prefix=none")
linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
packages = json.loads(cargo("metadata", "--format-version=1", "--filter-platform=host-tuple"))["packages"]

print("arcprof contains these crates, under these licences, whose texts follow.\n")
users: dict[str, set[str]] = defaultdict(set)
for package in packages:
    if package["source"] and (package["name"], f"v{package['version']}") in linked:
        print(f"  {package['name']} {package['version']}: {GPL_CHOICE.sub('', package['license'])}")
        # A crate that wraps a C library has that library's licence in a subfolder.
        for path in sorted(Path(package["manifest_path"]).parent.rglob("*")):
            if path.name.upper().startswith(NOTICES) and path.is_file():
                text = path.read_text(errors="replace").strip()
                users[APACHE_TERMS.sub(f"The Apache License 2.0 is in {sys.argv[1]}.", text)].add(package["name"])
for text, names in users.items():
    if not text.startswith("GNU GENERAL PUBLIC LICENSE"):
        print(f"\n{'=' * 80}\n{', '.join(sorted(names))}\n\n{text}")
