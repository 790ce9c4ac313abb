#!/bin/sh
# layers.sh ROOT: fails if a file includes a header of a folder that lies above its own.
cd "$1" || exit 2
grep -rHo '^#include "[^"]*' src backends | awk -F ':#include "' '
BEGIN {
    # The backends implement a table that runtime declares, and know nothing else of it.
    count = split("base runtime/backend.h backends runtime jit layout plan ops/common " \
                  "ops/convert ops/elementwise ops/rearrange ops/broadcast ops/index ops/rows " \
                  "ops/select ops/attention ops/matmul ops/linear ops/experts " \
                  "ops/operations.c", order, " ")
}
function rank(path,    i) {
    sub(/^src\//, "", path)
    for (i = 1; i <= count; i++)
        if (path == order[i] || index(path, order[i] "/") == 1)
            return i
    return 0
}
# A header without a folder lies beside its file.
$2 ~ /\// && $2 !~ /^(blksp|kernels)\// {
    seen++
    if (!rank($1) || !rank($2)) {
        print $1 " or " $2 " is in no folder that tests/unit/layers.sh lists"
        failed = 1
    } else if (rank($2) > rank($1)) {
        print $1 " includes " $2 ", which lies above it"
        failed = 1
    }
}
END { exit failed || !seen }'
