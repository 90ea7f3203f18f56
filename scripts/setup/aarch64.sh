# shellcheck shell=bash
debian gcc-aarch64-linux-gnu libc6-dev-arm64-cross
# conda-forge has the oldest Rust that is supported, so that is checked along the way.
if ! command -v micromamba >/dev/null; then
    rustup target add aarch64-unknown-linux-gnu
elif [ ! -x "$TOOLS/rust-aarch64/bin/cargo" ]; then
    micromamba create --quiet --yes --no-deps --prefix "$TOOLS/rust-aarch64" --channel conda-forge \
        rust=1.94.0 rust-std-{x86_64,aarch64}-unknown-linux-gnu=1.94.0
fi
