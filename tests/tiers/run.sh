#!/bin/sh
# run.sh CONFORMANCE FAULTY_LIBRARY: the suite must notice a tier that does not do its share.
set -eu
program=$1
library=$2

# expect FAULT STATUS TEXT FILTER
expect() {
    status=0
    output=$(TIER_FAULT=$1 LD_PRELOAD="${LD_PRELOAD:-} $library" \
        "$program" --device opencl --emulate nvidia --filter "$4" 2>&1) || status=$?
    case $status:$output in
    "$2":*"$3"*) ;;
    1:*"PoCL 5 or 6"*) echo "skipped: PoCL 5 and 6 cannot emulate a matrix unit" && exit 77 ;;
    *) echo "FAILED: with the fault '$1', $4 gave $status and not '$3': $output" && exit 1 ;;
    esac
}

expect none 0 total tiers/offered
expect absent 1 'the device lacks the matrix tier' tiers/offered
expect slower 1 'fell to the portable tier' tiers/chosen/matmul
for case in matmul/tiny attention/forward/bf16-d32-b16-everything/tiny; do
    expect none 0 total $case
    expect declines 1 'declined a problem that it must accept' $case
    expect slower 1 'fell to the portable tier' $case
done
