#!/usr/bin/env bash
# Usage: tests/gpu.sh               build the GPU cases and run them on this machine's GPUs
#        tests/gpu.sh bundle DIR    build them into a folder that runs elsewhere, as DIR/gpu.sh
#        DIR/gpu.sh [simulated]     run a bundle; `simulated` tries it without a GPU
# Without a GPU it says "skipped" and exits with 77. The cases fill the GPUs' memory and compare
# what is free, so run them on idle GPUs.
#
# A bundle needs no network, compiler, CUDA toolkit or other package: only bash and coreutils, the
# NVIDIA driver, and a glibc as new as that of the machine that built it.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
programs=(gpu_cases_real gpu_cases_simulated)

usage() {
    echo "Usage: tests/gpu.sh [bundle DIR], or in a bundle: gpu.sh [simulated]" >&2
    exit 2
}

run_bundle() {
    [[ $# -le 1 && -x $here/bin/gpu_cases_${1:-real} ]] || usage
    export MAPLOC_FIXTURES=$here/fixtures
    export LD_LIBRARY_PATH=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    exec "$here/bin/gpu_cases_${1:-real}"
}

build_programs() {
    # shellcheck source=cmake/setup.sh
    source "$here/../cmake/setup.sh"
    install_dependencies libcmocka-dev libjansson-dev python3
    configure "$build" -DMAPLOC_TESTS=ON
    if ! grep -q gpu_cases "$build/tests/gpu/CTestTestfile.cmake"; then
        echo "skipped: $build is configured without CUDA; the cases need the CUDA toolkit"
        exit 77
    fi
    compile "$build" "${programs[@]}"
}

# glibc stays the host's, since the driver's library is built against that.
copy_libraries() {
    local library
    ldd "$1" | awk '$2 == "=>" { print $3 }' | while read -r library; do
        case ${library##*/} in
        libc.so.* | libm.so.* | libdl.so.* | librt.so.* | libpthread.so.*) ;;
        *) cp --dereference "$library" "$2" ;;
        esac
    done
}

make_bundle() {
    local folder=$1 program
    mkdir -p "$folder"/{bin,lib,fixtures}
    for program in "${programs[@]}"; do
        cp "$build/bin/$program" "$folder/bin"
        copy_libraries "$build/bin/$program" "$folder/lib"
    done
    cp --force --recursive "$here/fixtures/made/." "$folder/fixtures"
    cp "$here/gpu.sh" "$folder"
    say "Copy $folder to a machine with a GPU, and run gpu.sh in it."
}

if [[ -d $here/bin ]]; then
    run_bundle "$@"
elif (($# == 0)); then
    build_programs
    exec "$build/bin/gpu_cases_real"
elif [[ $# == 2 && $1 == bundle ]]; then
    build_programs
    make_bundle "$2"
else
    usage
fi
