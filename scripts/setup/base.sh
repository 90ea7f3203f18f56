# shellcheck shell=bash
debian binutils clang g++ gcc libc6-dbg lld linux-perf python3-venv shellcheck time tmux util-linux
pypi mypy ruff
