#!/usr/bin/env python3
"""usage: bench/run.py [SUITE...]

Installs the peers, builds arcprof and the workloads, then runs each suite in bench/suites beside its peer.
"""

import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ROOT, WORKLOADS, misses

available = sorted(path.stem for path in (ROOT / "bench/suites").glob("*.py"))
chosen = sys.argv[1:] or available
if not set(chosen) <= set(available):
    sys.exit(f"{__doc__}\nSuites: {', '.join(available)}")

subprocess.run([ROOT / "scripts/install-tools"], check=True)
subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=ROOT, check=True)
subprocess.run([ROOT / "bench/workloads/build.sh", WORKLOADS], check=True)
os.environ["PATH"] = f"{ROOT}/target/release:{ROOT}/target/tools/bin:{os.environ['PATH']}"
for name in chosen:
    print(f"== {name}", flush=True)
    with tempfile.TemporaryDirectory(prefix="arcprof-bench-") as folder:
        os.chdir(folder)
        importlib.import_module(f"suites.{name}").run(Path(folder))
        os.chdir(ROOT)
print("\n  ".join([f"Targets missed: {len(misses)}", *misses]))
