# shellcheck shell=bash
debian qemu-user valgrind
