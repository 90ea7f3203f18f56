# shellcheck shell=bash
debian valgrind
