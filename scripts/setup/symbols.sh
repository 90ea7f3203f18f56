# shellcheck shell=bash
debian dwz golang-go llvm mold openssl xz-utils zstd
