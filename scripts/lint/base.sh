# shellcheck shell=bash
cargo fmt --check
cargo clippy --all-targets -- -D warnings
git grep -lIE '^(#!/bin/(ba)?sh|# shellcheck shell)' -- ':!*.rs' ':!*.md' | xargs shellcheck
ruff check --quiet .
ruff format --quiet --check .
mypy --strict bench scripts/*.py
mypy --strict scripts/guest
