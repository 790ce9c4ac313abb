#!/usr/bin/env bash
# Uses blksp from outside its tree: through FetchContent, and then installed, with the sources and
# the build deleted and the prefix moved. One unoptimised build serves both.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
unset CMAKE_BUILD_TYPE

fail() {
    echo "$*" >&2
    exit 1
}

quietly() {
    "$@" >"$work/log" 2>&1 || fail "$(cat "$work/log")"$'\n'"Failed: $*"
}

# expect TEXT COMMAND...
expect() {
    quietly "${@:2}"
    grep -qF -- "$1" "$work/log" || fail "${*:2} gave $(cat "$work/log"), which lacks '$1'"
}

build_and_run_consumers() {
    quietly cmake -S consumer -B "$@"
    quietly cmake --build "$1"
    for library in blksp static; do
        expect ": 20 3" "$1/c-$library"
        expect "$version: 5 11 25" "$1/cxx-$library"
    done
    expect "[libblksp.so.${version%.*}]" readelf --dynamic "$1/c-blksp"
    [[ $(readelf --dynamic "$1/c-static") != *libblksp* ]] || fail "c-static needs libblksp.so"
}

version=$(sed -n 's/^#define BLKSP_VERSION "\(.*\)"/\1/p' include/blksp/status.h)
mkdir "$work/source"
git ls-files -z --cached --others --exclude-standard |
    tar --create --null --files-from - --ignore-failed-read | tar --extract -C "$work/source"
cp -r tests/install/consumer "$work"
cp examples/matmul.c "$work/consumer"
cd "$work"
git -C source init --quiet --initial-branch main
git -C source add --all
git -C source -c user.name=test -c user.email= -c commit.gpgsign=false commit --quiet -m Sources

echo "FetchContent, with link-time optimisation"
build_and_run_consumers fetched -DBLKSP_URL="file://$work/source" -DCMAKE_INSTALL_LIBDIR=lib \
    -DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON
expect " blksp_matmul" nm --extern-only --defined-only fetched/_deps/blksp-build/lib/libblksp.a
! grep " bsp_" "$work/log" || fail "The static library exports those"
[[ ! -e fetched/_deps/blksp-build/bin ]] || fail "The tools were built unasked"

echo "Installing, deleting the build and moving the prefix"
quietly cmake fetched -DBLKSP_BUILD_TOOLS=ON -DBLKSP_INSTALL=ON
quietly cmake --build fetched --target blksp-bench blksp-conformance
quietly cmake --install fetched --prefix "$work/first"
rm -rf fetched source
mv first prefix
! grep -rIl "$work" prefix || fail "Those files name the old place"

echo "find_package"
build_and_run_consumers found -DCMAKE_PREFIX_PATH="$work/prefix"

echo "pkg-config"
export PKG_CONFIG_PATH=$work/prefix/lib/pkgconfig
expect "$version" pkg-config --modversion blksp
read -ra flags <<<"$(pkg-config --cflags --libs blksp)"
quietly cc consumer/matmul.c "${flags[@]}" -Wl,-rpath,"$work/prefix/lib" -o shared
expect ": 20 3" ./shared
read -ra flags <<<"$(pkg-config --cflags --libs --static blksp)"
quietly cc consumer/matmul.c "${flags[@]/#-lblksp/-l:libblksp.a}" -o static
expect ": 20 3" ./static

echo "The tools"
quietly prefix/bin/blksp-bench devices
quietly prefix/bin/blksp-conformance --filter invalid --tier auto --emulate none
