# shellcheck shell=bash
# The runtime's files still have circles.
scripts/import_cycles.py crates/* --skip crates/runtime/src
