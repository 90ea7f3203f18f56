# shellcheck shell=bash
# The folders that are skipped still have circles.
scripts/import_cycles.py crates/* --skip \
    crates/{linux/src/procfs,probe/src/live,record/src,runtime/src,step/src/x86_64}
