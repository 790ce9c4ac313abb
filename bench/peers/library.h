// Shared libraries that may be absent.
#ifndef BENCH_PEERS_LIBRARY_H
#define BENCH_PEERS_LIBRARY_H

#include <stdbool.h>

typedef struct symbol {
    const char *name;
    void *function_pointer; // Where its address goes.
} symbol;

// NOLINTBEGIN(bugprone-macro-parentheses): these build declarations.
#define LIBRARY_QUOTE(name) #name // After a vendor's macro has added its _v2.
#define LIBRARY_POINTER(name) __typeof__(name) *name;
#define LIBRARY_SYMBOL(name) {LIBRARY_QUOTE(name), &api.name},

// Defines `api`, with a pointer to each listed function of a vendor's header, and `symbols` to set
// them. Linking to the library instead would keep the program from starting without it.
#define LIBRARY_FUNCTIONS(list)                  \
    static struct { list(LIBRARY_POINTER) } api; \
    static const symbol symbols[] = {list(LIBRARY_SYMBOL){NULL, NULL}}
// NOLINTEND(bugprone-macro-parentheses)

// Opens the first of `files` that the system or a CUDA Toolkit has, and sets every symbol. Both
// lists end with NULL. An absent library is a skip. It stays loaded, and loading again is cheap.
bool library_load(const char *const *files, const symbol *symbols);

// The file that the latest load found, with links followed, since its name holds its version.
const char *library_latest_file(void);

#endif
