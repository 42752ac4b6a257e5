#!/usr/bin/env bash
# Usage: tests/gpu.sh               build the GPU cases and run them on this machine's GPUs
#        tests/gpu.sh bundle DIR    make a folder that gathers all GPU evidence elsewhere, as DIR/gpu.sh
# Without a GPU the first says "skipped" and exits with 77, as both do without the CUDA toolkit. The
# cases fill the GPUs' memory and compare what is free, so run them on idle GPUs.
# docs/gpu-report.md says more.
set -euo pipefail
# shellcheck source=cmake/setup.sh
source "$(dirname "$(readlink -f "$0")")/../cmake/setup.sh"

MOST_MIB=40
# They keep their paths in the bundle, so that the scripts find each other as they do here.
carried=(tests/fixtures/made tests/fixtures/describe.py 'tests/bench/*.py' 'tests/gpu/bundle/*.py'
    tests/fixtures/distributed tests/fixtures/exported examples/model/bundled.pt 'src/python/maploc/*.py')

build_target() {
    install_dependencies libcmocka-dev libjansson-dev python3
    configure "$build" -DMAPLOC_TESTS=ON
    if ! grep -q gpu_cases "$build/tests/gpu/CTestTestfile.cmake"; then
        echo "skipped: $build is configured without CUDA; the cases need the CUDA toolkit"
        exit 77
    fi
    compile "$build" "$1"
}

# glibc stays the host's, since the driver's library is built against that. cuBLAS is found there.
copy_libraries() {
    local library
    ldd "$@" | awk '$2 == "=>" && $3 ~ /^\// { print $3 }' | sort -u | while read -r library; do
        case ${library##*/} in
        libc.so.* | libm.so.* | libdl.so.* | librt.so.* | libpthread.so.* | libgcc_s.*) ;;
        libmaploc.* | libcublas*) ;;
        libz.* | libbz2.* | liblzma.* | libzstd.* | libcrypto.* | libssl.* | libstdc++.*)
            cp --dereference "$library" spare
            ;;
        *) cp --dereference "$library" lib ;;
        esac
    done
}

setting() {
    sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"
}

describe_build() {
    local commit glibc
    commit=$(git -C "$root" describe --always --dirty 2>/dev/null || echo unknown)
    glibc=$(objdump -T real/* lib/* spare/* | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
    echo "Built from commit $commit ($(setting CMAKE_BUILD_TYPE), asserts $(setting MAPLOC_ASSERTS))" \
        "for $(uname -m) with glibc ${glibc#*_} or later."
}

make_bundle() {
    local folder=$1 path file size
    [[ ! -e $folder || -e $folder/steps.sh || -z $(ls -A "$folder") ]] ||
        die "$folder holds something else than a bundle: name a new or an empty folder."
    build_target gpu_bundle
    mkdir -p "$folder"
    cd "$folder"
    folder=$PWD
    install -m 644 "$root"/tests/gpu/bundle/{steps,cases}.sh .
    install "$root/tests/gpu/bundle/run.sh" gpu.sh
    rm -rf real simulated lib spare src tests examples
    mkdir real simulated lib spare
    while read -r path file; do
        strip --strip-debug -o "$path" "$file"
    done <"$build/tests/gpu/bundle/manifest.txt"
    copy_libraries real/* simulated/*
    # shellcheck disable=SC2068
    (cd "$root" && cp --recursive --parents ${carried[@]} "$folder")
    python3 -c 'import json, sys; print(*json.load(sys.stdin)["logits"]["sample"])' \
        <"$root/tests/examples/expected.json" >logits.txt
    describe_build >build.txt
    size=$(du --summarize --apparent-size --block-size=1M | cut -f 1)
    ((size < MOST_MIB)) || die "$folder takes $size MiB, and a bundle must stay under $MOST_MIB."
    say "Copy $folder ($size MiB) to a machine with a GPU, and run gpu.sh in it."
}

if (($# == 0)); then
    build_target gpu_cases_real
    exec "$build/bin/gpu_cases_real"
elif [[ $# == 2 && $1 == bundle ]]; then
    make_bundle "$2"
else
    say "Usage: tests/gpu.sh [bundle DIR]"
    exit 2
fi
