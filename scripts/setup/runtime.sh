# shellcheck shell=bash
debian lib32gcc-12-dev libc6-dev-i386 musl-tools

# The oldest glibc that the runtime supports, and a libgcc that works with it.
if [ ! -e "$TOOLS/glibc-2.17" ]; then
    micromamba create --quiet --yes --no-deps --prefix "$TOOLS/sysroot" --channel conda-forge \
        sysroot_linux-64=2.17 libgcc=14
    cp "$TOOLS/sysroot/lib/libgcc_s.so.1" "$TOOLS/sysroot/x86_64-conda-linux-gnu/sysroot/lib64"
    ln -s sysroot/x86_64-conda-linux-gnu/sysroot "$TOOLS/glibc-2.17"
fi
