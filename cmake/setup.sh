# shellcheck shell=bash
# Installs packages and builds, for the scripts that source it. CMake never runs it.
# Sets `root` to the checkout and `build` to $MAPLOC_BUILD_DIR, by default its build folder.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${MAPLOC_BUILD_DIR:-$root/build}
[[ $build == /* ]] || build=$PWD/$build

say() {
    printf '%s\n' "$*" >&2
}

die() {
    say "$*"
    exit 1
}

has_command() {
    command -v "$1" >/dev/null
}

# Runs a command, and shows its output only if it fails.
quietly() {
    local output status=0
    output=$("$@" 2>&1) || status=$?
    if ((status)); then say "$output"; fi
    return "$status"
}

# Tools and libraries count wherever they came from, so that nobody needs root who has them.
is_present() {
    case $1 in
    cmake | g++ | pkg-config | python3) has_command "$1" ;;
    ninja-build) has_command ninja ;;
    libzip-dev) pkg-config --exists libzip ;;
    zlib1g-dev) pkg-config --exists zlib ;;
    libjansson-dev) pkg-config --exists jansson ;;
    libcmocka-dev) pkg-config --exists cmocka ;;
    libisal-dev) pkg-config --exists libisal ;;
    libcurl4-openssl-dev) pkg-config --exists libcurl ;;
    libzstd-dev) pkg-config --exists libzstd ;;
    *) [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$1") == installed ]] ;;
    esac 2>/dev/null
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

apt_as_root() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -y -o DPkg::Lock::Timeout=300 "$@"
}

# install_packages NEEDED... [--optional WANTED...]
# Optional packages come along when something is needed and the distribution has them.
install_packages() {
    local needed=() wanted=() optional=false package
    for package; do
        if [[ $package == --optional ]]; then
            optional=true
        elif ! is_present "$package"; then
            if $optional; then wanted+=("$package"); else needed+=("$package"); fi
        fi
    done
    ((${#needed[@]})) || return 0

    has_command apt-get || die "Install what Debian calls ${needed[*]}, then run this again."
    ((EUID == 0)) || has_command sudo ||
        die "Run this as root first: apt-get install ${needed[*]} ${wanted[*]}"

    say "Installing with apt-get: ${needed[*]} ${wanted[*]}"
    # One unreachable source fails the update, though the others may have all that we need.
    quietly apt_as_root update || true
    for package in "${wanted[@]}"; do
        if apt-cache show "$package" >/dev/null 2>&1; then needed+=("$package"); fi
    done
    quietly apt_as_root install --no-install-recommends "${needed[@]}" ||
        die "Could not install ${needed[*]}."
}

# Installs what the library needs, and the packages given.
install_dependencies() {
    local optional=(libzstd-dev libcurl4-openssl-dev libdlpack-dev)
    [[ $HOSTTYPE == x86_64 ]] || optional+=(libisal-dev)
    install_packages g++ cmake ninja-build pkg-config libzip-dev zlib1g-dev "$@" \
        --optional "${optional[@]}"
}

# configure FOLDER [CMAKE ARGUMENT...]
# A folder that is configured already keeps its generator and settings, unless the checkout moved.
configure() {
    local folder=$1 generator=() source=
    shift
    if [[ -f $folder/CMakeCache.txt ]]; then
        source=$(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' "$folder/CMakeCache.txt")
    fi
    if [[ ! $source -ef $root ]]; then
        rm -f "$folder/CMakeCache.txt"
        generator=(-G Ninja)
    fi
    quietly cmake -S "$root" -B "$folder" "${generator[@]}" "$@"
}

# compile FOLDER [TARGET...]
compile() {
    quietly cmake --build "$1" --parallel "$(nproc)" ${2:+--target} "${@:2}"
}

# run_tests FOLDER [CTEST ARGUMENT...]
run_tests() (
    cd "$1" &&
        ctest --parallel "$(nproc)" --output-on-failure --no-tests=error --no-label-summary "${@:2}"
)

# For run_tests: leaves out what is slow or needs PyTorch.
# shellcheck disable=SC2034
quick_tests=(--label-exclude '^(slow|torch)$')
