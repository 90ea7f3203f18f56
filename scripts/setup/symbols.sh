# shellcheck shell=bash
debian curl dwz llvm xz-utils zstd
