# shellcheck shell=bash
debian cmake dpkg-dev fish gfortran make mandoc zsh

if [ ! -e "$TOOLS/bin/cargo-machete" ]; then
    micromamba create --quiet --yes --prefix "$TOOLS/audit" --channel conda-forge cargo-deny cargo-machete
    ln -sf "$TOOLS"/audit/bin/cargo-{deny,machete} "$TOOLS/bin"
fi
