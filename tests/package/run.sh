#!/usr/bin/env bash
# Usage: tests/package/run.sh [TRIAL...]
# Takes libmaploc in each way that a user can, in a temporary folder, and builds and runs the
# README's program with it. Installs nothing on the machine. `.ci/run package` brings the tools.
set -euo pipefail
# shellcheck source=cmake/setup.sh
source "$(dirname "$(readlink -f "$0")")/../../cmake/setup.sh"
# shellcheck source=tests/support/runner.sh
source "$root/tests/support/runner.sh"

trials=(install symbols find_package pkg_config remote add_subdirectory fetch_content tarball deb examples
    missing_dependency cuda_choice small_device)

checkpoint=$root/tests/fixtures/made/linear.pt
# PyTorch: w = torch.load(checkpoint)["fc.weight"]; print("%d %g" % (w.shape[0], w[0, 0]))
expected="10 -1.90007"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
source=$work/source
prefix="$work/moved prefix"
example=$source/examples/callback.c
export CMAKE_GENERATOR=Ninja CCACHE_BASEDIR=$work

# ---- Shared steps ----

copy_source() {
    mkdir "$source"
    tar -C "$root" -c CMakeLists.txt LICENSE cmake docs examples include src tests | tar -C "$source" -x
    git -C "$source" init --quiet --initial-branch=main
    git -C "$source" add .
    git -C "$source" -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false \
        commit --quiet --message=Snapshot
}

# The three plain commands, with neither Python nor nvcc to be found. The prefix is then moved.
need_install() {
    [[ ! -d $prefix ]] || return 0
    PATH=$(dirname "$(command -v cmake)"):/usr/bin:/bin \
        quietly cmake -S "$source" -B "$source/build" -DCMAKE_DISABLE_FIND_PACKAGE_Python3=ON
    compile "$source/build"
    quietly cmake --install "$source/build" --prefix "$work/prefix"
    mv "$work/prefix" "$prefix"
}

assert_equal() {
    [[ $1 == "$2" ]] || die "Expected \"$2\", got \"$1\"."
}

assert_contains() {
    [[ $1 == *"$2"* ]] || die "Expected \"$2\" in: $1"
}

assert_lacks() {
    [[ $1 != *"$2"* ]] || die "Did not expect \"$2\" in: $1"
}

# refuses WORDS COMMAND...
refuses() {
    local output
    if output=$("${@:2}" 2>&1); then die "Should have failed: ${*:2}"; fi
    assert_contains "$output" "$1"
}

# check_example PROGRAM shared|static
check_example() {
    local linked=static printed
    if [[ $(readelf --dynamic "$1") == *NEEDED*libmaploc.so* ]]; then linked=shared; fi
    assert_equal "$linked" "$2"
    printed=$("$1" "$checkpoint")
    assert_equal "$printed" "$expected"
}

check_program() {
    assert_contains "$("$1/bin/maploc" load "$checkpoint")" fc.weight
}

# consume NAME VIA [CMAKE ARGUMENT...]: a project with C++ alone, then one with C alone.
consume() {
    local folder=$work/$1 language
    for language in CXX C; do
        quietly cmake -S "$source/tests/package/consumer" -B "$folder" -DVIA="$2" \
            -DLANGUAGE="$language" -DEXAMPLE="$example" "${@:3}"
        compile "$folder"
        check_example "$folder/${language}_maploc" shared
        check_example "$folder/${language}_static" static
    done
    quietly cmake --install "$folder" --prefix "$folder/installed"
    [[ ! -e $folder/installed ]] || die "libmaploc added install rules to its user's project."
}

# link_by_hand shared|static FLAGS, the flags being quoted for a shell, as pkg-config's are.
link_by_hand() {
    local flags
    # shellcheck disable=SC2162
    read -a flags <<<"$2"
    cc -std=c11 -Wall -Wextra -Wpedantic -Werror "$example" "${flags[@]}" -o "$work/c"
    c++ -std=c++17 -Wall -Wextra -Wpedantic -Werror -x c++ "$example" -x none "${flags[@]}" -o "$work/cpp"
    check_example "$work/c" "$1"
    check_example "$work/cpp" "$1"
}

