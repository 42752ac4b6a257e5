#!/usr/bin/env bash
# Usage: tests/run.sh [CTEST ARGUMENT...], such as `-R plan`
# Installs what is missing, builds, and runs the tests that are quick and need no PyTorch.
set -euo pipefail
# shellcheck source=cmake/setup.sh
source "$(dirname "$(readlink -f "$0")")/../cmake/setup.sh"

install_dependencies libcmocka-dev libjansson-dev python3
say "Building in $build"
configure "$build" -DMAPLOC_TESTS=ON -DMAPLOC_ASSERTS=ON
compile "$build"
run_tests "$build" "${quick_tests[@]}" "$@"
