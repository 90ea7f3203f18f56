#!/usr/bin/env python3
"""Installs the peers, builds arcprof and the workloads, then runs each suite in bench/suites beside its peer."""

import argparse
import importlib
import os
import subprocess
import tempfile
from pathlib import Path

from harness import ROOT, WORKLOADS, misses, settings


def executable(text: str) -> Path:
    if not (Path(text).is_file() and os.access(text, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{text} is not an executable file")
    return Path(text).resolve()


def path_with(binary: Path, folder: Path) -> str:
    """A PATH in which that binary is `arcprof`."""
    folder.mkdir()
    (folder / "arcprof").symlink_to(binary)
    return f"{folder}:{ROOT}/target/tools/bin:{os.environ['PATH']}"


available = sorted(path.stem for path in (ROOT / "bench/suites").glob("*.py"))
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(available)}; by default all")
parser.add_argument("--binary", type=executable, help="measure this arcprof, and build none")
parser.add_argument("--baseline", type=executable, help="also run this arcprof, in turns, and compare the two")
parser.add_argument("--rounds", type=int, help="run each command this often, not as often as its suite does")
options = parser.parse_args()
if unknown := set(options.suites) - set(available):
    parser.error(f"there is no suite {min(unknown)}; choose from {', '.join(available)}")
if options.rounds is not None and options.rounds < 1:
    parser.error("--rounds must be at least 1")

if not options.binary:
    subprocess.run([ROOT / "scripts/install-tools"], check=True)
    subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=ROOT, check=True)
subprocess.run([ROOT / "bench/workloads/build.sh", WORKLOADS], check=True)
with tempfile.TemporaryDirectory(prefix="arcprof-bench-") as home:
    settings.rounds = options.rounds
    settings.baseline_path = options.baseline and path_with(options.baseline, Path(home, "baseline"))
    os.environ["PATH"] = path_with(options.binary or ROOT / "target/release/arcprof", Path(home, "binary"))
    # The first round of a command fills the cache, and the median is that of a filled one.
    os.environ["XDG_CACHE_HOME"] = str(Path(home, "cache"))
    for name in options.suites or available:
        print(f"== {name}", flush=True)
        with tempfile.TemporaryDirectory(dir=home) as folder:
            os.chdir(folder)
            importlib.import_module(f"suites.{name}").run(Path(folder))
            os.chdir(ROOT)
print("\n  ".join([f"Targets missed: {len(misses)}", *misses]))
