#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh [--seconds N] [--jobs N] [TARGET...]
# Builds the libFuzzer targets under ASan and UBSan, and runs each, by default for 10 minutes of
# CPU time.
set -euo pipefail
# shellcheck source=cmake/setup.sh
source "$(dirname "$(readlink -f "$0")")/../../cmake/setup.sh"

install_dependencies libcmocka-dev libjansson-dev python3 clang libclang-rt-dev llvm
configure "$build-fuzz" -DMAPLOC_TESTS=ON -DMAPLOC_CUDA=OFF -DCMAKE_BUILD_TYPE=RelWithDebInfo \
    -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ \
    -DMAPLOC_SANITIZE=fuzzer-no-link,address,undefined
compile "$build-fuzz" fuzzers
exec python3 "$root/tests/fuzz/fuzz.py" run "$build-fuzz/bin" --work "$build-fuzz/corpus" "$@"
