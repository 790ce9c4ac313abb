#!/usr/bin/env bash
# exports.sh NM SHARED STATIC: both libraries export the headers' blksp_ functions and nothing else.
set -euo pipefail
root=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../..
# shellcheck source=tests/abi/common.sh
source "$root/tests/abi/common.sh"

expect_only_the_api() {
    diff <(declared_functions "$root/include" | grep '^blksp_') \
        <("$@" --defined-only | awk 'NF == 3 { print $3 }' | sort)
}
expect_only_the_api "$1" "$2" --dynamic
expect_only_the_api "$1" "$3" --extern-only
