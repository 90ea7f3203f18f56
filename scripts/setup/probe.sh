# shellcheck shell=bash
debian dwz gcc-aarch64-linux-gnu gcc-powerpc64le-linux-gnu gdb golang-go libc6-dev-arm64-cross libc6-dev-ppc64el-cross llvm \
    systemtap-sdt-dev
