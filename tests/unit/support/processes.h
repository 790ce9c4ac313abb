// Running a check in child processes, whose limits and one-time state leave the test's own alone.
#ifndef TESTS_PROCESSES_H
#define TESTS_PROCESSES_H

#include "assertions.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define UNPRIVILEGED_USER 65534

typedef bool child_check(int number);

// Gives 0 in the child, where a failed assertion then ends the process and not just the test.
static inline pid_t start_child(void) {
    fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        signal(SIGSEGV, SIG_DFL);
        signal(SIGFPE, SIG_DFL);
    }
    return child;
}

// -1 if a signal ended it.
static inline int status_of_child(void) {
    int status;
    return wait(&status) > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static inline bool passes_in_processes(int count, child_check *check) {
    for (int i = 0; i < count; i++)
        if (start_child() == 0)
            _exit(!check(i));
    bool passed = true;
    for (int i = 0; i < count; i++)
        passed &= status_of_child() == 0;
    return passed;
}

// Every file fills up after a few bytes.
static inline bool passes_on_a_full_disk(child_check *check) {
    if (start_child() == 0) {
        signal(SIGXFSZ, SIG_IGN);
        _exit(setrlimit(RLIMIT_FSIZE, &(struct rlimit){16, 16}) != 0 || !check(0));
    }
    return status_of_child() == 0;
}

// Permissions do not bind root, so its child becomes another user.
static inline bool passes_without_write_access(const char *folder, const char *file,
                                               child_check *check) {
    assert_true(chmod(file, 0444) == 0 && chmod(folder, 0555) == 0);
    if (start_child() == 0)
        _exit((geteuid() == 0 && seteuid(UNPRIVILEGED_USER) != 0) || !check(0));
    bool passed = status_of_child() == 0;
    assert_int_equal(chmod(folder, 0700), 0);
    return passed;
}

#endif
