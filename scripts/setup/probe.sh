# shellcheck shell=bash
debian dwz gcc-aarch64-linux-gnu gcc-powerpc64le-linux-gnu gdb libc6-dev-arm64-cross libc6-dev-ppc64el-cross llvm
