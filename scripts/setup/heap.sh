# shellcheck shell=bash
debian heaptrack libgoogle-perftools-dev libjemalloc-dev libmimalloc-dev valgrind
