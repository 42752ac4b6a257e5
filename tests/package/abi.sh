#!/usr/bin/env bash
# Usage: tests/package/abi.sh [--renew]
# Fails if a shared library would break a program built against any release that the folder abi
# describes. --renew first writes the descriptions of the version in maploc.h: do so after adding
# to a header, until that version is released. Those of earlier versions never change.
set -euo pipefail
# shellcheck source=cmake/setup.sh
source "$(dirname "$(readlink -f "$0")")/../../cmake/setup.sh"
build=$build-abi
here=$root/tests/package

configure "$build" -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_COMPILER=gcc -DMAPLOC_{CUDA,DLPACK}=OFF
compile "$build" maploc maploc_remote
python3 -B "$here/abi_test.py"
python3 "$here/abi.py" "$root/include" "$here/abi" "$build"/libmaploc{,-remote}.so "$@"
