#!/usr/bin/env bash
# compare.sh CC: compares the headers with those of the latest release, through abidiff. Functions
# and constants may be added. A new minor release, with its new soname, may also grow structs.
set -euo pipefail
release=2a9d7b07045ef98c11a6c69b0bf5ad260aadbf96 # 0.1.0
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.."
source tests/abi/common.sh
compiler=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if ! command -v abidiff >/dev/null || ! git cat-file -e "$release^{commit}"; then
    echo "skipped: needs abidiff, and the commit $release"
    exit 77
fi
git archive $release include | tar --extract -C "$work"

# describe INCLUDE_FOLDER OUTPUT: a library with a variable whose type is that of each function, or
# holds the value of each constant. It has the ABI of the real one, and builds in a moment.
describe() {
    {
        printf '#include "%s"\n' "$1"/blksp/*.h
        declared_functions "$1" | sed 's/.*/__typeof__(&) *abi_&;/'
        sed -nE 's/^#define (BLKSP_MAX_\w+).*/char (*abi_\1)[\1];/p' "$1"/blksp/*.h
    } | "$compiler" -I "$1" -g -shared -fPIC -x c - -o "$2"
}

minor_release() {
    sed -nE 's/^#define BLKSP_VERSION "([0-9]+\.[0-9]+).*/\1/p' "$1/blksp/status.h"
}

describe "$work/include" "$work/old.so"
describe "$PWD/include" "$work/new.so"
abidiff --no-added-syms --leaf-changes-only "$work/old.so" "$work/new.so" >"$work/report" && exit
cat "$work/report"
[[ $(minor_release "$work/include") != "$(minor_release include)" ]]

# A suppression for new fields would hide every other change to their structs, so read the report.
growth="^Leaf changes|^Changed leaf types|summary: 0 Removed, 0 Changed"
growth+="|^'struct .*' changed:$|type size (changed|hasn't)|data member insertions?:$|', at offset |^$"
echo "Beyond new fields:"
[[ -s $work/report ]] && ! grep -vE "$growth" "$work/report"
