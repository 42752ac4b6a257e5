#!/usr/bin/env bash
# Usage: tests/coverage.sh [--lines] [--at-least PERCENT]
# Prints the library's line coverage for each file and in total, over the tests that need no
# PyTorch. --lines also lists the lines that never ran.
set -euo pipefail
# shellcheck source=cmake/setup.sh
source "$(dirname "$(readlink -f "$0")")/../cmake/setup.sh"
build=$build-coverage

install_dependencies libcmocka-dev libjansson-dev python3
say "Building in $build"
configure "$build" -DMAPLOC_TESTS=ON -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_COMPILER=gcc \
    -DCMAKE_CXX_COMPILER=g++ -DCMAKE_{C,CXX}_FLAGS="--coverage -fprofile-update=atomic"
compile "$build"
find "$build" -name '*.gcda' -delete

status=0
run_tests "$build" --label-exclude '^torch$' || status=$?
python3 "$root/tests/support/coverage.py" "$build" "$@"
exit "$status"
