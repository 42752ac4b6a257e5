#!/usr/bin/env bash
# Usage: tests/package/aarch64.sh [CTEST ARGUMENT...]
# Cross-compiles for 64-bit Arm and runs the quick tests under qemu-user. Needs Debian, whose
# mirrors serve every architecture. The Arm libraries are unpacked into the build folder, through
# an apt state of their own, so the machine's packages stay as they are.
set -euo pipefail
# shellcheck source=cmake/setup.sh
source "$(dirname "$(readlink -f "$0")")/../../cmake/setup.sh"
build=$build-aarch64
sysroot=$build/sysroot

make_sysroot() {
    local state=$build/apt package
    local apt=(apt-get -y -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state")
    say "Downloading arm64 libraries into $sysroot"
    mkdir -p "$state"/{lists,archives}/partial
    touch "$state/status"
    quietly "${apt[@]}" update || true
    quietly "${apt[@]}" install --download-only --no-install-recommends libstdc++6 \
        libzip-dev zlib1g-dev libjansson-dev libisal-dev libdlpack-dev libcmocka-dev
    # The cross compiler has its own, and the headers of two versions do not mix.
    rm -f "$state"/archives/libc6-dev_*.deb
    for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$sysroot.partial"; done
    # Absolute links would lead out of the sysroot.
    find "$sysroot.partial" -type l -lname '/*' -exec sh -c \
        'for link; do ln -sfnr "$0$(readlink "$link")" "$link"; done' "$sysroot.partial" {} +
    mv "$sysroot.partial" "$sysroot"
    rm -r "$state"
}

install_dependencies python3 g++-aarch64-linux-gnu qemu-user
[[ -d $sysroot ]] || make_sysroot

export PKG_CONFIG_SYSROOT_DIR=$sysroot PKG_CONFIG_PATH=
export PKG_CONFIG_LIBDIR=$sysroot/usr/lib/aarch64-linux-gnu/pkgconfig
say "Building in $build"
configure "$build" -DMAPLOC_TESTS=ON -DMAPLOC_WERROR=ON -DCMAKE_SYSROOT="$sysroot" \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
    -DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=NEVER -DCMAKE_FIND_ROOT_PATH_MODE_{LIBRARY,INCLUDE,PACKAGE}=ONLY \
    -DCMAKE_CROSSCOMPILING_EMULATOR="qemu-aarch64;-L;$sysroot"
compile "$build"

# The scripts of these tests start our programs themselves, not through the emulator.
printf '#!/usr/bin/env bash\nexec qemu-aarch64 -L %q %q "$@"\n' "$sysroot" "$build/bin/maploc" >"$build/emulated"
chmod +x "$build/emulated"
python3 -B "$root/tests/corpus/check.py" "$build/emulated" "$root"/tests/fixtures/{made,rare,old,exported}
run_tests "$build" "${quick_tests[@]}" -E '^(corpus_fixtures|corpus_outside.*|distributed_fixtures|fuzz_replay)$' "$@"
