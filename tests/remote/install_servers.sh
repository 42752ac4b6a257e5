#!/usr/bin/env bash
# Usage: tests/remote/install_servers.sh nginx|minio
# Prints the path of that server's program, after installing it under ~/.cache/maploc if need be.
# Starts nothing.
set -euo pipefail
# shellcheck source=cmake/setup.sh
source "$(dirname "$(readlink -f "$0")")/../../cmake/setup.sh"

cache=${XDG_CACHE_HOME:-$HOME/.cache}/maploc
mkdir -p "$cache"
exec 9>"$cache/servers.lock"
flock 9

# Debian's package is only unpacked: installing it would start a service on port 80.
need_nginx() {
    program=$(command -v nginx) && return
    program=$cache/nginx/usr/sbin/nginx
    [[ ! -x $program ]] || return 0
    has_command apt-get || die "Install nginx, then run this again."
    install_packages libpcre2-8-0 libssl3 libcrypt1
    mkdir -p "$cache/nginx"
    cd "$cache/nginx"
    rm -f nginx_*.deb
    if ! apt-get download nginx >/dev/null 2>&1; then
        quietly apt_as_root update || true
        quietly apt-get download nginx
    fi
    dpkg-deb --extract nginx_*.deb .
}

need_minio() {
    local version=2025.01.20
    program=$cache/minio-$version/bin/minio
    [[ ! -x $program ]] || return 0
    has_command micromamba ||
        die "Put conda-forge's micromamba on the PATH, or its MinIO at $program, then run this again."
    quietly micromamba create --yes --prefix "$cache/minio-$version" --override-channels \
        --channel conda-forge "minio-server=$version"
}

case ${1:-} in
nginx) need_nginx ;;
minio) need_minio ;;
*) die "Usage: $0 nginx|minio" ;;
esac
install_packages curl openssl
echo "$program"
