// Who frees what. Memory, layouts, buffers, plans and sessions belong to the thread's innermost
// scope, which releases them in reverse order when it ends. So a step that fails just returns.
// There is a scope around the command, each workload and each measurement.
#ifndef BENCH_SCOPE_H
#define BENCH_SCOPE_H

#include "blksp/layout.h"

typedef struct held *scope;

scope scope_begin(void);
void scope_end(scope begun); // NULL ends them all.

// Zeroed host memory, or NULL with a skip recorded.
void *allocate(size_t count, size_t size);

// A small zeroed object, which is passed to `release`, unless that is NULL, before it is freed.
// Ends the program if there is no memory even for this.
void *hold(size_t bytes, void (*release)(void *object));

// As succeeded(), for a call that has made a layout.
bool hold_layout(blksp_status status, blksp_layout **made);

#endif
