// Conditions are left to the compiler, so every #include is expanded, however often its file has
// been seen: the earlier one may lie in a branch that is not taken. Include guards do the rest.
#include "jit/source.h"

#include <stdlib.h>
#include <string.h>

#define BLANKS " \t"

// A file that is being expanded, and the chain of those that include it.
typedef struct inclusion {
    bsp_embedded_file file;
    const struct inclusion *parent;
} inclusion;

const char *bsp_source_find(const bsp_embedded_file *files, const char *path) {
    for (; files->path != NULL; files++)
        if (strcmp(files->path, path) == 0)
            return files->text;
    return NULL;
}

// What follows the directive if `line` opens with one that starts with `name`, else NULL.
static const char *after_directive(const char *line, const char *name) {
    line += strspn(line, BLANKS);
    if (*line++ != '#')
        return NULL;
    line += strspn(line, BLANKS);
    return strncmp(line, name, strlen(name)) == 0 ? line + strlen(name) : NULL;
}

static bool parse_include(const char *line, char *path, size_t size) {
    const char *rest = after_directive(line, "include");
    if (rest == NULL)
        return false;
    rest += strspn(rest, BLANKS);
    if (*rest++ != '"')
        return false;
    size_t length = strcspn(rest, "\"\n");
    return rest[length] == '"' && bsp_format(path, size, "%.*s", (int)length, rest);
}

static bool ends_branch(const char *line) {
    return after_directive(line, "else") != NULL || after_directive(line, "elif") != NULL ||
           after_directive(line, "endif") != NULL;
}

static bool is_being_expanded(const inclusion *chain, const char *path) {
    while (chain != NULL && strcmp(chain->file.path, path) != 0)
        chain = chain->parent;
    return chain != NULL;
}

// NOLINTNEXTLINE(misc-no-recursion): no file appears twice in a chain.
static void expand(const bsp_embedded_file *files, const inclusion *current, const char *insertion,
                   bsp_text *out) {
    bool must_renumber = true;
    bool continued = false;
    int number = 1;
    for (const char *line = current->file.text; *line != '\0'; number++) {
        if (must_renumber && !continued) {
            bsp_text_format(out, "#line %d \"%s\"\n", number, current->file.path);
            must_renumber = false;
        }
        size_t length = strcspn(line, "\n");
        char path[256];
        if (parse_include(line, path, sizeof path)) {
            inclusion next = {{path, bsp_source_find(files, path)}, current};
            if (insertion != NULL && strcmp(path, "insertion") == 0)
                bsp_text_format(out, "%s\n", insertion);
            // Left as it is, the line could find a file on disk that no cache key covers.
            else if (next.file.text == NULL)
                bsp_text_format(out, "#error \"%s is not an embedded file\"\n", path);
            else if (!is_being_expanded(current, path))
                expand(files, &next, insertion, out);
            must_renumber = true;
        } else {
            bsp_text_append(out, line, length);
            bsp_text_append(out, "\n", 1);
            // The compiler ignores #line in a branch that it skips, but counts the lines there.
            must_renumber |= ends_branch(line);
        }
        continued = length > 0 && line[length - 1] == '\\';
        line += length + (line[length] == '\n');
    }
}

void bsp_source_expand(const bsp_embedded_file *files, bsp_embedded_file root,
                       const char *insertion, bsp_text *out) {
    expand(files, &(inclusion){root, NULL}, insertion, out);
}

static void append_place(const char *source, long wanted, bsp_text *out) {
    static const char directive[] = "#line ";
    const char *name = "<kernel>";
    long number = 1;
    for (; wanted > 1 && *source != '\0'; wanted--) {
        char *end = NULL;
        number++;
        if (strncmp(source, directive, sizeof directive - 1) == 0)
            number = strtol(source + sizeof directive - 1, &end, 10);
        if (end && strncmp(end, " \"", 2) == 0)
            name = end + 2;
        source += strcspn(source, "\n");
        source += *source != '\0';
    }
    bsp_text_format(out, "%.*s:%ld", (int)strcspn(name, "\"\n"), name, number);
}

void bsp_source_explain(const char *source, const char *log, bsp_text *out) {
    static const char mark[] = "<kernel>:";
    for (const char *place; (place = strstr(log, mark));) {
        char *end;
        bsp_text_append(out, log, (size_t)(place - log));
        append_place(source, strtol(place + sizeof mark - 1, &end, 10), out);
        log = end;
    }
    bsp_text_format(out, "%s", log);
}
