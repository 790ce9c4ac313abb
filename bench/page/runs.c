#include "page/runs.h"

#include "base/outcome.h"
#include "files/json.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_FIGURE 1e15
#define SMALLEST_FIGURE 1e-15

typedef struct field_place {
    const char *name;
    size_t offset;
    bool is_required;
} field_place;

#define FIELD(name, required) \
    { #name, offsetof(record, name), required }

static const field_place texts[] = {
    FIELD(workload, true), FIELD(peer, true),      FIELD(status, true),
    FIELD(backend, true),  FIELD(device, true),    FIELD(reason, false),
    FIELD(kernel, false),  FIELD(selector, false), FIELD(peer_version, false),
    FIELD(driver, false),  FIELD(version, false),  FIELD(date, false),
    FIELD(size, false),    FIELD(shape, false),    FIELD(dtype, false),
    FIELD(form, false),    FIELD(storage, false),  FIELD(requested_tile, false),
};
static const field_place numbers[] = {
    FIELD(gpu_ms, false), FIELD(tflops, false),  FIELD(gbs, false),  FIELD(copy_gbs, false),
    FIELD(block, false),  FIELD(density, false), FIELD(tf32, false),
};
static const char absent[] = "";

bool same_text(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

bool has_prefix(const char *whole, const char *prefix) {
    return strncmp(whole, prefix, strlen(prefix)) == 0;
}

static const char **text_at(record *r, const field_place *place) {
    return (const char **)((char *)r + place->offset);
}

static void replace_text(const char **target, const char *value) {
    if (*target != absent)
        free((void *)*target);
    *target = value;
}

static bool take_field(void *user, const json_field *field) {
    if (field->kind == JSON_NULL)
        return true;
    for (const field_place *place = texts; place < texts + COUNT_OF(texts); place++) {
        if (!same_text(field->name, place->name))
            continue;
        if (field->kind != JSON_TEXT)
            return FAIL("%s must be a text in quotation marks", field->name);
        char *copy = strdup(field->text);
        replace_text(text_at(user, place), copy ? copy : absent);
        return copy || FAIL("out of memory");
    }
    for (const field_place *place = numbers; place < numbers + COUNT_OF(numbers); place++) {
        if (!same_text(field->name, place->name))
            continue;
        if ((field->kind != JSON_NUMBER && field->kind != JSON_BOOL) ||
            field->number > LARGEST_FIGURE ||
            (field->number != 0 && field->number < SMALLEST_FIGURE))
            return FAIL("%s must be 0 or a number from %g to %g, without quotation marks",
                        field->name, SMALLEST_FIGURE, LARGEST_FIGURE);
        *(double *)((char *)user + place->offset) = field->number;
    }
    return true;
}

static record *add_record(runs *all, int file) {
    if (all->count == all->capacity) {
        size_t capacity = 2 * (size_t)all->capacity + 64;
        record *grown = realloc(all->records, capacity * sizeof *grown);
        if (!grown)
            return NULL;
        all->records = grown;
        all->capacity = (int)capacity;
    }
    record *r = &all->records[all->count++];
    *r = (record){.file = file};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *text_at(r, &texts[i]) = absent;
    return r;
}

static bool read_record(text *t, record *r) {
    if (!json_read_object(t, take_field, r))
        return false;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (texts[i].is_required && *text_at(r, &texts[i]) == absent)
            return FAIL("%s is missing: this is no line of 'blksp-bench run --json'",
                        texts[i].name);
    if (r->density > 1)
        return FAIL("density is %g, but must be at most 1", r->density);
    return !is_timed(r) || r->gpu_ms > 0 || FAIL("the status is ok, but gpu_ms has no time");
}

static bool read_records(runs *all, int file, FILE *stream) {
    const char *path = all->paths[file];
    int before = all->count, other_lines = 0;
    text t;
    for (text_open(stream, &t); json_find_object(&t, &other_lines);) {
        int64_t line = t.line;
        record *r = add_record(all, file);
        if (!r || !read_record(&t, r))
            return FAIL("%s:%" PRId64 ": %s", path, line, r ? last_message() : "out of memory");
    }
    if (ferror(stream))
        return FAIL("%s: %s", path, strerror(errno));
    if (all->count == before)
        return FAIL("%s has no measurements: write it with 'blksp-bench run --json'", path);
    if (other_lines)
        fprintf(stderr, "note: %s: passed over %d line%s without JSON\n", path, other_lines,
                other_lines == 1 ? "" : "s");
    return true;
}

static bool same_device(const record *a, const record *b) {
    return same_text(a->device, b->device) && same_text(a->backend, b->backend) &&
           same_text(a->selector, b->selector) && same_text(a->driver, b->driver) &&
           same_text(a->version, b->version);
}

bool same_task(const record *a, const record *b) {
    return same_text(a->workload, b->workload) && same_text(a->dtype, b->dtype) &&
           a->block == b->block && a->tf32 == b->tf32;
}

static bool same_measurement(const record *a, const record *b) {
    return same_task(a, b) && same_text(a->peer, b->peer) && same_text(a->shape, b->shape) &&
           a->density == b->density && same_text(a->form, b->form) &&
           same_text(a->storage, b->storage) && same_text(a->requested_tile, b->requested_tile);
}

// Whether the lines that `first` begins, of its file and device, repeat any of the column's.
static bool repeats_column(const runs *all, const record *first, int column) {
    for (const record *own = first; own < all->records + all->count; own++)
        for (const record *other = all->records; same_device(own, first) && other < first; other++)
            if (other->column == column && same_measurement(own, other))
                return true;
    return false;
}

static int choose_column(runs *all, const record *r) {
    for (const record *earlier = all->records; earlier < r; earlier++)
        if (earlier->file == r->file && same_device(earlier, r))
            return earlier->column;
    for (int column = all->column_count - 1; column >= 0; column--)
        if (same_device(runs_column(all, column), r) && !repeats_column(all, r, column))
            return column;
    return all->column_count++;
}

static void free_record(record *r) {
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        replace_text(text_at(r, &texts[i]), absent);
}

// Of two lines of one file with the same measurement, the later counts.
static void drop_superseded(runs *all, int first) {
    record *kept = all->records + first, *end = all->records + all->count;
    for (record *r = kept; r < end; r++) {
        const record *later = r + 1;
        while (later < end && !(same_device(r, later) && same_measurement(r, later)))
            later++;
        if (later == end)
            *kept++ = *r;
        else
            free_record(r);
    }
    all->count = (int)(kept - all->records);
}

bool runs_load(const char *const *paths, int count, runs *out) {
    *out = (runs){.paths = paths, .file_count = count};
    for (int file = 0; file < count; file++) {
        FILE *stream = fopen(paths[file], "rb");
        if (!stream)
            return FAIL("%s: %s", paths[file], strerror(errno));
        int first = out->count;
        bool ok = read_records(out, file, stream);
        fclose(stream);
        if (!ok)
            return false;
        drop_superseded(out, first);
        for (int i = first; i < out->count; i++)
            out->records[i].column = choose_column(out, &out->records[i]);
    }
    return true;
}

void runs_free(runs *all) {
    for (int r = 0; r < all->count; r++)
        free_record(&all->records[r]);
    free(all->records);
}

const record *runs_column(const runs *all, int column) {
    const record *r = all->records;
    while (r->column != column)
        r++;
    return r;
}

bool runs_column_has_file(const runs *all, int column, int file) {
    FOR_RECORDS (r, all)
        if (r->column == column && r->file == file)
            return true;
    return false;
}

bool runs_is_of_card(const runs *all, int column, const record *r) {
    return r->column == column || (same_text(r->device, runs_column(all, column)->device) &&
                                   runs_column_has_file(all, column, r->file));
}
