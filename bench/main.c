// blksp-bench: lists devices, multiplies matrices from files, times, sweeps, tunes and reports.
#include "base/scope.h"
#include "commands/commands.h"

#include <stdio.h>
#include <stdlib.h>

static int dispatch(const options *chosen) {
    switch (chosen->command) {
    case COMMAND_DEVICES:
        return command_devices();
    case COMMAND_MATMUL:
        return command_matmul(chosen);
    case COMMAND_RUN:
        return command_run(chosen);
    case COMMAND_SWEEP:
        return command_sweep(chosen);
    case COMMAND_TUNE:
        return command_tune(chosen);
    default:
        return command_report(chosen);
    }
}

int main(int argc, char **argv) {
    scope whole = scope_begin();
    options chosen;
    options_parse(argc, argv, &chosen);
    int status = dispatch(&chosen);
    scope_end(whole);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fputs("blksp-bench: cannot write to standard output\n", stderr);
        return EXIT_FAILURE;
    }
    return status;
}
