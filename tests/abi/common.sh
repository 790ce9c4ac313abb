# shellcheck shell=bash
# declared_functions INCLUDE_FOLDER: the API's functions, sorted, one on each line.
declared_functions() {
    cat "$1"/blksp/*.h | grep -v '^#' | tr '\n' ' ' | grep -oE 'BLKSP_API [^;(]*\(' |
        sed -E 's/.*[ *](\w+)\($/\1/' | sort
}
