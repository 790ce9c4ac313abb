#include "files/interruption.h"

#include "base/outcome.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static const int signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXCPU, SIGXFSZ};
static struct sigaction earlier[COUNT_OF(signals)];
// A copy, since the handler may run on a driver's thread after the caller's path is gone.
static char unfinished[PATH_MAX];

void restore_interruptions(void) {
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &earlier[i], NULL);
}

static void remove_and_pass_on(int number) {
    unlink(unfinished);
    restore_interruptions();
    raise(number);
}

void remove_if_interrupted(const char *path) {
    snprintf(unfinished, sizeof unfinished, "%s", path);
    struct sigaction removal = {.sa_handler = remove_and_pass_on};
    sigemptyset(&removal.sa_mask);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], NULL, &earlier[i]);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        if (earlier[i].sa_handler != SIG_IGN)
            sigaction(signals[i], &removal, NULL);
}
