# shellcheck shell=bash
scripts/test-aarch64
