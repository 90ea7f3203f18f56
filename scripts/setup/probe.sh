# shellcheck shell=bash
debian bolt-16 dwz gcc-aarch64-linux-gnu gcc-powerpc64le-linux-gnu gdb golang-go libc6-dev-arm64-cross libc6-dev-ppc64el-cross llvm \
    systemtap-sdt-dev

# This build keeps its debug information.
if [ ! -e "$TOOLS/bin/redis-server" ]; then
    micromamba create --quiet --yes --prefix "$TOOLS/redis" --channel conda-forge redis-server
    ln -sf "$TOOLS"/redis/bin/redis-{server,cli,benchmark} "$TOOLS/bin"
fi
