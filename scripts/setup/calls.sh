# shellcheck shell=bash
debian gfortran golang-go musl-tools uftrace valgrind
