# shellcheck shell=bash
debian llvm xz-utils
pypi gprof2dot
