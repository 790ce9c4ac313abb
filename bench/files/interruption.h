// Removing a half-written file when a signal ends the program.
#ifndef BENCH_FILES_INTERRUPTION_H
#define BENCH_FILES_INTERRUPTION_H

// One file at a time. The signal then does what it would have done, and an ignored one stays so.
void remove_if_interrupted(const char *path);
void restore_interruptions(void);

#endif