library_folder() {
    dirname "$(find "$1" -name libmaploc.a)"
}

# ---- Trials ----

trial_install() {
    need_install
    assert_contains "$(cat "$source/build/CMakeCache.txt")" CMAKE_BUILD_TYPE:STRING=Release
    assert_lacks "$(cat "$source/build/CMakeCache.txt")" CMOCKA
    if [[ -x /usr/local/cuda/bin/nvcc ]]; then
        assert_contains "$(nm --undefined-only "$(library_folder "$prefix")/libmaploc.a")" cudaMalloc
    fi
    check_program "$prefix"
    diff -r "$source/include" "$prefix/include"
    cmp "$source/docs/maploc.1" "$prefix/share/man/man1/maploc.1"
    assert_equal "$(grep -rIF "$work" "$prefix")" ""
}

# check_symbols LIBRARY HEADER...: its shared and static form define their functions, and nothing else.
check_symbols() {
    local declared
    declared=$(cat "${@:2}" | tr '\n' ' ' | grep -oP 'MAPLOC_API [\w *]*?\Kmaploc_\w+(?=\()' | sort)
    diff <(echo "$declared") <(nm --dynamic --defined-only "$1.so" | cut -d' ' -f3 | sort)
    diff <(echo "$declared") <(nm --extern-only --defined-only "$1.a" | cut -sd' ' -f3 | sort)
}

trial_symbols() {
    need_install
    local folder headers major
    folder=$(library_folder "$prefix")
    mapfile -t headers < <(find "$prefix/include" -name '*.h' ! -name remote.h)
    check_symbols "$folder/libmaploc" "${headers[@]}"

    major=$(sed -n 's/^#define MAPLOC_VERSION_MAJOR //p' "$prefix/include/maploc/maploc.h")
    assert_contains "$(readelf --dynamic "$folder/libmaploc.so")" "soname: [libmaploc.so.$major]"
    # So that it starts on a machine without CUDA.
    assert_lacks "$(readelf --dynamic "$folder/libmaploc.so")" libcuda
}

trial_find_package() {
    need_install
    consume find_package find_package -DCMAKE_PREFIX_PATH="$prefix"
}

trial_pkg_config() {
    need_install
    local folder flags
    folder=$(library_folder "$prefix")
    export PKG_CONFIG_PATH=$folder/pkgconfig
    assert_contains "$("$prefix/bin/maploc" --version)" "$(pkg-config --modversion maploc)"
    LD_LIBRARY_PATH=$folder link_by_hand shared "$(pkg-config --cflags --libs 'maploc >= 1.0')"
    link_by_hand static "$(pkg-config --cflags --libs maploc-static)"
    flags=$(pkg-config --cflags --libs --static maploc)
    link_by_hand static "${flags/-lmaploc/-l:libmaploc.a}"
}

# libmaploc-remote in each way to link it. It opens paths too, so this needs no server.
trial_remote() {
    need_install
    local folder name flags consumer=$source/tests/package/remote
    folder=$(library_folder "$prefix")
    assert_lacks "$(readelf --dynamic "$folder/libmaploc.so" "$prefix/bin/maploc")" libcurl
    check_symbols "$folder/libmaploc-remote" "$prefix/include/maploc/remote.h"
    quietly cmake -S "$consumer" -B "$work/remote" -DCMAKE_PREFIX_PATH="$prefix"
    compile "$work/remote"
    check_example "$work/remote/remote" shared
    check_example "$work/remote/remote_static" static
    for name in shared:maploc-remote static:maploc-remote-static; do
        flags=$(PKG_CONFIG_PATH=$folder/pkgconfig pkg-config --cflags --libs "${name#*:}")
        example=$consumer/main.c LD_LIBRARY_PATH=$folder link_by_hand "${name%:*}" "$flags"
    done
}

