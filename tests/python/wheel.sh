#!/usr/bin/env bash
# Usage: tests/python/wheel.sh [PYTHON...]
# Builds the wheel into build/wheel/repaired, then installs and uses it outside the checkout, in a
# new virtualenv of each Python given, by default python3.
set -euo pipefail
# shellcheck source=cmake/setup.sh
source "$(dirname "$(readlink -f "$0")")/../../cmake/setup.sh"
# shellcheck source=tests/support/venv.sh
source "$root/tests/support/venv.sh"

install_dependencies python3 python3-venv python3-dev libcurl4-openssl-dev openssl
need_venv
wheels=$build/wheel
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT

rm -rf "$wheels"/{built,repaired}
quietly "$venv/bin/pip" wheel "$root/src/python" --no-build-isolation --no-deps --wheel-dir "$wheels/built" \
    --config-settings build-dir="$wheels/cmake"
PATH=$venv/bin:$PATH quietly auditwheel repair --wheel-dir "$wheels/repaired" "$wheels"/built/*-abi3-*.whl
ls "$wheels/repaired"

cd "$outside"
cp "$root"/tests/python/{installed,serving}.py .
quietly openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=127.0.0.1 \
    -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem
cat key.pem >>certificate.pem
for python in "${@:-python3}"; do
    "$python" -m venv --clear --without-pip environment
    quietly "$venv/bin/pip" --python environment/bin/python install --no-index "$wheels"/repaired/*.whl
    env -i environment/bin/python installed.py "$root/tests/fixtures/made" certificate.pem
done
