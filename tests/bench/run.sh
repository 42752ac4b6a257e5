#!/usr/bin/env bash
# Usage: tests/bench/run.sh [FLAG...]
# Installs PyTorch and the peers, builds, makes the files and runs the benchmark.
# docs/performance.md has the flags.
set -euo pipefail
# shellcheck source=cmake/setup.sh
source "$(dirname "$(readlink -f "$0")")/../../cmake/setup.sh"
# shellcheck source=tests/support/venv.sh
source "$root/tests/support/venv.sh"

pins=$root/tests/bench/requirements.txt
peers=${XDG_CACHE_HOME:-$HOME/.cache}/maploc/peers-$(cat "$requirements" "$pins" | sha256sum | cut -c1-12)

# Into a folder of their own, so that the tests keep the virtualenv's versions.
need_peers() {
    [[ ! -e $peers/complete ]] || return 0
    say "Installing the peers into $peers"
    quietly "$venv/bin/python" -m pip install --no-deps --upgrade --target "$peers" --requirement "$pins"
    touch "$peers/complete"
}

install_dependencies libcmocka-dev libjansson-dev libcurl4-openssl-dev libopenblas-dev python3 python3-venv python3-dev
need_venv
need_peers
build=$build-bench
configure "$build" -DMAPLOC_TESTS=ON -DMAPLOC_ASSERTS=OFF -DMAPLOC_TORCH_PYTHON="$venv/bin/python"
compile "$build" bench maploc_python
PYTHONPATH=$peers exec "$venv/bin/python" "$root/tests/bench/bench.py" "$build/bin" --folder "$build/bench-files" "$@"
