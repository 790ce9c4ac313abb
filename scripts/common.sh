# shellcheck shell=bash
# What scripts/demo, scripts/test and .ci/run share. Source it from the root of the repository.

# Debian's and Ubuntu's names. PoCL gives a machine without a GPU a device.
build_packages=(gcc libc6-dev make cmake libcmocka-dev libhwloc-dev libclblast-dev
    libarchive-dev zlib1g-dev libjansson-dev ocl-icd-opencl-dev pocl-opencl-icd)

# PoCL takes seconds to compile a kernel. Naming its cache keeps it in place for tests that move
# HOME or XDG_CACHE_HOME.
export POCL_CACHE_DIR=${POCL_CACHE_DIR:-${XDG_CACHE_HOME:-${HOME:-$PWD/build}/.cache}/pocl/kcache}

# Tests run each kernel briefly, and PoCL compiles one for any size of group in half the time.
prefer_quick_compilation() {
    export POCL_WORK_GROUP_SPECIALIZATION=${POCL_WORK_GROUP_SPECIALIZATION:-0}
}

# Installs those of the packages that are missing, or lists them all where there is no apt.
install_packages() {
    if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
        echo "This system has no apt. Make sure it has its own versions of: $*"
        return
    fi
    local package missing=() as_root=()
    for package in "$@"; do
        [[ $(dpkg-query --show --showformat='${Status}' "$package" 2>/dev/null) == *"ok installed"* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    echo "Installing: ${missing[*]}"
    ((EUID == 0)) || as_root=(sudo)
    # One unreachable source fails the update, but the packages may well come from another.
    "${as_root[@]}" apt-get update -qq || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --yes --no-install-recommends "${missing[@]}"
}

# Installs what is missing and builds into build/. Arguments go to `cmake --build`.
prepare() {
    # Without root or a network, what is there may still be enough.
    install_packages "${build_packages[@]}" ||
        echo "Those packages could not be installed. Trying without them." >&2
    cmake -S . -B build -DBLKSP_BUILD_TOOLS=ON -DBLKSP_BUILD_TESTS=ON --log-level=WARNING
    cmake --build build --parallel "$(nproc)" "$@"
}
