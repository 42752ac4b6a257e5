#!/usr/bin/env bash
# Usage: tests/bench/run.sh [--rounds N] [--rows ROW...] [--size SHARE] [--against BUILD_DIR]
#                           [--folder FOLDER] [--chart FILE.svg]
# Installs PyTorch in a virtualenv, builds, makes the files and runs the benchmark.
set -euo pipefail
# shellcheck source=cmake/setup.sh
source "$(dirname "$(readlink -f "$0")")/../../cmake/setup.sh"
# shellcheck source=tests/support/venv.sh
source "$root/tests/support/venv.sh"

install_dependencies libcmocka-dev libjansson-dev libcurl4-openssl-dev python3 python3-venv python3-dev
need_venv
build=$build-bench
configure "$build" -DMAPLOC_TESTS=ON -DMAPLOC_ASSERTS=OFF -DMAPLOC_TORCH_PYTHON="$venv/bin/python"
compile "$build" bench maploc_python
exec "$venv/bin/python" "$root/tests/bench/bench.py" "$build/bin" --folder "$build/bench-files" "$@"
