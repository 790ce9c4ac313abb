// Each command returns the program's exit status.
#ifndef BENCH_COMMANDS_H
#define BENCH_COMMANDS_H

#include "commands/options.h"

int command_devices(void);
int command_matmul(const options *chosen);
int command_report(const options *chosen);
int command_run(const options *chosen);
int command_sweep(const options *chosen);
int command_tune(const options *chosen);

#endif