trial_add_subdirectory() {
    consume add_subdirectory add_subdirectory -DLOCATION="$source"
}

trial_fetch_content() {
    consume fetch_content FetchContent -DLOCATION="file://$source" -DCMAKE_BUILD_TYPE=Debug
}

trial_tarball() {
    need_install
    quietly cpack --config "$source/build/CPackConfig.cmake" -G TGZ -B "$work/tarball"
    mkdir "$work/unpacked"
    tar -C "$work/unpacked" --strip-components=1 -xf "$work"/tarball/libmaploc-*.tar.gz
    check_program "$work/unpacked"
    consume from_tarball find_package -DCMAKE_PREFIX_PATH="$work/unpacked"
}

trial_deb() {
    need_install
    quietly cpack --config "$source/build/CPackConfig.cmake" -G DEB -B "$work/deb"
    assert_contains "$(dpkg-deb --field "$work"/deb/libmaploc_*.deb Depends)" libzip
    assert_contains "$(dpkg-deb --info "$work"/deb/libmaploc_*.deb postinst)" ldconfig
    quietly apt-get --simulate --no-install-recommends install "$work"/deb/libmaploc_*.deb
    dpkg-deb --extract "$work"/deb/libmaploc_*.deb "$work/system"
    check_program "$work/system/usr"
    consume from_deb find_package -DCMAKE_PREFIX_PATH="$work/system/usr"
}

trial_examples() {
    need_install
    cp -r "$source/examples" "$work/examples"
    quietly cmake -S "$work/examples" -B "$work/examples/build" -DCMAKE_PREFIX_PATH="$prefix"
    compile "$work/examples/build"
    check_example "$(find "$work/examples/build" -type f -name callback)" shared
    quietly "$(find "$work/examples/build" -type f -name predict)" "$work/examples/model/bundled.pt"
}

trial_missing_dependency() {
    PKG_CONFIG_LIBDIR=$work/nowhere PKG_CONFIG_PATH='' \
        refuses "apt-get install libzip-dev zlib1g-dev" \
        cmake -S "$source" -B "$work/missing"
}

trial_cuda_choice() {
    local configure=(cmake -S "$source" -B "$work/choice" -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON)
    assert_contains "$("${configure[@]}" 2>&1)" "CUDA no"
    refuses "-DMAPLOC_CUDA=OFF" "${configure[@]}" -DMAPLOC_CUDA=ON
    refuses "AUTO, ON or OFF" "${configure[@]}" -DMAPLOC_CUDA=maybe
    [[ -x /usr/local/cuda/bin/nvcc ]] || return 0

    quietly cmake -S "$source" -B "$source/build-shared" -DMAPLOC_CUDA=ON -DMAPLOC_CUDA_SHARED=ON
    compile "$source/build-shared"
    quietly cmake --install "$source/build-shared" --prefix "$work/shared"
    assert_contains "$(readelf --dynamic "$work/shared/bin/maploc")" libcudart.so
    check_program "$work/shared"
    consume with_shared_cuda find_package -DCMAKE_PREFIX_PATH="$work/shared"
}

# load_within MEGABYTES: the limit is on address space, which is never less than memory.
load_within() (
    ulimit -v $(($1 * 1000 * 1000 / 1024))
    "$source/build-small/bin/maploc" load "$work/large.pt" --map-location cpu --digest --json
)

trial_small_device() {
    quietly cmake -S "$source" -B "$source/build-small" -DMAPLOC_CUDA=OFF
    compile "$source/build-small" maploc_program
    python3 "$source/tests/package/large_model.py" "$work/large.pt" >"$work/crcs"
    load_within 512 >"$work/loaded"
    grep -oP '"crc32": *"\K\w+' "$work/loaded" | diff "$work/crcs" -
    refuses memory load_within 400
    rm "$work/large.pt"
}

# ---- Main ----

(($# == 0)) || trials=("$@")
check_names trial "${trials[@]}"
copy_source
run_each trial "${trials[@]}"
